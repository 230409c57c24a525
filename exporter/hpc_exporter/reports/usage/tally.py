"""Adds runs up by their owners and by the stretches of time in which they ran."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_collectors.spans import Span
from hpc_exporter.cost.tariff import Cost, Tariff
from hpc_exporter.render.text import day_text
from hpc_exporter.reports.usage.sums import Figures, Sums, ratio

OWNERS = ("user", "account", "queue", "qos")
PERIODS = ("day", "month")

Names = tuple[str, ...]


class Stretch(NamedTuple):
    """A part of the range within which no run needs cutting."""

    span: Span
    day: str  # on which it starts, as 2026-08-31
    is_watched: bool


class Row(NamedTuple):
    names: Names
    sums: Sums
    figures: Figures
    share: float | None  # of all service units


class Tally:
    """`columns` are those of OWNERS and PERIODS by which the sums may later be grouped."""

    def __init__(
        self,
        tariff: Tariff,
        span: Span,
        zone: tzinfo,
        columns: Sequence[str],
        watched: Sequence[Span] = (),
        per_day: bool = False,
    ) -> None:
        """With `per_day` the use of each day is kept, even if `day` is no column."""
        self.span, self.zone, cluster = span, zone, tariff.cluster
        period = "day" if per_day else next((name for name in PERIODS if name in columns), None)
        self.stretches = _stretches(span, zone, period, watched)
        self.cpu_held = [0.0] * len(self.stretches)  # seconds, in each stretch
        self.gpu_held = [0.0] * len(self.stretches)
        # Counts of runs.
        self.unsized = self.unpriced = self.without_gpu_use = self.on_azure = 0
        self._edges = [stretch.span.start for stretch in self.stretches] + [span.end]
        self._owners = [name for name in OWNERS if name in columns]
        self._owner_of = attrgetter(*self._owners) if self._owners else lambda job: ()
        width = len("2026-08-31" if "day" in columns else "2026-08" if "month" in columns else "")
        self._periods = [stretch.day[:width] for stretch in self.stretches]
        self._queues, self._tariff = cluster.queues, tariff
        self._prices_each_run = cluster.azure is not None
        # Runs without a price stand in the rows of this currency.
        priced = cluster.price_per_service_unit or cluster.azure
        self._usual_currency = priced.currency if priced else ""
        # By period, currency and owner; a single name stands for itself.
        self._sums: dict[tuple[str, str, str | Names], Sums] = defaultdict(Sums)

    @property
    def is_empty(self) -> bool:
        return not self._sums

    @cached_property
    def total(self) -> Row:
        sums = Sums.of_groups(list(self._sums.values()))
        return Row((), sums, Figures.of(sums), 1.0 if sums.units else None)

    def add_all(self, jobs: Iterable[Job]) -> None:
        """A run's time is counted from its start, so a suspension changes no earlier report."""
        edges = self._edges
        for job in jobs:
            if (started := job.started) is None:
                continue
            stop = started + (job.elapsed or 0)
            if job.ended is not None and job.ended < stop:  # or the next range would lose the rest
                stop = max(started, job.ended)
            after = bisect_right(edges, started)
            if 0 < after < len(edges) and stop <= edges[after]:
                self._add_part(job, after - 1, 1, started)
                continue
            for place in range(max(0, after - 1), len(edges) - 1):
                if (overlap := min(stop, edges[place + 1]) - max(started, edges[place])) <= 0:
                    break
                first = started if started >= edges[place] else None
                self._add_part(job, place, overlap / (stop - started), first)
        for sums in () if self._prices_each_run else self._sums.values():
            if sums.billed and (cost := self._tariff.cost_of_units(sums.units)):
                sums.costs[cost.currency] = cost.amount

    def rows(self, columns: Sequence[str], top: int | None = None) -> list[Row]:
        """By these columns, among which may be `currency`; the largest first in each period."""
        groups = defaultdict(list)
        for (period, currency, owner), sums in self._sums.items():
            values = {"day": period, "month": period[: len("2026-08")], "currency": currency}
            values.update(
                zip(self._owners, [owner] if isinstance(owner, str) else owner, strict=True)
            )
            groups[tuple(values[column] for column in columns)].append(sums)
        rows = [self.row_of(names, group) for names, group in groups.items()]
        rows.sort(key=lambda row: (-row.sums.units, -row.sums.cpu_held, row.names))
        periods = [place for place, column in enumerate(columns) if column in PERIODS]
        return sorted(rows[:top], key=lambda row: [row.names[place] for place in periods])

    def row_of(self, names: Names, groups: Sequence[Sums]) -> Row:
        sums = Sums.of_groups(groups) if groups[1:] else groups[0]
        figures = Figures.of(sums)
        return Row(
            names, sums, figures, ratio(figures.service_units, self.total.figures.service_units)
        )

    def _add_part(self, job: Job, place: int, share: float, started: int | None) -> None:
        """`started` is None unless this is the run's first part."""
        is_new = started is not None or place == 0
        if self._prices_each_run or job.cpus is None or job.elapsed is None:
            sums = self._price(job, place, is_new)
        else:  # `add_all` prices the sums
            sums = self._sums[self._periods[place], self._usual_currency, self._owner_of(job)]
        if started is not None:
            sums.jobs += 1
            if since := job.eligible or job.submitted:
                sums.waits.append(started - since if started > since else 0)
        cpu_before, gpu_before, unknown_before = sums.cpu_held, sums.gpu_held, sums.without_gpu_use
        sums.add(job, self._queues, share)
        self.cpu_held[place] += sums.cpu_held - cpu_before
        if job.gpus:
            self.gpu_held[place] += sums.gpu_held - gpu_before
            self.without_gpu_use += is_new and sums.without_gpu_use > unknown_before

    def _price(self, job: Job, place: int, is_new: bool) -> Sums:
        """Adds the part's cost to the sums of its currency, and returns those."""
        self.unsized += is_new and (job.cpus is None or job.elapsed is None)
        cost = self._tariff.cost(job, self.stretches[place].span)
        currency = cost.currency if isinstance(cost, Cost) else self._usual_currency
        sums = self._sums[self._periods[place], currency, self._owner_of(job)]
        if isinstance(cost, Cost):
            sums.costs[currency] = sums.costs.get(currency, 0) + cost.amount
            self.on_azure += is_new and cost.is_azure
        elif currency:  # else the cluster has no prices at all
            self.unpriced += is_new
        return sums


def _stretches(
    span: Span, zone: tzinfo, period: str | None, watched: Sequence[Span]
) -> list[Stretch]:
    """The range, cut where the daemon began or ceased to watch, and where a period ends."""
    turns = [moment for each in watched for moment in each]
    edges = {*span, *turns}
    midnight = datetime.fromtimestamp(span.start, zone).replace(hour=0, minute=0, second=0, fold=0)
    while period and (midnight := midnight + timedelta(days=1)).timestamp() < span.end:
        if period == "day" or midnight.day == 1:
            edges.add(int(midnight.timestamp()))
    return [
        Stretch(Span(since, until), day_text(since, zone), bisect_right(turns, since) % 2 == 1)
        for since, until in pairwise(sorted(edges))
    ]
