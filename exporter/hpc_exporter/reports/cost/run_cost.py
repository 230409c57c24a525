"""What single runs cost on Azure, for a report that reads its runs itself."""

from hpc_collectors.records import Job
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.on_demand import OnDemand
from hpc_exporter.cost.tariff import Bill
from hpc_exporter.ledger.store import Ledger


class RunCosts:
    def __init__(self, cluster_config: ClusterConfig, ledger: Ledger) -> None:
        self._prices = OnDemand(cluster_config, ledger)

    @property
    def failures(self) -> list[str]:
        self._prices.save()
        return self._prices.failures

    def of(self, job: Job, start: int, end: int) -> float | None:
        bill = self._prices.tariff.bill(job, (start, end))
        return bill.total if isinstance(bill, Bill) else None
