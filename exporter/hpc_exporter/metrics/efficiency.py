"""Efficiency, service units and waste of running jobs."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from hpc_collectors.packed import Key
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
from hpc_exporter.analysis.job_sums import LikeJobs, Queues, grown
from hpc_exporter.analysis.waste import is_past_grace
from hpc_exporter.ledger.totals import OWNER, Labels
from hpc_exporter.metrics.family import Built, Family, Group, sums
from hpc_exporter.view.snapshot import Snapshot, records

_Sums = Mapping[Family, dict[Labels, float]]

_FINENESS = 1 << 60  # makes a whole number of any rate
_PARTS_OF_A_UNIT = 3600 * _FINENESS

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
UNITS = Family("hpc_service_units", OWNER, "Service units of running jobs so far")
UNITS_AT_LIMIT = Family(
    "hpc_service_units_at_limit", OWNER, "Service units if running jobs reach their limits"
)
WASTED = Family("hpc_service_units_wasted", OWNER, f"Service units so far, {_WASTED}")
WASTED_AT_LIMIT = Family(
    "hpc_service_units_wasted_at_limit", OWNER, f"Service units at the limit, {_WASTED}"
)
WASTEFUL = Family(
    "hpc_wasteful_jobs",
    (*OWNER, "rule"),
    "Running jobs that break a waste rule; an array counts once",
)
_FAMILIES = (
    *(CPU_USED, CPU_MEASURED, MEMORY_USED, MEMORY_MEASURED, CPU_RATIO, MEMORY_RATIO, UNMEASURED),
    *(GPU_USED, GPU_MEASURED, GPU_WASTED, GPU_RATIO, UNMEASURED_GPU),
    *(JOB_CPU, JOB_MEMORY, JOB_GPU, JOB_TIME, UNITS, UNITS_AT_LIMIT, WASTED, WASTED_AT_LIMIT),
)


def _efficiency(snapshot: Snapshot) -> Built:
    built = {family: sums() for family in _FAMILIES}
    queues, running = snapshot.cluster.queues, snapshot.running
    for family, parts in grown(_units, records(snapshot.queue), queues).items():
        built[family].update(
            zip(parts, (n / _PARTS_OF_A_UNIT for n in parts.values()), strict=True)
        )
    owners: dict[Labels, Amounts] = defaultdict(Amounts)
    unmeasured = Counter(job.queue for job in running)
    # On a large Slurm or OAR cluster few jobs are measured.
    for job in running:
        if is_gpu_job(job):
            built[UNMEASURED_GPU][(job.queue,)] += known_gpu_use(job) is None
        if job.cpu_used is not None or job.memory_used is not None or job.gpus:
            owners[job.user, job.account, job.queue].add(job, queues)
            unmeasured[job.queue] -= bool(cpu_measured(job))
        if job.pieces:
            _add_resizes(built, job, queues)
    built[UNMEASURED] = {(queue,): count for queue, count in unmeasured.items()}
    _add_amounts(built, owners)
    _add_largest_jobs(built, snapshot)
    return built


def _units(job: LikeJobs | Job, queues: Queues) -> Iterator[tuple[Family, Key, int, int]]:
    if job.state == "running" and (per_hour := units_per_hour(job, queues)) is not None:
        owner, rate = (job.user, job.account, job.queue), int(per_hour * _FINENESS)
        yield UNITS, owner, 0, rate
        if job.time_limit is not None:
            yield UNITS_AT_LIMIT, owner, rate * job.time_limit, 0


def _add_resizes(built: _Sums, job: Job, queues: Queues) -> None:
    """The listing has only its latest size, at which `_units` has counted all of its time."""
    whole, latest = (Amounts.of([each], queues) for each in (job, replace(job, pieces=())))
    owner = job.user, job.account, job.queue
    if whole.billed:
        built[UNITS][owner] += whole.units - latest.units
    if whole.limited:
        built[UNITS_AT_LIMIT][owner] += whole.units_at_limit - latest.units_at_limit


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
        if amounts.judged:
            built[WASTED][owner] = amounts.wasted_units
        if amounts.judged_and_limited:
            built[WASTED_AT_LIMIT][owner] = amounts.wasted_units_at_limit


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
