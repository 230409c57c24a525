"""Efficiency, service units and waste of running jobs."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping

from hpc_collectors.records import Job
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import (
    cpu_measured,
    cpu_use,
    is_gpu_job,
    known_gpu_use,
    memory_use,
    size,
    time_use,
    units_per_hour,
)
from hpc_exporter.analysis.waste import is_past_grace
from hpc_exporter.ledger.totals import OWNER, Labels
from hpc_exporter.metrics.family import Built, Family, Group, sums
from hpc_exporter.view.snapshot import Snapshot

_Sums = Mapping[Family, dict[Labels, float]]

_KNOWN = "running jobs whose use is known"
_JOB = ("job_id", "user", "queue")
_LARGEST = "of the largest running jobs past the grace period"
_WASTED = "without those for GPUs, times 1 - CPU efficiency"

CPU_USED = Family("hpc_running_cpu_used_seconds", OWNER, f"CPU time used by {_KNOWN}")
CPU_MEASURED = Family("hpc_running_cpu_measured_seconds", OWNER, f"CPUs times elapsed of {_KNOWN}")
MEMORY_USED = Family("hpc_running_memory_used_bytes", OWNER, f"Peak memory of {_KNOWN}")
MEMORY_MEASURED = Family("hpc_running_memory_measured_bytes", OWNER, f"Memory held by {_KNOWN}")
CPU_RATIO = Family(
    "hpc_user_cpu_efficiency_ratio",
    OWNER,
    "CPU time used over CPU time measured, of running jobs",
    ratio_of=(CPU_USED, CPU_MEASURED),
)
MEMORY_RATIO = Family(
    "hpc_user_memory_efficiency_ratio",
    OWNER,
    "Peak memory over memory measured, of running jobs",
    ratio_of=(MEMORY_USED, MEMORY_MEASURED),
)
_GPU_KNOWN = "running jobs whose GPU use is known"
GPU_USED = Family("hpc_running_gpu_used_seconds", OWNER, f"Busy GPU time of {_GPU_KNOWN}")
GPU_MEASURED = Family(
    "hpc_running_gpu_measured_seconds", OWNER, f"GPUs times elapsed of {_GPU_KNOWN}"
)
GPU_WASTED = Family(
    "hpc_running_gpu_wasted_seconds", OWNER, f"GPU time held but not used by {_GPU_KNOWN}"
)
GPU_RATIO = Family(
    "hpc_user_gpu_efficiency_ratio",
    OWNER,
    "GPU time used over GPU time measured, of running jobs",
    ratio_of=(GPU_USED, GPU_MEASURED),
)
UNMEASURED_GPU = Family(
    "hpc_unmeasured_gpu_jobs", ("queue",), "Running GPU jobs whose GPU use is unknown"
)
UNMEASURED = Family("hpc_unmeasured_jobs", ("queue",), "Running jobs whose CPU use is unknown")
JOB_CPU = Family("hpc_job_cpu_efficiency_ratio", _JOB, f"CPU efficiency {_LARGEST}", summable=False)
JOB_MEMORY = Family(
    "hpc_job_memory_efficiency_ratio", _JOB, f"Memory efficiency {_LARGEST}", summable=False
)
JOB_GPU = Family(
    "hpc_job_gpu_efficiency_ratio",
    _JOB,
    "Mean GPU use of the largest running GPU jobs past the grace period",
    summable=False,
)
JOB_TIME = Family("hpc_job_walltime_ratio", _JOB, f"Elapsed over limit {_LARGEST}", summable=False)
# In the order of Amounts.all_service_units.
UNITS = (
    Family("hpc_service_units", OWNER, "Service units of running jobs so far"),
    Family("hpc_service_units_at_limit", OWNER, "Service units if running jobs reach their limits"),
    Family("hpc_service_units_wasted", OWNER, f"Service units so far, {_WASTED}"),
    Family("hpc_service_units_wasted_at_limit", OWNER, f"Service units at the limit, {_WASTED}"),
)
WASTEFUL = Family(
    "hpc_wasteful_jobs",
    (*OWNER, "rule"),
    "Running jobs that break a waste rule; an array counts once",
)
_FAMILIES = (
    *(CPU_USED, CPU_MEASURED, MEMORY_USED, MEMORY_MEASURED, CPU_RATIO, MEMORY_RATIO, UNMEASURED),
    *(GPU_USED, GPU_MEASURED, GPU_WASTED, GPU_RATIO, UNMEASURED_GPU),
    *(JOB_CPU, JOB_MEMORY, JOB_GPU, JOB_TIME, *UNITS),
)


def _efficiency(snapshot: Snapshot) -> Built:
    built = {family: sums() for family in _FAMILIES}
    queues = snapshot.cluster.queues
    so_far, at_limit = built[UNITS[0]], built[UNITS[1]]
    owners: dict[Labels, Amounts] = defaultdict(Amounts)
    unmeasured: dict[str, int] = defaultdict(int)
    for job in snapshot.running:
        owner = job.user, job.account, job.queue
        if is_gpu_job(job):
            built[UNMEASURED_GPU][(job.queue,)] += known_gpu_use(job) is None
        if job.cpu_used is not None or job.memory_used is not None or job.gpus or job.pieces:
            owners[owner].add(job, queues)
            unmeasured[job.queue] += not cpu_measured(job)
            continue
        # On a large Slurm or OAR cluster nearly all jobs add no more than a rate times a duration.
        unmeasured[job.queue] += 1
        if job.elapsed is not None and (rate := units_per_hour(job, queues)) is not None:
            so_far[owner] += rate * job.elapsed / 3600
            if job.time_limit is not None and job.ended is None:
                at_limit[owner] += rate * job.time_limit / 3600
    built[UNMEASURED] = {(queue,): count for queue, count in unmeasured.items()}
    _add_amounts(built, owners)
    _add_largest_jobs(built, snapshot)
    return built


def _add_amounts(built: _Sums, owners: Mapping[Labels, Amounts]) -> None:
    with_gpus = [each for each in owners.values() if each.gpu_measured or each.without_gpu_use]
    has_gpu_ratio = Amounts.total(with_gpus).gpu is not None
    for owner, amounts in owners.items():
        if amounts.cpu_measured:
            built[CPU_USED][owner] = amounts.cpu_used
            built[CPU_MEASURED][owner] = amounts.cpu_measured
        if amounts.measured_bytes:
            built[MEMORY_USED][owner] = amounts.peak_bytes
            built[MEMORY_MEASURED][owner] = amounts.measured_bytes
        if amounts.gpu_measured:
            built[GPU_WASTED][owner] = max(0, amounts.gpu_measured - amounts.gpu_used)
            if has_gpu_ratio:
                built[GPU_USED][owner] = amounts.gpu_used
                built[GPU_MEASURED][owner] = amounts.gpu_measured
        for family, units in zip(UNITS, amounts.all_service_units(), strict=True):
            if units is not None:
                built[family][owner] += units


def _add_largest_jobs(built: _Sums, snapshot: Snapshot) -> None:
    waste, queues = snapshot.config.waste, snapshot.cluster.queues
    settled = [job for job in snapshot.running if is_past_grace(job, waste)]

    def largest(jobs: Iterable[Job]) -> list[Job]:
        return heapq.nlargest(snapshot.config.max_job_series, jobs, lambda job: size(job, queues))

    for job in largest(settled):
        for family, measure in ((JOB_CPU, cpu_use), (JOB_MEMORY, memory_use), (JOB_TIME, time_use)):
            if use := measure(job):
                built[family][job.id, job.user, job.queue] = use.ratio
    for job in largest(job for job in settled if job.gpus and known_gpu_use(job)):
        if use := known_gpu_use(job):
            built[JOB_GPU][job.id, job.user, job.queue] = use.ratio


def _waste(snapshot: Snapshot) -> Built:
    wasteful = sums()
    for (job, *_), verdicts in snapshot.flagged.verdicts:
        for rule in verdicts:
            wasteful[job.user, job.account, job.queue, rule] += 1
    return {WASTEFUL: wasteful}


_TITLE = "Efficiency and waste"
GROUPS = (
    Group(_TITLE, _FAMILIES, _efficiency),
    # Apart, since only the rules read the nodes.
    Group(_TITLE, (WASTEFUL,), _waste, faults=lambda now: list(now.rule_faults.values())),
)
