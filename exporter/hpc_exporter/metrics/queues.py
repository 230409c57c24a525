"""The state and memory of each queue, and active jobs by queue, QOS and type."""

from hpc_collectors.records import Capacity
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
        for state, amount in zip(Capacity._fields, node.memory or (), strict=False):
            for queue in node.queues:
                memory[queue, state] += amount
    return {MEMORY: memory}


def _jobs(snapshot: Snapshot) -> Built:
    if snapshot.queue is None:
        return {}
    candidates = dict.fromkeys(sorted(snapshot.known_queues), 0)
    by_qos, by_type, shown = sums(), sums(), withholder(snapshot)
    for job in snapshot.queue.records:
        if job.state == "pending":
            for queue in job.candidate_queues or (job.queue,):
                candidates[queue] = candidates.get(queue, 0) + job.count
        if job.qos:
            by_qos[shown(job.qos), job.state] += job.count
        for kind in job.kinds:
            by_type[shown(kind), job.state] += job.count
    return {
        CANDIDATES: {(queue,): count for queue, count in candidates.items()},
        QOS_JOBS: by_qos,
        TYPE_JOBS: by_type,
    }


_TITLE = "Queues, QOS and job types"
GROUPS = (
    Group(_TITLE, (STATE,), _states),
    Group(_TITLE, (MEMORY,), _memory),
    Group(_TITLE, (CANDIDATES, QOS_JOBS, TYPE_JOBS), _jobs),
)
