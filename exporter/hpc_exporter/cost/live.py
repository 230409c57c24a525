"""What is being spent just now."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Node
from hpc_exporter.cost.crowding import loads_now
from hpc_exporter.cost.idle import count_vms
from hpc_exporter.cost.placement import NO_PRICE, NOT_AZURE, REASONS, Placement, is_billing
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.ledger.totals import Labels


class Burn(NamedTuple):
    """Amounts are for an hour."""

    jobs: dict[tuple[Vm, Labels], float]  # by VM, and user, account and queue
    vms: dict[tuple[Vm, str], float]  # of those that are on, by queue
    idle: dict[tuple[Vm, str], float]  # the part of `vms` that no job holds
    unpriced: dict[str, int]  # running jobs, by reason


def burn(tariff: Tariff, queue: Iterable[Job], nodes: Iterable[Node] = ()) -> Burn:
    started = [(job, tariff.place(job)) for job in queue if job.started is not None]
    found = Burn(defaultdict(float), {}, {}, dict.fromkeys(REASONS, 0))
    priced: list[tuple[Job, Placement]] = []
    for job, placed in started:
        if placed == NOT_AZURE or not is_billing(job):
            continue
        if isinstance(placed, str):
            found.unpriced[placed] += 1
        elif None in [tariff.rates[part.vm] for part in placed.parts]:
            found.unpriced[NO_PRICE] += 1
        else:
            priced.append((job, placed))
    loads = loads_now(part for _, placed in priced for part in placed.parts)
    for job, placed in priced:
        for part in placed.parts:
            found.jobs[part.vm, (job.user, job.account, job.queue)] += tariff.per_hour(part, loads)
    for key, count in count_vms(nodes, started, tariff.sizes, tariff.azure).items():
        if timeline := tariff.rates[key[0]]:
            found.vms[key] = timeline.per_hour * count.on
            found.idle[key] = timeline.per_hour * count.idle
    return found
