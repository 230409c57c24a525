"""The table of finished runs.

A record is the Job's values in the order of its fields. New fields go last and have defaults, so
records of any age open without a new format.
"""

from collections.abc import Iterable, Iterator
from typing import Any, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo, astuple, fields

from hpc_collectors.records import Job, Listing, Selection
from hpc_exporter.ledger.schema import LONG_RUN_SECONDS
from hpc_exporter.ledger.store import Database, Ledger, number

_RUNS_PER_READING = 5000  # a reader holds writers off, so it lets go often


def _stored(field: FieldInfo) -> tuple[str, Any] | tuple[str, Any, Any]:
    """Any value is taken as it was stored, but lists become tuples again."""
    if field.default == ():
        has_pairs = get_origin(get_args(field.type)[0]) is tuple
        return field.name, tuple[tuple[Any, ...], ...] if has_pairs else tuple[Any, ...], ()
    return (field.name, Any) if field.required else (field.name, Any, field.default)


# It passes over the values that a later release has added.
_Record = msgspec.defstruct("_Record", map(_stored, fields(Job)), array_like=True, gc=False)
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Record).decode


def add(db: Database, cluster: str, jobs: Iterable[Job], problems: Listing[Any]) -> None:
    """Stores the runs that are not yet there."""
    for job in jobs:
        try:
            if not contains(db, cluster, job):  # an ignored INSERT would use up a sequence number
                columns = (job.run, job.started, job.ended, job.user, job.account, job.queue)
                db.execute(
                    "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (cluster, *columns, record_of(job)),
                )
        except (OverflowError, TypeError, UnicodeError) as error:
            problems.skip("bad_value", f"job {job.id}: {error}")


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


def record_of(job: Job) -> bytes:
    return _encode(astuple(job))


def job_of(record: bytes) -> Job:
    return Job(*astuple(_decode(record)))
