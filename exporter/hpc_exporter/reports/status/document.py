"""What the page says of one cluster.

Under `drop_labels` it names nobody: queues stand for users, and free text is withheld.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hpc_collectors import spans
from hpc_collectors.records import ACTIVE_STATES, NODE_STATES, WAITING_STATES, Capacity, Job
from hpc_exporter.analysis.amounts import Amounts, ratio_of
from hpc_exporter.analysis.efficiency import gpu_count
from hpc_exporter.config.azure import MADE_UP_REGION
from hpc_exporter.reports import waste
from hpc_exporter.reports.report import Document
from hpc_exporter.reports.status.notices import Notices
from hpc_exporter.view.snapshot import Snapshot, records
from hpc_exporter.view.view import View

_TOP = 6
_GPU_RULES = {"idle_gpu", "low_gpu", "stranded_gpus"}
_WITHHELD = "(text withheld under drop_labels; see the log)"


class Allocation(NamedTuple):
    allocated: int
    on: int
    powered_down: int


class Holder(NamedTuple):
    name: str
    cpus: int | None
    gpus: int
    running: int
    waiting: int


class Waster(NamedTuple):
    """The figures are those of the jobs that break a rule, as `waste` gives them."""

    name: str
    jobs_by_rule: Counter[str]
    efficiency: float | None
    wasted: float | None  # service units, or GPU hours


class Spending(NamedTuple):
    per_hour: float | None
    currency: str
    has_made_up_rates: bool
    unpriced_jobs: float


class Collector(NamedTuple):
    name: str
    state: str  # ok, failing or off
    age: float | None  # of its last success
    remarks: list[str]


class Status(Document, kw_only=True):
    scheduler: str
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
    collectors: list[Collector]  # failing ones first, then others with a remark
    broken: list[str]
    unread_history: int
    gaps: list[str]  # the newest stretches that were read, and yet lack runs


def build(view: View) -> Status:
    now = view.now
    owner = "queue" if now.config.drop_labels else "user"
    nodes, jobs = records(now.nodes), dict.fromkeys(ACTIVE_STATES, 0)
    for job in records(now.queue):
        jobs[job.state] += job.count
    node_states = Counter(node.state for node in nodes)
    running = Amounts.of(now.running, now.cluster.queues)
    findings = waste.build(view, waste.Query(running=True)).every_finding
    collectors = sorted(_collectors(now), key=lambda c: (c.state != "failing", not c.remarks))
    return Status(
        cluster=view.name,
        scheduler=f"{now.cluster.scheduler} {now.info.version if now.info else ''}",
        owner=owner,
        jobs=jobs if now.queue else None,
        nodes={state: node_states[state] for state in NODE_STATES},
        cpus=_allocation([(node.state, node.cpus) for node in nodes if node.cpus]),
        gpus=_allocation([(node.state, gpus) for node in nodes for _, gpus in node.gpus]),
        cpu_efficiency=ratio_of(running.cpu),
        gpu_efficiency=ratio_of(running.gpu),
        spending=_spending(now),
        holders=_holders(records(now.queue), owner),
        wasters=_wasters(now, findings, owner, of_gpus=False),
        gpu_wasters=_wasters(now, findings, owner, of_gpus=True),
        notices=Notices(now),
        collectors=collectors,
        broken=[collector.name for collector in collectors if collector.state == "failing"],
        unread_history=spans.seconds(records(now.runs)),
        gaps=[str(gap) for gap in now.runs.gaps[-5:]] if now.runs else [],
    )


def _allocation(parts: Sequence[tuple[str, Capacity]]) -> Allocation:
    """`parts` are nodes' states, each with what that node has."""
    off = sum(sum(part) for state, part in parts if state == "powered_down")
    whole = sum(sum(part) for _, part in parts)
    return Allocation(sum(part.allocated for _, part in parts), whole - off, off)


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


def _holders(jobs: Sequence[Job], owner: str) -> list[Holder]:
    running: dict[str, list[Job]] = defaultdict(list)
    waiting: Counter[str] = Counter()
    for job in jobs:
        own = running[getattr(job, owner)]
        if job.state == "running":
            own.append(job)
        elif job.state in WAITING_STATES:
            waiting[getattr(job, owner)] += job.count

    def holder(name: str) -> Holder:
        own = running[name]
        cpus = [job.cpus for job in own if job.cpus is not None]
        gpus = sum(map(gpu_count, own))
        return Holder(name, sum(cpus) if cpus or not own else None, gpus, len(own), waiting[name])

    holders = map(holder, running)
    return heapq.nsmallest(
        _TOP, holders, lambda h: (-(h.cpus or 0), -h.running, -h.waiting, h.name)
    )


def _wasters(
    now: Snapshot, findings: Sequence[waste.ShownFinding], owner: str, of_gpus: bool
) -> list[Waster]:
    rules: dict[str, Counter[str]] = defaultdict(Counter)
    tasks: dict[str, dict[str, Job]] = defaultdict(dict)  # a job may break several rules
    for shown in findings:
        if (shown.rule in _GPU_RULES) == of_gpus:
            rules[getattr(shown, owner)][shown.rule] += 1
            tasks[getattr(shown, owner)].update((task.run, task) for task in shown.finding.tasks)

    def waster(name: str) -> Waster:
        sums = Amounts.of(tasks[name].values(), now.cluster.queues)
        if of_gpus:
            return Waster(name, rules[name], ratio_of(sums.gpu), sums.idle_gpu_hours)
        return Waster(name, rules[name], ratio_of(sums.cpu), sums.wasted_service_units)

    return heapq.nsmallest(_TOP, map(waster, rules), lambda w: (-(w.wasted or 0), w.name))


def _collectors(now: Snapshot) -> Iterator[Collector]:
    def free_text(text: str) -> str:
        """A tool's message may quote any user, account or job."""
        return _WITHHELD if now.config.drop_labels else text

    for name, health in sorted(now.health.items()):
        remarks = []
        if health.last_error:
            remarks.append("Last error, now over: " * health.up + free_text(health.last_error))
        if skipped := sum(health.skipped.values()):
            remarks.append(
                f"Records skipped: {skipped:,}. First: {free_text(health.first_problem)}"
            )
        age = None if health.last_success is None else now.now - health.last_success
        yield Collector(name, "ok" if health.up else "failing", age, remarks)
    for name, reason in sorted(now.not_applicable.items()):
        yield Collector(name, "off", None, [free_text(reason)])
