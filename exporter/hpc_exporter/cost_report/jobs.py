"""jobs.csv, and the sums that go with it."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job
from hpc_collectors.slurm.report import TIME_FIELDS
from hpc_exporter.cost.placement import NO_PRICE, billed_span, place
from hpc_exporter.cost_report.csv_file import PRICE_COLUMNS, as_text, csv_file, price_cells
from hpc_exporter.cost_report.pricer import Pricer

DEFAULT_FIELDS = (
    *("jobid", "user", "account", "cluster", "partition", "ncpus", "nnodes"),
    *("submit", "start", "end", "elapsedraw", "state"),
)
_EXAMPLES = 3


@dataclass(slots=True)
class Sum:
    jobs: int = 0
    cost: float = 0


@dataclass
class JobSummary:
    processed: int = 0
    running: int = 0
    never_started: int = 0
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
) -> JobSummary:
    """A row for each run that has a price. Its cost and `elapsedraw` are those within `span`."""
    summary, config = JobSummary(), pricer.config
    cached_as_text = lru_cache(maxsize=8192)(as_text)  # most cells repeat: users, states, counts
    spellings: list[Callable[[str], str]] = [
        _utc if name in TIME_FIELDS else cached_as_text for name in fields
    ]
    elapsed_places = [number for number, name in enumerate(fields) if name == "elapsedraw"]
    cached_price_cells = lru_cache(maxsize=1024)(price_cells)
    with csv_file(path, (*fields, *PRICE_COLUMNS, "cost")) as write:
        for job, values in runs:
            if job.started is None:
                summary.never_started += job.count
                continue
            if job.runaway:
                summary.runaways.append(job.id)
            placed = place(job, config)
            if isinstance(placed, str):
                summary.leave_out(placed, job.id)
                continue
            if (timeline := pricer.timeline(placed.vm)) is None:
                summary.leave_out(NO_PRICE, f"{job.id} on {placed.vm.sku}")
                continue
            start, stop = billed_span(job)
            start = max(start, span[0])
            stop = max(start, min(stop, span[1]))
            charge = timeline.charge(start, stop)
            cost = charge.cost * placed.vms
            cells = [spell(value) for spell, value in zip(spellings, values, strict=True)]
            for number in elapsed_places:
                cells[number] = str(stop - start)
            write((*cells, *cached_price_cells(placed.vm, charge.price, config.currency), cost))
            summary.processed += 1
            summary.running += job.ended is None and not job.runaway
            summary.backdated += charge.backdated
            summary.from_partition += placed.from_partition
            summary.cpus_guessed += placed.cpus_guessed
            for total in (
                summary.by_vm[placed.vm],
                summary.by_user[job.user],
                summary.by_account[job.account],
            ):
                total.jobs += 1
                total.cost += cost
    return summary


def _utc(text: str) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(text))) if text.isdecimal() else text
