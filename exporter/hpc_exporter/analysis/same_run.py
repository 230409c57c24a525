"""Whether a listed job is a run that has finished. A listing and a history are never of one age."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from hpc_collectors.records import WAITING_STATES, Job


def is_under_way(job: Job) -> bool:
    """Not while its nodes still boot, since its start will then be set anew."""
    return job.started is not None and job.state not in WAITING_STATES and not job.booting


def with_unfinished(finished: Iterable[Job], listed: Iterable[Job]) -> Iterator[Job]:
    """The finished runs, as a stream, and then what they leave of the listed jobs.

    The jobs must be listed before the runs are read: one that ends in between is then in both.
    """
    left: dict[str, list[Job]] = {}
    for job in listed:
        left.setdefault(job.raw_id, []).append(job)
    for run in finished:
        if jobs := left.get(run.raw_id):
            jobs[:] = filter(None, (left_of(job, run) for job in jobs))
        yield run
    for jobs in left.values():
        yield from jobs


def left_of(job: Job, run: Job) -> Job | None:
    """What of a listed job goes on, given a finished run with the same `raw_id`."""
    since = None if job.state in WAITING_STATES else job.started
    if since is None or run.started is None or run.ended is None:
        return job if run.submitted != job.submitted or run.state == "requeued" else None
    if run.started < since and run.ended <= since:  # an earlier run of a requeued job
        return job
    # Slurm ends a record when a job is resized, while the job goes on.
    rest = since + (job.elapsed or 0) - run.ended
    if run.state == "unknown" and job.state != "completing" and rest > 0:
        return replace(job, started=run.ended, eligible=run.ended, elapsed=rest, cpu_used=None)
    return None
