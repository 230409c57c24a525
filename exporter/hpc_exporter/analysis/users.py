"""What each user holds and has asked for."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from hpc_collectors.records import WAITING_STATES, Job, Share
from hpc_exporter.analysis.efficiency import gpu_count, time_left


class QueueUse(Struct):
    """One user's jobs in one queue. `resources` and `gpus` cover waiting jobs too."""

    running: int = 0
    waiting: int = 0
    resources: int = 0  # CPUs, unless the scheduler has a count of its own
    gpus: int = 0
    karma: float | None = None
    fairshare: float | None = None
    held_resources: int = 0  # these two leave out waiting jobs, and what suspended ones released
    held_gpus: int = 0


@dataclass
class UserUse:
    reserved_seconds: int | None = None
    queues: dict[str, QueueUse] = field(default_factory=lambda: defaultdict(QueueUse))


def best_factors(shares: Iterable[Share]) -> dict[tuple[str, ...], float]:
    """The fair share of each user and account, who may have an association for each queue."""
    best: dict[tuple[str, ...], float] = {}
    for share in shares:
        key = (share.user, share.account)
        best[key] = max(share.factor, best.get(key, share.factor))
    return best


def use_by_user(jobs: Iterable[Job], shares: Iterable[Share]) -> dict[str, UserUse]:
    factors = best_factors(shares)
    users: dict[str, UserUse] = defaultdict(UserUse)
    for job in jobs:
        user = users[job.user]
        if (left := time_left(job)) is not None:
            user.reserved_seconds = (user.reserved_seconds or 0) + left
        queue = user.queues[job.queue]
        queue.running += job.count if job.state == "running" else 0
        queue.waiting += job.count if job.state in WAITING_STATES else 0
        resources = (job.cpus if job.resources is None else job.resources) or 0
        queue.resources += resources * job.count
        queue.gpus += gpu_count(job) * job.count
        if job.state not in WAITING_STATES:
            queue.held_resources += 0 if "cpus" in job.released else resources * job.count
            queue.held_gpus += 0 if "gpus" in job.released else gpu_count(job) * job.count
        queue.karma = _highest(queue.karma, job.karma)
        queue.fairshare = _highest(queue.fairshare, factors.get((job.user, job.account)))
    return users


def _highest(*values: float | None) -> float | None:
    return max((value for value in values if value is not None), default=None)
