"""Those who add up the stored runs: the counters of finished jobs, and the cost.

Each takes the runs in the order in which they were stored, and moves its mark in the transaction
that changes its totals. So each run counts once, and no consumer waits for another.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from hpc_collectors import spans
from hpc_collectors.records import Job, Listing
from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.store import Database

FINISHED, COST = "finished", "cost"

_RUNS_PER_TRANSACTION = 10_000


class Mark(NamedTuple):
    seq: int  # of the last run taken
    since: int  # runs that ended before this are not its business
    whole_at: int  # when it had last taken the whole history since then; 0 for never


class Consumer(NamedTuple):
    cluster: str
    name: str

    def register(self, db: Database, first_since: int, now: int) -> int:
        """Says that it is in use, so that runs are kept for it. Returns its `since`."""
        db.execute(
            "INSERT INTO consumers VALUES (?, ?, 0, ?, 0, ?) ON CONFLICT (cluster, name)"
            " DO UPDATE SET seen = excluded.seen, since = min(since, excluded.seen)",
            (*self, first_since, now),
        )
        mark = self.mark(db)
        return mark.since if mark else first_since

    def mark(self, db: Database) -> Mark | None:
        query = "SELECT seq, since, whole_at FROM consumers WHERE cluster = ? AND name = ?"
        row = db.execute(query, self).fetchone()
        return Mark(*row) if row else None

    def take(self, db: Database, count: Callable[[Job], None], problems: Listing[Any]) -> bool:
        """Hands some new runs to `count`, and skips those on which it fails. True if none is left.

        The caller stores what they add in this same transaction.
        """
        if (mark := self.mark(db)) is None:
            return True
        rows = self._rows_after(db, mark)
        for seq, record in rows:
            try:
                count(runs.job_of(record))
            except Exception as error:
                problems.skip("bad_value", f"stored run {seq}: {error!r}")
        is_done = len(rows) < _RUNS_PER_TRANSACTION
        seq = runs.last_seq(db) if is_done else rows[-1][0]
        db.execute("UPDATE consumers SET seq = ? WHERE cluster = ? AND name = ?", (seq, *self))
        return is_done

    def upcoming(self, db: Database) -> Iterator[Job]:
        """The runs that `take` has yet to hand out."""
        mark = self.mark(db)
        while mark and (rows := self._rows_after(db, mark)):
            for _, record in rows:
                with suppress(Exception):  # `take` will count it as skipped
                    yield runs.job_of(record)
            mark = mark._replace(seq=rows[-1][0])

    def note_if_whole(self, db: Database) -> bool:
        """Whether the ledger lacks nothing of its history; to be asked when no run is left."""
        mark, read = self.mark(db), progress.load(db, self.cluster)
        if not mark or not read or read.missing(mark.since, read.read_to):
            return False
        query = "UPDATE consumers SET whole_at = ? WHERE cluster = ? AND name = ?"
        db.execute(query, (read.read_to, *self))
        return True

    def seconds_missing(self, db: Database, start: int, now: int) -> int | None:
        """How much of the history since `start` its totals lack; None if they were never whole."""
        mark, read = self.mark(db), progress.load(db, self.cluster)
        if not mark or not mark.whole_at:
            return None
        start = max(start, mark.whole_at)
        return spans.seconds(read.missing(start, now)) if read else max(0, now - start)

    def _rows_after(self, db: Database, mark: Mark) -> list[tuple[int, bytes]]:
        # NOT INDEXED: by sequence number, so that the cost follows what is new.
        return db.execute(
            """SELECT seq, record FROM runs NOT INDEXED
            WHERE seq > ? AND cluster = ? AND ended >= ? AND NOT EXISTS (
                SELECT 1 FROM counted_before AS old
                WHERE old.cluster = runs.cluster AND consumer = ? AND old.run = runs.run)
            ORDER BY seq LIMIT ?""",
            (mark.seq, self.cluster, mark.since, self.name, _RUNS_PER_TRANSACTION),
        ).fetchall()
