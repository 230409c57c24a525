"""Active jobs, per owner and per queue, and the leaderboard."""

from collections import Counter
from collections.abc import Iterator

from hpc_collectors.packed import Key, unpacked
from hpc_collectors.records import ACTIVE_STATES, WAITING_STATES, Job
from hpc_exporter.analysis.job_sums import (
    LikeJobs,
    Queues,
    counted,
    earliest_eligible,
    grown,
    sums_of,
)
from hpc_exporter.analysis.leaderboard import leaderboard
from hpc_exporter.analysis.users import best_factors
from hpc_exporter.ledger.totals import OWNER, Labels
from hpc_exporter.metrics.family import Built, Family, Group
from hpc_exporter.view.snapshot import Snapshot, records

_BY_STATE = (*OWNER, "state")
_HELD = "allocated to active jobs, or requested by waiting ones"

JOBS = Family("hpc_jobs", _BY_STATE, "Active jobs; each array task counts as one")
CPUS = Family("hpc_jobs_cpus", _BY_STATE, f"CPUs {_HELD}")
MEMORY = Family("hpc_jobs_memory_bytes", _BY_STATE, f"Memory {_HELD}")
NODES = Family("hpc_jobs_nodes", _BY_STATE, f"Nodes {_HELD}; a shared node counts for each job")
GPUS = Family(
    "hpc_jobs_gpus", (*_BY_STATE, "gpu_type"), f"GPUs {_HELD}; an untyped one has no type"
)
QUEUE_JOBS = Family("hpc_queue_jobs", ("queue", "state"), "Active jobs; 0 in an empty queue")
PENDING = Family("hpc_queue_pending_jobs", ("queue", "reason"), "Pending jobs by why they wait")
OLDEST = Family(
    "hpc_queue_oldest_pending_seconds",
    ("queue",),
    "Longest wait of a pending job since it became eligible; absent if none is eligible",
)
RESERVED = Family(
    "hpc_user_reserved_seconds", ("user",), "Time limit minus elapsed, summed over active jobs"
)
KARMA = Family(
    "hpc_user_karma",
    ("user", "queue"),
    "Highest karma among the user's jobs; lower goes first",
    summable=False,
)
FAIRSHARE = Family(
    "hpc_user_fairshare_ratio",
    ("user", "account"),
    "Fair-share factor, the best of the user's associations with the account; higher goes first",
    summable=False,
)
ASSOCIATION_FAIRSHARE = Family(
    "hpc_association_fairshare_ratio",
    OWNER,
    "Fair-share factor of each association; the queue is empty unless it is bound to one",
    summable=False,
)
LEADERBOARD = Family(
    "hpc_leaderboard_jobs",
    ("user", "state"),
    "Active jobs, and those that ended since the top of the local hour",
)


@sums_of
def _sums(job: LikeJobs) -> Iterator[tuple[Family, Key, int]]:
    key, count = (job.user, job.account, job.queue, job.state), job.count
    if job.cpus is not None:
        yield CPUS, key, job.cpus * count
    if job.memory is not None:
        yield MEMORY, key, job.memory * count
    if job.nodes is not None:
        yield NODES, key, job.nodes * count
    for gpu_type, number in job.gpus:
        yield GPUS, (*key, gpu_type), number * count
    if job.time_limit is not None and job.state in WAITING_STATES:  # all of it is left
        yield RESERVED, key[:1], job.time_limit * count
    if job.karma is not None:  # a highest value cannot be taken back, so each value is counted
        yield KARMA, (job.user, job.queue, job.karma), count
    if job.state == "pending":
        yield PENDING, (job.queue, job.reason or "None"), count


def _time_left(job: LikeJobs | Job, _: Queues) -> Iterator[tuple[Family, Key, int, int]]:
    if job.time_limit is not None:
        yield RESERVED, (job.user,), job.time_limit, -1


def _jobs(snapshot: Snapshot) -> Built:
    if snapshot.queue is None:
        return {}
    listed, now = snapshot.queue.records, snapshot.now
    jobs, sums, waiting_since = counted(listed), _sums(listed), earliest_eligible(listed)
    reserved = Counter(sums[RESERVED])
    reserved.update(grown(_time_left, listed, snapshot.cluster.queues)[RESERVED])
    for job in unpacked(listed):  # past its limit a job has none left, not less
        if job.elapsed and job.time_limit is not None and job.elapsed > job.time_limit:
            reserved[(job.user,)] += (job.elapsed - job.time_limit) * job.count
    queues = sorted(snapshot.known_queues | {key[2] for key in jobs})
    totals: dict[Labels, float] = {(queue, state): 0 for queue in queues for state in ACTIVE_STATES}
    for labels, total in jobs.items():
        totals[labels[2:]] += total
    return {
        JOBS: jobs,
        **{family: sums[family] for family in (CPUS, MEMORY, NODES, GPUS, PENDING)},
        RESERVED: reserved,
        QUEUE_JOBS: totals,
        OLDEST: {
            (name,): int(now - since) for name, since in waiting_since.items() if since <= now
        },
        KARMA: {(user, queue): karma for user, queue, karma in sorted(sums[KARMA])},
    }


def _leaderboard(snapshot: Snapshot) -> Built:
    if snapshot.queue is None:  # ended jobs alone would pass for all of them
        return {}
    ended = records(snapshot.history)
    return {LEADERBOARD: leaderboard(snapshot.queue.records, ended, snapshot.hour)}


def _shares(snapshot: Snapshot) -> Built:
    shares = records(snapshot.fairshare)
    return {
        FAIRSHARE: best_factors(shares),
        ASSOCIATION_FAIRSHARE: {(s.user, s.account, s.queue): s.factor for s in shares},
    }


GROUPS = (
    Group(
        "Active jobs",
        (JOBS, CPUS, MEMORY, NODES, GPUS, QUEUE_JOBS, PENDING, OLDEST, RESERVED, KARMA),
        _jobs,
    ),
    Group("Users", (LEADERBOARD,), _leaderboard),
    Group("Users", (FAIRSHARE, ASSOCIATION_FAIRSHARE), _shares),
)
