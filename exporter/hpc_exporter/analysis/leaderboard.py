"""Jobs per user and state since the top of the hour."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter

from hpc_collectors.packed import PackedJobs, packed_like, unpacked
from hpc_collectors.records import Job, Selection
from hpc_exporter.analysis.crowd import Crowd
from hpc_exporter.analysis.job_sums import counted
from hpc_exporter.analysis.same_run import with_unfinished

_key = attrgetter("user", "account", "queue", "state")


def top_of_hour(now: float) -> int:
    """The local hour, which in some zones begins at half past UTC's."""
    local = time.localtime(now)
    return int(now) - local.tm_min * 60 - local.tm_sec


def leaderboard(
    active: Sequence[Job], ended: Sequence[Job], since: int, who: Selection | None = None
) -> dict[tuple[str, ...], float]:
    counts = Counter(counted(active))
    ids = {job.raw_id for job in ended if job.raw_id}
    in_doubt = [job for job in _perhaps_among(active, ids) if job.raw_id in ids]
    crowds = [job for job in ended if isinstance(job, Crowd) and job.state != "requeued"]
    for job in chain(in_doubt, (j for j in _still_listed(active, crowds) if j.raw_id not in ids)):
        counts[_key(job)] -= job.count
    for job in with_unfinished(ended, in_doubt):
        if job.ended is None or job.ended >= since:
            counts[_key(job)] += job.count
    board: dict[tuple[str, ...], float] = defaultdict(int)
    for (user, account, queue, state), count in counts.items():
        if count and (who is None or who.matches(Job("", "", user, account, queue, state))):
            board[user, state] += count
    return board


def _perhaps_among(active: Sequence[Job], ids: Iterable[str]) -> Iterator[Job]:
    return chain(unpacked(active), packed_like(active, ids))


def _still_listed(active: Sequence[Job], crowds: list[Crowd]) -> Iterator[Job]:
    """The crowds' jobs in a listing that is older than their end. No later one is searched."""
    kept = active.kept if isinstance(active, PackedJobs) else {}
    gone, by_user = kept.get(Crowd, ()), defaultdict(list)
    for crowd in (crowd for crowd in crowds if crowd.runs not in gone):
        by_user[crowd.user].append(crowd.runs)
    keys = (run for sets in by_user.values() for runs in sets for run in runs)
    is_stale = False
    for job in _perhaps_among(active, keys) if by_user else ():
        if job.user in by_user and any(job.run in runs for runs in by_user[job.user]):
            is_stale = True
            yield job
    if not is_stale:
        kept[Crowd] = {crowd.runs for crowd in crowds}
