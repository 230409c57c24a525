"""One job, pieced together: the controller knows what is active, accounting what has ended."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, CommandFailed, NotApplicable, UnknownJob
from hpc_collectors.records import Job, Listing, Usage
from hpc_collectors.slurm.meter import JOBS_PER_CALL, LiveSteps, Meter
from hpc_collectors.slurm.resizes import records_of
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.sacct import Run, start_at_resize
from hpc_collectors.slurm.table import Table

# The tools take 0 for all jobs, wrap larger numbers round, and squeue crashes on a huge task id.
_JOB_ID = re.compile(r"0*([1-9]\d{0,9})(?:_\d{1,7}|\+(\d{1,3}))?", re.ASCII)
_HIGHEST_ID = 0xFFFF_FFF0
_SLUID = re.compile(r"s[0-9A-Za-z]{13}")
_REQUEUE_SECONDS = 600  # a run can be requeued until the controller forgets it


class Elsewhere(Exception):
    """The job has started on another cluster of the federation, which squeue may still name."""

    def __init__(self, cluster: str) -> None:
        self.cluster = cluster


def plain_id(job_id: str, run: Runner) -> str:
    """The usual id of a job, given that or its SLUID, which Slurm's tools take from 26.05."""
    if not _SLUID.fullmatch(job_id):
        return job_id
    for tool, args in (
        ("squeue", ["-a", "-h", "-t", "all", "-o", "%i"]),
        ("sacct", ["-a", "-XnP", "-o", "JobID"]),
    ):
        try:
            if ids := run(tool, [*args, "-j", job_id], streams.text).split():
                return ids[0]
        except NotApplicable:
            break
        except CommandFailed as error:
            if not re.search("Invalid job id|Bad job/step", error.stderr):
                raise
    raise UnknownJob(f"Slurm knows no job {job_id}")


def cluster_of(job_id: str, run: Runner) -> str:
    """Which cluster of the federation has the latest record of a job."""
    args = ["-a", "--federation", "-XnP", "-o", "Cluster", "-j", job_id]
    return "".join(run("sacct", args, streams.text).split()[-1:])


def find_job(
    job_id: str,
    squeue: Callable[..., Listing[Job]],
    meter: Meter,
    keeps_steps: Callable[[], bool],
    table: Callable[[], Table],
) -> tuple[list[Job], list[Job]]:
    """The earlier runs of its tasks or parts, and each of those as it stands now."""
    match = _JOB_ID.fullmatch(job_id)
    if not match or int(match[1]) > _HIGHEST_ID:
        raise UnknownJob(f"{job_id!r} is not a Slurm job id, such as 123, 123_4 or 123+1")
    try:
        listed = squeue("-t", "all", "-j", job_id).records
    except CommandFailed as error:
        if "Invalid job id" not in error.stderr:
            raise
        listed = []
    if listed and listed[0].elsewhere and listed[0].state != "pending":
        raise Elsewhere(listed[0].elsewhere)
    if match[2]:  # squeue lists all parts when it is asked for one
        listed = [job for job in listed if job.id == f"{match[1]}+{int(match[2])}"]
    running = [job for job in listed if job.state == "running" and not job.booting][:JOBS_PER_CALL]
    live: LiveSteps = {}
    with suppress(CollectionError, NotApplicable):  # then only its time can be shown
        live = meter.live_steps(running, Listing()) if running and keeps_steps() else {}
    try:
        runs = _of_latest_submission(meter.runs(job_id, table(), Listing(), "-D"), listed)
    except (CollectionError, NotApplicable) as error:
        if isinstance(error, CollectionError) and not listed:
            raise
        runs, jobs = [], listed
    else:
        if runs and not listed and _is_revoked(runs[-1].job):
            raise Elsewhere("")
        runs = [run for run in runs if not _is_revoked(run.job)]
        jobs = _merge(listed, runs, meter.usages(running, 0, live, runs))
    if not jobs:
        raise UnknownJob(f"Slurm knows no job {job_id}")
    latest = {job.raw_id: job for job in jobs}
    records = (record for run in runs for record in records_of(run.job))
    return [record for record in records if _is_earlier(record, latest.get(record.raw_id))], jobs


def _is_revoked(run: Job) -> bool:
    return run.ending is not None and run.ending.state_word == "REVOKED"


def since_resize(job: Job, earlier: Sequence[Job]) -> Job:
    """The controller counts a resized job from its first start, which its earlier runs cover."""
    resized = max((run.ended or 0 for run in earlier if run.raw_id == job.raw_id), default=0)
    if not job.started or resized <= job.started:
        return job
    job = replace(job, submitted=resized, cpu_used=None, gpu_used=None, sampled_at=None)
    start_at_resize(job)
    return job


def _is_earlier(run: Job, latest: Job | None) -> bool:
    """Each run has a submit time of its own, but the controller keeps a resized job's first."""
    if not (run.ending and latest) or run is latest:
        return False
    return run.submitted != latest.submitted or run.ends_in_resize


def _of_latest_submission(runs: Sequence[Run], listed: Sequence[Job]) -> list[Run]:
    """Leaves out the older jobs that had the same id. The rest come oldest first.

    Tasks share a submit time until they are requeued, and then their earlier runs lead back to it.
    """
    runs = sorted(runs, key=lambda run: run.job.submitted or 0)
    if not runs:
        return []
    known = min(listed, key=lambda job: job.submitted or 0) if listed else runs[-1].job
    since = known.submitted or 0
    for job in (run.job for run in reversed(runs)):
        last_seen = job.ended or job.submitted or 0
        if job.user == known.user and last_seen >= since - _REQUEUE_SECONDS:
            since = min(since, job.submitted or 0)
    return [run for run in runs if (run.job.submitted or 0) >= since]


def _merge(listed: Sequence[Job], runs: Sequence[Run], measured: Sequence[Usage]) -> list[Job]:
    latest = {run.job.raw_id: records_of(run.job)[-1] for run in runs}
    jobs = {raw_id: run for raw_id, run in latest.items() if run.ended or not listed}
    for run in jobs.values():
        if not run.ended:  # the controller has forgotten it, and accounting missed its end
            run.state, run.runaway = "unknown", True
    settled = {
        (run.raw_id, run.submitted)
        for run, steps, *_ in runs
        if run.ended and not (run.provisional or run.ends_in_resize)
        if all(step.ended for step in steps)
    }
    used = {usage.run: usage for usage in measured}
    for job in listed:
        if job.ended is None:
            jobs[job.raw_id] = used[job.run].applied_to(job) if job.run in used else job
        elif (job.raw_id, job.submitted) not in settled:
            if job.state == "cancelled" and not job.elapsed:
                job.started = None  # nothing to wait for: sacct may never show such an array task
            else:
                job.state, job.ended = "completing", None  # its figures have yet to reach slurmdbd
            jobs[job.raw_id] = job
    return list(jobs.values())
