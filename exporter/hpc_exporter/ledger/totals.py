"""The stored counters."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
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
_VALUE = f"CASE WHEN {_IS_NUMBER} THEN value ELSE 0 END"


def add(db: Database, cluster: str, amounts: Totals, now: int) -> None:
    """Adding 0 keeps a series from retiring."""
    now = clock.stamp(db, now)
    db.executemany(
        "INSERT INTO totals (cluster, name, labels, value, updated) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (cluster, name, labels)"
        f" DO UPDATE SET value = {_VALUE} + excluded.value, updated = excluded.updated",
        (
            (cluster, total.name, _encode(labels), amount, now)
            for total, series in amounts.items()
            for labels, amount in series.items()
        ),
    )


def set_rates(db: Database, cluster: str, per_hour: Totals, now: int) -> None:
    """For `accrue`."""
    now = clock.stamp(db, now)
    db.executemany(
        "INSERT INTO totals VALUES (?, ?, ?, 0, ?, ?) ON CONFLICT (cluster, name, labels)"
        " DO UPDATE SET per_hour = excluded.per_hour, updated = excluded.updated",
        (
            (cluster, total.name, _encode(labels), now, rate)
            for total, series in per_hour.items()
            for labels, rate in series.items()
        ),
    )


def clear_rates(db: Database, cluster: str, wanted: Iterable[Total]) -> None:
    query = "UPDATE totals SET per_hour = 0 WHERE cluster = ? AND name = ? AND per_hour IS NOT 0"
    db.executemany(query, ((cluster, total.name) for total in wanted))


def accrue(db: Database, cluster: str, per_hour: Totals, seconds: int, now: int) -> Totals:
    """Adds to each series its stored rate for so long, in a fifth of the time that `add` takes.

    Returns what that adds, given all the rates that were set.
    """
    now = clock.stamp(db, now)
    db.executemany(
        f"UPDATE totals SET value = {_VALUE} + per_hour * ? / 3600, updated = ?"
        " WHERE cluster = ? AND name = ? AND per_hour > 0 AND per_hour < 1e100",
        ((seconds, now, cluster, total.name) for total in per_hour),
    )
    return {
        total: {labels: rate * seconds / 3600 for labels, rate in series.items()}
        for total, series in per_hour.items()
    }


def read(db: Database, cluster: str, wanted: Collection[Total]) -> Totals:
    """All series but the damaged ones."""
    query = (
        "SELECT CAST(labels AS BLOB), value FROM totals"
        f" WHERE cluster = ? AND name = ? AND {_IS_NUMBER}"
    )
    keys: dict[bytes, Labels] = {}  # most totals have the same series, which then share labels
    return {
        total: {
            key: value
            for labels, value in db.execute(query, (cluster, total.name))
            for key in [keys.get(labels) or keys.setdefault(labels, _labels(labels))]
            if len(key) == len(total.labels)
        }
        for total in wanted
    }


class Mirror:
    """Some totals of a cluster, kept in memory, so that a cycle need not read what it has added."""

    def __init__(self, cluster: str, wanted: Collection[Total]) -> None:
        self._cluster = cluster
        self._wanted = wanted
        self._totals: Totals = {}
        self._read_at = 0

    def note(self, *additions: Totals) -> None:
        """What a transaction has added, once that is stored."""
        self._totals = totals = dict(self._totals)
        for total in totals:
            if more := [added[total] for added in additions if added.get(total)]:
                series = totals[total] = dict(totals[total])
                for labels, amount in chain.from_iterable(each.items() for each in more):
                    series[labels] = series.get(labels, 0.0) + amount

    def read(self, db: Database, now: int) -> Totals:
        """What it has returned before is never changed."""
        is_recent = self._totals and 0 <= now - self._read_at < _READ_WHOLE_EVERY_SECONDS
        if not is_recent or not all(self._agrees(db, total) for total in self._wanted):
            self._totals, self._read_at = read(db, self._cluster, self._wanted), now
        return self._totals

    def retire(self, db: Database, dropped: Collection[str], now: int) -> None:
        """Removes idle and damaged series, and goes through only the totals that have any."""
        idle_since = clock.trusted(db, now) - RETIRE_AFTER_SECONDS
        query = "SELECT count(*), total(updated < ?) FROM totals WHERE cluster = ? AND name = ?"
        for total, series in self.read(db, now).items():
            stored, idle = db.execute(query, (idle_since, self._cluster, total.name)).fetchone()
            if idle or stored > len(series):
                _retire(db, self._cluster, total, dropped, idle_since)

    def _agrees(self, db: Database, total: Total) -> bool:
        """False once series have retired, or another process has added to them."""
        query = "SELECT count(*), total(value) FROM totals WHERE cluster = ? AND name = ?"
        count, stored = db.execute(query, (self._cluster, total.name)).fetchone()
        values = self._totals[total].values()
        return count == len(values) and math.isclose(stored, math.fsum(values), rel_tol=1e-12)


def remove(db: Database, cluster: str, total: Total, series: Iterable[Labels]) -> None:
    db.executemany(
        "DELETE FROM totals WHERE cluster = ? AND name = ? AND labels = ?",
        ((cluster, total.name, _encode(labels)) for labels in series),
    )


def _retire(
    db: Database, cluster: str, total: Total, dropped: Collection[str], idle_since: int
) -> None:
    """Series that are shown as one sum go together, or it would fall."""
    rows, of_total = "FROM totals WHERE cluster = ? AND name = ?", (cluster, total.name)
    query = f"SELECT CAST(labels AS BLOB), updated < ?, {_IS_NUMBER} {rows}"
    shown = [place for place, label in enumerate(total.labels) if label not in dropped]
    groups = defaultdict(list)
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
