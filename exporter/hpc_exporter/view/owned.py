"""A few users' active jobs, without a look at everybody else's."""

from collections.abc import Collection

from hpc_collectors.records import Job
from hpc_exporter.view.rights import picked
from hpc_exporter.view.snapshot import Snapshot, with_use


def listed_of(now: Snapshot, users: Collection[str]) -> list[Job]:
    return picked(now.queue, lambda user, _: user in users) if now.queue else []


def running_of(now: Snapshot, users: Collection[str]) -> list[Job]:
    """Their part of `now.running`; all of it, if no user is named."""
    if not users:
        return now.running
    return with_use(now, [job for job in listed_of(now, users) if job.state == "running"])
