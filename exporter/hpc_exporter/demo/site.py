"""The demo's clusters: one for each scheduler."""

from functools import cache

from hpc_collectors.tools import Tools
from hpc_exporter.collection.cluster import ToolMaker
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.config.values import Period, Size
from hpc_exporter.config.waste import Queue
from hpc_exporter.demo import azure
from hpc_exporter.demo.gridengine import SimulatedGridEngine
from hpc_exporter.demo.oar import SimulatedOar
from hpc_exporter.demo.pbs import SimulatedPbs
from hpc_exporter.demo.slurm import SimulatedSlurm
from hpc_exporter.demo.tools import SimulatedTools
from hpc_exporter.demo.world import MEMORY_PER_CPU, QUEUES, World

SIMULATORS: dict[str, type[SimulatedTools]] = {
    "slurm": SimulatedSlurm,
    "pbs": SimulatedPbs,
    "oar": SimulatedOar,
    "gridengine": SimulatedGridEngine,
}
CLUSTERS = tuple(
    ClusterConfig(
        f"demo-{kind}",
        kind,
        interval=Period(15),
        queues={name: Queue(Size(MEMORY_PER_CPU)) for name in QUEUES} if kind == "pbs" else {},
        azure=azure.CONFIG if kind == "slurm" else None,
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
