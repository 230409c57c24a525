"""Which findings their owners have been told of.

A sender claims a notice, sends it, then confirms or releases it. So nothing goes out that cannot
be recorded, and of two processes only one sends.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from hpc_exporter.ledger import clock
from hpc_exporter.ledger.store import Database, Ledger

CLAIM_SECONDS = 3600  # far above one delivery; an older claim was left by a killed process
KEEP_SECONDS = 90 * 86400  # after the job was last found wasteful
_RENEW_SECONDS = 86400

_COLUMNS = "cluster, run, rule, delivered, updated, sent"
_THIS = "cluster = ? AND run = ? AND rule = ?"


class Notice(NamedTuple):
    cluster: str
    run: str
    rule: str


def taken(
    ledger: Ledger, notices: Iterable[Notice], now: int, repeat_after: float | None = None
) -> set[Notice]:
    """Those that are being sent now, or were delivered and are not due again. Creates no ledger."""
    if not ledger.path.exists():
        return set()
    with ledger.transaction(write=False) as db:
        return _taken(db, notices, now, repeat_after)


def ever_sent(ledger: Ledger, notices: Iterable[Notice]) -> set[Notice]:
    """Those that were delivered at some time. Creates no ledger."""
    if not ledger.path.exists():
        return set()
    query = f"SELECT 1 FROM notices WHERE {_THIS} AND (delivered OR sent IS NOT NULL)"
    with ledger.transaction(write=False) as db:
        return {notice for notice in notices if db.execute(query, notice).fetchone()}


def inherit(ledger: Ledger, heirs: Mapping[Notice, Iterable[Notice]]) -> None:
    """Records each new notice as delivered if one of those that it replaces was."""
    with ledger.transaction() as db:
        db.executemany(
            f"INSERT OR IGNORE INTO notices ({_COLUMNS}) SELECT ?, ?, ?, delivered, updated, sent"
            f" FROM notices WHERE {_THIS} AND delivered",
            ((*heir, *old) for heir, replaced in heirs.items() for old in replaced),
        )


def prune(ledger: Ledger, current: Iterable[Notice], now: int) -> None:
    """Forgets old notices, but never a current one, however long its job runs."""
    with ledger.transaction() as db:
        db.executemany(
            f"UPDATE notices SET updated = ? WHERE {_THIS} AND delivered AND updated < ?",
            ((now, *notice, now - _RENEW_SECONDS) for notice in current),
        )
        oldest = clock.trusted(db, now) - KEEP_SECONDS
        db.execute("DELETE FROM notices WHERE updated < ?", (oldest,))


def claim(
    ledger: Ledger, notices: Iterable[Notice], now: int, repeat_after: float | None = None
) -> set[Notice]:
    """Those that are now the caller's to send."""
    with ledger.transaction() as db:
        free = set(notices)
        free -= _taken(db, free, now, repeat_after)
        db.executemany(
            f"INSERT OR REPLACE INTO notices ({_COLUMNS})"
            f" VALUES (?, ?, ?, 0, ?, (SELECT sent FROM notices WHERE {_THIS}))",
            ((*notice, now, *notice) for notice in free),
        )
    return free


def confirm(ledger: Ledger, notices: Collection[Notice], now: int) -> None:
    with ledger.transaction() as db:
        stamp = clock.stamp(db, now)
        db.executemany(
            f"INSERT OR REPLACE INTO notices ({_COLUMNS}) VALUES (?, ?, ?, 1, ?, ?)",
            ((*notice, stamp, now) for notice in notices),
        )


def release(ledger: Ledger, notices: Collection[Notice]) -> None:
    """Gives claims up. One that was for a repeat counts as delivered at the earlier time again."""
    with ledger.transaction() as db:
        db.executemany(f"UPDATE notices SET delivered = 1 WHERE {_THIS} AND sent", notices)
        db.executemany(f"DELETE FROM notices WHERE {_THIS} AND NOT delivered", notices)


def _taken(
    db: Database, notices: Iterable[Notice], now: int, repeat_after: float | None
) -> set[Notice]:
    """A time that is damaged, or from a clock that was ahead, holds back no mail."""
    latest = clock.stamp(db, now) + clock.LEAP_SECONDS
    query = f"""SELECT 1 FROM notices WHERE {_THIS} AND CASE WHEN delivered IS 0
        THEN updated > ? AND updated < ?
        ELSE ? OR coalesce(sent, updated) > ? AND coalesce(sent, updated) < ? END"""
    claimed = (now - CLAIM_SECONDS, latest)
    sent = (repeat_after is None, now - (repeat_after or 0), latest)
    return {each for each in notices if db.execute(query, (*each, *claimed, *sent)).fetchone()}
