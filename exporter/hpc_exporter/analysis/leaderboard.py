"""Jobs per user and state since the top of the hour."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from hpc_collectors.records import Job
from hpc_exporter.analysis.same_run import with_unfinished


def top_of_hour(now: float) -> int:
    """The local hour, which in some zones begins at half past UTC's."""
    local = time.localtime(now)
    return int(now) - local.tm_min * 60 - local.tm_sec


def leaderboard(
    active: Iterable[Job], ended: Sequence[Job], since: int
) -> dict[tuple[str, ...], float]:
    counts: dict[tuple[str, ...], float] = defaultdict(int)
    ended_ids, in_doubt = {job.raw_id for job in ended}, []
    for job in active:  # these may be a million, so only those in doubt are merged
        if job.raw_id in ended_ids:
            in_doubt.append(job)
        else:
            counts[job.user, job.state] += job.count
    for job in with_unfinished(ended, in_doubt):
        if job.ended is None or job.ended >= since:
            counts[job.user, job.state] += job.count
    return counts
