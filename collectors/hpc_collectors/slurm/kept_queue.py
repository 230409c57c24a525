"""Slurm's active jobs, each parsed and corrected once for as long as its row stays the same."""

from collections.abc import Callable, Mapping
from functools import partial

from hpc_collectors.records import Job, Listing
from hpc_collectors.reuse import Known, Reading
from hpc_collectors.slurm.inventory import Inventory
from hpc_collectors.slurm.layout import Shape, fit_to_nodes


class KeptQueue:
    """A correction cannot be undone, so jobs are read anew once what it went by has changed."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._known: Known[Job] = Known()
        self._settings: object = None
        self._shapes: Mapping[str, Shape] | None = None

    def read(self, squeue: Callable[[Reading[Job]], Listing[Job]]) -> Listing[Job]:
        fit = self._inventory.fit_to_settings
        reading = Reading(Listing(), self._known, complete=partial(fit, refresh=False))
        listing = squeue(reading)
        has_rows = bool(listing.records)
        jobs = listing.records = [job for job in listing.records if not job.elsewhere]
        reading.finish()
        if not (has_rows or listing.checked().records):
            return listing
        settings = fit(jobs)
        if self._settings not in (None, settings):
            self._known = Known()
        self._settings = settings
        self._place(jobs, [job for key, job in reading.seen.items() if key not in reading.before])
        return listing

    def _place(self, jobs: list[Job], new: list[Job]) -> None:
        shapes = self._inventory.shapes_for(new) if any(job.hosts for job in jobs) else {}
        if self._shapes not in (None, shapes):
            self._known.values, new = {}, jobs
        self._shapes = shapes
        for job in new:
            if job.hosts or job.usable_cpus:
                fit_to_nodes(job, shapes)
