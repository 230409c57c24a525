"""When the jobs on a node held more CPUs than it has. They then share the cost of its one VM."""

import struct
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter, le

from hpc_collectors.records import Job
from hpc_exporter.cost.placement import Placement, billed_span, is_billing
from hpc_exporter.ledger.charges import Part
from hpc_exporter.ledger.fleet import Overload

_FULL = 1 << 31  # a node's CPUs; shares are rounded down to whole parts of this
LISTING_SECONDS = 10  # by so much the ages in one listing may differ
_stop = attrgetter("stop")
_pack_run = struct.Struct("3I").pack


class Occupancy:
    """Gathers runs, in any order, to find the overloads among them."""

    def __init__(self) -> None:
        # For each node, the start, stop and load of one run after another.
        self._runs: dict[str, array[int]] = defaultdict(lambda: array("I"))
        self._running: list[tuple[Job, Placement]] = []

    def add(self, job: Job, placed: Placement | str) -> None:
        if isinstance(placed, str):
            return
        if job.ended is not None:
            self._add(job, placed)
        elif is_billing(job) and not job.runaway:
            self._running.append((job, placed))

    def overloads(
        self, known: Mapping[str, Sequence[Overload]], since: int = 0, listed_at: int = 0
    ) -> dict[str, list[Overload]]:
        """Of the nodes on which these runs show any, merged with those that were `known`."""
        listed_at = max([listed_at, *(billed_span(job)[1] for job, _ in self._running)])
        while self._running:
            job, placed = self._running.pop()
            if billed_span(job)[1] >= listed_at - LISTING_SECONDS:  # else it was once suspended
                self._add(job, placed)
        busy = ((node, runs) for node, runs in self._runs.items() if sum(runs[2::3]) > _FULL)
        found = ((node, list(_sweep(runs, since))) for node, runs in busy)
        return {node: _highest(known.get(node, ()), new) for node, new in found if new}

    def _add(self, job: Job, placed: Placement) -> None:
        start, stop = billed_span(job)
        if 0 <= start < stop < 1 << 32:
            for part in placed.parts:
                if part.nodes:
                    run = _pack_run(start, stop, int(part.least_load * _FULL))
                    for node in part.nodes:
                        self._runs[node].frombytes(run)


def within(overloads: Sequence[Overload], start: float, stop: float) -> Iterator[Overload]:
    """Those of one node that reach into a span."""
    for place in range(bisect_right(overloads, start, key=_stop), len(overloads)):
        if overloads[place].start >= stop:
            return
        yield overloads[place]


def _highest(*accounts: Sequence[Overload]) -> list[Overload]:
    """Merges accounts of one node. Each may have missed a job, so the highest load holds."""
    edges = {edge for account in accounts for o in account for edge in (o.start, o.stop)}
    merged: list[Overload] = []
    for start, stop in pairwise(sorted(edges)):
        if loads := [o.load for account in accounts for o in within(account, start, stop)]:
            if merged and (merged[-1].stop, merged[-1].load) == (start, max(loads)):
                start = merged.pop().start
            merged.append(Overload(start, stop, max(loads)))
    return merged


def loads_now(running: Iterable[Part]) -> dict[str, float]:
    """The load of each node that these jobs oversubscribe."""
    loads: dict[str, float] = defaultdict(float)
    for part in running:
        for node in part.nodes:
            loads[node] += part.least_load
    return {node: load for node, load in loads.items() if round(load, 9) > 1}


class KnownLoads:
    """Up to when the load of each oversubscribed node is known.

    A job leaves the listing before its record comes. What its neighbours were charged meanwhile
    would include its share, and a counter cannot give that back.
    """

    def __init__(self, unfinished: Iterable[Job], crowded: Collection[str], since: int) -> None:
        """A job that was last seen before `since` is waited for no longer."""
        self.awaited: list[Job] = []
        self._until: dict[str, int] = {}
        for job in unfinished if crowded else ():
            seen = billed_span(job)[1]
            if seen > since and (nodes := [node for node in job.hosts if node in crowded]):
                self.awaited.append(job)
                for node in nodes:
                    self._until[node] = min(seen, self._until.get(node, seen))

    def known_until(self, start: int, stop: int, parts: Iterable[Part]) -> int:
        """How far a run can be charged."""
        if not self._until:
            return stop
        known = (self._until.get(node, stop) for part in parts for node in part.nodes)
        return max(start, min([stop, *known]))


def _sweep(runs: Sequence[int], since: int) -> Iterator[Overload]:
    starts, stops = sorted(runs[0::3]), sorted(runs[1::3])
    if all(map(le, stops, starts[1:])):  # one run after another, as on most nodes in the cloud
        return
    changes: dict[int, int] = defaultdict(int)
    values = iter(runs)
    for start, stop, load in zip(values, values, values, strict=True):
        changes[start] += load
        changes[stop] -= load
    load = 0
    for start, stop in pairwise(sorted(changes)):
        load += changes[start]
        if load > _FULL and stop > since:
            yield Overload(max(start, since), stop, load / _FULL)
