"""Where one job stands, over all its tasks or parts, as successive polls show it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hpc_collectors.records import WAITING_STATES, Job
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import (
    Use,
    cpu_use,
    elapsed_at_sample,
    gpu_count,
    known_gpu_use,
    seconds_at_its_size,
    time_use,
)
from hpc_exporter.config.waste import Queue

# An array is in the first of these that any of its tasks is in.
_LEADING_STATES = ("running", "completing", "suspended", "pending", "held", "unknown")


class Progress(NamedTuple):
    job: Job  # the task that stands for all: an active one if any, the nearest to its limit
    state: str  # or `ended`, when there is no one final state
    states: Mapping[str, int]  # tasks or parts
    ended: bool
    runaway: bool  # all that has not ended is forgotten by the scheduler
    cpu: Use | None
    busy_cpus: Use | None  # the same, as CPUs busy on average of CPUs held
    memory: Use | None
    memory_used: int | None  # known even where nothing was requested
    earlier_runs: Mapping[str, int]  # by how they ended: of what was requeued, or runs by scrontab
    service_units: float | None
    wasted_service_units: float | None
    gpu: Use | None = None  # as GPUs busy on average of GPUs held
    gpu_now: Use | None = None  # the same, at the last sample
    gpu_memory_used: int | None = None

    @property
    def tasks(self) -> int:
        return sum(self.states.values())


def latest_runs(runs: Sequence[Job]) -> list[Job]:
    """Of each task or part of a job, given its runs with the oldest first."""
    last = {run.raw_id: run for run in runs}
    return [run for run in runs if run.ended is None or last[run.raw_id] is run]


def progress(runs: Sequence[Job], queues: Mapping[str, Queue]) -> Progress:
    """Earlier runs of what was requeued add only to the service units."""
    jobs = latest_runs(runs)
    states: Counter[str] = Counter()
    for job in jobs:
        states[job.state] += job.count
    active = [job for job in jobs if job.ended is None]
    leader = min(active or jobs, key=_precedence)
    amounts = Amounts.of(jobs, queues)
    cpu, gpu = amounts.cpu, amounts.gpu
    measured_cpus = sum(
        use.held / seconds_at_its_size(job) for job in jobs if (use := cpu_use(job))
    )
    measured_gpus = sum(gpu_count(job) for job in jobs if known_gpu_use(job))
    peaks = [job.memory_used for job in jobs if job.memory_used is not None]
    whole = Amounts.of((run for run in runs if run.elapsed), queues)
    return Progress(
        job=leader,
        state=leader.state if active or len(states) == 1 else "ended",
        states=dict(states),
        ended=not active,
        runaway=bool(active) and all(job.runaway for job in active),
        cpu=cpu,
        busy_cpus=Use(cpu.ratio * measured_cpus, measured_cpus) if cpu else None,
        memory=_memory(amounts, has_ended=not active),
        memory_used=sum(peaks) if peaks else None,
        earlier_runs=Counter(run.state for run in runs) - Counter(job.state for job in jobs),
        service_units=whole.service_units,
        wasted_service_units=whole.wasted_service_units,
        gpu=Use(gpu.ratio * measured_gpus, measured_gpus) if gpu else None,
        gpu_now=_gpus_busy_now(active),
        gpu_memory_used=sum(job.gpu_memory_used or 0 for job in jobs) or None,
    )


def with_last_known_use(jobs: Sequence[Job], before: Sequence[Job]) -> list[Job]:
    """Slurm has no figures while a job is suspended or completing, nor while slurmdbd is down."""
    known = {job.run: job for job in before if job.cpu_used is not None}
    return [
        replace(
            job,
            cpu_used=old.cpu_used,
            memory_used=job.memory_used or old.memory_used,
            sampled_at=elapsed_at_sample(old),
            gpu_used=old.gpu_used,
            gpu_memory_used=job.gpu_memory_used or old.gpu_memory_used,
        )
        if job.cpu_used is None and job.state not in WAITING_STATES and (old := known.get(job.run))
        else job
        for job in jobs
    ]


def _memory(amounts: Amounts, has_ended: bool) -> Use | None:
    """Once a job has ended, its tasks weigh by their time, as they do in `efficiency`."""
    peaks, over_time = amounts.peak_memory, amounts.memory
    if has_ended and peaks and over_time and over_time.ratio != peaks.ratio:
        return Use(over_time.ratio * peaks.held, peaks.held)
    return peaks


def _gpus_busy_now(jobs: Sequence[Job]) -> Use | None:
    shares = [(0.0 if job.gpu_is_idle else job.gpu_busy, gpu_count(job)) for job in jobs]
    known = [(busy * gpus, gpus) for busy, gpus in shares if busy is not None]
    return Use(*map(sum, zip(*known, strict=True))) if known else None


def _precedence(job: Job) -> tuple[int, float, int]:
    is_active = job.ended is None
    time = time_use(job)
    state = _LEADING_STATES.index(job.state) if is_active else 0
    return state, -time.ratio if time else 0, -(job.elapsed or 0)
