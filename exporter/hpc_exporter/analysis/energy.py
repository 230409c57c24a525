"""The energy of one run: the scheduler's measurement where that is its own, else an estimate."""

from collections.abc import Mapping

from hpc_collectors.records import Job
from hpc_exporter.config.waste import Queue

_SECONDS_OF_SETUP = 60  # by which PBS's start and end may lie further apart than its walltime


def own_joules(job: Job) -> int | None:
    """What the `whole_nodes` of a run drew, if it had the same ones from its start to its end."""
    if (end := job.ending) is None or job.pieces or job.ends_in_resize or end.first_started:
        return None
    paused = (job.ended or 0) - (job.started or 0) - (job.elapsed or 0)
    return None if paused > _SECONDS_OF_SETUP else end.energy


def estimated_watts(
    job: Job, queues: Mapping[str, Queue], cpus: float | None, gpus: float
) -> float | None:
    """Unknown without a figure for GPUs that it holds, since they draw the most."""
    if (queue := queues.get(job.queue)) is None or cpus is None or job.shares_gpu:
        return None
    per_cpu, per_gpu = queue.watts_per_cpu, queue.watts_per_gpu
    if gpus:
        return None if per_gpu is None else gpus * per_gpu + cpus * (per_cpu or 0)
    return None if per_cpu is None else cpus * per_cpu
