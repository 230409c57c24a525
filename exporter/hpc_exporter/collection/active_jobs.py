"""The listing of active jobs, with what the daemon needs beside it to answer questions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields

from hpc_collectors.errors import CollectionError
from hpc_collectors.packed import PackedJobs, marks_of, only_in, unpacked
from hpc_collectors.records import HiddenJobs, Job, Listing
from hpc_collectors.scheduler import Scheduler

_LISTINGS_REMEMBERED = 3  # by then a job that has left is in the history


@dataclass(eq=False)
class ActiveJobs(Listing[Job]):
    # The jobs that each of the latest listings no longer had as they were, newest first.
    left: tuple[Sequence[Job], ...] = ()
    hidden: HiddenJobs | None = None


def active_jobs(scheduler: Scheduler, before: Listing[Job] | None) -> ActiveJobs:
    listing = scheduler.queue()
    active = ActiveJobs(*(getattr(listing, field.name) for field in fields(Listing)))
    with suppress(CollectionError):
        active.hidden = scheduler.hidden_jobs("queue")
    if isinstance(before, ActiveJobs):
        listed = {job.raw_id for job in unpacked(active.records)}
        gone = [job for job in unpacked(before.records) if job.raw_id not in listed]
        left = PackedJobs(gone, only_in(marks_of(before.records), marks_of(active.records)))
        active.left = (left, *before.left)[:_LISTINGS_REMEMBERED]
    return active
