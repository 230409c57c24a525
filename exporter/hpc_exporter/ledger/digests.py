"""What sums need of the runs that ended in a busy hour, in one row that is quick to open.

Like an index, a digest follows from the records, which are read wherever none is of use.
It has a list for each field, with the runs in the order of their start.
"""

import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import compress
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import msgspec

from hpc_collectors.records import Job, Selection
from hpc_collectors.spans import Span
from hpc_exporter.analysis.alike import Figures, split
from hpc_exporter.ledger.database import Database, number
from hpc_exporter.ledger.record import DamagedRecord, job_of, record_of, sealed, unsealed

T = TypeVar("T")

HOUR = 3600
_RUNS = range(50, 20_000)  # fewer are as quickly read one by one, and more take too much memory
_FIELDS = ("raw_id", "user", "account", "queue", "qos", "state")
_COLUMNS = ("started", "seq", "shape", "hosts", *_FIELDS, *Figures._fields)
_fields_of = attrgetter(*_FIELDS)


class Digest(msgspec.Struct, array_like=True, dict=True):
    hour: int
    last_seq: int
    odd: list[int]  # the sequence numbers of the runs that are in no column
    shapes: bytes  # a list of records, in which the column `shape` has places
    columns: dict[str, bytes]  # each deflated by itself, since a report reads few

    def __post_init__(self) -> None:
        self._first = 0
        self._is_selected: list[bool] = []

    def __getitem__(self, name: str) -> list[Any]:
        """A column. `hosts` has them with spaces between."""
        values = _inflated(self.columns[name])[self._first :]
        return list(compress(values, self._is_selected)) if self._is_selected else values

    def by_shape(self, value_of: Callable[[bytes], T]) -> Iterator[T]:
        """For each run, the value of the record of its shape."""
        return map(list(map(value_of, _inflated(self.shapes))).__getitem__, self["shape"])

    def narrow(self, since: int, selection: Selection) -> list[int]:
        """To the selected runs that began at `since` or later. Returns the odd and earlier ones."""
        first = bisect_left(self["started"], since - self.hour)
        others = self.odd + (self["seq"][:first] if first else [])
        self._first = first
        named = zip(("user", "account", "queue"), selection, strict=True)
        tests = [map(names.__contains__, self[column]) for column, names in named if names]
        self._is_selected = list(map(all, zip(*tests, strict=True)))
        return others


class Summer(Protocol):
    """Takes runs by the digest, which then do not come one by one."""

    until: int  # the end of the last hour that it has added

    def since(self, digest: Digest) -> int | None:
        """The earliest start of the runs that it can take; None if it can take none."""

    def add(self, digest: Digest) -> None: ...


def within(db: Database, cluster: str, ends: Span, limit: int) -> dict[int, Digest | None]:
    """The first ones whose hour lies wholly in a span, by that hour; None for a damaged one."""
    query = """SELECT hour, CAST(runs AS BLOB) FROM digests
        WHERE cluster = ? AND hour >= ? AND hour <= ? AND typeof(hour) = 'integer'
        AND runs IS NOT NULL ORDER BY hour LIMIT ?"""
    rows = db.execute(query, (cluster, ends.start, ends.end - HOUR, limit))
    return {hour: _opened(hour, packed) for hour, packed in rows}


def _opened(hour: int, packed: bytes) -> Digest | None:
    with suppress(msgspec.DecodeError, ValueError):
        digest = msgspec.msgpack.decode(unsealed(packed), type=Digest)
        if digest.hour == hour:
            return digest
    return None


def hour_of(job: Job) -> int:
    return (job.ended or 0) // HOUR * HOUR


def outdate(db: Database, cluster: str, hour: int) -> None:
    db.execute("INSERT OR REPLACE INTO digests VALUES (?, ?, NULL)", (cluster, hour))


def drop(db: Database, cluster: str, hours: Iterable[int]) -> None:
    query = "DELETE FROM digests WHERE cluster = ? AND hour = ?"
    db.executemany(query, ((cluster, hour) for hour in hours))


def renew(
    db: Database, cluster: str, before: int, tell: Callable[[float], None] = lambda done: None
) -> None:
    """Makes those that are outdated, of the hours before one that may still gain runs."""
    query = """SELECT hour FROM digests INDEXED BY outdated_digests
        WHERE cluster = ? AND hour < ? AND runs IS NULL AND typeof(hour) = 'integer'"""
    of_hour = "FROM runs INDEXED BY runs_by_end WHERE cluster = ? AND ended >= ? AND ended < ?"
    hours = [hour for (hour,) in db.execute(query, (cluster, before))]
    drop(db, cluster, hours)
    for done, hour in enumerate(hours):
        tell(done / len(hours))
        values = (cluster, hour, hour + HOUR)
        if number(db, f"SELECT count(*) {of_hour}", *values) in _RUNS:
            rows = db.execute(f"SELECT seq, CAST(record AS BLOB) {of_hour}", values)
            if packed := _packed(hour, rows):
                db.execute("INSERT INTO digests VALUES (?, ?, ?)", (cluster, hour, packed))


def _packed(hour: int, records: Iterable[tuple[int, bytes]]) -> bytes | None:
    """None if all its runs are odd."""
    rows, odd, last_seq = [], [], 0
    shapes: dict[bytes, int] = {}
    for seq, record in records:
        last_seq = max(last_seq, seq)
        try:
            job = job_of(record)
        except DamagedRecord:  # a report will meet it, and say so
            odd.append(seq)
            continue
        started, hosts = job.started or 0, " ".join(job.hosts)
        is_usual = hour_of(job) == hour and 0 < started <= (job.ended or 0) and not job.lost_runs
        if is_usual and tuple(hosts.split()) == job.hosts and (parts := split(job)):
            shape = shapes.setdefault(record_of(parts[0]), len(shapes))
            rows.append((started - hour, seq, shape, hosts, *_fields_of(job), *parts[1]))
        else:
            odd.append(seq)
    if not rows:
        return None
    columns = dict(zip(_COLUMNS, map(_deflated, zip(*sorted(rows), strict=True)), strict=True))
    digest = Digest(hour, last_seq, odd, _deflated(list(shapes)), columns)
    return sealed(msgspec.msgpack.encode(digest))


def _deflated(values: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(values))


def _inflated(packed: bytes) -> list[Any]:
    values: list[Any] = msgspec.msgpack.decode(zlib.decompress(packed))
    return values
