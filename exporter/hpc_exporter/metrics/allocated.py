"""What active jobs have held so far, which the counters take over when a job ends.

Use over a range is the counter's increase, plus this at the range's end, minus this at its start.
"""

from hpc_exporter.ledger.totals import OWNER
from hpc_exporter.metrics.family import Built, Family, Group, sums
from hpc_exporter.view.snapshot import Snapshot

_JOBS = "running and suspended jobs"

CPU = Family("hpc_running_cpu_allocated_seconds", OWNER, f"CPUs times elapsed of {_JOBS}")
GPU = Family(
    "hpc_running_gpu_allocated_seconds", (*OWNER, "gpu_type"), f"GPUs times elapsed of {_JOBS}"
)


def _allocated(snapshot: Snapshot) -> Built:
    cpu, gpu = sums(), sums()
    for job in snapshot.started:
        # A completing job may be in the counters already.
        if job.elapsed is None or job.state not in ("running", "suspended") or job.booting:
            continue
        if job.cpus is not None:
            cpu[job.user, job.account, job.queue] += job.cpus * job.elapsed
        for gpu_type, count in job.gpus:
            gpu[job.user, job.account, job.queue, gpu_type] += count * job.elapsed
    return {CPU: cpu, GPU: gpu}


GROUPS = (Group("Time held so far", (CPU, GPU), _allocated),)
