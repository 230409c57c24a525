"""What the cost of a run depends on besides the rates: its nodes, and how VMs were shared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec

from hpc_collectors.azure.vm import Host
from hpc_exporter.config.azure import ShareRule
from hpc_exporter.ledger.intact import any_rows, intact_rows, warn_of_damage
from hpc_exporter.ledger.store import Database

_OVERLOADS_KEPT_SECONDS = 2 * 366 * 86400


class SizePeriod(NamedTuple):
    """A node's VM size, from when it was first seen until another was."""

    since: int
    host: Host


class Overload(NamedTuple):
    """A time in which a node's jobs held `load` times its CPUs."""

    start: int
    stop: int
    load: float


class RulePeriod(NamedTuple):
    """The value of `share` for a time, which starts where the period before it ends."""

    until: float
    rule: ShareRule


_decode_sizes = msgspec.json.Decoder(list[SizePeriod]).decode
_OverloadRow = tuple[str, int, int, Annotated[float, msgspec.Meta(ge=1)]]


class Fleet(NamedTuple):
    cluster: str

    def sizes(self, db: Database) -> dict[str, list[SizePeriod]]:
        query, found = "SELECT node, CAST(sizes AS BLOB) FROM node_sizes WHERE cluster = ?", {}
        for node, sizes in intact_rows(db, tuple[str, bytes], query, *self):
            with suppress(ValueError, msgspec.DecodeError):
                if (history := _decode_sizes(sizes)) and all(p.host.cpus > 0 for p in history):
                    found[node] = history
            if node not in found:  # its next job shows its size again
                warn_of_damage(f"the sizes of {node}")
        return found

    def save_sizes(self, db: Database, histories: Mapping[str, Sequence[SizePeriod]]) -> None:
        db.executemany(
            "INSERT OR REPLACE INTO node_sizes VALUES (?, ?, ?)",
            ((self.cluster, node, msgspec.json.encode(sizes)) for node, sizes in histories.items()),
        )

    def overloads(self, db: Database, since: int = 0) -> dict[str, list[Overload]]:
        """Each node's that lasted beyond `since`, in order."""
        found = defaultdict(list)
        query = "SELECT node, start, stop, load FROM overloads WHERE cluster = ? AND stop > ?"
        rows = intact_rows(db, _OverloadRow, f"{query} ORDER BY stop", self.cluster, since)
        for node, start, stop, load in rows:
            found[node].append(Overload(start, stop, load))
        return dict(found)

    def save_overloads(
        self, db: Database, overloads: Mapping[str, Sequence[Overload]], since: int
    ) -> None:
        """In place of those of the same nodes that lasted beyond `since`."""
        query = "SELECT stop, node FROM overloads WHERE cluster = ? AND stop > ?"
        old = any_rows(db, query, self.cluster, since)
        db.executemany(
            "DELETE FROM overloads WHERE cluster = ? AND stop = ? AND node = ?",
            ((self.cluster, stop, node) for stop, node in old if node in overloads),
        )
        db.executemany(
            "INSERT INTO overloads VALUES (?, ?, ?, ?, ?)",
            (
                (self.cluster, overload.stop, node, overload.start, overload.load)
                for node, of_node in overloads.items()
                for overload in of_node
            ),
        )

    def rules(self, db: Database) -> list[RulePeriod]:
        """What was charged before any rule was stored, was charged by CPUs."""
        query = "SELECT until, rule FROM share_rules WHERE cluster = ? ORDER BY until"
        if stored := intact_rows(db, RulePeriod, query, *self):
            return stored
        query = "SELECT max(until), 'cpus' FROM charged_rates WHERE cluster = ? GROUP BY cluster"
        return intact_rows(db, RulePeriod, query, *self)

    def settle_rule(self, db: Database, rule: ShareRule, now: int) -> list[RulePeriod]:
        """Fixes the rule up to now, so that no later config changes what is charged."""
        rules = self.rules(db)
        if not rules or rules[-1].until < now:
            if rules and rules[-1].rule == rule:
                rules.pop()
            rules.append(RulePeriod(now, rule))
            db.execute("DELETE FROM share_rules WHERE cluster = ?", self)
            db.executemany("INSERT INTO share_rules VALUES (?, ?, ?)", ((*self, *r) for r in rules))
        return rules

    def last_look(self, db: Database) -> int | None:
        """When the idle VMs were last counted."""
        query = "SELECT counted FROM idle_marks WHERE cluster = ?"
        return next((counted for (counted,) in intact_rows(db, tuple[int], query, *self)), None)

    def note_look(self, db: Database, now: int) -> None:
        db.execute("INSERT OR REPLACE INTO idle_marks VALUES (?, ?)", (self.cluster, now))

    def prune(self, db: Database, now: int) -> None:
        query = "DELETE FROM overloads WHERE cluster = ? AND stop < ?"
        db.execute(query, (self.cluster, now - _OVERLOADS_KEPT_SECONDS))
