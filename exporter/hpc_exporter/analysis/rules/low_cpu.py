"""A running job that leaves most of its CPUs idle."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import busy_cpus, cpu_measured, is_gpu_job, judged_cpus
from hpc_exporter.analysis.rules import excess_memory
from hpc_exporter.analysis.rules.rule import Policy, Rule, Verdict, subject
from hpc_exporter.analysis.sizing import in_words
from hpc_exporter.config.waste import LowCpu
from hpc_exporter.render.text import amount_text, count_text

_STUCK_BELOW_CPUS = 0.05


class _Breach(NamedTuple):
    tasks: Sequence[Job]  # those that are measured
    ratio: float
    wasted: float
    wasted_at_limit: float


def _judge(tasks: Sequence[Job], limits: LowCpu, policy: Policy) -> Verdict | None:
    if policy.waste.exempt_gpu_jobs and is_gpu_job(tasks[0]):
        return None
    if not (breach := _breach(tasks, limits, policy)):
        return None
    tasks, job = breach.tasks, breach.tasks[0]
    cpus = max(judged_cpus(task) or 0 for task in tasks)
    busiest = max(busy_cpus(task) or 0 for task in tasks)
    enough, is_stuck = max(1, math.ceil(busiest)), busiest < _STUCK_BELOW_CPUS
    smaller = [_on_cpus(task, enough) for task in tasks]
    request = Request(enough, _less_memory(smaller, policy)) if enough < cpus else None
    if request and not _breach(smaller, limits, policy):
        doubt = "is not stuck" if is_stuck else "runs in parallel"
        advice = f"Ask for {in_words(request)}, or check that the program {doubt}."
    else:
        advice = "Check whether it is stuck or waits for input, and ask for less time."
        if request:
            advice += f" {count_text(enough, 'CPU')} would do for its work so far."
    if request and job.is_exclusive:
        advice += " That helps only if it no longer asks for whole nodes."
    outlook = ""
    if job.time_limit is not None:
        outlook = f", and will waste {amount_text(breach.wasted_at_limit)} if it runs to its limit"
    return Verdict(
        f"{subject(tasks)} keeps {breach.ratio * cpus:.1f} of its {count_text(cpus, 'CPU')} busy"
        f" ({breach.ratio:.0%}). {'It' if len(tasks) == 1 else 'The array'} has wasted"
        f" {amount_text(breach.wasted)} service units{outlook}.",
        advice,
        request,
        causes=("cpus", "gpus") if is_stuck else ("cpus",),
    )


def _on_cpus(job: Job, cpus: int) -> Job:
    nodes = min(job.nodes or 1, cpus)
    return replace(
        job, cpus=cpus, usable_cpus=None, nodes=nodes, whole_nodes=False, whole_vnodes=False
    )


def _less_memory(smaller: Sequence[Job], policy: Policy) -> int | None:
    """What these tasks should ask for, if on fewer CPUs their memory would break a rule."""
    limits = excess_memory.RULE.thresholds(policy.waste)
    verdict = limits and excess_memory.judge(smaller, limits, policy)
    return verdict.request.memory if verdict and verdict.request else None


def _breach(tasks: Sequence[Job], limits: LowCpu, policy: Policy) -> _Breach | None:
    below = policy.waste.cpu_below if limits.cpu_below is None else limits.cpu_below
    if len(tasks) == 1 and (tasks[0].cpu_used or 0) >= below * cpu_measured(tasks[0]):
        return None  # as for most jobs, at a fraction of the cost
    measured = list(filter(cpu_measured, tasks))
    amounts = Amounts.of(measured, policy.queues)
    if not (cpu := amounts.cpu) or cpu.ratio >= below:
        return None
    wasted = amounts.wasted_service_units or 0
    # Without a limit, what it has wasted already is the least that it will.
    at_limit = amounts.wasted_service_units_at_limit or wasted
    floor = limits.min_wasted_service_units
    if at_limit <= (policy.waste.min_wasted_service_units if floor is None else floor):
        return None
    return _Breach(measured, cpu.ratio, wasted, at_limit)


RULE = Rule(
    "low_cpu",
    LowCpu(),
    running=_judge,
    heading="idle CPUs",
    concerns=lambda job: job.cpu_used is not None,
)
