"""What each finished run adds to the counters."""

from collections import defaultdict
from collections.abc import Iterator

from hpc_collectors.records import Job
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.endings import LOSSES, reason_of
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.ledger.totals import OWNER, Labels, Total, Totals

JOBS = Total("finished_jobs", (*OWNER, "state"))
CPU_ALLOCATED = Total("cpu_allocated_seconds", OWNER)
GPU_ALLOCATED = Total("gpu_allocated_seconds", (*OWNER, "gpu_type"))
CPU_USED = Total("cpu_used_seconds", OWNER)
CPU_MEASURED = Total("cpu_measured_seconds", OWNER)
MEMORY_USED = Total("memory_used_byte_seconds", OWNER)
MEMORY_MEASURED = Total("memory_measured_byte_seconds", OWNER)
GPU_USED = Total("gpu_used_seconds", OWNER)
GPU_MEASURED = Total("gpu_measured_seconds", OWNER)
ENDINGS = Total("job_endings", ("queue", "reason"))
CPU_LOST = Total("lost_cpu_seconds", ENDINGS.labels)
GPU_LOST = Total("lost_gpu_seconds", ENDINGS.labels)
ENERGY = Total("energy_joules", ("account", "queue", "source"))
WAIT = Total("job_wait_seconds", ("queue", "le"))  # cumulative buckets, and their "sum"
TOTALS = (
    *(JOBS, CPU_ALLOCATED, GPU_ALLOCATED, WAIT, ENDINGS, CPU_LOST, GPU_LOST),
    *(CPU_USED, CPU_MEASURED, MEMORY_USED, MEMORY_MEASURED, GPU_USED, GPU_MEASURED, ENERGY),
)

# Part of the stored format: a bucket cannot be split afterwards.
_WAIT_BUCKETS = (10, 60, 300, 900, 1800, 3600, 7200, 14400, 28800, 86400, 259200, 604800)


class Tally:
    """The sums of some runs."""

    def __init__(self, cluster: ClusterConfig) -> None:
        self._cluster = cluster
        self._sums: dict[Total, dict[Labels, float]] = {t: defaultdict(float) for t in TOTALS}
        self._waits: dict[str, list[int]] = defaultdict(list)

    def count(self, job: Job) -> None:
        """Adds all of a run, or, if that raises, nothing of it."""
        wait = job.wait
        added = [(t, labels, n + 0.0) for t, labels, n in _amounts(job, self._cluster)]
        for total, labels, amount in added:
            self._sums[total][labels] += amount
        if wait is not None:
            self._waits[job.queue].append(wait)

    def amounts(self) -> Totals:
        histogram = self._sums[WAIT]
        for queue, waits in self._waits.items():
            for bound in _WAIT_BUCKETS:
                histogram[queue, f"{bound}.0"] = sum(wait <= bound for wait in waits)
            histogram[queue, "+Inf"] = len(waits)
            histogram[queue, "sum"] = sum(waits)
        return self._sums


def _amounts(job: Job, cluster: ClusterConfig) -> Iterator[tuple[Total, Labels, float]]:
    owner = (job.user, job.account, job.queue)
    yield JOBS, (*owner, job.state), job.count
    reason = reason_of(job)
    if not job.ends_in_resize:
        yield ENDINGS, (job.queue, reason), job.count
    if job.started is None or job.elapsed is None:
        return
    amounts = Amounts.of([job], cluster.queues)
    if amounts.sized:
        yield CPU_ALLOCATED, owner, amounts.cpu_held
    for gpu_type, count in job.gpus:
        yield GPU_ALLOCATED, (*owner, gpu_type), count * job.elapsed
    if reason in LOSSES and amounts.sized:
        yield CPU_LOST, (job.queue, reason), amounts.cpu_held
    if reason in LOSSES and job.gpus:
        yield GPU_LOST, (job.queue, reason), amounts.gpu_held
    if amounts.cpu_measured:
        yield CPU_USED, owner, amounts.cpu_used
        yield CPU_MEASURED, owner, amounts.cpu_measured
    if amounts.measured_bytes:
        yield MEMORY_USED, owner, amounts.peak_byte_seconds
        yield MEMORY_MEASURED, owner, amounts.measured_byte_seconds
    if amounts.gpu_measured:
        yield GPU_USED, owner, amounts.gpu_used
        yield GPU_MEASURED, owner, amounts.gpu_measured
    if joules := amounts.joules:
        source = "measured" if amounts.measured_joules else "estimated"
        yield ENERGY, (job.account, job.queue, source), joules * cluster.energy.pue
