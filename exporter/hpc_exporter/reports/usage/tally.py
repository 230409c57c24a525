"""Adds runs up by their names in some columns, and by the stretches of time in which they ran."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from hpc_collectors.records import Job
from hpc_collectors.spans import Span
from hpc_exporter.analysis.account_tree import AccountTree
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.cost.tariff import Cost
from hpc_exporter.render.text import day_text
from hpc_exporter.reports.usage.columns import (
    FIELDS,
    PERIODS,
    SPLITS,
    Names,
    only_gpu_types,
    parts_of,
    place_of,
    size_name,
)
from hpc_exporter.reports.usage.loads import Loads
from hpc_exporter.reports.usage.sums import Figures, Sums, ratio
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.view import View

# By a period, whether the cluster's size is known then, and a currency. Within that, by the values
# of a run's fields; a single one stands for itself.
_Shelves = dict[tuple[str, bool, str], dict[Any, Sums]]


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
    above: Names = ()  # in a tree, the accounts above its own

    def rank(self) -> tuple[float, float, Names]:
        return -self.sums.units, -self.sums.cpu_held, self.names


class Tally:
    """`columns` are those by which the sums may later be grouped."""

    def __init__(
        self,
        view: View,
        span: Span,
        zone: tzinfo,
        columns: Sequence[str],
        watched: Sequence[Span] = (),
        for_page: bool = False,
    ) -> None:
        """`for_page` also keeps the use of each day and of each node."""
        self.span, self.zone, self._now, cluster = span, zone, view.now, view.now.cluster
        period = "day" if for_page else next((name for name in PERIODS if name in columns), None)
        self.stretches = _stretches(span, zone, period, watched)
        self.loads = Loads(len(self.stretches)) if for_page else None
        # Counts of runs.
        self.unsized = self.unpriced = self.without_gpu_use = self.on_azure = 0
        self.edges = [stretch.span.start for stretch in self.stretches] + [span.end]
        self.fields = sorted({FIELDS[name] for name in columns if name in FIELDS})
        self._values_of = attrgetter(*self.fields) if self.fields else lambda job: ()
        self.splits = [name for name in SPLITS if name in columns]
        self._only_types = only_gpu_types(records(view.now.nodes) if "gpu_type" in columns else ())
        width = len("2026-08-31" if "day" in columns else "2026-08" if "month" in columns else "")
        self.times = [(stretch.day[:width], stretch.is_watched) for stretch in self.stretches]
        self._queues, self._tariff = cluster.queues, view.tariff
        self._prices_each_run = cluster.azure is not None
        # Runs without a price stand in the rows of this currency.
        priced = cluster.price_per_service_unit or cluster.azure
        self._usual_currency = priced.currency if priced else ""
        self._sums: _Shelves = defaultdict(lambda: defaultdict(Sums))
        # The same with the names of a part after the values. A job counts in each of its parts.
        self._parts: _Shelves = defaultdict(lambda: defaultdict(Sums))

    @property
    def is_empty(self) -> bool:
        return not any(self._sums.values())

    @property
    def while_watched(self) -> Amounts:
        shelves = (shelf for (_, is_watched, _), shelf in self._sums.items() if is_watched)
        return Amounts.total(_all_sums(shelves))

    def accounts(self) -> AccountTree:
        return self._now.accounts

    @cached_property
    def total(self) -> Row:
        sums = Sums.of_groups(_all_sums(self._sums.values()))
        figures = Figures.of(sums, self._now.cluster.energy)
        return Row((), sums, figures, 1.0 if sums.units else None)

    def add_all(self, jobs: Iterable[Job]) -> None:
        """A run's time is counted from its start, so a suspension changes no earlier report."""
        edges, queues, values_of = self.edges, self._queues, self._values_of
        usual = [self._sums[period, known, self._usual_currency] for period, known in self.times]
        is_plain, end = not (self._prices_each_run or self.loads or self.splits), edges[-1]
        for job in jobs:
            if (started := job.started) is None:
                continue
            stop = started + (job.elapsed or 0)
            if job.ended is not None and job.ended < stop:  # or the next range would lose the rest
                stop = max(started, job.ended)
            after = bisect_right(edges, started)
            if not after or started >= end or stop > edges[after]:
                for place in range(max(0, after - 1), len(edges) - 1):
                    if (overlap := min(stop, edges[place + 1]) - max(started, edges[place])) <= 0:
                        break
                    self._add(job, place, overlap / (stop - started), started >= edges[place])
            elif is_plain and job.cpus and job.elapsed and not job.gpus:
                sums = usual[after - 1][values_of(job)]  # all that `_add` would do for most runs
                sums.add(job, queues)
                sums.count(job)
            else:
                self._add(job, after - 1, 1, True)

    def add_alike(self, job: Job, waits: Sequence[int], place: int) -> None:
        """A run that stands for several, which lie within a stretch, and are not in `loads`."""
        shelf, values = (*self.times[place], self._usual_currency), self._values_of(job)
        sums = self._sums[shelf][values]
        unknown = sums.without_gpu_use
        sums.add(job, self._queues)
        sums.count_all(waits)
        self.without_gpu_use += (sums.without_gpu_use - unknown) * len(waits)
        if self.splits:
            for names, part in parts_of(job, self.splits, self._only_types).items():
                sums = self._parts[shelf][values, names]
                sums.add(job, self._queues, part)
                sums.count_all(waits)

    def price_sums(self) -> None:
        """After the last run."""
        if not self._prices_each_run:
            for sums in _all_sums([*self._sums.values(), *self._parts.values()]):
                if sums.billed and (cost := self._tariff.cost_of_units(sums.units)):
                    sums.costs[cost.currency] = cost.amount

    def groups(self, columns: Sequence[str]) -> dict[Names, list[Sums]]:
        """By these columns, among which may be `currency`. They have all the splits, or none."""
        groups = defaultdict(list)
        is_split = any(name in SPLITS for name in columns)
        for (period, _, currency), shelf in (self._parts if is_split else self._sums).items():
            names: dict[str, Any] = {"day": period, "month": period[:7], "currency": currency}
            for key, sums in shelf.items():
                values, part = key if is_split else (key, ())
                values = [values] if len(self.fields) == 1 else values
                names.update(zip(self.fields + self.splits, (*values, *part), strict=is_split))
                if "department" in columns:
                    names["department"] = self.accounts().department(names["account"])
                if "size" in columns:
                    names["size"] = size_name(names["cpus"])
                groups[tuple(map(names.__getitem__, columns))].append(sums)
        return groups

    def rows(
        self, columns: Sequence[str], top: int | None = None, with_waits: bool = True
    ) -> list[Row]:
        """The largest first, in each period and size."""
        groups = self.groups(columns).items()
        rows = sorted((self.row_of(*group, with_waits) for group in groups), key=Row.rank)
        ordered = [(n, name) for n, name in enumerate(columns) if name in (*PERIODS, "size")]
        return sorted(rows[:top], key=lambda row: [place_of(c, row.names[n]) for n, c in ordered])

    def row_of(self, names: Names, groups: Sequence[Sums], with_waits: bool = True) -> Row:
        """The percentiles of its waits take a sort."""
        sums = Sums.of_groups(groups) if groups[1:] else groups[0]
        figures = Figures.of(sums, self._now.cluster.energy, with_waits)
        return Row(
            names, sums, figures, ratio(figures.service_units, self.total.figures.service_units)
        )

    def _add(self, job: Job, place: int, share: float, starts_there: bool) -> None:
        """That share of a run lies in a stretch."""
        is_new, cost = starts_there or place == 0, None
        # Else the sums are priced.
        if self._prices_each_run or job.cpus is None or job.elapsed is None:
            cost = self._price(job, place, is_new)
        shelf = (*self.times[place], cost.currency if cost else self._usual_currency)
        sums = self._sums[shelf][self._values_of(job)]
        cpus, memory, gpus = sums.cpu_held, sums.memory_held, sums.gpu_held
        unknown = sums.without_gpu_use
        sums.add(job, self._queues, share)
        wait = sums.count(job) if starts_there else None
        if cost:
            sums.charge(cost.currency, cost.amount)
        if is_new and sums.without_gpu_use > unknown:
            self.without_gpu_use += 1
        if self.loads:
            cpus, gpus = sums.cpu_held - cpus, sums.gpu_held - gpus
            self.loads.add(job, place, cpus, sums.memory_held - memory, gpus, wait)
        if self.splits:
            for names, part in parts_of(job, self.splits, self._only_types).items():
                sums = self._parts[shelf][self._values_of(job), names]
                sums.add(job, self._queues, share * part)
                if starts_there:
                    sums.count(job)
                if cost:
                    sums.charge(cost.currency, cost.amount * part)

    def _price(self, job: Job, place: int, is_new: bool) -> Cost | None:
        self.unsized += is_new and (job.cpus is None or job.elapsed is None)
        cost = self._tariff.cost(job, self.stretches[place].span)
        if isinstance(cost, Cost):
            self.on_azure += is_new and cost.is_azure
            return cost
        if self._usual_currency:  # else the cluster has no prices at all
            self.unpriced += is_new
        return None


def _all_sums(shelves: Iterable[dict[Any, Sums]]) -> list[Sums]:
    return [sums for shelf in shelves for sums in shelf.values()]


def _stretches(
    span: Span, zone: tzinfo, period: str | None, watched: Sequence[Span]
) -> list[Stretch]:
    """The range, cut where its size became known or unknown, and where a period ends."""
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
