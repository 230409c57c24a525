"""Records the nodes' outages, from the scheduler's log and from what the polls show."""

import logging
import math
import time
from collections.abc import Sequence

from msgspec.structs import replace

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, NotApplicable, TooMuch
from hpc_collectors.records import Listing, Node, Outage
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.spans import Span
from hpc_exporter.collection.capacity import longest_step
from hpc_exporter.collection.collector import Source
from hpc_exporter.collection.outage_counter import OutageCounter, OutageCounts
from hpc_exporter.ledger import clock, outages
from hpc_exporter.ledger.store import Database

log = logging.getLogger(__name__)

_DAY = 86400
_LOG_EVERY_SECONDS = 900
_LOG_REACH_SECONDS = 400 * _DAY
_NARROWEST, _WIDEST = 3600, 32 * _DAY
_POLL_SECONDS, _ONCE_SECONDS = 2, 20  # for the log's past; the rest waits for the next time


def read_log(
    scheduler: Scheduler, window: Span, log_from: int, now: int
) -> tuple[Listing[Outage], int]:
    """The outages of a window, and since when the log is now known to be whole."""
    found = scheduler.outages(*window)
    if window.start < log_from:
        oldest = min([now, *(each.start for each in found.records)])
        log_from = min(log_from, scheduler.outages_from(oldest))
    return found, log_from


class OutageRecorder:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._cluster = source.cluster.name
        self._log_due = -math.inf  # monotonic
        self._is_failing = False
        self._width = _WIDEST
        self._counter = OutageCounter(source.cluster)
        self._counts = OutageCounts()

    def collect(self, nodes: Listing[Node] | None) -> OutageCounts:
        """`nodes` is None while their collector fails, which that one reports."""
        now, problems = self._source.now(), Listing[Outage]()
        if not nodes or not nodes.records:
            return self._counts
        with self._source.ledger.transaction() as db:
            clock.trusted(db, now)
            if clock.stamp(db, now) > now + outages.LATE_SECONDS:  # the clock is slow
                return self._counts
            known = self._watch(db, nodes.records, now)
        if time.monotonic() >= self._log_due:
            self._log_due = time.monotonic() + _LOG_EVERY_SECONDS
            self._read_log(known, now, problems)
        if self._log_due == -math.inf:  # more of the past is to come
            return OutageCounts(self._counts.totals, self._counts.recent, problems)
        with self._source.ledger.transaction() as db:
            self._counter.update(db, now)
        with self._source.ledger.transaction(write=False) as db:
            self._counts = self._counter.counts(db, now, problems)
        return self._counts

    def _watch(self, db: Database, nodes: Sequence[Node], now: int) -> outages.Coverage:
        known = outages.coverage(db, self._cluster)
        if known.seen_at > now + clock.LEAP_SECONDS:  # the clock was ahead
            outages.set_back(db, self._cluster, now, known.seen_at - now)
            believed = min(now, clock.readings(db, now).believed)
            known.logged = spans.within(known.logged, 0, believed)
            known.seen, known.seen_at = spans.within(known.seen, 0, now), 0
            self._counter.note_change(0)
            known.log_from, self._log_due = min(known.log_from, now), -math.inf
        is_watched = 0 <= now - known.seen_at <= longest_step(self._source.cluster)
        lasting = {each.node: each for each in outages.lasting(db, self._cluster, outages.SEEN)}
        changed = []
        for node in nodes:
            before = lasting.get(node.name)
            if before and (before.state, before.reason) == (node.state, node.reason):
                if is_watched or (node.unavailable_since or 0) <= known.seen_at:
                    del lasting[node.name]
                    continue
                changed.append(self._begun(db, node, known.seen_at + 1, now))
            elif node.state in outages.STATES:
                if before:  # still out, so one phase ends where the next begins
                    start = max(before.start + 1, now)
                    changed += (
                        replace(lasting.pop(node.name), end=start),
                        outages.of_node(node, start),
                    )
                else:
                    changed.append(self._begun(db, node, known.seen_at * is_watched, now))
        # Nobody knows when one ended that was over after a time without polls.
        end = now if is_watched or not known.seen_at else min(now, known.seen_at)
        changed += (replace(each, end=max(each.start + 1, end)) for each in lasting.values())
        outages.save(db, self._cluster, changed, outages.SEEN)
        if changed:
            self._counter.note_change(min(known.seen_at, now))
        if is_watched:
            known.seen = spans.joined(known.seen, [Span(known.seen_at, now)])
        known.seen_at = now
        outages.save_coverage(db, self._cluster, known)
        return known

    def _begun(self, db: Database, node: Node, earliest: int, now: int) -> Outage:
        """The node's own date is taken as far as that does not contradict what we saw."""
        earliest = max(earliest, outages.last_end(db, self._cluster, node.name))
        return outages.of_node(node, min(now, max(earliest, node.unavailable_since or now)))

    def _read_log(self, known: outages.Coverage, now: int, problems: Listing[Outage]) -> None:
        """The newest first. Where the log is refused or fails, what we see has to do."""
        source = self._source
        reach = int(min(max(source.config.keep_runs, _DAY), _LOG_REACH_SECONDS))
        unread = known.unread(Span(now - reach, now), now)
        deadline = time.monotonic() + (_ONCE_SECONDS if source.catch_up_seconds else _POLL_SECONDS)
        while unread:
            window = Span(max(unread[-1].start, unread[-1].end - self._width), unread[-1].end)
            try:
                found, known.log_from = read_log(source.scheduler, window, known.log_from, now)
            except NotApplicable:
                return
            except CollectionError as error:
                self._width = max(_NARROWEST, (window.end - window.start) // 4)
                if isinstance(error, TooMuch) and self._width > _NARROWEST:
                    continue
                if not self._is_failing:
                    log.info("%s: the log of outages cannot be read: %s", self._cluster, error)
                self._is_failing = True
                return
            problems.add_skips_of(found)
            self._store(window, found.records, known.log_from, now)
            unread = spans.without(unread, [window])
            if unread and time.monotonic() >= deadline:
                self._log_due = -math.inf
                return
        self._is_failing, self._width = False, min(_WIDEST, 2 * self._width)

    def _store(self, window: Span, found: Sequence[Outage], log_from: int, now: int) -> None:
        self._counter.note_change(window.start)
        with self._source.ledger.transaction() as db:
            known = outages.coverage(db, self._cluster)
            if window.end == now:  # one that the log no longer has must not last for ever
                lasting = outages.lasting(db, self._cluster, outages.LOGGED)
                ended = (replace(each, end=max(each.start, window.start)) for each in lasting)
                outages.save(db, self._cluster, ended, outages.LOGGED)
            outages.save(db, self._cluster, found, outages.LOGGED)
            known.logged = spans.joined(known.logged, [window])
            known.log_from = log_from
            outages.save_coverage(db, self._cluster, known)
