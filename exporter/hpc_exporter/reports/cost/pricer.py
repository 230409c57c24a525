"""Rates for a report: those that the counters used, then list prices, asked for as VMs turn up."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from hpc_collectors.azure.prices import Throttled
from hpc_collectors.azure.vm import Vm
from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import Unreachable
from hpc_collectors.records import Job, Node
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.crowding import highest
from hpc_exporter.cost.placement import Placement, place
from hpc_exporter.cost.price_list import PriceList
from hpc_exporter.cost.rates import Terms, Timeline
from hpc_exporter.cost.shares import Shares
from hpc_exporter.cost.survey import Survey
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger.fleet import Fleet, Overload, RulePeriod
from hpc_exporter.ledger.prices import RatePeriod
from hpc_exporter.ledger.store import Ledger, LedgerError

log = logging.getLogger(__name__)

_MOST_PAUSES, _LONGEST_PAUSE = 3, 300  # for one VM size


class Pricer:
    def __init__(self, cluster: ClusterConfig, config: Azure, ledger: Ledger) -> None:
        self.config = config
        self.failures: list[str] = []
        self._ledger = ledger
        self._list = PriceList(cluster, config)
        self._terms = Terms(config)
        self._settled: dict[Vm, list[RatePeriod]] = {}
        self._timelines: dict[Vm, Timeline | None] = {}
        self._given_up = False
        self.sizes = VmSizes()
        self._rules: list[RulePeriod] = []
        self._overloads: dict[str, list[Overload]] = {}
        try:
            with ledger.transaction(write=False) as db:
                self._list.load(db)
                self._settled = self._list.stored.settled(db)
                fleet = Fleet(cluster.name)
                self.sizes = VmSizes(fleet.sizes(db))
                self._rules, self._overloads = fleet.rules(db), fleet.overloads(db)
        except LedgerError as error:
            log.warning("earlier prices are unknown, so today's are used: %s", error)
        self.shares = Shares(self._rules, config.share, self._overloads)

    @contextmanager
    def surveying(self, nodes: Iterable[Node]) -> Iterator[Survey]:
        """Adds what a report's own runs show of their nodes to what the ledger knows."""
        survey = Survey(self.config, self.sizes, nodes)
        yield survey
        for node, found in survey.occupancy.overloads().items():
            self._overloads[node] = highest(self._overloads.get(node, []), found)
        self.shares = Shares(self._rules, self.config.share, self._overloads)

    def place(self, job: Job) -> Placement | str:
        return place(job, self.config, self.sizes)

    def timeline(self, vm: Vm) -> Timeline | None:
        if vm not in self._timelines:
            self._refresh(vm)
            settled, sightings = self._settled.get(vm, []), self._list.sightings.get(vm, [])
            self._timelines[vm] = self._terms.timeline(vm, settled, sightings)
        return self._timelines[vm]

    def _refresh(self, vm: Vm) -> None:
        if self._given_up:
            return
        try:
            self._refresh_patiently(vm)
        except CollectionError as error:
            self.failures.append(f"{vm.sku} in {vm.region}: {error}")
            self._given_up = isinstance(error, Throttled | Unreachable)
        with suppress(LedgerError):  # whoever may only read the ledger still gets a report
            self._list.save(self._ledger)

    def _refresh_patiently(self, vm: Vm) -> None:
        for _ in range(_MOST_PAUSES):
            try:
                return self._list.refresh(vm)
            except Throttled as error:
                if error.seconds > _LONGEST_PAUSE:
                    raise
                log.warning("%s", error)
                time.sleep(error.seconds)
        return self._list.refresh(vm)
