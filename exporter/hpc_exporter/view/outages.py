"""Reads the nodes' outages: from the ledger, and what that lacks from the scheduler."""

from collections.abc import Callable

from msgspec.structs import replace

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Listing, Outage
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.spans import Span
from hpc_exporter.collection.capacity import longest_step
from hpc_exporter.collection.outages import read_log
from hpc_exporter.ledger import clock, outages
from hpc_exporter.ledger.outages import Recorded, Stored
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.render.text import count_text
from hpc_exporter.view.missing import Kind
from hpc_exporter.view.snapshot import Snapshot, records

Lacks = Callable[[Kind, str], None]


def read_outages(
    snapshot: Snapshot, ledger: Ledger, scheduler: Scheduler | None, span: Span, lacks: Lacks
) -> Recorded:
    now, stored = int(snapshot.now), Stored()
    span = Span(span.start, min(span.end, now + 1))
    try:
        if ledger.is_readable:
            with ledger.transaction(write=False) as db:
                stored = outages.load(db, snapshot.cluster.name)
    except LedgerError as error:
        lacks("no_ledger", f"the ledger is not used: {error}")
    kind: Kind = "unwatched"
    cause = "the scheduler's log does not reach back that far"
    if scheduler is None:
        cause, logged = "the ledger does not have them", stored.known.logged
        if logged and max(span.start, stored.known.log_from) < logged[0].start:
            kind = "unread"
    try:
        if scheduler:
            problems = _add_log(stored, scheduler, span, now)
            if skipped := problems.skipped.total():
                events = count_text(skipped, "event")
                lacks("unreadable", f"{events} could not be read, first: {problems.first_problem}")
    except NotApplicable as error:
        cause = f"the daemon did not watch the nodes, and {error}"
    except CollectionError as error:
        kind, cause = "failed", str(error)
    step = longest_step(snapshot.cluster)
    last_look = max([stored.known.seen_at, *(each.end for each in stored.known.logged)])
    if last_look < span.end - step:
        _add_nodes(stored, snapshot, last_look)
    found = stored.within(span)
    if gaps := [gap for gap in spans.without([span], found.watched) if gap.end - gap.start > step]:
        when = f"from {clock.date(gaps[0].start)} to {clock.date(gaps[-1].end)} UTC"
        parts = f"in {len(gaps)} stretches " if gaps[1:] else ""
        lacks(kind, f"nodes' outages {parts}{when} may be missing: {cause}")
    return found


def _add_log(stored: Stored, scheduler: Scheduler, span: Span, now: int) -> Listing[Outage]:
    problems: Listing[Outage] = Listing()
    known = stored.known
    unread = known.unread(span, now)
    while unread:
        window = Span(unread[0].start, unread[-1].end)
        found, known.log_from = read_log(scheduler, window, known.log_from, now)
        problems.add_skips_of(found)
        again = {(each.node, each.start) for each in found.records}
        stored.logged = found.records + [
            # One that the log no longer has must not last for ever.
            replace(old, end=max(old.start, window.start))
            if old.end is None and old.start < window.end
            else old
            for old in stored.logged
            if (old.node, old.start) not in again
        ]
        known.logged = spans.joined(known.logged, [window])
        # One that ended within the span may have begun with earlier events than these.
        ended = (
            each[0].start for each in stored.within(span).outages if (each[-1].end or now) < now
        )
        earliest = min(ended, default=span.start + outages.SPLIT_SECONDS) - outages.SPLIT_SECONDS
        unread = spans.without([Span(earliest, span.start)], known.logged)
    return problems


def _add_nodes(stored: Stored, snapshot: Snapshot, last_look: int) -> None:
    """Nobody has looked for a while, so the nodes say which outages still last."""
    out = {node.name: node for node in records(snapshot.nodes) if node.state in outages.STATES}
    for phase in stored.logged + stored.seen:
        node = out.get(phase.node)
        if phase.end is None and (not node or (node.unavailable_since or 0) > last_look):
            phase.end = max(phase.start, last_look)
    for node in out.values():
        if (node.unavailable_since or 0) > last_look:
            stored.seen.append(outages.of_node(node, node.unavailable_since or 0))
