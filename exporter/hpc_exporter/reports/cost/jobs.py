"""jobs.csv, and the sums that go with it."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Node, Selection
from hpc_collectors.slurm.report import TIME_FIELDS
from hpc_exporter.cost.placement import NO_PRICE, Placement, billed_span
from hpc_exporter.ledger.runs import job_of, record_of
from hpc_exporter.reports.cost.csv_file import (
    LINE_END,
    PRICE_COLUMNS,
    csv_file,
    joined,
    leading_texts,
    price_cells,
)
from hpc_exporter.reports.cost.pricer import Pricer
from hpc_exporter.reports.cost.spool import PlacedRun, spooled

DEFAULT_FIELDS = (
    *("jobid", "user", "account", "cluster", "partition", "ncpus", "nnodes"),
    *("submit", "start", "end", "elapsedraw", "state"),
)
_EXAMPLES = 3
_EVERY_JOB = Selection()
_SECONDS = [f"{second:02}" for second in range(60)]


@dataclass(slots=True)
class Sum:
    jobs: int = 0
    cost: float = 0

    def add(self, cost: float) -> None:
        self.jobs += 1
        self.cost += cost


@dataclass
class JobSummary:
    processed: int = 0
    running: int = 0
    never_started: int = 0
    not_azure: int = 0
    backdated: int = 0
    from_partition: int = 0
    cpus_guessed: int = 0
    runaways: list[str] = field(default_factory=list)
    unpriced: Counter[str] = field(default_factory=Counter)  # by reason
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    by_vm: dict[Vm, Sum] = field(default_factory=lambda: defaultdict(Sum))
    by_user: dict[str, Sum] = field(default_factory=lambda: defaultdict(Sum))
    by_account: dict[str, Sum] = field(default_factory=lambda: defaultdict(Sum))

    def leave_out(self, reason: str, example: str) -> None:
        self.unpriced[reason] += 1
        if len(self.examples[reason]) < _EXAMPLES:
            self.examples[reason].append(example)


def write_jobs(
    path: Path,
    runs: Iterable[tuple[Job, list[str]]],
    fields: Sequence[str],
    span: tuple[int, int],
    pricer: Pricer,
    nodes: Iterable[Node] = (),
    selection: Selection = _EVERY_JOB,
) -> JobSummary:
    """A row for each VM size of each priced run, with its cost and `elapsedraw` within `span`.

    `runs` are everyone's, whatever is selected: a run's cost depends on its neighbours.
    """
    summary = JobSummary()
    placed_runs = _placed_runs(runs, fields, span, pricer, nodes, selection, summary)
    with csv_file(path, (*fields, *PRICE_COLUMNS, "cost")) as file:
        file.writelines(_lines(spooled(placed_runs), pricer, summary))
    return summary


def _placed_runs(
    runs: Iterable[tuple[Job, list[str]]],
    fields: Sequence[str],
    span: tuple[int, int],
    pricer: Pricer,
    nodes: Iterable[Node],
    selection: Selection,
    summary: JobSummary,
) -> Iterator[PlacedRun]:
    """Shows all runs to the pricer, and gives the selected ones that started on Azure."""
    time_places = [number for number, name in enumerate(fields) if name in TIME_FIELDS]
    elapsed_places = [number for number, name in enumerate(fields) if name == "elapsedraw"]
    covers, is_filtered, (first, end) = pricer.config.covers, any(selection), span
    with pricer.surveying(nodes) as survey:
        for job, cells in runs:
            if is_filtered and not selection.matches(job):
                survey.add(job)
            elif not covers(job.queue):
                survey.add(job)
                summary.not_azure += job.count
            elif job.started is None:
                summary.never_started += job.count
            else:
                if job.runaway:
                    summary.runaways.append(job.id)
                start, stop = billed_span(job)
                if start < first or stop > end:
                    start = max(start, first)
                    stop = max(start, min(stop, end))
                for number in time_places:
                    cells[number] = _utc(cells[number])
                for number in elapsed_places:
                    cells[number] = str(stop - start)
                run = PlacedRun(
                    id=job.id,
                    user=job.user,
                    account=job.account,
                    start=start,
                    stop=stop,
                    is_running=job.ended is None and not job.runaway,
                    cells=leading_texts(cells),
                    placed=survey.add_and_place(job),
                )
                if len(job.hosts) > 1:
                    run.hosts, run.job = job.hosts, record_of(job)
                yield run


def _lines(runs: Iterable[PlacedRun], pricer: Pricer, summary: JobSummary) -> Iterator[str]:
    """The rows of the runs that have a price. All are counted in `summary`."""

    @lru_cache(maxsize=1024)
    def price_text(vm: Vm, price: Price) -> str:
        return joined(price_cells(vm, price, pricer.config.currency))

    for run in runs:
        placed = _placed_anew(run, pricer) if run.job else run.placed
        if isinstance(placed, str):
            summary.leave_out(placed, run.id)
            continue
        priced = []
        for part in placed.parts:
            if (timeline := pricer.timeline(part.vm)) is None:
                summary.leave_out(NO_PRICE, f"{run.id} on {part.vm.sku}")
                break
            priced.append((part, timeline))
        else:
            whole, backdated = 0.0, False
            for part, timeline in priced:
                charge = timeline.charge(run.start, run.stop)
                cost = pricer.shares.cost(part, timeline, run.start, run.stop)
                yield f"{run.cells}{price_text(part.vm, charge.price)},{cost!r}{LINE_END}"
                summary.by_vm[part.vm].add(cost)
                whole, backdated = whole + cost, backdated or charge.backdated
            summary.processed += 1
            summary.running += run.is_running
            summary.backdated += backdated
            summary.from_partition += placed.from_partition
            summary.cpus_guessed += placed.cpus_guessed
            summary.by_user[run.user].add(whole)
            summary.by_account[run.account].add(whole)


def _placed_anew(run: PlacedRun, pricer: Pricer) -> Placement | str:
    """A run on several nodes, of whose sizes later runs may have shown more."""
    placed = run.placed
    if isinstance(placed, str) or placed.from_partition or len(placed.parts) > 1:
        return pricer.place(job_of(run.job))
    is_settled = pricer.sizes.are_all(placed.parts[0].vm, run.hosts)
    return placed if is_settled else pricer.place(job_of(run.job))


def _utc(text: str) -> str:
    if not text.isdecimal():
        return text
    moment = int(text)
    return _utc_minute(moment // 60) + _SECONDS[moment % 60]


@lru_cache(maxsize=16384)
def _utc_minute(minute: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:", time.gmtime(minute * 60))
