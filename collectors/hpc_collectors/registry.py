"""The schedulers that the exporter knows."""

from collections import UserDict
from pkgutil import resolve_name
from typing import Any

from hpc_collectors.scheduler import Scheduler
from hpc_collectors.slurm.scheduler import Slurm


class _Registry(UserDict[str, Any]):
    """A class may be given by its path, so that only the sites that use it spend memory on it."""

    def __getitem__(self, name: str) -> type[Scheduler]:
        kind = self.data[name]
        found: type[Scheduler] = resolve_name(kind) if isinstance(kind, str) else kind
        return found

    def imported(self) -> list[type[Scheduler]]:
        """Those given as classes, which each that has `statistics` must be."""
        return [kind for kind in self.data.values() if not isinstance(kind, str)]


SCHEDULERS = _Registry(
    slurm=Slurm,
    pbs="hpc_collectors.pbs.scheduler:Pbs",
    oar="hpc_collectors.oar.scheduler:Oar",
    gridengine="hpc_collectors.gridengine.scheduler:GridEngine",
)
