"""Keeps the ledger's account of the nodes up to date: their sizes, and their overloads."""

from collections.abc import Iterable, Sequence

from hpc_collectors.records import Job, Node
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.crowding import Occupancy, highest
from hpc_exporter.cost.placement import Placement, is_billing, place
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger.fleet import Fleet
from hpc_exporter.ledger.store import Database


class Survey:
    """What some runs show of their nodes. A run's cost depends on it, so this comes first."""

    def __init__(self, config: Azure, sizes: VmSizes, nodes: Iterable[Node]) -> None:
        self.sizes = sizes
        self.occupancy = Occupancy()
        self._config = config
        sizes.note_partitions(nodes, config)

    def add(self, job: Job) -> None:
        if job.started is not None and job.hosts:
            self.add_and_place(job)

    def add_and_place(self, job: Job) -> Placement | str:
        """For a run that has started. Later runs may yet show other sizes among its nodes."""
        self.sizes.note_comment(job)
        placed = place(job, self._config, self.sizes)
        if not isinstance(placed, str):
            self.occupancy.add(job, placed)
        return placed

    def add_each_once(
        self, finished: Iterable[Job], queue: Sequence[Job], seen_before: Iterable[Job]
    ) -> Iterable[Job]:
        """Returns the runs whose end is not yet recorded, each as it was last seen running.

        A listing may still show a run that has ended, or all sizes of a resized job as one.
        """
        listed = {job.raw_id: job for job in queue if job.started is not None}
        for job in seen_before:
            if not is_billing(listed.setdefault(job.raw_id, job)):
                listed[job.raw_id] = job
        for job in finished:
            self.add(job)
            if (same := listed.get(job.raw_id)) and (same.started or 0) < (job.ended or 0):
                del listed[job.raw_id]
        for job in listed.values():
            self.add(job)
        return filter(is_billing, listed.values())

    def save(self, db: Database, fleet: Fleet, since: int) -> None:
        """Its runs were all those that lasted beyond `since`."""
        fleet.save_sizes(db, {node: self.sizes.histories[node] for node in self.sizes.changed})
        if found := self.occupancy.overloads(since):
            stored = fleet.overloads(db, since)
            merged = {node: highest(stored.get(node, []), new) for node, new in found.items()}
            fleet.save_overloads(db, merged, since)
