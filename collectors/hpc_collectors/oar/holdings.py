"""What jobs hold, from the ids of their resources.

A container and the jobs inside it are given the same resources, and so are a placeholder and the
jobs that it allows. Each resource counts once: the container holds what its guests do not.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from hpc_collectors.oar.options import fitting_without_gpus
from hpc_collectors.oar.resources import ResourceMap
from hpc_collectors.records import Job, untyped_gpus

_PLACEHOLDER = re.compile(r"placeholder=(\w+)", re.ASCII)


class Holding(Struct, gc=False):
    """A job, with the ids of its assigned or reserved resources and its types in full."""

    job: Job
    ids: tuple[int, ...]
    types: tuple[str, ...]

    def guest_type(self) -> str | None:
        """The type of the jobs that run on this one's resources, once it has started."""
        if self.job.started and self.types:
            if "container" in self.job.kinds:
                return f"inner={self.job.id}"
            for match in filter(None, map(_PLACEHOLDER.fullmatch, self.types)):
                return f"allowed={match[1]}"
        return None


def count_holdings(
    holdings: Iterable[Holding], guests: Iterable[Holding], resources: ResourceMap
) -> None:
    """Sets each job's CPUs and GPUs. `guests` may hold other jobs as well."""
    by_type: dict[str, list[Holding]] = defaultdict(list)
    for guest in guests:
        for kind in guest.types if guest.job.started else ():
            by_type[kind].append(guest)
    for holding in holdings:
        job = holding.job
        cores, gpus = resources.cores_among(holding.ids), resources.gpus_among(holding.ids)
        job.cpus, gpu_count = len(cores), len(gpus)
        if guest_type := holding.guest_type():
            job.cpus, gpu_count = _left_to(holding, by_type[guest_type], resources)
        else:
            job.whole_nodes = bool(job.started) and resources.are_whole_nodes(cores)
        if resources.gpus:
            job.gpus = untyped_gpus(gpu_count)
        if gpus and job.request_form and resources.has_without_gpus(len(cores), job.nodes or 1):
            job.request_form = fitting_without_gpus(job.request_form)


def _left_to(container: Holding, guests: list[Holding], resources: ResourceMap) -> tuple[int, int]:
    """The cores and GPUs that no guest holds: now, or on average if the container has ended."""
    job = container.job
    cores, gpus = resources.cores_among(container.ids), resources.gpus_among(container.ids)
    if job.ended is None:
        taken = [id_ for guest in guests if guest.job.ended is None for id_ in guest.ids]
        return len(cores.difference(taken)), len(gpus - resources.gpus_among(taken))
    start = job.started or job.ended
    core_count, gpu_count = float(len(cores)), float(len(gpus))
    for guest in guests:
        overlap = min(job.ended, guest.job.ended or job.ended) - max(start, guest.job.started or 0)
        if overlap > 0:
            share = overlap / (job.ended - start)
            core_count -= share * len(cores.intersection(guest.ids))
            gpu_count -= share * len(gpus & resources.gpus_among(guest.ids))
    return max(0, round(core_count)), max(0, round(gpu_count))
