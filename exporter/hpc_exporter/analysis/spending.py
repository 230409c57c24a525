"""What runs have taken of one grant, on which days, and what running ones may still take."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter

from msgspec.structs import replace

from hpc_collectors.records import Job
from hpc_collectors.spans import Span
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.config.waste import Queue

DAY = 86400
PACE_DAYS = 14  # whole weeks, since weekends are quiet
FEWEST_PACE_DAYS = 3

Measure = Callable[[Job, Span], float | None]  # what a run takes within a span; None if unknown

# The field of Amounts, and how much of it makes one.
HELD = {
    "service_units": ("units", 1),
    "cpu_hours": ("cpu_held", 3600),
    "gpu_hours": ("gpu_held", 3600),
    "memory_gib_hours": ("memory_held", 3600 << 30),
}


@dataclass(slots=True)
class Spending:
    """Only the part of each run that lies within `span`."""

    span: Span
    accounts: frozenset[str]  # empty for all
    measure: Measure
    used: float = 0
    committed: float = 0
    first_use: int | None = None
    by_day: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # recent UTC days
    by_member: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    # Counts of runs that are left out: of all, and of `committed`.
    unknown: int = 0
    unlimited: int = 0

    @staticmethod
    def reach(spendings: Sequence["Spending"]) -> tuple[Span, frozenset[str]]:
        """The time and the accounts whose runs any of them needs."""
        starts, ends = zip(*(each.span for each in spendings), strict=True)
        accounts = [each.accounts for each in spendings]
        all_of_them = frozenset().union(*accounts) if all(accounts) else frozenset()
        return Span(min(starts), max(ends)), all_of_them

    def add(self, job: Job, now: int) -> None:
        start, stop = _within(self.span, *time_held(job))
        if job.ended is not None and start >= stop and job.elapsed is not None:
            return
        if (amount := self.measure(job, self.span)) is None:
            self.unknown += 1
            return
        if job.ended is None:
            self._commit(job, now)
        if amount and start < stop:
            self.used += amount
            self.by_member[job.user, job.account] += amount
            if self.first_use is None or start < self.first_use:
                self.first_use = start
            for day in range(max(start, pace_from(now)) // DAY, (stop - 1) // DAY + 1):
                seconds = min(stop, (day + 1) * DAY) - max(start, day * DAY)
                self.by_day[day] += amount * seconds / (stop - start)

    def pace(self, now: int) -> float | None:
        """Use a second, lately. None until there has been use for some days."""
        if self.first_use is None or now - self.first_use < FEWEST_PACE_DAYS * DAY:
            return None
        since = max(self.first_use, pace_from(now))
        return sum(used for day, used in self.by_day.items() if day >= since // DAY) / (now - since)

    def _commit(self, job: Job, now: int) -> None:
        if job.state == "completing":
            return
        if job.time_limit is None:
            self.unlimited += 1
        elif (rest := job.time_limit - (job.elapsed or 0)) > 0:
            to_come = replace(job, started=now, elapsed=rest, pieces=())
            self.committed += self.measure(to_come, self.span) or 0


def add_runs(spendings: Sequence[Spending], jobs: Iterable[Job], now: int) -> None:
    @cache
    def of_account(account: str) -> list[Spending]:
        return [each for each in spendings if not each.accounts or account in each.accounts]

    for job in jobs:
        if job.started is not None:
            for spending in of_account(job.account):
                spending.add(job, now)


def held(resource: str, queues: Mapping[str, Queue]) -> Measure:
    """A resource of HELD, as `usage` counts it."""
    value_of, unit = attrgetter(HELD[resource][0]), HELD[resource][1]

    def measure(job: Job, span: Span) -> float | None:
        amounts = Amounts()
        amounts.add(job, queues, share_within(job, span))
        value: float = value_of(amounts)
        return value / unit if value or amounts.sized else None

    return measure


def share_within(job: Job, span: Span) -> float:
    start, stop = time_held(job)
    if span.start <= start and stop <= span.end:
        return 1
    return max(0, min(stop, span.end) - max(start, span.start)) / max(1, stop - start)


def time_held(job: Job) -> tuple[int, int]:
    """Counted from its start, so that a suspension changes no earlier figure."""
    start = job.started or 0
    stop = start + (job.elapsed or 0)
    return start, stop if job.ended is None or stop <= job.ended else max(start, job.ended)


def pace_from(now: int) -> int:
    return (now // DAY - PACE_DAYS) * DAY


def _within(span: Span, start: int, stop: int) -> tuple[int, int]:
    return max(start, span.start), min(stop, span.end)
