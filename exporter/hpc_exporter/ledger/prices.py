"""The list prices that have been seen, and the rates at which jobs have been charged."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_exporter.ledger.store import Database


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
        for key, since, seen, *price in db.execute(
            "SELECT vm, since, seen, per_hour, meter, meter_id, category FROM list_prices"
            " WHERE cluster = ? AND currency = ? ORDER BY vm, since",
            self,
        ):
            found[vm_of(key)].append(Sighting(vm_of(key), since, seen, Price(*price)))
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
        for key, until, backdated, *price in db.execute(
            "SELECT vm, until, backdated, per_hour, meter, meter_id, category FROM charged_rates"
            " WHERE cluster = ? AND currency = ? ORDER BY vm, step",
            self,
        ):
            found[vm_of(key)].append(RatePeriod(until, Price(*price), bool(backdated)))
        return dict(found)

    def settle(
        self, db: Database, vm: Vm, before: Sequence[RatePeriod], steps: Sequence[RatePeriod]
    ) -> None:
        """`steps` continue `before`, whose last step they may have made longer."""
        db.executemany(
            "INSERT OR REPLACE INTO charged_rates VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (*self, vm_key(vm), number, step.until, step.backdated, *step.price)
                for number, step in enumerate(steps)
                if number >= len(before) - 1
            ),
        )
