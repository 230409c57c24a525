"""How much of what a job holds it uses, and what that comes to in service units."""

from collections.abc import Mapping
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_exporter.config.waste import Queue


class Use(NamedTuple):
    """The two sides of a ratio, kept apart so that sums of them weigh jobs by size."""

    used: float
    held: float

    @property
    def ratio(self) -> float:
        return self.used / self.held


class ServiceUnits(NamedTuple):
    so_far: float
    at_limit: float | None
    wasted: float | None
    wasted_at_limit: float | None


def elapsed_at_sample(job: Job) -> int | None:
    """How long the job had run when its use was read."""
    return job.elapsed if job.sampled_at is None else job.sampled_at


def cpu_use(job: Job) -> Use | None:
    elapsed = elapsed_at_sample(job)
    if job.cpu_used is None or not elapsed or not job.cpus:
        return None
    return Use(job.cpu_used, elapsed * job.cpus)


def memory_use(job: Job) -> Use | None:
    if job.memory_used is None or not job.memory:
        return None
    return Use(job.memory_used, job.memory)


def time_use(job: Job) -> Use | None:
    if job.elapsed is None or not job.time_limit:
        return None
    return Use(job.elapsed, job.time_limit)


def time_left(job: Job) -> int | None:
    """Of all its tasks together."""
    if job.time_limit is None or job.elapsed is None:
        return None
    return max(0, job.time_limit - job.elapsed) * job.count


def service_units(job: Job, queues: Mapping[str, Queue]) -> ServiceUnits | None:
    if job.cpus is None or job.elapsed is None:
        return None
    per_hour: float = job.cpus
    if queue := queues.get(job.queue):
        by_memory = (job.memory or 0) / queue.memory_per_cpu if queue.memory_per_cpu else 0
        per_hour = queue.rate * max(job.cpus, by_memory)
    so_far = per_hour * job.elapsed / 3600
    at_limit = None if job.time_limit is None else per_hour * job.time_limit / 3600
    if (cpu := cpu_use(job)) is None:
        return ServiceUnits(so_far, at_limit, None, None)
    idle = max(0.0, 1 - cpu.ratio)
    wasted_at_limit = None if at_limit is None else at_limit * idle
    return ServiceUnits(so_far, at_limit, so_far * idle, wasted_at_limit)


def size(job: Job) -> tuple[int, int]:
    """A sort key, for when only the largest jobs can have attention."""
    return job.cpus or 0, job.elapsed or 0
