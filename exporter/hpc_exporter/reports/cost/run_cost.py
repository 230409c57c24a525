"""What single runs cost on Azure, for a report that reads its runs itself."""

from hpc_collectors.records import Job
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.placement import billed_span
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.reports.cost.pricer import Pricer


class RunCosts:
    """Prices runs as `cost` does. A cluster without an `azure` section has no priced run."""

    def __init__(self, cluster_config: ClusterConfig, ledger: Ledger) -> None:
        config = cluster_config.azure
        self._pricer = Pricer(cluster_config, config, ledger) if config else None

    @property
    def failures(self) -> list[str]:
        """The VM sizes for which Azure could not be asked so far, each with the cause."""
        return self._pricer.failures if self._pricer else []

    def of(self, job: Job, start: int, end: int) -> float | None:
        """The run's cost from `start` to `end`, or None where Azure does not price it."""
        if (pricer := self._pricer) is None or job.started is None:
            return None
        if isinstance(placed := pricer.place(job), str):
            return None
        started, stop = billed_span(job)
        start, stop = max(start, started), min(stop, end)
        cost = 0.0
        for part in placed.parts:
            if (timeline := pricer.timeline(part.vm)) is None:
                return None
            cost += pricer.shares.cost(part, timeline, start, stop)
        return 0.0 if job.booting else cost
