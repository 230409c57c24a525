"""Adds runs up by their owners and by the stretches of time in which they ran."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_exporter.analysis.efficiency import cpu_use, gpu_count, gpu_use, units_per_hour
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.usage_report.sums import Sums

OWNERS = ("user", "account", "queue", "qos")
PERIODS = ("day", "month")

AzureCost = Callable[[Job, int, int], float | None]
Names = tuple[str, ...]


class Stretch(NamedTuple):
    """A part of the range within which no run needs cutting."""

    start: int
    end: int
    day: str  # on which it starts, as 2026-08-31
    is_watched: bool


class Tally:
    """`columns` are those of OWNERS and PERIODS by which the sums may later be grouped."""

    def __init__(
        self,
        cluster: ClusterConfig,
        stretches: Sequence[Stretch],
        columns: Sequence[str],
        azure_cost: AzureCost,
    ) -> None:
        self.stretches = stretches
        self.cpu_held = [0.0] * len(stretches)  # seconds, in each stretch
        self.gpu_held = [0.0] * len(stretches)
        self.unsized = 0  # runs without a count of CPUs or a run time
        self.unpriced = 0  # on a cluster that has prices
        self.on_azure = 0
        self._edges = [stretch.start for stretch in stretches] + [s.end for s in stretches[-1:]]
        self._owners = [name for name in OWNERS if name in columns]
        self._owner_of = attrgetter(*self._owners) if self._owners else lambda job: ()
        width = len("2026-08-31" if "day" in columns else "2026-08" if "month" in columns else "")
        self._periods = [stretch.day[:width] for stretch in stretches]
        self._queues = cluster.queues
        self._azure_cost = azure_cost if cluster.azure else None
        self._azure_currency = cluster.azure.currency if cluster.azure else ""
        self._price = price = cluster.price_per_service_unit
        self._currency = price.currency if price else self._azure_currency
        # By owner, period and currency.
        self._sums: dict[tuple[str | Names, str, str], Sums] = defaultdict(Sums)

    @property
    def is_empty(self) -> bool:
        return not self._sums

    def add(self, job: Job) -> None:
        """A run's time is counted from its start, so a suspension changes no earlier report."""
        if (started := job.started) is None:
            return
        edges, elapsed = self._edges, job.elapsed or 0
        stop = started + elapsed
        if job.ended is not None and job.ended < stop:  # or the next range would lose the rest
            stop = max(started, job.ended)
        after = bisect_right(edges, started)
        if 0 < after < len(edges) and stop <= edges[after]:
            self._add_part(job, after - 1, elapsed, True)
            return
        for place in range(max(0, after - 1), len(edges) - 1):
            if (overlap := min(stop, edges[place + 1]) - max(started, edges[place])) <= 0:
                break
            seconds = elapsed * overlap / (stop - started)
            self._add_part(job, place, seconds, started >= edges[place])

    def grouped(self, columns: Sequence[str]) -> dict[Names, Sums]:
        """By the values of these columns, among which may be `currency`."""
        groups: dict[Names, Sums] = defaultdict(Sums)
        for (owner, period, currency), sums in self._sums.items():
            names = (owner,) if isinstance(owner, str) else owner
            values = dict(zip(self._owners, names, strict=True))
            values |= {"day": period, "month": period[: len("2026-08")], "currency": currency}
            groups[tuple(values[column] for column in columns)].add(sums)
        return groups

    def _add_part(self, job: Job, place: int, seconds: float, starts_here: bool) -> None:
        """It runs a million times for a month's report, hence one long function."""
        cost, currency = None, self._currency
        if self._azure_cost:
            cost = self._azure_cost(job, self._edges[place], self._edges[place + 1])
            if cost is not None:
                currency = self._azure_currency
                self.on_azure += 1
        sums = self._sums[self._owner_of(job), self._periods[place], currency]
        if job.elapsed is not None:
            if job.cpus is not None:
                sums.has_cpus = True
                sums.cpu_held += (held := job.cpus * seconds)
                self.cpu_held[place] += held
            if (rate := units_per_hour(job, self._queues)) is not None:
                sums.has_units = True
                sums.unit_seconds += rate * seconds
                if cost is None and self._price:
                    cost = rate * seconds / 3600 * self._price.amount
        if cost is not None:
            sums.costs[currency] = sums.costs.get(currency, 0) + cost
        if starts_here:
            sums.jobs += 1
            if job.started and (since := job.eligible or job.submitted):
                sums.waits.append(job.started - since if job.started > since else 0)
        if starts_here or place == 0:  # once for each run
            if job.cpus is None or job.elapsed is None:
                self.unsized += 1
            if cost is None and currency:
                self.unpriced += 1
        if not job.elapsed:
            return
        # When in its run a job used what it held is unknown, so each part gets an even share.
        if cpu := cpu_use(job):
            sums.cpu_used += cpu.used * seconds / job.elapsed
            sums.cpu_measured += cpu.held * seconds / job.elapsed
        if job.memory_used is not None and job.memory:
            sums.memory_used += job.memory_used * seconds
            sums.memory_measured += job.memory * seconds
        if job.gpus:
            sums.gpu_held += (held := gpu_count(job) * seconds)
            self.gpu_held[place] += held
            if gpu := gpu_use(job):
                sums.gpu_used += gpu.used * seconds / job.elapsed
                sums.gpu_measured += gpu.held * seconds / job.elapsed
