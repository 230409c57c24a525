"""Running jobs that hold what they do not use. A rule is one function, listed in RULES."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from hpc_collectors.records import Job, Node
from hpc_exporter.analysis.efficiency import (
    cpu_use,
    elapsed_at_sample,
    is_gpu_job,
    judged_cpus,
    service_units,
)
from hpc_exporter.config.waste import Queue, Waste
from hpc_exporter.text import count_text, size_text

_HEADROOM = 1.25
_STUCK_BELOW_CPUS = 0.05


class Policy(NamedTuple):
    waste: Waste
    queues: Mapping[str, Queue]
    memory_per_cpu: Mapping[str, float]  # by queue


class Verdict(NamedTuple):
    figures: str
    advice: str


class Finding(NamedTuple):
    job: Job
    rule: str
    figures: str
    advice: str


def low_cpu(job: Job, policy: Policy) -> Verdict | None:
    cpu = cpu_use(job)
    if (
        not cpu
        or cpu.ratio >= policy.waste.cpu_below
        or (is_gpu_job(job) and policy.waste.exempt_gpu_jobs)
    ):
        return None
    units = service_units(job, policy.queues)
    if not (cpus := judged_cpus(job)) or not units or units.wasted is None:
        return None
    # Without a limit, what it has wasted already is the least that it will.
    at_limit = units.wasted_at_limit is not None
    wasted = units.wasted if units.wasted_at_limit is None else units.wasted_at_limit
    if wasted <= policy.waste.min_wasted_service_units:
        return None
    busy = cpu.ratio * cpus
    enough = max(1, math.ceil(busy))
    advice = "Check whether it is stuck or waits for input, and ask for less time."
    if enough < cpus:
        doubt = "is not stuck" if busy < _STUCK_BELOW_CPUS else "runs in parallel"
        advice = f"Ask for {count_text(enough, 'CPU')}, or check that the program {doubt}."
    outlook = f", and will waste {_units(wasted)} if it runs to its limit" if at_limit else ""
    return Verdict(
        f"It keeps {busy:.1f} of its {count_text(cpus, 'CPU')} busy ({cpu.ratio:.0%})."
        f" It has wasted {_units(units.wasted)} service units{outlook}.",
        advice,
    )


def excess_memory(job: Job, policy: Policy) -> Verdict | None:
    per_cpu = policy.memory_per_cpu.get(job.queue)
    if job.memory_used is None or not job.memory or not job.cpus or not per_cpu:
        return None
    # Unrounded, a request for a whole node could pass its share by a fraction of a byte.
    share, ratio = round(job.cpus * per_cpu), job.memory_used / job.memory
    if job.memory <= share or (job.memory_used >= share and ratio >= policy.waste.memory_below):
        return None
    enough = share if job.memory_used < share else job.memory_used * _HEADROOM
    if enough >= job.memory:  # only with a high `memory_below`
        return None
    return Verdict(
        f"It asked for {size_text(job.memory)} of memory and has used at most"
        f" {size_text(job.memory_used)} ({ratio:.0%}). The share of its"
        f" {count_text(job.cpus, 'CPU')} is {size_text(share)}; more keeps other CPUs idle.",
        f"Ask for no more than {_request_text(enough)}.",
    )


RULES: tuple[Callable[[Job, Policy], Verdict | None], ...] = (low_cpu, excess_memory)


def findings(running: Iterable[Job], policy: Policy) -> Iterator[Finding]:
    for job in watched(running, policy.waste):
        for rule in RULES:
            if verdict := rule(job, policy):
                yield Finding(job, rule.__name__, *verdict)


def watched(running: Iterable[Job], waste: Waste) -> Iterator[Job]:
    """The jobs that the rules apply to."""
    ignore = waste.ignore
    for job in running:
        ignored = (
            job.user in ignore.users or job.account in ignore.accounts or job.queue in ignore.queues
        )
        if not ignored and is_past_grace(job, waste):
            yield job


def is_past_grace(job: Job, waste: Waste) -> bool:
    """Goes by the age of the measurement: one from a job's first seconds proves nothing."""
    measured_after = elapsed_at_sample(job)
    return measured_after is not None and measured_after >= waste.grace


def memory_per_cpu(nodes: Iterable[Node]) -> dict[str, float]:
    """The memory of each queue's nodes over their CPUs."""
    memory: Counter[str] = Counter()
    cpus: dict[str, int] = defaultdict(int)
    for node in nodes:
        if node.memory and node.cpus and sum(node.cpus):
            for queue in node.queues:
                memory[queue] += sum(node.memory)
                cpus[queue] += sum(node.cpus)
    return {queue: memory[queue] / cpus[queue] for queue in cpus}


def _units(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 10 else f"{amount:.2f}"


def _request_text(size: float) -> str:
    """A whole number, as schedulers want it; rounded down, so that following it ends a finding."""
    if size >= 32 << 30 or size % (1 << 30) == 0:
        return f"{int(size) >> 30} GiB"
    return f"{max(1, int(size) >> 20)} MiB"
