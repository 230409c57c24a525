"""The list prices that have been seen, and the rates at which jobs have been charged."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_exporter.ledger.intact import Amount, intact_rows
from hpc_exporter.ledger.store import Database

VmKey = Annotated[str, Meta(pattern=r"^\w[\w .-]*/\w[\w .-]*/(spot|regular)\Z")]
_Row = tuple[VmKey, int, int, Amount, str, str, str]  # of both tables


class Sighting(NamedTuple):
    """A list price, and the first and last time that Azure gave it."""

    vm: Vm
    since: int
    seen: int
    price: Price


class RatePeriod(NamedTuple):
    """The rate of a VM for a time, which starts where the period before it ends."""

    until: float
    price: Price
    backdated: bool = False  # first seen only afterwards


def vm_key(vm: Vm) -> str:
    return f"{vm.region}/{vm.sku}/{'spot' if vm.spot else 'regular'}"


def vm_of(key: str) -> Vm:
    region, sku, priority = key.split("/")
    return Vm(region, sku, priority == "spot")


class StoredPrices(NamedTuple):
    cluster: str
    currency: str

    def sightings(self, db: Database) -> dict[Vm, list[Sighting]]:
        found = defaultdict(list)
        for vm, since, seen, price in self._read(db, "list_prices", "since, seen"):
            found[vm].append(Sighting(vm, since, seen, price))
        return dict(found)

    def add_sightings(self, db: Database, sightings: Iterable[Sighting]) -> None:
        db.executemany(
            "INSERT INTO list_prices VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (cluster, currency, vm, since)"
            " DO UPDATE SET seen = max(seen, excluded.seen)",
            ((*self, vm_key(s.vm), s.since, s.seen, *s.price) for s in sightings),
        )

    def settled(self, db: Database) -> dict[Vm, list[RatePeriod]]:
        found = defaultdict(list)
        for vm, until, backdated, price in self._read(db, "charged_rates", "until, backdated"):
            found[vm].append(RatePeriod(until, price, bool(backdated)))
        return dict(found)

    def settle(self, db: Database, vm: Vm, steps: Sequence[RatePeriod]) -> None:
        """In place of the VM's steps so far, which they continue."""
        key = (*self, vm_key(vm))
        db.execute("DELETE FROM charged_rates WHERE cluster = ? AND currency = ? AND vm = ?", key)
        db.executemany(
            "INSERT INTO charged_rates VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((*key, n, step.until, step.backdated, *step.price) for n, step in enumerate(steps)),
        )

    def _read(self, db: Database, table: str, columns: str) -> list[tuple[Vm, int, int, Price]]:
        query = f"""SELECT vm, {columns}, per_hour, meter, meter_id, category FROM {table}
            WHERE cluster = ? AND currency = ? ORDER BY vm, {columns}"""
        rows = intact_rows(db, _Row, query, *self)
        return [(vm_of(row[0]), row[1], row[2], Price(*row[3:])) for row in rows]
