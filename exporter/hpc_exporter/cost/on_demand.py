"""A command's tariff: what the ledger has settled, and list prices as their VMs turn up."""

from collections.abc import Callable, Sequence
from functools import cached_property

from hpc_collectors.azure.prices import Throttled
from hpc_collectors.azure.vm import Vm
from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import Unreachable
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.price_list import PriceList
from hpc_exporter.cost.rates import Rates
from hpc_exporter.cost.tariff import Tariff, stored_tariff
from hpc_exporter.ledger.prices import Sighting
from hpc_exporter.ledger.store import Ledger, LedgerError

_MOST_PAUSES, _LONGEST_PAUSE = 3, 300  # for one VM size


class OnDemand:
    def __init__(self, cluster: ClusterConfig, ledger: Ledger | None) -> None:
        self.cluster = cluster
        self.failures: list[str] = []  # the VM sizes that Azure could not be asked for so far
        self.ledger_problem = ""  # why earlier prices are unknown
        self.pause: Callable[[Throttled], None] | None = None  # sits out a 429; a command may
        self._ledger = ledger
        self._has_news = self._has_given_up = False

    @cached_property
    def tariff(self) -> Tariff:
        cluster, ledger = self.cluster, self._ledger
        self._list = PriceList(cluster)
        try:
            if cluster.azure and ledger and ledger.is_readable:
                with ledger.transaction(write=False) as db:
                    self._list.load(db)
                    return stored_tariff(db, cluster, self._list_prices)
        except LedgerError as error:
            self.ledger_problem = str(error)
        return Tariff(cluster, Rates(cluster.azure or Azure(), {}, self._list_prices))

    def save(self) -> None:
        """Stores the list prices that were new, once the report is built."""
        if self._has_news:
            self._list.save(self._ledger)

    def _list_prices(self, vm: Vm) -> Sequence[Sighting] | None:
        known = self._list.sightings.get(vm)
        try:
            if not self._has_given_up:
                self._refresh_patiently(vm)
        except CollectionError as error:
            self.failures.append(f"{vm.sku} in {vm.region}: {error}")
            self._has_given_up = isinstance(error, Throttled | Unreachable)
        self._has_news |= self._list.sightings.get(vm) != known
        return self._list.sightings.get(vm)

    def _refresh_patiently(self, vm: Vm) -> None:
        for _ in range(_MOST_PAUSES):
            try:
                return self._list.refresh(vm)
            except Throttled as error:
                if not self.pause or error.seconds > _LONGEST_PAUSE:
                    raise
                self.pause(error)
        return self._list.refresh(vm)
