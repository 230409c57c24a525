"""The counter of what idle VMs cost. Nodes have no history, so it counts only what it sees."""

from collections.abc import Collection, Mapping

from hpc_collectors.azure.vm import Vm
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.counter import PRICE_LABELS, price_labels
from hpc_exporter.cost.idle import VmCount
from hpc_exporter.cost.rates import settle_rates
from hpc_exporter.ledger import totals
from hpc_exporter.ledger.fleet import Fleet
from hpc_exporter.ledger.store import Database
from hpc_exporter.ledger.totals import Labels, Total

IDLE = Total("azure_idle_cost", (*PRICE_LABELS, "queue"))


class IdleCounter:
    def __init__(self, cluster: str, config: Azure, longest_gap: float) -> None:
        self._cluster = cluster
        self._config = config
        self._longest_gap = longest_gap

    def add(self, db: Database, counts: Mapping[tuple[Vm, str], VmCount], now: int) -> None:
        """Takes the VMs to have been like this since the last look, unless that is long ago."""
        last = Fleet(self._cluster).note_look(db, now)
        since = last if last is not None and 0 < now - last <= self._longest_gap else now
        timelines = settle_rates(db, self._cluster, self._config, {vm for vm, _ in counts}, now)
        amounts = {
            (*price_labels(vm, self._config.currency), queue): count.idle
            * timelines[vm].charge(since, now).cost
            for (vm, queue), count in counts.items()
            if vm in timelines
        }
        totals.add(db, self._cluster, {IDLE: amounts}, now)

    def prune(self, db: Database, dropped_labels: Collection[str], now: int) -> None:
        totals.retire(db, self._cluster, [IDLE], dropped_labels, now)

    def read(self, db: Database) -> Mapping[Labels, float]:
        return totals.read(db, self._cluster, [IDLE])[IDLE]
