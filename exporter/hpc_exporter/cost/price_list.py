"""Azure's list prices as we know them: asked for when due, kept in memory and in the ledger."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from hpc_collectors.azure.prices import RetailPrices, Throttled
from hpc_collectors.azure.vm import Vm
from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import Unreachable, Web
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.rates import configured_rate, with_sighting
from hpc_exporter.ledger.prices import Sighting, StoredPrices
from hpc_exporter.ledger.store import Database, Ledger, LedgerError

_REFRESH_SECONDS = 6 * 3600
_ASK_AGAIN_SECONDS = 3600  # after a reply that lacked the row


class PriceList:
    def __init__(
        self, cluster: ClusterConfig, stopping: Callable[[], bool] = lambda: False
    ) -> None:
        config, timer = cluster.azure or Azure(), cluster.timer("prices")
        web = Web(timer.timeout or cluster.timeout, stopping=stopping)
        self.sightings: dict[Vm, list[Sighting]] = {}
        self._stored = StoredPrices(cluster.name, config.currency)
        self._api = config.prices_url and RetailPrices(config.prices_url, config.currency, web)
        self._config = config
        self._refresh_after = timer.interval or _REFRESH_SECONDS
        self._asked: dict[tuple[str, str], float] = {}

    def load(self, db: Database) -> list[Sighting]:
        """Takes in what other processes have seen, and returns what the ledger lacks."""
        stored = self._stored.sightings(db)
        for vm, theirs in stored.items():
            if vm not in self.sightings or theirs[-1].seen >= self.sightings[vm][-1].seen:
                self.sightings[vm] = theirs
        known = {sighting for history in stored.values() for sighting in history}
        return [s for history in self.sightings.values() for s in history if s not in known]

    def save(self, ledger: Ledger | None) -> None:
        """Azure will not give them again. Whoever cannot write the ledger still has them."""
        if ledger and self.sightings:
            with suppress(LedgerError), ledger.transaction() as db:
                self._stored.add_sightings(db, self.load(db))

    def refresh(self, vm: Vm) -> None:
        """Asks Azure if that is due. Whatever happens, the last good price stays."""
        now = time.time()
        if not self._api or configured_rate(self._config, vm):
            return
        if vm in self.sightings and abs(now - self.sightings[vm][-1].seen) < self._refresh_after:
            return
        if abs(now - self._asked.get(vm[:2], 0)) < min(self._refresh_after, _ASK_AGAIN_SECONDS):
            return
        prices, seen = self._api.fetch(vm.region, vm.sku)
        for found, price in prices.items():
            self.sightings[found] = with_sighting(self.sightings.get(found, []), found, price, seen)
        self._asked[vm[:2]] = now

    def refresh_all(self, wanted: Iterable[Vm]) -> list[str]:
        """Those that have no price come first, in case Azure stops us. Returns the failures."""
        failures: dict[tuple[str, str], str] = {}
        for vm in [*sorted(set(wanted) - self.sightings.keys()), *self.sightings]:
            try:
                if vm[:2] not in failures:
                    self.refresh(vm)
            except CollectionError as error:
                failures[vm[:2]] = f"{vm.sku} in {vm.region}: {error}"
                if isinstance(error, Throttled | Unreachable):
                    break
        return list(failures.values())
