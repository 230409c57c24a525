"""What is being spent just now."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Node
from hpc_exporter.cost.crowding import loads_now
from hpc_exporter.cost.idle import count_vms
from hpc_exporter.cost.placed_jobs import PlacedJobs, started_jobs
from hpc_exporter.cost.placement import NO_PRICE, NOT_AZURE, REASONS
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.ledger.totals import Labels


class Burn(NamedTuple):
    """Amounts are for an hour."""

    jobs: dict[tuple[Vm, Labels], float]  # by VM, and user, account and queue
    vms: dict[tuple[Vm, str], float]  # of those that are on, by queue
    idle: dict[tuple[Vm, str], float]  # the part of `vms` that no job holds
    unpriced: dict[str, int]  # running jobs, by reason


def burn(
    tariff: Tariff,
    queue: Sequence[Job],
    nodes: Iterable[Node] = (),
    earlier: PlacedJobs | None = None,
) -> Burn:
    """The jobs of `earlier` that are still as they were are not placed again."""
    if earlier is None or earlier.config != tariff.azure:
        earlier = PlacedJobs(tariff.azure)
    placed = earlier.after(started_jobs(queue), tariff.sizes)
    found = Burn(defaultdict(float), {}, {}, dict.fromkeys(REASONS, 0))
    per_hour = {vm: timeline.per_hour for vm in placed.sizes if (timeline := tariff.rates[vm])}
    lacking, crowded = placed.sizes - per_hour.keys(), placed.crowded
    unpriced, sharing = [], []
    for job in placed.jobs.values():
        if isinstance(job.placed, str):
            if job.is_billing and job.placed != NOT_AZURE:
                found.unpriced[job.placed] += 1
        elif lacking and any(part.vm in lacking for part in job.billed_parts):
            unpriced.append(job)
        elif crowded and not crowded.isdisjoint(job.hosts):
            sharing.append(job)
    found.unpriced[NO_PRICE] = len(unpriced)
    for key, vms in placed.vms(without=unpriced + sharing).items():
        found.jobs[key] = per_hour[key[0]] * vms
    loads = loads_now(part for job in sharing for part in job.billed_parts)
    for job in sharing:
        for part in job.billed_parts:
            found.jobs[part.vm, job.owner] += tariff.per_hour(part, loads)
    for (vm, name), count in count_vms(nodes, placed, tariff.sizes).items():
        if timeline := tariff.rates[vm]:
            found.vms[vm, name] = timeline.per_hour * count.on
            found.idle[vm, name] = timeline.per_hour * count.idle
    return found
