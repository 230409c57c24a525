"""The `waste:` section, and what a cluster's `queues:` charge and draw."""

from typing import Annotated, Literal

from msgspec import Meta

from hpc_exporter.config.section import Amount, Ratio, Section
from hpc_exporter.config.values import Duration, Size

_Count = Annotated[int, Meta(ge=1)]
_Failure = Literal["failed", "out_of_memory", "timeout"]


class Queue(Section, frozen=True):
    memory_per_cpu: Size | None = None
    rate: Amount | None = None  # service units per CPU hour; 1 by default
    gpu_rate: Amount | None = None  # the same per GPU hour; 0 by default
    watts_per_cpu: Amount | None = None
    watts_per_gpu: Amount | None = None

    @property
    def has_only_watts(self) -> bool:
        """Such an entry leaves service units as the scheduler bills them."""
        return (
            self.rate is None
            and self.gpu_rate is None
            and self.memory_per_cpu is None
            and (self.watts_per_cpu is not None or self.watts_per_gpu is not None)
        )


class Ignore(Section, frozen=True):
    users: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()


class LowCpu(Section, frozen=True):
    """What is not set here is taken from the key of the same name under `waste:`."""

    cpu_below: Ratio | None = None
    min_wasted_service_units: Amount | None = None


class ExcessMemory(Section, frozen=True):
    memory_below: Ratio | None = None  # else the one under `waste:`
    min_excess: Size = Size(1 << 30)


class PastLowCpu(Section, frozen=True):
    cpu_below: Ratio | None = None  # else the one under `waste:`
    min_jobs: _Count = 3
    min_wasted_service_units: Amount = 25


class PastExcessMemory(Section, frozen=True):
    memory_below: Ratio | None = None  # else the one under `waste:`
    min_jobs: _Count = 3
    min_excess_gib_hours: Amount = 100


class IdleGpu(Section, frozen=True):
    after: Duration = Duration(3600)


class LowGpu(Section, frozen=True):
    gpu_below: Ratio = 0.25
    min_wasted_gpu_hours: Amount = 24
    after: Duration = Duration(3600)


class IdleSession(Section, frozen=True):
    busy_cpus_below: Amount = 0.05
    min_wasted_service_units: Amount = 10
    after: Duration = Duration(3600)


class SerialCode(Section, frozen=True):
    busy_cpus_above: Ratio = 0.85
    min_wasted_service_units: Amount = 100


class ExcessTime(Section, frozen=True):
    time_below: Ratio = 0.2
    min_jobs: _Count = 3
    min_excess_service_units: Amount = 1000


class ScatteredNodes(Section, frozen=True):
    needed_below: Ratio = 0.6
    min_excess_node_hours: Amount = 24


class StrandedGpus(Section, frozen=True):
    share_above: Ratio = 0.5
    min_wasted_gpu_hours: Amount = 8
    cpus_per_gpu: _Count = 1
    memory_per_gpu: Size = Size(1 << 30)


class RepeatedFailures(Section, frozen=True):
    failed_above: Ratio = 0.5
    min_jobs: _Count = 5
    min_wasted_service_units: Amount = 10
    states: frozenset[_Failure] = frozenset(("failed", "out_of_memory", "timeout"))


class Rules(Section, frozen=True):
    """For each rule `false`, or its thresholds. `true` and an empty key mean its defaults."""

    low_cpu: bool | LowCpu | None = True
    excess_memory: bool | ExcessMemory | None = True
    idle_gpu: bool | IdleGpu | None = True
    low_gpu: bool | LowGpu | None = True
    idle_session: bool | IdleSession | None = True
    serial_code: bool | SerialCode | None = True
    excess_time: bool | ExcessTime | None = True
    scattered_nodes: bool | ScatteredNodes | None = True
    stranded_gpus: bool | StrandedGpus | None = True
    repeated_failures: bool | RepeatedFailures | None = True
    past_low_cpu: bool | PastLowCpu | None = True
    past_excess_memory: bool | PastExcessMemory | None = True


class Waste(Section, frozen=True):
    cpu_below: Ratio = 0.5
    memory_below: Ratio = 0.1
    min_wasted_service_units: Amount = 200
    grace: Duration = Duration(600)
    exempt_gpu_jobs: bool = True
    ignore: Ignore = Ignore()
    rules: Rules | None = Rules()
