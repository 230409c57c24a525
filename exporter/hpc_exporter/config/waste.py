"""The `waste:` section, and what a cluster's `queues:` charge."""

from hpc_exporter.config.section import Amount, Ratio, Section
from hpc_exporter.config.values import Duration, Size


class Queue(Section, frozen=True):
    memory_per_cpu: Size | None = None
    rate: Amount = 1
    gpu_rate: Amount = 0  # service units per GPU hour


class Ignore(Section, frozen=True):
    users: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()


class Waste(Section, frozen=True):
    cpu_below: Ratio = 0.5
    memory_below: Ratio = 0.1
    min_wasted_service_units: Amount = 200
    grace: Duration = Duration(600)
    exempt_gpu_jobs: bool = True
    ignore: Ignore = Ignore()
