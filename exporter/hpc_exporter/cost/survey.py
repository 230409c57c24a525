"""What runs show of their nodes: sizes and overloads. A run's cost depends on both."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hpc_collectors.records import Job, Node
from hpc_exporter.analysis.same_run import with_unfinished
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.crowding import KnownLoads, Occupancy
from hpc_exporter.cost.placement import Placement, is_billing, place
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.cost.vm_sizes import VmSizes


class Surveyed(NamedTuple):
    """All that a cycle knows of the nodes before it charges."""

    sizes: VmSizes
    started: Mapping[str, tuple[Job, Placement | str]]  # the listed jobs, by raw id
    known_loads: KnownLoads


class Survey:
    def __init__(self, config: Azure, known: VmSizes, nodes: Iterable[Node]) -> None:
        self.sizes = VmSizes(known.histories)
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

    def add_cycle(
        self, finished: Iterable[Job], queue: Sequence[Job], awaited: Iterable[Job]
    ) -> tuple[dict[str, tuple[Job, Placement | str]], list[Job]]:
        """Each run once. Returns the listed jobs that have started, and the runs without a record.

        `awaited` are runs without a record from the cycle before, as they were last seen running.
        """
        listed = {job.raw_id: job for job in queue if job.started is not None}
        last_seen = {job.raw_id: job for job in (*awaited, *filter(is_billing, listed.values()))}
        unfinished = []
        for job in with_unfinished(finished, last_seen.values()):
            if job.ended is None:
                unfinished.append(job)
            elif job.started is not None:
                self.add(job)
        for job in listed.values():
            self.sizes.note_comment(job)
        started = {key: (job, place(job, self._config, self.sizes)) for key, job in listed.items()}
        for job in unfinished:
            if listed.get(job.raw_id) is job:
                self.occupancy.add(job, started[job.raw_id][1])
            else:
                self.occupancy.add(job, place(job, self._config, self.sizes))
        return started, unfinished
