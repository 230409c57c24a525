"""The stored counters."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from sys import intern
from typing import NamedTuple

import msgspec

from hpc_exporter.ledger.store import Database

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


def add(db: Database, cluster: str, amounts: Totals, now: int) -> None:
    """Adding 0 keeps a series from retiring."""
    db.executemany(
        "INSERT INTO totals VALUES (?, ?, ?, ?, ?) ON CONFLICT (cluster, name, labels)"
        " DO UPDATE SET value = value + excluded.value, updated = excluded.updated",
        (
            (cluster, total.name, _encode(labels), amount, now)
            for total, series in amounts.items()
            for labels, amount in series.items()
        ),
    )


def read(db: Database, cluster: str, wanted: Collection[Total], since: int = 0) -> Totals:
    """The series that were added to at `since` or later."""
    query = "SELECT labels, value FROM totals WHERE cluster = ? AND name = ? AND updated >= ?"
    keys: dict[str, Labels] = {}  # most totals have the same series, which then share their labels
    return {
        total: {
            keys.get(labels) or keys.setdefault(labels, tuple(map(intern, _decode(labels)))): value
            for labels, value in db.execute(query, (cluster, total.name, since))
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
    """Series that are shown as one sum retire together, or that sum would fall."""
    query = "SELECT labels, updated FROM totals WHERE cluster = ? AND name = ?"
    for total in wanted:
        shown = [place for place, label in enumerate(total.labels) if label not in dropped]
        groups = defaultdict(list)
        for labels, updated in db.execute(query, (cluster, total.name)):
            values = _decode(labels)
            groups[tuple(values[place] for place in shown)].append((updated, values))
        idle = (group for group in groups.values() if max(group)[0] < now - RETIRE_AFTER_SECONDS)
        remove(db, cluster, total, (values for group in idle for _, values in group))


def _encode(labels: Labels) -> str:
    return msgspec.json.encode(labels).decode()
