"""Many jobs that ended while they waited, as one record."""

from typing import NamedTuple

from hpc_collectors.records import Job


class Kind(NamedTuple):
    """What the jobs of a crowd share."""

    user: str
    account: str
    queue: str
    state: str
    ended: int  # the start of the minute, as every hour begins with one

    @classmethod
    def of(cls, job: Job) -> "Kind":
        return cls(job.user, job.account, job.queue, job.state, (job.ended or 0) // 60 * 60)


class Crowd(Job, gc=False):
    """It has no id, and `count` says how many it stands for."""

    runs: frozenset[str] = frozenset()

    @classmethod
    def of(cls, kind: Kind, runs: frozenset[str]) -> "Crowd":
        return cls("", "", **kind._asdict(), count=len(runs), runs=runs)
