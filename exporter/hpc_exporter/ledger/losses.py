"""Which runs were lost to damage, so that the scheduler can be asked for them again."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

from hpc_collectors import spans
from hpc_collectors.records import Job, Listing
from hpc_collectors.spans import Span
from hpc_exporter.ledger.database import Database, format_of, number, reading_any_text
from hpc_exporter.ledger.record import DamagedRecord, job_of
from hpc_exporter.ledger.run_row import COLUMNS, Columns, RunRows

log = logging.getLogger(__name__)

RUNS_PER_LOOK = 2000


class Fault(NamedTuple):
    seq: int
    cluster: Any
    ended: Any
    job: Job | None  # if the record is sound, and only the columns that find it are not


def note(db: Database, cluster: str, ends: Span) -> bool:
    """False if it was known already."""
    query = "INSERT OR IGNORE INTO losses VALUES (?, ?, ?, 0)"
    return db.execute(query, (cluster, *ends)).rowcount > 0


def note_run(db: Database, cluster: Any, ended: Any) -> bool:
    """The values are those of a damaged row, and so may be anything."""
    is_told = isinstance(cluster, str) and isinstance(ended, int) and 0 < ended < 1 << 40
    return is_told and note(db, cluster, Span(ended, ended + 1))


def forget(db: Database, cluster: str, job: Job) -> None:
    """The run is back."""
    query = "DELETE FROM losses WHERE cluster = ? AND since = ? AND until = since + 1"
    db.execute(query, (cluster, job.ended))


def take(db: Database, cluster: str, problems: Listing[Any]) -> list[Span]:
    """The ends of the runs that were lost since the last call.

    Each call also looks over the next few stored runs, since most are seldom read otherwise.
    """
    _patrol(db, cluster, problems)
    new = "cluster = ? AND NOT taken AND typeof(since) = 'integer' AND typeof(until) = 'integer'"
    lost = [
        Span(*row) for row in db.execute(f"SELECT since, until FROM losses WHERE {new}", [cluster])
    ]
    db.execute(f"UPDATE losses SET taken = 1 WHERE {new}", [cluster])
    return spans.joined(lost)


def _patrol(db: Database, cluster: str, problems: Listing[Any]) -> None:
    after = number(db, "SELECT max(seq + 0) FROM patrols WHERE cluster = ?", cluster)
    found, last = faults(db, after)
    for seq, _, ended, job in (fault for fault in found if fault.cluster == cluster):
        if job:
            RunRows(db).put(cluster, job, seq)
            log.warning("%s: mended the damaged row of job %s in the ledger", cluster, job.id)
        else:
            problems.skip("damaged", f"stored run {seq} is damaged")
            if note_run(db, cluster, ended):
                log.error("%s: stored run %d is damaged, and will be read again", cluster, seq)
    if (last or 0) != after:
        db.execute("INSERT OR REPLACE INTO patrols VALUES (?, ?)", (cluster, last or 0))


def faults(db: Database, after: int) -> tuple[list[Fault], int | None]:
    """Looks over some runs after a sequence number; also gives the last, if more may follow."""
    has_columns = format_of(db) >= 3
    query = f"""SELECT seq, cluster, ended, record{f", {COLUMNS}" if has_columns else ""}
        FROM runs WHERE seq > ? ORDER BY seq LIMIT {RUNS_PER_LOOK}"""
    with reading_any_text(db):
        rows = db.execute(query, (after,)).fetchall()
    return list(_faults_in(rows)), rows[-1][0] if len(rows) == RUNS_PER_LOOK else None


def _faults_in(rows: list[Any]) -> Iterator[Fault]:
    for seq, cluster, ended, record, *columns in rows:
        try:
            job = job_of(record)
        except DamagedRecord:
            yield Fault(seq, cluster, ended, None)
        else:
            if columns and tuple(columns) != Columns.of(job):
                yield Fault(seq, cluster, ended, job)
