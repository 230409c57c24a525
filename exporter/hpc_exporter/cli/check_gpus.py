"""For `check`: which source tells how busy a cluster's GPUs are, and how to get one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_collectors.scheduler import Scheduler
from hpc_exporter.view.snapshot import Snapshot, records


class GpuSource(NamedTuple):
    status: str  # ok or off; a source that is set up and fails is reported by its collector
    detail: str
    fix: str | None = None


def gpu_sources(snapshot: Snapshot, scheduler: Scheduler) -> Iterator[GpuSource]:
    """Nothing for a cluster without GPUs. Only a source that has given figures is ok."""
    running = [job for job in records(snapshot.queue) if job.gpus and job.state == "running"]
    ended = [job for job in records(snapshot.history) if job.gpus and job.started]
    if not (running or ended or any(node.gpus for node in records(snapshot.nodes))):
        return
    usages = records(snapshot.usage)
    means = {
        "Prometheus": len(records(snapshot.gpu_metrics)),
        "the daemon's polls of sstat": sum(usage.gpu_busy is not None for usage in usages),
        "the scheduler": _with_mean(running),
    }
    for source, count in means.items():
        if count:
            yield _works(f"mean use from {source}", count, running, "running")
    if count := _with_mean(ended):
        yield _works("mean use from the scheduler's history", count, ended, "ended")
    if any(means.values()):
        return
    if count := sum(usage.gpu_is_idle is not None for usage in usages):
        yield _works("sstat tells idle from in use", count, running, "running")
    if not snapshot.cluster.gpu_metrics and (advice := scheduler.gpu_use_advice()):
        yield GpuSource("off", *advice)
    elif not running:
        yield GpuSource("off", "no GPU job is running, so no source could be tried")
    elif snapshot.cluster.gpu_metrics:
        fix = "see the lines on gpu_metrics; a job that has just started has no series yet"
        yield GpuSource("off", "Prometheus gave the use of no running GPU job", fix)
    else:
        fix = "docs/gpus.md says what each source needs, and how to add a Prometheus"
        yield GpuSource("off", "the scheduler gave the mean use of no running GPU job", fix)


def _with_mean(jobs: Sequence[Job]) -> int:
    return sum(job.gpu_used is not None for job in jobs)


def _works(what: str, count: int, jobs: Sequence[Job], state: str) -> GpuSource:
    return GpuSource("ok", f"{what}: {count:,} of {len(jobs):,} {state} GPU jobs")
