"""Stores finished runs, and finds them in a ledger of format 2 or 3."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from msgspec.structs import replace

from hpc_collectors.records import Job, Listing, Selection
from hpc_collectors.spans import Span
from hpc_exporter.ledger import losses, run_row
from hpc_exporter.ledger.database import (
    Database,
    LedgerError,
    bytes_used,
    format_of,
    number,
    reading_any_text,
)
from hpc_exporter.ledger.record import DamagedRecord, packed
from hpc_exporter.ledger.record import job_of as job_of
from hpc_exporter.ledger.record import record_of as record_of
from hpc_exporter.ledger.run_row import RunRows
from hpc_exporter.ledger.schema import IS_LONG, LONG_RUN_SECONDS
from hpc_exporter.ledger.store import Ledger

# A reader holds writers off, so it lets go after this many rows, wanted or not.
_ROWS_PER_READING = 5000
_MOST_USERS = 20  # the runs of more users than this are picked from those of all
_FOR_EVER = 1 << 62
_RECORD = "ifnull(CAST(record AS BLOB), x'')"
# By whether the format is indexed. The + keeps SQLite from walking through the runs by their end.
_IN_CLUSTER = {False: "cluster = ?", True: "+cluster = ?"}
_BY_END = "runs INDEXED BY runs_by_end WHERE cluster = :cluster"

_Row = tuple[int, int, bytes]  # its end, its sequence number and its record


def add(db: Database, cluster: str, jobs: Iterable[Job], problems: Listing[Any]) -> None:
    """Stores the runs that are not yet there.

    One that is there keeps its sequence number, so that it is not counted again. It only gains an
    ending that it lacked, or is stored anew if its record is damaged.
    """
    rows, completed = RunRows(db), {}
    for job in jobs:
        try:
            seq, stored = _look_up(db, cluster, job.run, is_indexed=True)
            if stored is None:
                rows.put(cluster, job, seq or None)
                if seq:
                    losses.forget(db, cluster, job)
            elif job.ending and not stored.ending:
                completed[seq] = packed(replace(stored, ending=job.ending))
        except (OverflowError, TypeError, UnicodeError) as error:
            problems.skip("bad_value", f"job {job.id}: {error}")
    _rewrite(db, completed)


def save_bills(db: Database, cluster: str, bills: Mapping[str, bytes]) -> None:
    """Stores each settled cost with its run, if that is there. The keys are those of `Job.run`."""
    found = ((*_look_up(db, cluster, run, is_indexed=True), bill) for run, bill in bills.items())
    _rewrite(db, {seq: packed(replace(job, bill=bill)) for seq, job, bill in found if job})


def _rewrite(db: Database, records: Mapping[int, bytes]) -> None:
    """Deletes and inserts, since rows that grow in place leave their pages a fifth empty."""
    before, query = (
        bytes_used(db),
        f"SELECT seq, cluster, {run_row.COLUMNS} FROM runs WHERE seq = ?",
    )
    with reading_any_text(db):
        rows = [db.execute(query, (seq,)).fetchone() for seq in sorted(records)]
    db.executemany("DELETE FROM runs WHERE seq = ?", (row[:1] for row in rows))
    db.executemany(run_row.INSERT, ((*row, records[row[0]]) for row in rows))
    if rows:  # what migrated runs gain is part of the migration's growth
        gained = (bytes_used(db) - before, rows[0][0])
        db.execute("UPDATE growth SET bytes = bytes + ? WHERE last_seq >= ?", gained)


def drop_before(db: Database, cluster: str, cutoff: int) -> int:
    """Deletes the runs that ended before `cutoff`, and says how many."""
    old, values = "FROM runs WHERE cluster = ? AND ended < ?", (cluster, cutoff)
    migrated = number(
        db, f"SELECT count(*) {old} AND +seq <= (SELECT last_seq FROM growth)", *values
    )
    if dropped := db.execute(f"DELETE {old}", values).rowcount:
        nodes = "SELECT id FROM nodes WHERE cluster = ?"
        db.execute(f"DELETE FROM run_nodes WHERE node IN ({nodes}) AND ended < ?", values)
        less = "bytes = bytes - bytes * :gone / runs, runs = runs - :gone"
        db.execute(f"UPDATE growth SET {less} WHERE runs", {"gone": migrated})
    return dropped


def bytes_counted(db: Database) -> int:
    """The size for `max_ledger_size`, in which a migrated run counts as large as it was."""
    return bytes_used(db) - number(db, "SELECT max(0, sum(bytes)) FROM growth")


def last_seq(db: Database) -> int:
    if format_of(db) == 1:
        raise LedgerError("it has format 1, which holds no runs; `serve` or `once` converts it")
    given = number(db, "SELECT max(seq + 0) FROM sqlite_sequence WHERE name = 'runs'")
    return max(given, number(db, "SELECT max(seq) FROM runs"))  # as SQLite does, if that is damaged


def contains(db: Database, cluster: str, job: Job, up_to: int = _FOR_EVER) -> bool:
    """`up_to` is a sequence number, after which runs do not count. Nor does a damaged one."""
    seq, stored = _look_up(db, cluster, job.run, format_of(db) >= 3)
    return stored is not None and seq <= up_to


def find(db: Database, cluster: str, run: str) -> Job | None:
    return _look_up(db, cluster, run, format_of(db) >= 3)[1]


def _look_up(db: Database, cluster: str, run: str, is_indexed: bool) -> tuple[int, Job | None]:
    """A run's sequence number, or 0 if it is not stored; and the run, if its record can be read."""
    damaged, key = 0, run_row.key(run) if is_indexed else run
    for _, seq, record in _found(db, f"{_IN_CLUSTER[is_indexed]} AND run = ?", cluster, key):
        try:
            if (job := job_of(record)).run == run:
                return seq, job
        except DamagedRecord:
            damaged = seq
    return damaged, None


