"""Reads what a cluster had to offer: from the scheduler's log, and else from the ledger."""

from collections.abc import Callable
from contextlib import suppress

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.spans import Span
from hpc_exporter.collection.capacity import logged_capacity
from hpc_exporter.ledger import capacity
from hpc_exporter.ledger.capacity import Watched
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.view.missing import Kind

_SPARE_SECONDS = 600  # the scheduler goes on forgetting while the runs are read


def stored(ledger: Ledger, cluster: str, span: Span) -> list[Watched]:
    if ledger.is_readable:
        with suppress(LedgerError), ledger.transaction(write=False) as db:
            return capacity.within(db, cluster, span)
    return []


def logged(
    scheduler: Scheduler, span: Span, now: int, stored_from: int, lacks: Callable[[Kind, str], None]
) -> list[Watched]:
    """Only for the time whose runs are still kept, by the scheduler or from `stored_from` on."""
    start = span.start
    with suppress(CollectionError):
        if (kept := scheduler.history_kept()) is not None:
            start = max(start, min(stored_from, capacity.row_after(now - kept + _SPARE_SECONDS)))
    try:
        return logged_capacity(scheduler, Span(start, span.end))
    except CollectionError as error:
        lacks("unwatched", f"the scheduler's log of the cluster's size is not used: {error}")
    except NotApplicable:
        pass
    return []


def merged(by_log: list[Watched], seen: list[Watched]) -> list[Watched]:
    known = spans.joined(row.span for row in by_log)
    return sorted(by_log + [row for row in seen if not spans.within(known, *row.span)])
