"""How much of what a job holds it uses, and what that comes to in service units."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_exporter.analysis.job_sums import LikeJobs
from hpc_exporter.config.waste import Queue

_NO_QUEUES: Mapping[str, Queue] = {}


class Use(NamedTuple):
    """The two sides of a ratio, kept apart so that sums of them weigh jobs by size."""

    used: float
    held: float

    @property
    def ratio(self) -> float:
        return self.used / self.held


def elapsed_at_sample(job: Job) -> int | None:
    """How long the job had run when its use was read."""
    return job.elapsed if job.sampled_at is None else job.sampled_at


def judged_cpus(job: Job) -> int | None:
    """The CPUs that its owner answers for: not the hyper-threads that came with them unasked."""
    return job.usable_cpus or job.cpus


def gpu_count(job: Job | LikeJobs) -> int:
    """Whole GPUs, of all types."""
    return sum(count for _, count in job.gpus) if job.gpus else 0


def is_gpu_job(job: Job) -> bool:
    return bool(job.gpus) or job.shares_gpu


def mean_over_pieces(job: Job, seconds: float, measure: Callable[[Job], float | None]) -> float:
    """What a job held on average in its first `seconds`, however it was resized in them."""
    pieces = [piece for piece in job.pieces if (piece.started or 0) >= (job.started or 0)]
    if len(pieces) < 2 or not seconds:
        return measure(job) or 0
    total, left = 0.0, seconds
    for piece in pieces:
        part = left if piece is pieces[-1] else min(left, piece.elapsed or 0)
        total, left = total + (measure(piece) or 0) * part, left - part
    return total / seconds


def seconds_at_its_size(job: Job) -> float:
    """For how long its `cpus` would have had to be held to give the CPU seconds of its sample."""
    seconds = elapsed_at_sample(job) or 0
    if job.pieces and job.cpus:
        return seconds * mean_over_pieces(job, seconds, lambda piece: piece.cpus) / job.cpus
    return seconds


def cpu_use(job: Job) -> Use | None:
    return Use(job.cpu_used or 0.0, held) if (held := cpu_measured(job)) else None


def cpu_measured(job: Job) -> float:
    """The CPU seconds against which its use is judged; 0 if that is unknown."""
    elapsed: float | None = job.elapsed if job.sampled_at is None else job.sampled_at
    if job.pieces:
        elapsed = seconds_at_its_size(job)
    if job.cpu_used is None or not elapsed or not job.cpus:
        return 0
    if job.usable_cpus:
        # The extra threads count as far as the job uses them, so they do not take it past 100%.
        return max(elapsed * job.usable_cpus, min(job.cpu_used, elapsed * job.cpus))
    return elapsed * job.cpus


def busy_cpus(job: Job) -> float | None:
    """How many of its `cpus` it has kept busy on average."""
    elapsed = seconds_at_its_size(job)
    return job.cpu_used / elapsed if job.cpu_used is not None and elapsed else None


def gpu_use(job: Job) -> Use | None:
    elapsed = elapsed_at_sample(job)
    if job.gpu_used is None or not elapsed or not (gpus := gpu_count(job)):
        return None
    return Use(job.gpu_used, elapsed * gpus)


def gpu_idle_for(job: Job) -> int | None:
    """For how many seconds all of its whole GPUs have been idle without a break."""
    if not gpu_count(job):
        return None
    if job.gpu_idle_for is None and job.gpu_used == 0:
        return elapsed_at_sample(job)
    return job.gpu_idle_for


def known_gpu_use(job: Job) -> Use | None:
    """Its mean, or nothing at all if it is known never to have used its GPUs.

    That is known of jobs whose busy neighbours have no mean, which `Amounts.gpu` minds.
    """
    if use := gpu_use(job):
        return use
    elapsed = elapsed_at_sample(job)
    if job.gpus and elapsed and (job.gpu_idle_for or 0) >= elapsed:
        return Use(0, elapsed * gpu_count(job))
    return None


def memory_measured(job: Job) -> int | None:
    """The memory against which its peak is judged, which may have come before a resize."""
    return (job.pieces[0].memory if job.pieces else None) or job.memory


def memory_use(job: Job) -> Use | None:
    if job.memory_used is None or not (memory := memory_measured(job)):
        return None
    return Use(job.memory_used, memory)


def time_use(job: Job) -> Use | None:
    if job.elapsed is None or not job.time_limit:
        return None
    return Use(job.elapsed, job.time_limit)


def hours_at_limit(job: Job) -> float:
    """For how long it may run. Without a limit, the time so far is the least that it will."""
    return (job.time_limit or job.elapsed or 0) / 3600


def time_left(job: Job) -> int | None:
    """Of all its tasks together."""
    if job.time_limit is None or job.elapsed is None:
        return None
    return max(0, job.time_limit - job.elapsed) * job.count


def units_per_hour(job: Job | LikeJobs, queues: Mapping[str, Queue]) -> float | None:
    return unit_rates(job, queues)[0]


def unit_rates(job: Job | LikeJobs, queues: Mapping[str, Queue]) -> tuple[float | None, float]:
    """A job's service units an hour, and the part that its CPUs could waste.

    It is charged by its queue's entry in the config, else as the scheduler bills it.
    """
    cpus = job.cpus
    if (queue := queues.get(job.queue)) is None or queue.has_only_watts:
        return cpus if job.billing is None else job.billing, cpus or 0
    if cpus is None:
        return None, 0
    by_memory = (job.memory or 0) / queue.memory_per_cpu if queue.memory_per_cpu else 0
    for_cpus = (1 if queue.rate is None else queue.rate) * max(cpus, by_memory)
    return for_cpus + (queue.gpu_rate or 0) * gpu_count(job), for_cpus


def size(job: Job, queues: Mapping[str, Queue] = _NO_QUEUES) -> tuple[float, int, int, int]:
    """A sort key by cost an hour, for when only the largest jobs can have attention."""
    return units_per_hour(job, queues) or 0, gpu_count(job), job.cpus or 0, job.elapsed or 0
