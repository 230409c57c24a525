"""Finds one job in what the daemon has collected, as a command finds it by asking."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from hpc_collectors.errors import CollectionError, UnknownJob
from hpc_collectors.packed import packed_like, unpacked
from hpc_collectors.records import Job, Listing
from hpc_collectors.task_ranges import TASK_RANGE, tasks_in
from hpc_exporter.analysis.same_run import with_unfinished
from hpc_exporter.collection.active_jobs import ActiveJobs
from hpc_exporter.collection.collected import Collected
from hpc_exporter.ledger.run_row import job_number
from hpc_exporter.ledger.runs import is_meant
from hpc_exporter.view.snapshot import with_use

_REQUEUE_SECONDS = 600  # a run can be requeued this long after its end
_PLACES = 1 << 32
_ONE_TASK = re.compile(r"(\d+)[_.](\d{1,10})", re.ASCII)  # 17_3 in Slurm, 17.3 in Grid Engine
_TASKS = re.compile(r"\d+(?:_\[|\.)(\d[\d,:-]*)(?:%\d+)?\]?", re.ASCII)

# Made when a listing is first searched, so that a cycle pays nothing for it.
_indexes: WeakKeyDictionary[Listing[Job], "array[int]"] = WeakKeyDictionary()


def known_job(latest: Collected, stored: list[Job], job_id: str) -> list[Job]:
    """Every run, task and part of it, given the ledger's; the finished ones come first."""
    recent = (job for job in _numbered(latest.history, job_id) if is_meant(job, job_id))
    finished = list({(job.id, job.run): job for job in chain(recent, stored)}.values())
    listed = with_use(latest, list(_listed(latest.queue, job_id)))
    ended = {job.id for job in finished if job.state != "requeued"}
    listed = listed or [job for job in _left(latest.queue, job_id) if job.id not in ended]
    jobs = list(with_unfinished(_of_latest_job(finished, listed), listed))
    if jobs:
        return jobs
    if latest.queue is None:
        raise CollectionError(f"job {job_id} has not ended, and the daemon has no list of jobs")
    raise UnknownJob(f"the daemon knows no job {job_id}")


def _listed(queue: Listing[Job] | None, job_id: str) -> Iterator[Job]:
    for job in _numbered(queue, job_id):
        if (one := _ONE_TASK.fullmatch(job_id)) and job.id != job_id and job.array_id == one[1]:
            if _has_task(job, int(one[2])):
                yield replace(job, id=job_id, count=1)
        elif is_meant(job, job_id):
            yield job


def _has_task(job: Job, task: int) -> bool:
    """Whether a record such as 17_[1,3-9:2%4] or 17.3-9:2 stands for it."""
    tasks = _TASKS.fullmatch(job.id)
    return any(task in tasks_in(part) for part in TASK_RANGE.finditer(tasks[1] if tasks else ""))


def _left(queue: Listing[Job] | None, job_id: str) -> Iterable[Job]:
    """It is no longer listed, and not yet in the history."""
    parts = reversed(queue.left) if isinstance(queue, ActiveJobs) else ()
    lately = (job for part in parts for job in chain(unpacked(part), packed_like(part, [job_id])))
    # The record of an array's waiting tasks may get another id as they start.
    found = {j.id: j for j in lately if is_meant(j, job_id) and (j.started or not j.array_id)}
    return (replace(job, state="completing") for job in found.values())


def _of_latest_job(finished: list[Job], listed: list[Job]) -> list[Job]:
    """Leaves out older jobs that had the same id. A requeue may reset the time of submission."""
    finished.sort(key=lambda job: job.ended or 0)
    if not finished:
        return []
    latest = min(listed, key=_submitted, default=finished[-1])
    # Grid Engine does not list when a running job was submitted.
    since, kept = _submitted(latest if latest.submitted else finished[-1]), []
    for job in reversed(finished):
        if job.user == latest.user and (job.ended or 0) >= since - _REQUEUE_SECONDS:
            since = min(since, _submitted(job))
            kept.append(job)
    return kept[::-1]


def _submitted(job: Job) -> int:
    return job.submitted or job.started or job.ended or 0


def _numbered(listing: Listing[Job] | None, job_id: str) -> list[Job]:
    """The records whose ids begin with this one's number, and very seldom another."""
    if listing is None:
        return []
    jobs = unpacked(listing.records)
    if (index := _indexes.get(listing)) is None:
        index = _indexes[listing] = array("Q", sorted(_entries(jobs)))
    first = job_number(job_id) * _PLACES
    entries = index[bisect_left(index, first) : bisect_left(index, first + _PLACES)]
    return [*(jobs[place - first] for place in entries), *packed_like(listing.records, [job_id])]


def _entries(jobs: Iterable[Job]) -> Iterator[int]:
    for place, job in enumerate(jobs):
        yield (own := job_number(job.raw_id)) * _PLACES + place
        if job.id != job.raw_id and (whole := job_number(job.id)) != own:
            yield whole * _PLACES + place
