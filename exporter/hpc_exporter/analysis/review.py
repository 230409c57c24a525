"""A look back over one cluster's finished jobs: the findings, and who wasted most."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_exporter.analysis.efficiency import known_gpu_use, service_units
from hpc_exporter.analysis.waste import Faults, Finding, Policy, finished_findings, is_ignored


@dataclass(slots=True)
class Wasted:
    """By one user's jobs; None while none of them is measured."""

    service_units: float | None = None
    gpu_hours: float | None = None


class Review(NamedTuple):
    cluster: str
    start: int
    end: int
    runs: int
    findings: list[Finding]
    wasted: dict[str, Wasted]  # by user, with what the running jobs have wasted so far
    faults: Faults


def review(
    cluster: str, span: tuple[int, int], runs: Iterable[Job], running: Iterable[Job], policy: Policy
) -> Review:
    """Reads `runs` once, and keeps none of them."""
    wasted: dict[str, Wasted] = defaultdict(Wasted)
    # A job that has just ended may still be in the queue listing.
    active = {job.run: job for job in running}
    count = 0

    def counted() -> Iterator[Job]:
        nonlocal count
        for job in runs:
            count += 1
            active.pop(job.run, None)
            _add(wasted, job, policy)
            yield job

    faults: Faults = {}
    findings = list(finished_findings(counted(), policy, faults))
    for job in active.values():
        _add(wasted, job, policy)
    return Review(cluster, *span, count, findings, dict(wasted), faults)


def _add(wasted: dict[str, Wasted], job: Job, policy: Policy) -> None:
    if is_ignored(job, policy.waste):
        return
    if (units := service_units(job, policy.queues)) and units.wasted is not None:
        own = wasted[job.user]
        own.service_units = (own.service_units or 0) + units.wasted
    if gpu := known_gpu_use(job):
        own = wasted[job.user]
        own.gpu_hours = (own.gpu_hours or 0) + max(0, gpu.held - gpu.used) / 3600
