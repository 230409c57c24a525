"""What the page says of one cluster.

Under `drop_labels` it names nobody: queues stand for users, and free text is withheld.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hpc_collectors import spans
from hpc_collectors.records import ACTIVE_STATES, NODE_STATES, WAITING_STATES, Capacity, Job
from hpc_exporter.analysis.amounts import Amounts, ratio_of
from hpc_exporter.analysis.efficiency import gpu_count
from hpc_exporter.analysis.job_sums import counted
from hpc_exporter.config.azure import MADE_UP_REGION
from hpc_exporter.reports import waste
from hpc_exporter.reports.report import Document
from hpc_exporter.reports.status.health import ClusterHealth
from hpc_exporter.reports.status.notices import Notices
from hpc_exporter.reports.status.wasters import TOP, Waster, wasters
from hpc_exporter.view.snapshot import Snapshot, records
from hpc_exporter.view.view import View


class Allocation(NamedTuple):
    allocated: int
    on: int
    powered_down: int
    out: int  # of those that are on, the free ones that take no job


class Holder(NamedTuple):
    name: str
    cpus: int | None
    gpus: int
    running: int
    waiting: int


class Spending(NamedTuple):
    per_hour: float | None
    currency: str
    has_made_up_rates: bool
    unpriced_jobs: float


class Status(Document, kw_only=True):
    scheduler: str
    has_all_jobs: bool  # else only those that the asker may see
    links_jobs: bool  # and their users
    owner: str  # what the lists are of: user or queue
    jobs: dict[str, int] | None  # by state; None if they are not listed
    nodes: dict[str, int]
    cpus: Allocation
    gpus: Allocation
    cpu_efficiency: float | None
    gpu_efficiency: float | None
    spending: Spending | None
    holders: list[Holder]
    wasters: list[Waster]
    gpu_wasters: list[Waster]
    notices: Notices
    health: ClusterHealth
    unread_history: int
    gaps: list[str]  # the newest stretches that were read, and yet lack runs


def build(view: View, links_jobs: bool) -> Status:
    now = view.now
    owner = "queue" if now.config.drop_labels else "user"
    nodes, jobs = records(now.nodes), dict.fromkeys(ACTIVE_STATES, 0)
    waiting: Counter[str] = Counter()
    for (user, _, queue, state), count in counted(records(now.queue)).items():
        jobs[state] += count
        waiting[user if owner == "user" else queue] += count if state in WAITING_STATES else 0
    node_states = Counter(node.state for node in nodes)
    running = Amounts.of(now.running, now.cluster.queues)
    findings = waste.build(view, waste.Query(running=True)).every_finding
    return Status(
        cluster=view.name,
        scheduler=f"{now.cluster.scheduler} {now.info.version if now.info else ''}",
        has_all_jobs=view.sees_all,
        links_jobs=links_jobs,
        owner=owner,
        jobs=jobs if now.queue else None,
        nodes={state: node_states[state] for state in NODE_STATES},
        cpus=_allocation([(node.state, node.cpus) for node in nodes if node.cpus]),
        gpus=_allocation([(node.state, gpus) for node in nodes for _, gpus in node.gpus]),
        cpu_efficiency=ratio_of(running.cpu),
        gpu_efficiency=ratio_of(running.gpu),
        spending=_spending(now),
        holders=_holders(now.running, waiting, owner),
        wasters=wasters(now, findings, owner, of_gpus=False),
        gpu_wasters=wasters(now, findings, owner, of_gpus=True),
        notices=Notices(now, view.sees_all),
        health=ClusterHealth(view),
        unread_history=spans.seconds(records(now.runs)),
        gaps=[str(gap) for gap in now.runs.gaps[-5:]] if now.runs and view.sees_all else [],
    )


def _allocation(parts: Sequence[tuple[str, Capacity]]) -> Allocation:
    """`parts` are nodes' states, each with what that node has."""
    off = sum(sum(part) for state, part in parts if state == "powered_down")
    whole = sum(sum(part) for _, part in parts)
    out = sum(part.unavailable for state, part in parts if state != "powered_down")
    return Allocation(sum(part.allocated for _, part in parts), whole - off, off, out)


def _spending(now: Snapshot) -> Spending | None:
    if not (azure := now.cluster.azure):
        return None
    burn = now.burn
    return Spending(
        per_hour=sum(burn.jobs.values()) if burn.jobs else None,
        currency=azure.currency,
        has_made_up_rates=any(rate.region == MADE_UP_REGION for rate in azure.rates),
        unpriced_jobs=sum(burn.unpriced.values()),
    )


def _holders(jobs: Sequence[Job], waiting: Counter[str], owner: str) -> list[Holder]:
    """`waiting` names everyone who has an active job."""
    running: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        running[getattr(job, owner)].append(job)

    def holder(name: str) -> Holder:
        own = running[name]
        cpus = [job.cpus for job in own if job.cpus is not None]
        gpus = sum(map(gpu_count, own))
        return Holder(name, sum(cpus) if cpus or not own else None, gpus, len(own), waiting[name])

    holders = map(holder, waiting)
    return heapq.nsmallest(TOP, holders, lambda h: (-(h.cpus or 0), -h.running, -h.waiting, h.name))
