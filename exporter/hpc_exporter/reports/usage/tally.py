"""Adds runs up by their owners and by the stretches of time in which they ran."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_exporter.analysis.efficiency import cpu_use, gpu_count, gpu_use, units_per_hour
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.reports.usage.sums import Sums

OWNERS = ("user", "account", "queue", "qos")
PERIODS = ("day", "month")

AzureCost = Callable[[Job, int, int], float | None]
Names = tuple[str, ...]
_ByOwner = dict[str | Names, Sums]  # a single name stands for itself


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
        self.unpriced = 0
        self._edges = [stretch.start for stretch in stretches] + [s.end for s in stretches[-1:]]
        self._owners = [name for name in OWNERS if name in columns]
        self._owner_of = attrgetter(*self._owners) if self._owners else lambda job: ()
        width = len("2026-08-31" if "day" in columns else "2026-08" if "month" in columns else "")
        self._periods = periods = [stretch.day[:width] for stretch in stretches]
        self._price = cluster.price_per_service_unit
        self._azure_currency = cluster.azure.currency if cluster.azure else ""
        self._queues = cluster.queues
        self._azure_cost = azure_cost if cluster.azure else None
        # By period and owner; the runs that Azure prices are kept apart from the others.
        self._on_site: dict[str, _ByOwner] = {period: defaultdict(Sums) for period in periods}
        self._on_azure: dict[str, _ByOwner] = {period: defaultdict(Sums) for period in periods}

    @property
    def is_empty(self) -> bool:
        return not (self.has_azure_runs or any(self._on_site.values()))

    @property
    def has_azure_runs(self) -> bool:
        return any(self._on_azure.values())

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
            self._add_part(job, after - 1, elapsed, started)
            return
        for place in range(max(0, after - 1), len(edges) - 1):
            if (overlap := min(stop, edges[place + 1]) - max(started, edges[place])) <= 0:
                break
            seconds = elapsed * overlap / (stop - started)
            self._add_part(job, place, seconds, started if started >= edges[place] else None)

    def grouped(self, columns: Sequence[str]) -> dict[Names, Sums]:
        """By the values of these columns, among which may be `currency`."""
        price, azure_currency = self._price, self._azure_currency
        groups: dict[Names, Sums] = defaultdict(Sums)
        for periods, currency, unit_price in (
            (self._on_site, price.currency if price else azure_currency, price),
            (self._on_azure, azure_currency, None),
        ):
            for period, owners in periods.items():
                values = {"day": period, "month": period[: len("2026-08")], "currency": currency}
                for owner, sums in owners.items():
                    if unit_price and sums.has_units:
                        sums.costs[currency] = sums.unit_seconds / 3600 * unit_price.amount
                    names = (owner,) if isinstance(owner, str) else owner
                    values.update(zip(self._owners, names, strict=True))
                    groups[tuple(values[column] for column in columns)].add(sums)
        return groups

    def _add_part(self, job: Job, place: int, seconds: float, started: int | None) -> None:
        """`started` is None unless this is the run's first part.

        This runs a million times for a report, so it makes as few calls as it can.
        """
        elapsed, cpus = job.elapsed, job.cpus
        rate = None if elapsed is None else units_per_hour(job, self._queues)
        is_new = started is not None or place == 0
        edges, price_of = self._edges, self._azure_cost
        cost = price_of(job, edges[place], edges[place + 1]) if price_of else None
        if cost is None:
            sums = self._on_site[self._periods[place]][self._owner_of(job)]
            if rate is None or self._price is None:
                self.unpriced += is_new
        else:
            sums = self._on_azure[self._periods[place]][self._owner_of(job)]
            sums.costs[self._azure_currency] = sums.costs.get(self._azure_currency, 0) + cost
        if started is not None:
            sums.jobs += 1
            if since := job.eligible or job.submitted:
                sums.waits.append(started - since if started > since else 0)
        if rate is not None:
            sums.has_units = True
            sums.unit_seconds += rate * seconds
        if cpus is None or elapsed is None:
            self.unsized += is_new
            held = 0.0
        else:
            sums.has_cpus = True
            sums.cpu_held += (held := cpus * seconds)
            self.cpu_held[place] += held
        if not elapsed:
            return
        # When in its run a job used what it held is unknown, so each part gets an even share.
        share = seconds / elapsed
        if job.usable_cpus or job.sampled_at is not None:
            if cpu := cpu_use(job):
                sums.cpu_used += cpu.used * share
                sums.cpu_measured += cpu.held * share
        elif job.cpu_used is not None and held:
            sums.cpu_used += job.cpu_used * share
            sums.cpu_measured += held
        if job.memory_used is not None and job.memory:
            sums.memory_used += job.memory_used * seconds
            sums.memory_measured += job.memory * seconds
        if job.gpus:
            sums.gpu_held += (held := gpu_count(job) * seconds)
            self.gpu_held[place] += held
            if gpu := gpu_use(job):
                sums.gpu_used += gpu.used * share
                sums.gpu_measured += gpu.held * share
