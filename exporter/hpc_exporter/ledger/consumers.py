"""Those who add up the stored runs: the counters of finished jobs, and the cost.

Each takes the runs in the order in which they were stored, and moves its mark in the transaction
that changes its totals. So each run counts once, and no consumer waits for another.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from hpc_collectors import spans
from hpc_collectors.records import Job, Listing
from hpc_collectors.spans import Span
from hpc_exporter.ledger import marks, progress, runs
from hpc_exporter.ledger.clock import Moment
from hpc_exporter.ledger.finished import JOBS
from hpc_exporter.ledger.progress import Progress
from hpc_exporter.ledger.store import Database

log = logging.getLogger(__name__)

FINISHED, COST = "finished", "cost"

_RUNS_PER_TRANSACTION = 10_000
_NOT_COUNTED = """NOT EXISTS (SELECT 1 FROM counted_before AS old
    WHERE old.cluster = runs.cluster AND consumer = ? AND old.run = runs.run)"""


class Mark(NamedTuple):
    seq: int  # of the last run taken
    since: Moment  # runs that ended before this are not its business
    whole_at: Moment  # when it had last taken the whole history since then; 0 for never


class Consumer(NamedTuple):
    cluster: str
    name: str

    def register(self, db: Database, first_since: int, now: int, read: Progress) -> int:
        """Mends its row, and says that runs are to be kept for it. Returns its `since`."""
        row, mark = self._row(db), self.mark(db)
        if mark is None and self._has_counted(db, read):  # it is seldom behind: count none twice
            since = max(read.counts_from.get(self.name, first_since), read.dropped_to)
            mark = Mark(runs.last_seq(db), since, 0)
        if mark != row:
            log.warning("%s: mending the ledger's damaged mark of the %s counters", *self)
        mark = mark or Mark(0, first_since, 0)
        db.execute(
            "INSERT OR REPLACE INTO consumers VALUES (?, ?, ?, ?, ?, ?)", (*self, *mark, now)
        )
        return mark.since

    def mark(self, db: Database) -> Mark | None:
        """It is kept twice, since one that damage has set back would count runs again."""
        row, copy = self._row(db), marks.load(db, self._copy_name, Mark)
        last = runs.last_seq(db)
        sound = [mark for mark in (row, copy) if mark and 0 <= mark.seq <= last]
        return max(sound, key=lambda mark: mark.seq, default=None)

    def take(self, db: Database, count: Callable[[Job], None], problems: Listing[Any]) -> bool:
        """Hands some new runs to `count`, and skips those on which it fails. True if none is left.

        The caller stores what they add in this same transaction.
        """
        if (mark := self.mark(db)) is None:
            return True
        rows, is_done = self._rows_after(db, mark), False
        if len(rows) == _RUNS_PER_TRANSACTION:
            mark = mark._replace(seq=rows[-1][0])
        else:
            older, since, is_done = self._older_rows(db, mark.since)
            rows, mark = rows + older, mark._replace(seq=runs.last_seq(db), since=since)
        for seq, record in rows:
            try:
                count(runs.job_of(record))
            except Exception as error:
                problems.skip("bad_value", f"stored run {seq}: {error!r}")
        self._save(db, mark)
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
        self._save(db, mark._replace(whole_at=read.read_to))
        return True

    def seconds_missing(self, db: Database, start: int, now: int) -> int | None:
        """How much of the history since `start` its totals lack; None if they were never whole."""
        mark, read = self.mark(db), progress.load(db, self.cluster)
        if not mark or not mark.whole_at:
            return None
        start = max(start, mark.whole_at)
        return spans.seconds(read.missing(start, now)) if read else max(0, now - start)

    @property
    def _copy_name(self) -> str:
        return f"consumer {self.name} {self.cluster}"

    def _has_counted(self, db: Database, read: Progress) -> bool:
        if db.execute("SELECT 1 FROM consumers WHERE cluster = ? AND name = ?", self).fetchone():
            return True
        query = "SELECT 1 FROM totals WHERE cluster = ? AND name = ?"
        is_known = self.name == FINISHED or self.name in read.counts_from
        return is_known and bool(db.execute(query, (self.cluster, JOBS.name)).fetchone())

    def _row(self, db: Database) -> Mark | None:
        columns = (f"CASE typeof({name}) WHEN 'integer' THEN {name} END" for name in Mark._fields)
        query = f"SELECT {', '.join(columns)} FROM consumers WHERE cluster = ? AND name = ?"
        with suppress(ValueError):
            return msgspec.convert(db.execute(query, self).fetchone(), Mark)
        return None

    def _save(self, db: Database, mark: Mark) -> None:
        query = (
            "UPDATE consumers SET seq = ?, since = ?, whole_at = ? WHERE cluster = ? AND name = ?"
        )
        db.execute(query, (*mark, *self))
        marks.save(db, self._copy_name, mark)

    def _rows_after(self, db: Database, mark: Mark) -> list[tuple[int, bytes]]:
        # NOT INDEXED: by sequence number, so that the cost follows what is new.
        return db.execute(
            f"""SELECT seq, CAST(record AS BLOB) FROM runs NOT INDEXED
            WHERE seq > ? AND cluster = ? AND ended >= ? AND {_NOT_COUNTED} ORDER BY seq LIMIT ?""",
            (mark.seq, self.cluster, mark.since, self.name, _RUNS_PER_TRANSACTION),
        ).fetchall()

    def _older_rows(self, db: Database, since: int) -> tuple[list[tuple[int, bytes]], int, bool]:
        """After a raised `backfill`: some runs before `since`, its new value, and if it is done."""
        read = progress.load(db, self.cluster)
        wanted = max(read.counts_from.get(self.name, since), read.dropped_to) if read else since
        if wanted >= since:
            return [], since, True
        older = "FROM runs WHERE cluster = ? AND ended >= ? AND ended < ?"
        query = f"SELECT ended {older} ORDER BY ended DESC LIMIT 1 OFFSET {_RUNS_PER_TRANSACTION}"
        (start,) = db.execute(query, (self.cluster, wanted, since)).fetchone() or (wanted,)
        query = f"SELECT seq, CAST(record AS BLOB) {older} AND {_NOT_COUNTED}"
        rows = db.execute(query, (self.cluster, start, since, self.name)).fetchall()
        return rows, start, start == wanted


def pass_over(db: Database, cluster: str, after_seq: int, ends: Span) -> None:
    """Marks the runs that were just stored, and ended within `ends`, as counted already."""
    db.execute(
        """INSERT OR IGNORE INTO counted_before SELECT cluster, name, run, ended
        FROM runs NOT INDEXED JOIN consumers USING (cluster)
        WHERE runs.seq > ? AND consumers.seq > 0 AND cluster = ?
        AND ended >= max(since, ?) AND ended < ?""",
        (after_seq, cluster, *ends),
    )
