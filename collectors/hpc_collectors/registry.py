"""The schedulers that the exporter knows."""

from hpc_collectors.gridengine.scheduler import GridEngine
from hpc_collectors.oar.scheduler import Oar
from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.slurm.scheduler import Slurm

_KINDS: tuple[type[Scheduler], ...] = (
    Slurm,
    Pbs,
    Oar,
    GridEngine,
)
SCHEDULERS = {kind.name: kind for kind in _KINDS}
