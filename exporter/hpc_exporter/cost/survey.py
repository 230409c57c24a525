"""What runs show of their nodes: sizes and overloads. A run's cost depends on both."""

from collections.abc import Iterable
from dataclasses import replace

from hpc_collectors.records import Job, Node
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.crowding import Occupancy
from hpc_exporter.cost.placement import Placement, place
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.cost.vm_sizes import VmSizes


class Survey:
    def __init__(self, config: Azure, known: VmSizes, nodes: Iterable[Node]) -> None:
        self.sizes = known.copy()
        self.sizes.note_partitions(nodes, config)
        self.occupancy = Occupancy()
        self._config = config

    def add(self, job: Job) -> Placement | str:
        """A run that has started. Later runs may yet show other sizes among its nodes."""
        self.sizes.note_comment(job)
        placed = place(job, self._config, self.sizes)
        self.occupancy.add(job, placed)
        return placed

    def applied_to(self, tariff: Tariff) -> Tariff:
        """Once all runs are added."""
        overloads = {**tariff.overloads, **self.occupancy.overloads(tariff.overloads)}
        return replace(tariff, sizes=self.sizes, overloads=overloads)
