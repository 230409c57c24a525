"""The state and memory of each queue, and active jobs by queue, QOS and type."""

from collections.abc import Iterator

from hpc_collectors.node_parts import share_of
from hpc_collectors.packed import Key
from hpc_collectors.records import Capacity
from hpc_exporter.analysis.job_sums import LikeJobs, sums_of
from hpc_exporter.metrics.family import Built, Family, Group, sums
from hpc_exporter.view.anonymity import withholder
from hpc_exporter.view.snapshot import Snapshot, records

STATE = Family(
    "hpc_queue_state",
    ("queue", "state"),
    "1; `up` takes jobs and starts them, `down` only takes them, `draining` only starts them,"
    " and `inactive` does neither",
)
MEMORY = Family(
    "hpc_queue_memory_bytes", ("queue", "state"), "A queue's memory; queues may share nodes"
)
CANDIDATES = Family(
    "hpc_queue_candidate_jobs",
    ("queue",),
    "Pending jobs that may run in a queue; one that waits in several counts in each",
)
QOS_JOBS = Family("hpc_qos_jobs", ("qos", "state"), "Active jobs that have a QOS")
TYPE_JOBS = Family(
    "hpc_job_type_jobs",
    ("job_type", "state"),
    "Active jobs of a type such as OAR's besteffort; one that has several counts in each",
)


def _states(snapshot: Snapshot) -> Built:
    return {STATE: {(queue.name, queue.state): 1 for queue in records(snapshot.queue_states)}}


def _memory(snapshot: Snapshot) -> Built:
    memory = sums()
    for node in records(snapshot.nodes):
        shares = [(queue, share_of(node, (queue,)).memory) for queue in node.queues]
        for place, state in enumerate(Capacity._fields):
            for queue, share in shares:
                if share:
                    memory[queue, state] += share[place]
    return {MEMORY: memory}


@sums_of
def _counts(job: LikeJobs) -> Iterator[tuple[Family, Key, int]]:
    if job.state == "pending":
        for queue in job.candidate_queues or (job.queue,):
            yield CANDIDATES, (queue,), job.count
    if job.qos:
        yield QOS_JOBS, (job.qos, job.state), job.count
    for kind in job.kinds:
        yield TYPE_JOBS, (kind, job.state), job.count


def _jobs(snapshot: Snapshot) -> Built:
    if snapshot.queue is None:
        return {}
    counts, shown = _counts(snapshot.queue.records), withholder(snapshot)
    named = {QOS_JOBS: sums(), TYPE_JOBS: sums()}
    for family, series in named.items():
        for (name, state), count in counts[family].items():
            series[shown(name), state] += count
    empty: dict[Key, int] = {(queue,): 0 for queue in sorted(snapshot.known_queues)}
    return {CANDIDATES: empty | counts[CANDIDATES], **named}


_TITLE = "Queues, QOS and job types"
GROUPS = (
    Group(_TITLE, (STATE,), _states),
    Group(_TITLE, (MEMORY,), _memory),
    Group(_TITLE, (CANDIDATES, QOS_JOBS, TYPE_JOBS), _jobs),
)
