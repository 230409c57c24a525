"""Gives a reader that keeps recent runs in memory those that were stored since it last asked."""

from collections.abc import Iterator
from contextlib import suppress

from hpc_collectors.records import Job, Selection
from hpc_exporter.ledger import runs
from hpc_exporter.ledger.database import Database
from hpc_exporter.ledger.record import DamagedRecord, job_of
from hpc_exporter.ledger.store import Ledger

_ROWS_PER_READING = 5000  # a reader holds writers off
_FOR_EVER = 1 << 62


class Arrivals:
    """A damaged run is left out; the counters report it."""

    def __init__(self, ledger: Ledger, cluster: str) -> None:
        self._ledger = ledger
        self._cluster = cluster
        self.seq: int | None = None  # of the last run given
        self._key: object = None  # of that run

    def are_unbroken(self) -> bool:
        """False at first, after a failure, and in another file; `ended_since` then gives all."""
        with self._ledger.transaction(write=False) as db:
            if self.seq and (runs.last_seq(db) < self.seq or _key(db, self.seq) != self._key):
                self.seq = None
        return self.seq is not None

    def ended_since(self, start: int) -> Iterator[Job]:
        seq, self.seq = self.seq, None
        with self._ledger.transaction(write=False) as db:
            last = runs.last_seq(db)
            self._key = _key(db, last)
        if seq is None:
            yield from runs.overlapping(
                self._ledger, self._cluster, start, _FOR_EVER, Selection(), last
            )
        else:
            for after in range(seq, last, _ROWS_PER_READING):
                yield from self._between(after, min(last, after + _ROWS_PER_READING), start)
        self.seq = last

    def _between(self, after: int, last: int, start: int) -> Iterator[Job]:
        query = """SELECT CAST(record AS BLOB) FROM runs NOT INDEXED
            WHERE seq > ? AND seq <= ? AND cluster = ? AND ended >= ?"""
        with self._ledger.transaction(write=False) as db:
            rows = db.execute(query, (after, last, self._cluster, start)).fetchall()
        for (record,) in rows:
            with suppress(DamagedRecord):
                yield job_of(record)


def _key(db: Database, seq: int) -> object:
    return db.execute("SELECT CAST(run AS BLOB) FROM runs WHERE seq = ?", (seq,)).fetchone()
