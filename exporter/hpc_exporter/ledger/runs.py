"""Stores finished runs, and finds them in a ledger of format 2 or 3."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from hpc_collectors.records import Job, Listing, Selection
from hpc_collectors.spans import Span
from hpc_exporter.ledger import digests, losses, run_row
from hpc_exporter.ledger.database import (
    Database,
    LedgerError,
    bytes_used,
    format_of,
    number,
    reading_any_text,
)
from hpc_exporter.ledger.digests import Digest, Summer
from hpc_exporter.ledger.record import DamagedRecord, packed
from hpc_exporter.ledger.record import job_of as job_of
from hpc_exporter.ledger.record import record_of as record_of
from hpc_exporter.ledger.run_row import RunRows
from hpc_exporter.ledger.schema import IS_LONG, LONG_RUN_SECONDS
from hpc_exporter.ledger.store import Ledger

_MOST_WAYS = 20  # the runs of more users or nodes than this are picked from those of all
_FOR_EVER = 1 << 62
_DIGESTS_PER_READING = 8
_RECORD = "ifnull(CAST(record AS BLOB), x'')"
_ROWS = f"SELECT CAST(ifnull(ended, 0) AS INTEGER), seq, {_RECORD} FROM runs"
# By whether the format is indexed. The + keeps SQLite from walking through the runs by their end.
_IN_CLUSTER = {False: "cluster = ?", True: "+cluster = ?"}
_BY_END = "runs INDEXED BY runs_by_end WHERE cluster = :cluster"

_Row = tuple[int, int, bytes]  # its end, its sequence number and its record


class Hint(NamedTuple):
    """That only runs in one of these states, on one of these nodes, are of use. Others may come."""

    states: Collection[str] = ()
    nodes: Collection[str] = ()
    summer: Summer | None = None


def add(db: Database, cluster: str, jobs: Iterable[Job], problems: Listing[Any]) -> None:
    """Stores the runs that are not yet there.

    One that is there keeps its sequence number, so that it is not counted again. It only gains an
    ending that it lacked, or is stored anew if its record is damaged.
    """
    rows, completed, last_hour = RunRows(db), {}, 0
    for job in jobs:
        try:
            seq, stored = _look_up(db, cluster, job.run, is_indexed=True)
            if stored is None:
                if job.lost_runs and _is_stored_with_a_start(db, cluster, job):
                    continue
                rows.put(cluster, job, seq or None)
                if seq:
                    losses.forget(db, cluster, job)
            elif job.ending and not stored.ending:
                completed[seq] = packed(replace(stored, ending=job.ending))
                rows.outdate_digest(cluster, stored)
            last_hour = max(last_hour, digests.hour_of(job))
        except (OverflowError, TypeError, UnicodeError) as error:
            problems.skip("bad_value", f"job {job.id}: {error}")
    _rewrite(db, completed)
    digests.renew(db, cluster, last_hour)


def _is_stored_with_a_start(db: Database, cluster: str, job: Job) -> bool:
    """Release 0.2.0 gave a PBS job that was requeued and then deleted the start of its last run."""
    return job.started is None and any(
        (run.submitted, run.ended, run.state) == (job.submitted, job.ended, job.state)
        for run in with_raw_id(db, cluster, job.raw_id)
    )


def save_bills(db: Database, cluster: str, bills: Mapping[str, bytes]) -> None:
    """Stores each settled cost with its run, if that is there. The keys are those of `Job.run`."""
    records, hours = {}, set()
    for run, bill in bills.items():
        seq, job = _look_up(db, cluster, run, is_indexed=True)
        if job:
            job.bill = bill
            records[seq] = packed(job)
            hours.add(digests.hour_of(job))
    _rewrite(db, records)
    digests.drop(db, cluster, hours)  # of no use, since such runs are priced one by one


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
        db.execute("DELETE FROM digests WHERE cluster = ? AND hour < ?", values)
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
    keys, step = run_row.keys_of_number(job_id), 20 * ledger.rows_per_reading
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
    return [job for job in _opened(rows, problems) if is_meant(job, job_id)]


def _found(db: Database, those: str, *values: object) -> list[_Row]:
    return sorted(db.execute(f"{_ROWS} WHERE {those}", values))


def is_meant(job: Job, typed: str) -> bool:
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
    hint: Hint | None = None,
) -> Iterator[Job]:
    """The runs that ended at `start` or later and began before `end`, by their end.

    A run that never started begins when it ends. `up_to` is the last sequence number to read.
    """
    values: dict[str, Any] = {"cluster": cluster, "end": end, "up_to": up_to}
    wanted = "cluster = :cluster AND seq <= :up_to AND coalesce(started, ended) < :end"
    for column, names in zip(("user", "account", "queue"), selection, strict=True):
        if named := {f"{column}{place}": name for place, name in enumerate(names)}:
            wanted += f" AND {column} IN (:{', :'.join(named)})"
            values |= named
    ways, long_ways = [_BY_END], ["runs INDEXED BY long_runs WHERE cluster = :cluster"]
    if 0 < len(selection.users) <= _MOST_WAYS and _is_indexed(ledger):
        by_user = [f"runs_by_user WHERE user = :user{n}" for n in range(len(selection.users))]
        ways, long_ways = ([f"runs INDEXED BY {p}{way}" for way in by_user] for p in ("", "long_"))
    elif hint and (shortcuts := _shortcuts(hint, values)) and _is_indexed(ledger):
        ways = shortcuts
    # Only a long run can end long after the range, so the short ones there are never looked at.
    near, far = Span(start, end + LONG_RUN_SECONDS), Span(end + LONG_RUN_SECONDS, _FOR_EVER)
    long_ways = [f"{way} AND {IS_LONG} AND started < :end" for way in long_ways]

    def rows(ways: list[str], ends: Span) -> Iterator[_Row]:
        streams = [_read(ledger, way, ends, wanted, values) for way in ways]
        # A run of several nodes lies on several ways.
        return (row for row, _ in groupby(heapq.merge(*streams))) if ways[1:] else streams[0]

    def parts() -> Iterator[Iterator[_Row]]:
        since, summer = start, hint.summer if hint and ways == [_BY_END] else None
        if summer:
            found = _digests(ledger, summer, Span(start, end), selection, wanted, values)
            for digest, others in found:
                if since < digest.hour:
                    yield rows(ways, Span(since, digest.hour))
                yield iter(others)
                ledger.give_way()
                summer.add(digest)
                since = digest.hour + digests.HOUR
        yield rows(ways, Span(since, near.end))
        yield rows(long_ways, far)

    return _opened(chain.from_iterable(parts()), problems)


def _digests(
    ledger: Ledger,
    summer: Summer,
    ends: Span,
    selection: Selection,
    wanted: str,
    values: Mapping[str, Any],
) -> Iterator[tuple[Digest, list[_Row]]]:
    """Those that `summer` takes, each with the `wanted` rows of its hour that it leaves."""
    while True:
        taken = []
        with ledger.transaction(write=False) as db:
            found = digests.within(db, values["cluster"], ends, _DIGESTS_PER_READING)
            for digest in filter(None, found.values()):
                since = summer.since(digest)
                if since is not None and digest.last_seq <= values["up_to"]:
                    others = ", ".join(map(str, digest.narrow(since, selection)))
                    query = f"{_ROWS} NOT INDEXED WHERE seq IN ({others}) AND {wanted}"
                    taken.append((digest, sorted(db.execute(query, values))))
        yield from taken
        if len(found) < _DIGESTS_PER_READING:
            return
        ends = Span(max(found) + 1, ends.end)


def _shortcuts(hint: Hint, values: dict[str, Any]) -> list[str]:
    """The ways through an index, if that has one for the hint; their names are put in `values`."""
    if 0 < len(hint.nodes) <= _MOST_WAYS:
        names = {name for node in hint.nodes for name in run_row.names_of(node)}
        way = """run_nodes CROSS JOIN runs USING (seq, ended)
            WHERE node = (SELECT id FROM nodes WHERE cluster = :cluster AND name = :{})"""
    else:
        names = set() if "completed" in hint.states else set(hint.states)
        way = "runs INDEXED BY runs_by_state WHERE state = :{}"
    named = {f"hint{place}": name for place, name in enumerate(names)}
    values |= named
    return list(map(way.format, named))


def _is_indexed(ledger: Ledger) -> bool:
    with ledger.transaction(write=False) as db:
        return format_of(db) >= 3


def _read(
    ledger: Ledger, way: str, ends: Span, wanted: str, values: Mapping[str, Any]
) -> Iterator[_Row]:
    """Walks `way`, a table with its index and WHERE, and gives the rows that are `wanted`."""
    query = f"""SELECT ended, seq, CASE WHEN {wanted} THEN {_RECORD} END FROM {way}
        AND ended >= :ended AND ended < :stop AND (ended > :ended OR seq > :seq)
        ORDER BY ended, seq LIMIT {ledger.rows_per_reading}"""
    place = {"ended": ends.start, "seq": -_FOR_EVER, "stop": ends.end}
    while True:
        ledger.give_way()
        with ledger.transaction(write=False) as db:
            rows = db.execute(query, {**values, **place}).fetchall()
        yield from [row for row in rows if row[2] is not None]
        if len(rows) < ledger.rows_per_reading:
            return
        place["ended"], place["seq"], _ = rows[-1]


def _opened(rows: Iterable[_Row], problems: Listing[Any] | None) -> Iterator[Job]:
    for _, seq, record in rows:
        try:
            yield job_of(record)
        except DamagedRecord as error:
            if problems is not None:
                problems.skip("damaged", f"stored run {seq} is damaged: {error}")