def with_raw_id(db: Database, cluster: str, raw_id: str) -> list[Job]:
    """The runs that the scheduler knew by this key, oldest first."""
    keys, is_indexed = run_row.keys_of_raw_id(raw_id), format_of(db) >= 3
    bounds = (keys[0], keys[-1]) if is_indexed else (f"{raw_id}/", f"{raw_id}0")
    rows = _found(db, f"{_IN_CLUSTER[is_indexed]} AND run BETWEEN ? AND ?", cluster, *bounds)
    return [job for job in _opened(rows, None) if job.raw_id == raw_id]


def of_job(
    ledger: Ledger, cluster: str, job_id: str, problems: Listing[Any] | None = None
) -> list[Job]:
    """Every run, task and part of what a user means by this id, oldest first."""
    with ledger.transaction(write=False) as db:
        last, is_indexed = last_seq(db), format_of(db) >= 3
    keys, step = run_row.keys_of_number(job_id), 20 * _ROWS_PER_READING
    those = "run BETWEEN ? AND ? OR whole = ?"
    readings: list[tuple[object, ...]] = [(keys[0], keys[-1], run_row.job_number(job_id))]
    if not is_indexed:  # every record is searched for the id's number
        those, word = "seq > ? AND seq <= ? AND instr(record, ?)", run_row.first_word(job_id)
        readings = [
            (seq, seq + step, word.encode(errors="replace")) for seq in range(0, last, step)
        ]
    rows = []
    for values in readings:
        with ledger.transaction(write=False) as db:
            rows += _found(db, f"+cluster = ? AND ({those})", cluster, *values)
    rows.sort()
    return [job for job in _opened(rows, problems) if _is_meant(job, job_id)]


def _found(db: Database, those: str, *values: object) -> list[_Row]:
    query = f"SELECT CAST(ifnull(ended, 0) AS INTEGER), seq, {_RECORD} FROM runs WHERE {those}"
    return sorted(db.execute(query, values))


def _is_meant(job: Job, typed: str) -> bool:
    """What follows the typed part of an id can only be a task, a part or a server."""
    names = [job.id, job.raw_id]
    if "[" in job.array_id:  # PBS takes 12.server for 12[].server too
        names += job.array_id, job.array_id.replace("[]", "")
    return any(
        name == typed or (name.startswith(typed) and name[len(typed)] in run_row.ID_SEPARATORS)
        for name in names
    )


