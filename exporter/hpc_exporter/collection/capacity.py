"""Records how large a cluster is, so that `usage` can say how much of it was in use."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import add

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Listing, Node, PastCapacity
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.spans import Span
from hpc_exporter.collection.collector import Source
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.ledger import capacity, marks, progress
from hpc_exporter.ledger.capacity import Resources, Watched

log = logging.getLogger(__name__)

_LOG_EVERY_SECONDS = 3600
_LATE_SECONDS = 3600  # an event may wait this long for the scheduler's database
_WIDEST = 32 * 86400  # of one question to the log


class CapacityRecorder:
    """Time counts as watched between two good node listings in a row.

    The scheduler's own log, if it keeps one, later takes the place of what was seen.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._seen_at: int | None = None
        self._log_due = -math.inf  # monotonic
        self._longest_step = longest_step(source.cluster)

    def collect(self, nodes: Listing[Node] | None) -> None:
        """`nodes` is None while their collector fails, which that one reports."""
        source, now, before = self._source, self._source.now(), self._seen_at
        resources = _resources(nodes.records if nodes else ())
        self._seen_at = now if resources.cpus else None
        if resources.cpus and before is not None and 0 < now - before <= self._longest_step:
            with source.ledger.transaction() as db:
                capacity.add(db, source.cluster.name, Span(before, now), resources)
        if resources.cpus and time.monotonic() >= self._log_due:
            self._log_due = time.monotonic() + _LOG_EVERY_SECONDS
            try:
                self._store_log(capacity.row_start(now))
            except (CollectionError, NotApplicable) as error:
                log.debug("%s: the log of its size is not used: %s", source.cluster.name, error)

    def _store_log(self, now: int) -> None:
        """The oldest stretch that is not yet stored, of the time whose runs the ledger has."""
        source, name = self._source, self._source.cluster.name
        with source.ledger.transaction(write=False) as db:
            read, mark = progress.load(db, name), f"capacity {name}"
            logged = spans.within(marks.load(db, mark, list[Span]) or [], 0, now)
        if read is None:  # the first runs are not yet stored
            self._log_due = -math.inf
            return
        since = capacity.row_after(max(read.kept_from, now - int(source.config.keep_runs)))
        unread = spans.without([Span(since, now)], logged)
        if spans.seconds(unread) < _LOG_EVERY_SECONDS:
            return
        start = max(since, unread[0].start - _LATE_SECONDS)
        window = Span(start, min(unread[0].end, start + _WIDEST))
        rows = logged_capacity(source.scheduler, window)
        with source.ledger.transaction() as db:
            capacity.replace(db, name, rows)
            marks.save(db, mark, spans.joined(logged, [window]))
        self._log_due = -math.inf  # for the next stretch


def logged_capacity(scheduler: Scheduler, span: Span) -> list[Watched]:
    """By the scheduler's own log, in the ledger's rows."""
    records: list[PastCapacity] = []
    for start in range(span.start, span.end, _WIDEST):
        found = scheduler.past_capacity(start, min(span.end, start + _WIDEST))
        if found.skipped:  # the rest would pass for a cluster that was down less
            raise CollectionError(found.first_problem)
        records += found.records
    rows: list[Watched] = []
    for stretch, resources in _steps(records):
        for start, end in capacity.in_rows(stretch):
            seconds = [count * (end - start) for count in resources]
            if rows and rows[-1].span.end == start != capacity.row_start(start):
                (start, _), before = rows.pop()
                seconds = list(map(add, before, seconds))
            rows.append(Watched(Span(start, end), Resources(*seconds)))
    return rows


def _steps(records: Iterable[PastCapacity]) -> Iterable[tuple[Span, Resources]]:
    """The stretches in which the cluster had a size and nothing changed, in order."""
    changes: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])  # as in Resources
    for start, end, cpus, gpus, is_out in records:
        for moment, sign in ((start, 1), (end, -1)):
            changes[moment][2 * is_out] += sign * cpus
            changes[moment][2 * is_out + 1] += sign * gpus
    cpus = gpus = out_cpus = out_gpus = 0
    for start, end in pairwise(sorted(changes)):
        cpus, gpus, out_cpus, out_gpus = map(add, (cpus, gpus, out_cpus, out_gpus), changes[start])
        if cpus:
            yield Span(start, end), Resources(cpus, gpus, min(cpus, out_cpus), min(gpus, out_gpus))


def longest_step(cluster: ClusterConfig) -> float:
    """Between two node listings. Any longer, and the machine slept or the clock leapt."""
    timer = cluster.timer("nodes")
    return 2 * (timer.interval or cluster.interval) + (timer.timeout or cluster.timeout)


def _resources(nodes: Sequence[Node]) -> Resources:
    cpus = [node.cpus for node in nodes if node.cpus]
    gpus = [of_type for node in nodes for _, of_type in node.gpus]
    return Resources(
        cpus=sum(map(sum, cpus)),
        gpus=sum(map(sum, gpus)),
        unavailable_cpus=sum(part.unavailable for part in cpus),
        unavailable_gpus=sum(part.unavailable for part in gpus),
    )
