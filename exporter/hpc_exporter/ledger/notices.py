"""Which findings their owners have been told of.

A sender claims a notice, sends it, then confirms or releases it. So nothing goes out that cannot
be recorded, and of two processes only one sends.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from hpc_exporter.ledger.store import Database, Ledger

CLAIM_SECONDS = 3600  # far above one delivery; an older claim was left by a killed process
KEEP_SECONDS = 90 * 86400  # after the job was last found wasteful
_RENEW_SECONDS = 86400

_THIS = "cluster = ? AND run = ? AND rule = ?"


class Notice(NamedTuple):
    cluster: str
    run: str
    rule: str


def taken(ledger: Ledger, notices: Iterable[Notice], now: int) -> set[Notice]:
    """Those that were delivered, or are being sent now. Creates no ledger."""
    if not ledger.path.exists():
        return set()
    with ledger.transaction(write=False) as db:
        return {notice for notice in notices if _is_taken(db, notice, now)}


def prune(ledger: Ledger, current: Iterable[Notice], now: int) -> None:
    """Forgets old notices, but never a current one, however long its job runs."""
    with ledger.transaction() as db:
        db.executemany(
            f"UPDATE notices SET updated = ? WHERE {_THIS} AND delivered AND updated < ?",
            ((now, *notice, now - _RENEW_SECONDS) for notice in current),
        )
        db.execute("DELETE FROM notices WHERE updated < ?", (now - KEEP_SECONDS,))


def claim(ledger: Ledger, notices: Iterable[Notice], now: int) -> set[Notice]:
    """Those that are now the caller's to send."""
    with ledger.transaction() as db:
        free = {notice for notice in notices if not _is_taken(db, notice, now)}
        _store(db, free, now, delivered=False)
    return free


def confirm(ledger: Ledger, notices: Collection[Notice], now: int) -> None:
    with ledger.transaction() as db:
        _store(db, notices, now, delivered=True)


def release(ledger: Ledger, notices: Collection[Notice]) -> None:
    with ledger.transaction() as db:
        db.executemany(f"DELETE FROM notices WHERE {_THIS} AND NOT delivered", notices)


def _is_taken(db: Database, notice: Notice, now: int) -> bool:
    query = f"SELECT 1 FROM notices WHERE {_THIS} AND (delivered OR updated > ?)"
    return db.execute(query, (*notice, now - CLAIM_SECONDS)).fetchone() is not None


def _store(db: Database, notices: Collection[Notice], now: int, *, delivered: bool) -> None:
    rows = ((*notice, delivered, now) for notice in notices)
    db.executemany("INSERT OR REPLACE INTO notices VALUES (?, ?, ?, ?, ?, NULL)", rows)
