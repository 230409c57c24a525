"""jobs.csv, and the sums that go with it."""

import pickle
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

from hpc_collectors.azure.vm import Vm
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job, Node
from hpc_collectors.slurm.report import TIME_FIELDS
from hpc_exporter.cost.placement import NO_PRICE, billed_span
from hpc_exporter.cost_report.csv_file import PRICE_COLUMNS, as_text, csv_file, price_cells
from hpc_exporter.cost_report.pricer import Pricer

DEFAULT_FIELDS = (
    *("jobid", "user", "account", "cluster", "partition", "ncpus", "nnodes"),
    *("submit", "start", "end", "elapsedraw", "state"),
)
_EXAMPLES = 3
_RUNS_PER_BATCH = 1000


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
) -> JobSummary:
    """A row for each VM size of each priced run, with its cost and `elapsedraw` within `span`."""
    summary, config = JobSummary(), pricer.config
    cached_as_text = lru_cache(maxsize=8192)(as_text)  # most cells repeat: users, states, counts
    spellings: list[Callable[[str], str]] = [
        _utc if name in TIME_FIELDS else cached_as_text for name in fields
    ]
    elapsed_places = [number for number, name in enumerate(fields) if name == "elapsedraw"]
    cached_price_cells = lru_cache(maxsize=1024)(price_cells)
    with csv_file(path, (*fields, *PRICE_COLUMNS, "cost")) as write:
        for job, values in _surveyed(runs, pricer, nodes):
            if not config.covers(job.queue):
                summary.not_azure += job.count
                continue
            if job.started is None:
                summary.never_started += job.count
                continue
            if job.runaway:
                summary.runaways.append(job.id)
            placed = pricer.place(job)
            if isinstance(placed, str):
                summary.leave_out(placed, job.id)
                continue
            priced = [(part, t) for part in placed.parts if (t := pricer.timeline(part.vm))]
            if len(priced) < len(placed.parts):
                sku = next(part.vm.sku for part in placed.parts if not pricer.timeline(part.vm))
                summary.leave_out(NO_PRICE, f"{job.id} on {sku}")
                continue
            start, stop = billed_span(job)
            start = max(start, span[0])
            stop = max(start, min(stop, span[1]))
            cells = [spell(value) for spell, value in zip(spellings, values, strict=True)]
            for number in elapsed_places:
                cells[number] = str(stop - start)
            whole, backdated = 0.0, False
            for part, timeline in priced:
                charge = timeline.charge(start, stop)
                cost = pricer.shares.cost(part, timeline, start, stop)
                write((*cells, *cached_price_cells(part.vm, charge.price, config.currency), cost))
                summary.by_vm[part.vm].add(cost)
                whole, backdated = whole + cost, backdated or charge.backdated
            summary.processed += 1
            summary.running += job.ended is None and not job.runaway
            summary.backdated += backdated
            summary.from_partition += placed.from_partition
            summary.cpus_guessed += placed.cpus_guessed
            summary.by_user[job.user].add(whole)
            summary.by_account[job.account].add(whole)
    return summary


def _surveyed(
    runs: Iterable[tuple[Job, list[str]]], pricer: Pricer, nodes: Iterable[Node]
) -> Iterator[tuple[Job, list[str]]]:
    """The runs again, once the pricer has seen them all: a run's cost depends on its neighbours."""

    def spooled(unread: Iterator[tuple[Job, list[str]]]) -> Iterator[Job]:
        while batch := list(islice(unread, _RUNS_PER_BATCH)):
            pickle.dump(batch, file)
            yield from (job for job, _ in batch)

    try:
        with tempfile.TemporaryFile() as file:
            pricer.survey(spooled(iter(runs)), nodes)
            size = file.tell()
            file.seek(0)
            while file.tell() < size:
                yield from pickle.load(file)
    except OSError as error:
        folder = tempfile.gettempdir()
        raise CollectionError(f"cannot keep the runs in {folder}: {error.strerror}") from None


def _utc(text: str) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(text))) if text.isdecimal() else text
