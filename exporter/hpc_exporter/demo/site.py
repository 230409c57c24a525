"""The demo's clusters: one for each scheduler."""

from functools import cache

from msgspec.structs import replace

from hpc_collectors.slurm.scheduler import SlurmSettings
from hpc_collectors.tools import Tools
from hpc_exporter.collection.cluster import ToolMaker
from hpc_exporter.config.azure import PartitionVm
from hpc_exporter.config.energy import Energy
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.config.values import Pattern, Period, Size
from hpc_exporter.config.waste import Queue
from hpc_exporter.demo import accounts, azure, gpus, troubles
from hpc_exporter.demo.gridengine import SimulatedGridEngine
from hpc_exporter.demo.oar import SimulatedOar
from hpc_exporter.demo.pbs import SimulatedPbs
from hpc_exporter.demo.tools import SimulatedTools
from hpc_exporter.demo.world import MEMORY_PER_CPU, QUEUES, SEATS_PER_NODE, World

SIMULATORS: dict[str, type[SimulatedTools]] = {
    "slurm": gpus.SimulatedGpuSlurm,
    "pbs": SimulatedPbs,
    "oar": SimulatedOar,
    "gridengine": SimulatedGridEngine,
}
# jobstats' summary replaces the comment that named a finished GPU job's VM.
_GPU_RATE = azure.CONFIG.rates[QUEUES.index("gpu")]
_GPU_VM = PartitionVm(
    region=_GPU_RATE.region, sku=_GPU_RATE.sku, cpus=SimulatedTools.seat_cpus * SEATS_PER_NODE
)
_WATTS = Queue(watts_per_cpu=6, watts_per_gpu=400)
_PBS_QUEUE = replace(_WATTS, memory_per_cpu=Size(MEMORY_PER_CPU))
CLUSTERS = tuple(
    ClusterConfig(
        f"demo-{kind}",
        kind,
        interval=Period(15),
        planned_reasons=tuple(map(Pattern, troubles.PLANNED_REASONS)),
        queues=dict.fromkeys(QUEUES, _PBS_QUEUE if kind == "pbs" else _WATTS),
        energy=Energy(pue=1.3, grams_co2_per_kwh=50),
        azure=replace(azure.CONFIG, partitions={"gpu": _GPU_VM}) if kind == "slurm" else None,
        settings=SlurmSettings(gpu_vendor="nvidia") if kind == "slurm" else None,
        gpu_metrics=gpus.METRICS if kind == "slurm" else None,
        accounts=accounts.accounts_of(kind),
    )
    for kind in SIMULATORS
)


def tool_maker(jobs: int) -> ToolMaker:
    @cache
    def world(kind: str) -> World:
        return World(list(SIMULATORS).index(kind) + 1, jobs, SIMULATORS[kind].seat_cpus)

    def make_tools(cluster: ClusterConfig, timeout: float) -> Tools:
        return SIMULATORS[cluster.scheduler](cluster.name, world(cluster.scheduler))

    return make_tools
