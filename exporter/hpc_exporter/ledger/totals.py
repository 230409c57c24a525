"""The stored counters."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from sys import intern
from typing import NamedTuple

import msgspec

from hpc_exporter.ledger import clock
from hpc_exporter.ledger.store import Database

log = logging.getLogger(__name__)

RETIRE_AFTER_SECONDS = 35 * 86400
RETIRE_EVERY_SECONDS = 6 * 3600
_READ_WHOLE_EVERY_SECONDS = 3600  # for a change that is lost in the rounding of a sum

Labels = tuple[str, ...]

OWNER = ("user", "account", "queue")


class Total(NamedTuple):
    name: str
    labels: Labels


Totals = Mapping[Total, Mapping[Labels, float]]

_decode = msgspec.json.Decoder(Labels).decode
_IS_NUMBER = "value BETWEEN -1e100 AND 1e100"  # no text, NULL or infinity


def add(db: Database, cluster: str, amounts: Totals, now: int) -> None:
    """Adding 0 keeps a series from retiring."""
    now = clock.stamp(db, now)
    db.executemany(
        "INSERT INTO totals VALUES (?, ?, ?, ?, ?) ON CONFLICT (cluster, name, labels)"
        f" DO UPDATE SET value = CASE WHEN {_IS_NUMBER} THEN value ELSE 0 END + excluded.value,"
        " updated = excluded.updated",
        (
            (cluster, total.name, _encode(labels), amount, now)
            for total, series in amounts.items()
            for labels, amount in series.items()
        ),
    )


def read(db: Database, cluster: str, wanted: Collection[Total], since: int = 0) -> Totals:
    """The series that were added to at `since` or later, but for damaged ones."""
    query = (
        "SELECT CAST(labels AS BLOB), value FROM totals"
        f" WHERE cluster = ? AND name = ? AND updated >= ? AND {_IS_NUMBER}"
    )
    keys: dict[bytes, Labels] = {}  # most totals have the same series, which then share labels
    return {
        total: {
            key: value
            for labels, value in db.execute(query, (cluster, total.name, since))
            for key in [keys.get(labels) or keys.setdefault(labels, _labels(labels))]
            if len(key) == len(total.labels)
        }
        for total in wanted
    }


class Mirror:
    """Some totals of a cluster, kept in memory, since most series stand still in a cycle."""

    def __init__(self, cluster: str, wanted: Collection[Total]) -> None:
        self._cluster = cluster
        self._wanted = wanted
        self._totals: Totals = {}
        self._read_at = self._read_whole_at = 0

    def read(self, db: Database, now: int) -> Totals:
        """What it has returned before is never changed."""
        is_recent = self._read_at <= now < self._read_whole_at + _READ_WHOLE_EVERY_SECONDS
        if is_recent:
            changed = read(db, self._cluster, self._wanted, self._read_at)
            self._totals = {
                total: {**series, **changed[total]} if changed[total] else series
                for total, series in self._totals.items()
            }
        if not is_recent or not all(self._agrees(db, total) for total in self._wanted):
            self._totals, self._read_whole_at = read(db, self._cluster, self._wanted), now
        self._read_at = now
        return self._totals

    def _agrees(self, db: Database, total: Total) -> bool:
        """False once series have retired, or another process has stored under an earlier time."""
        query = "SELECT count(*), total(value) FROM totals WHERE cluster = ? AND name = ?"
        count, stored = db.execute(query, (self._cluster, total.name)).fetchone()
        values = self._totals[total].values()
        return count == len(values) and math.isclose(stored, math.fsum(values), rel_tol=1e-12)


def remove(db: Database, cluster: str, total: Total, series: Iterable[Labels]) -> None:
    db.executemany(
        "DELETE FROM totals WHERE cluster = ? AND name = ? AND labels = ?",
        ((cluster, total.name, _encode(labels)) for labels in series),
    )


def retire(
    db: Database, cluster: str, wanted: Collection[Total], dropped: Collection[str], now: int
) -> None:
    """Removes idle and damaged series. Those shown as one sum go together, or it would fall."""
    idle_since = clock.trusted(db, now) - RETIRE_AFTER_SECONDS
    rows = "FROM totals WHERE cluster = ? AND name = ?"
    query = f"SELECT CAST(labels AS BLOB), updated < ?, {_IS_NUMBER} {rows}"
    for total in wanted:
        shown = [place for place, label in enumerate(total.labels) if label not in dropped]
        groups = defaultdict(list)
        of_total = (cluster, total.name)
        for labels, is_idle, is_number in db.execute(query, (idle_since, *of_total)).fetchall():
            if is_number and len(values := _labels(labels)) == len(total.labels):
                groups[tuple(values[place] for place in shown)].append((is_idle, values))
            else:
                log.warning("%s: dropping a damaged series of the counter %s", *of_total)
                db.execute(f"DELETE {rows} AND CAST(labels AS BLOB) IS ?", (*of_total, labels))
        idle = [each for group in groups.values() if all(i for i, _ in group) for _, each in group]
        if idle:
            log.info("%s: retiring %d idle series of %s", cluster, len(idle), total.name)
        remove(db, cluster, total, idle)


def _labels(stored: bytes | None) -> Labels:
    """Empty if they are damaged."""
    try:
        return tuple(map(intern, _decode(stored or b"")))
    except ValueError:
        return ()


def _encode(labels: Labels) -> str:
    return msgspec.json.encode(labels).decode()
