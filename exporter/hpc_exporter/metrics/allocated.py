"""What active jobs have held so far, which the counters take over when a job ends.

Use over a range is the counter's increase, plus this at the range's end, minus this at its start.
"""

from collections.abc import Iterator

from hpc_collectors.packed import Key
from hpc_collectors.records import Job
from hpc_exporter.analysis.job_sums import LikeJobs, Queues, grown
from hpc_exporter.ledger.totals import OWNER
from hpc_exporter.metrics.family import Built, Family, Group
from hpc_exporter.view.snapshot import Snapshot, records

_JOBS = "running and suspended jobs"

CPU = Family("hpc_running_cpu_allocated_seconds", OWNER, f"CPUs times elapsed of {_JOBS}")
GPU = Family(
    "hpc_running_gpu_allocated_seconds", (*OWNER, "gpu_type"), f"GPUs times elapsed of {_JOBS}"
)


def _held(job: LikeJobs | Job, _: Queues) -> Iterator[tuple[Family, Key, int, int]]:
    # A completing job may be in the counters already.
    if job.state in ("running", "suspended") and not job.booting:
        if job.cpus is not None:
            yield CPU, (job.user, job.account, job.queue), 0, job.cpus
        for gpu_type, count in job.gpus:
            yield GPU, (job.user, job.account, job.queue, gpu_type), 0, count


def _allocated(snapshot: Snapshot) -> Built:
    held = grown(_held, records(snapshot.queue), snapshot.cluster.queues)
    return {CPU: held[CPU], GPU: held[GPU]}


GROUPS = (Group("Time held so far", (CPU, GPU), _allocated),)