def overlapping(
    ledger: Ledger,
    cluster: str,
    start: int,
    end: int,
    selection: Selection,
    up_to: int,
    problems: Listing[Any] | None = None,
) -> Iterator[Job]:
    """The runs that ended at `start` or later and began before `end`, by their end.

    A run that never started begins when it ends. `up_to` is the last sequence number to read.
    """
    values: dict[str, Any] = {"cluster": cluster, "end": end, "up_to": up_to}
    wanted = "seq <= :up_to AND coalesce(started, ended) < :end"
    for column, names in zip(("user", "account", "queue"), selection, strict=True):
        if named := {f"{column}{place}": name for place, name in enumerate(names)}:
            wanted += f" AND {column} IN (:{', :'.join(named)})"
            values |= named
    ways = [(_BY_END, "runs INDEXED BY long_runs WHERE cluster = :cluster")]
    if 0 < len(selection.users) <= _MOST_USERS and _is_indexed(ledger):
        wanted += " AND cluster = :cluster"
        by_user = [f"runs_by_user WHERE user = :user{n}" for n in range(len(selection.users))]
        ways = [(f"runs INDEXED BY {way}", f"runs INDEXED BY long_{way}") for way in by_user]
    # Only a long run can end long after the range, so the short ones there are never looked at.
    near, far = Span(start, end + LONG_RUN_SECONDS), Span(end + LONG_RUN_SECONDS, _FOR_EVER)
    streams = (
        chain(
            _read(ledger, every, near, wanted, values),
            _read(ledger, f"{long} AND {IS_LONG} AND started < :end", far, wanted, values),
        )
        for every, long in ways
    )
    return _opened(heapq.merge(*streams), problems)


def in_state(
    ledger: Ledger, cluster: str, state: str, ends: Span, problems: Listing[Any] | None = None
) -> Iterator[Job]:
    """The runs that ended in this state within `ends`, by their end."""
    way = "runs INDEXED BY runs_by_state WHERE state = :state"
    way = way if state != "completed" and _is_indexed(ledger) else _BY_END
    rows = _read(ledger, way, ends, "cluster = :cluster", {"cluster": cluster, "state": state})
    return (job for job in _opened(rows, problems) if job.state == state)


def on_node(
    ledger: Ledger, cluster: str, node: str, ends: Span, problems: Listing[Any] | None = None
) -> Iterator[Job]:
    """The runs that held this node and ended within `ends`, by their end."""
    way = """run_nodes CROSS JOIN runs USING (seq, ended)
        WHERE node = (SELECT id FROM nodes WHERE cluster = :cluster AND name = :name)"""
    way, names = (way, run_row.names_of(node)) if _is_indexed(ledger) else (_BY_END, [node])
    streams = (_read(ledger, way, ends, "1", {"cluster": cluster, "name": name}) for name in names)
    return (job for job in _opened(heapq.merge(*streams), problems) if node in job.hosts)


def _is_indexed(ledger: Ledger) -> bool:
    with ledger.transaction(write=False) as db:
        return format_of(db) >= 3


def _read(
    ledger: Ledger, way: str, ends: Span, wanted: str, values: Mapping[str, Any]
) -> Iterator[_Row]:
    """Walks `way`, a table with its index and WHERE, and gives the rows that are `wanted`."""
    query = f"""SELECT ended, seq, CASE WHEN {wanted} THEN {_RECORD} END FROM {way}
        AND ended >= :ended AND ended < :stop AND (ended > :ended OR seq > :seq)
        ORDER BY ended, seq LIMIT {_ROWS_PER_READING}"""
    place = {"ended": ends.start, "seq": -_FOR_EVER, "stop": ends.end}
    while True:
        with ledger.transaction(write=False) as db:
            rows = db.execute(query, {**values, **place}).fetchall()
        yield from [row for row in rows if row[2] is not None]
        if len(rows) < _ROWS_PER_READING:
            return
        place["ended"], place["seq"], _ = rows[-1]


def _opened(rows: Iterable[_Row], problems: Listing[Any] | None) -> Iterator[Job]:
    for _, seq, record in rows:
        try:
            yield job_of(record)
        except DamagedRecord as error:
            if problems is not None:
                problems.skip("damaged", f"stored run {seq} is damaged: {error}")
