"""The table of finished runs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from hpc_collectors.records import Job, Listing, Selection
from hpc_exporter.ledger.record import DamagedRecord
from hpc_exporter.ledger.record import job_of as job_of
from hpc_exporter.ledger.record import record_of as record_of
from hpc_exporter.ledger.schema import LONG_RUN_SECONDS
from hpc_exporter.ledger.store import Database, Ledger, number

_RUNS_PER_READING = 5000  # a reader holds writers off, so it lets go often


def add(db: Database, cluster: str, jobs: Iterable[Job], problems: Listing[Any]) -> None:
    """Stores the runs that are not yet there.

    One that is there keeps its sequence number, so that it is not counted again. It only gains an
    ending that it lacked, or is stored anew if its record is damaged.
    """
    for job in jobs:
        try:
            query = "SELECT seq, CAST(record AS BLOB) FROM runs WHERE cluster = ? AND run = ?"
            if row := db.execute(query, (cluster, job.run)).fetchone():
                _complete(db, row[0], row[1], job)
            else:
                columns = (job.run, job.started, job.ended, job.user, job.account, job.queue)
                db.execute(
                    "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (cluster, *columns, record_of(job)),
                )
        except (OverflowError, TypeError, UnicodeError) as error:
            problems.skip("bad_value", f"job {job.id}: {error}")


def _complete(db: Database, seq: int, record: bytes, job: Job) -> None:
    with suppress(DamagedRecord):
        stored = job_of(record)
        if stored.ending or not job.ending:
            return
        job = replace(stored, ending=job.ending)
    db.execute("UPDATE runs SET record = ? WHERE seq = ?", (record_of(job), seq))


def save_bills(db: Database, bills: Mapping[int, bytes]) -> None:
    """Stores each settled cost with the run that has this sequence number."""
    for seq, bill in bills.items():
        for (record,) in db.execute("SELECT record FROM runs WHERE seq = ?", (seq,)).fetchall():
            billed = record_of(replace(job_of(record), bill=bill))
            db.execute("UPDATE runs SET record = ? WHERE seq = ?", (billed, seq))


def drop_before(db: Database, cluster: str, cutoff: int) -> int:
    """Deletes the runs that ended before `cutoff`, and says how many."""
    query = "DELETE FROM runs WHERE cluster = ? AND ended < ?"
    return db.execute(query, (cluster, cutoff)).rowcount


def of_job(ledger: Ledger, cluster: str, job_id: str) -> list[Job]:
    """Every run, task and part of what a user means by this id, oldest first."""
    stem = re.split(r"[._+\[]", job_id)[0]
    with ledger.transaction(write=False) as db:
        query = "SELECT record FROM runs WHERE cluster = ? AND instr(record, ?) ORDER BY ended, seq"
        rows = db.execute(query, (cluster, stem.encode(errors="replace"))).fetchall()
    return [job for (record,) in rows if _is_meant(job := job_of(record), job_id)]


def _is_meant(job: Job, typed: str) -> bool:
    """What follows the typed part of an id can only be a task, a part or a server."""
    return any(
        name == typed or (name.startswith(typed) and name[len(typed)] in "._+[")
        for name in (job.id, job.raw_id, job.array_id)
        if name
    )


def contains(db: Database, cluster: str, job: Job, up_to: int | None = None) -> bool:
    """`up_to` is a sequence number, after which runs do not count."""
    query = "SELECT seq FROM runs WHERE cluster = ? AND run = ?"
    row = db.execute(query, (cluster, job.run)).fetchone()
    return row is not None and (up_to is None or row[0] <= up_to)


def find(db: Database, cluster: str, run: str) -> Job | None:
    query = "SELECT record FROM runs WHERE cluster = ? AND run = ?"
    row = db.execute(query, (cluster, run)).fetchone()
    return job_of(row[0]) if row else None


def last_seq(db: Database) -> int:
    return number(db, "SELECT max(seq) FROM sqlite_sequence WHERE name = 'runs'")


def overlapping(
    ledger: Ledger, cluster: str, start: int, end: int, selection: Selection, up_to: int
) -> Iterator[Job]:
    """The runs that ended at `start` or later and began before `end`, by their end.

    A run that never started begins when it ends. `up_to` is the last sequence number to read.
    """
    columns = {"user": selection.users, "account": selection.accounts, "queue": selection.queues}
    chosen = {column: names for column, names in columns.items() if names}
    wanted = "".join(f" AND {c} IN ({', '.join('?' * len(n))})" for c, n in chosen.items())
    names = [name for names in chosen.values() for name in names]
    # Only a long run can end long after the range, so the short ones there are never looked at.
    soon_after = end + LONG_RUN_SECONDS
    for source, first, stop in (
        ("runs_by_end WHERE", start, soon_after),
        (f"long_runs WHERE ended - started > {LONG_RUN_SECONDS} AND", soon_after, 1 << 62),
    ):
        query = (
            f"SELECT ended, seq, record FROM runs INDEXED BY {source} cluster = ?"
            " AND ended >= ? AND ended < ? AND (ended > ? OR seq > ?) AND seq <= ?"
            f" AND coalesce(started, ended) < ?{wanted}"
            f" ORDER BY ended, seq LIMIT {_RUNS_PER_READING}"
        )
        ended, seq = first, 0
        while True:
            with ledger.transaction(write=False) as db:
                values = (cluster, ended, stop, ended, seq, up_to, end, *names)
                rows = db.execute(query, values).fetchall()
            yield from (job_of(record) for _, _, record in rows)
            if len(rows) < _RUNS_PER_READING:
                break
            ended, seq, _ = rows[-1]
