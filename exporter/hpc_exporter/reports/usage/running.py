"""Adds the runs that have not ended to those that have, so that each comes once."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from hpc_collectors.records import WAITING_STATES, Job, Selection


def started_jobs(queue: Iterable[Job], selection: Selection) -> dict[str, Job]:
    """By raw id. A job whose nodes still boot is left out, since its start will be set anew."""
    return {
        job.raw_id: job
        for job in queue
        if job.started is not None
        and job.state not in WAITING_STATES
        and not job.booting
        and selection.matches(job)
    }


def with_running(finished: Iterable[Job], running: dict[str, Job], listed_at: int) -> Iterator[Job]:
    """The queue must be listed before `finished` is read: a job that ends between is in both."""
    for run in finished:
        if run.raw_id in running and run.started is not None and run.ended is not None:
            job = running[run.raw_id]
            since = job.started or 0
            if run.ended > since or run.started >= since:  # else an earlier run of a requeued job
                del running[run.raw_id]
                # Slurm ends a record when a job is resized, while the job goes on.
                if run.state == "unknown" and job.state != "completing" and run.ended < listed_at:
                    rest = job.elapsed and max(0, job.elapsed - (run.ended - since))
                    running[run.raw_id] = replace(
                        job, started=run.ended, eligible=run.ended, elapsed=rest, cpu_used=None
                    )
        yield run
    yield from running.values()
