"""Jobs per user and state since the top of the hour."""

import time
from collections import defaultdict
from collections.abc import Iterable

from hpc_collectors.records import Job


def top_of_hour(now: float) -> int:
    """The local hour, which in some zones begins at half past UTC's."""
    local = time.localtime(now)
    return int(now) - local.tm_min * 60 - local.tm_sec


def leaderboard(
    active: Iterable[Job], ended: Iterable[Job], since: int
) -> dict[tuple[str, ...], float]:
    counts: dict[tuple[str, ...], float] = defaultdict(int)
    # Not by start time: the queue listing may be older, and show the run still waiting.
    over = set()
    last_end: dict[str, int] = {}
    for job in ended:
        over.add((job.raw_id, job.submitted))
        last_end[job.raw_id] = max(last_end.get(job.raw_id, 0), job.ended or 0)
        if job.ended is not None and job.ended >= since:
            counts[job.user, job.state] += job.count
    for job in active:
        # Grid Engine does not tell when a running job was submitted.
        if job.submitted is None and job.started and last_end.get(job.raw_id, 0) >= job.started:
            continue
        if not over or (job.raw_id, job.submitted) not in over:
            counts[job.user, job.state] += job.count
        elif job.count > 1 and job.id == job.raw_id:  # only the first of some alike jobs has ended
            counts[job.user, job.state] += job.count - 1
    return counts
