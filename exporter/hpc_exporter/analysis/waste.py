"""Applies the waste rules to running jobs, and to each user's finished ones."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis import sizing
from hpc_exporter.analysis.efficiency import elapsed_at_sample
from hpc_exporter.analysis.rules import (
    excess_memory,
    excess_time,
    idle_gpu,
    idle_session,
    low_cpu,
    low_gpu,
    repeated_failures,
    scattered_nodes,
    serial_code,
    stranded_gpus,
)
from hpc_exporter.analysis.rules.rule import Policy as Policy
from hpc_exporter.analysis.rules.rule import Rule, Tally
from hpc_exporter.analysis.rules.rule import Verdict as Verdict
from hpc_exporter.config.waste import Waste

PlainRule = Callable[[Job, Policy], Verdict | None]
Faults = dict[str, Exception]  # the first that each rule raised

# Of two rules that blame the same, the earlier one speaks.
RULES: tuple[Rule[Any] | PlainRule, ...] = (
    low_cpu.RULE,
    excess_memory.RULE,
    idle_gpu.RULE,
    idle_session.RULE,
    repeated_failures.RULE,
    low_gpu.RULE,
    serial_code.RULE,
    excess_time.RULE,
    stranded_gpus.RULE,
    scattered_nodes.RULE,
)

MAX_NAMES_PER_USER = 50  # keeps memory flat; jobs of any further names are judged together
_NUMBER = re.compile(r"\d+")


class Series(NamedTuple):
    """One user's finished jobs whose names differ only in their numbers."""

    name: str | None  # with # for numbers that differ; None for the jobs of all further names
    runs: int


class Finding(NamedTuple):
    job: Job  # of an array its first task, and of a series its latest run
    rule: str
    figures: str
    advice: str
    request: Request | None = None
    options: str | None = None  # the request, as the scheduler takes it
    tasks: Sequence[Job] = ()  # the running job, or the running tasks of the array
    series: Series | None = None  # set if it is about finished jobs

    @property
    def job_id(self) -> str:
        return self.job.array_id or self.job.id


def all_rules() -> list[Rule[Any]]:
    """RULES, with each plain function made into a rule for running jobs."""
    return [rule if isinstance(rule, Rule) else _from_function(rule) for rule in RULES]


def findings(
    running: Iterable[Job], policy: Policy, faults: Faults | None = None
) -> Iterator[Finding]:
    """About running jobs. A rule that raises is noted in `faults`, and the others go on."""
    faults = {} if faults is None else faults
    judges = [(r.name, r.running, limits) for r, limits in _turned_on(policy.waste) if r.running]
    for tasks in arrays_as_one(watched(running, policy.waste)):
        blamed: set[str] = set()
        for name, judge, limits in judges:
            try:
                if (verdict := judge(tasks, limits, policy)) and _is_news(verdict, blamed):
                    yield _finding(tasks[0], name, verdict, policy)._replace(tasks=tasks)
            except Exception as error:
                faults.setdefault(name, error)


@dataclass(slots=True)
class _OpenSeries:
    latest: Job
    tallies: dict[str, Tally]
    runs: int = 0
    names_differ: bool = False


def finished_findings(
    runs: Iterable[Job], policy: Policy, faults: Faults | None = None
) -> Iterator[Finding]:
    """About each user's finished jobs. Reads `runs` once, in flat memory."""
    faults = {} if faults is None else faults
    makers = [(r.name, r.finished, limits) for r, limits in _turned_on(policy.waste) if r.finished]
    users: dict[str, dict[str | None, _OpenSeries]] = defaultdict(dict)
    for job in runs:
        if job.started is None or job.provisional or job.runaway or is_ignored(job, policy.waste):
            continue
        own = users[job.user]
        pattern: str | None = _NUMBER.sub("#", job.name)
        if pattern not in own and len(own) >= MAX_NAMES_PER_USER:
            pattern = None
        if (series := own.get(pattern)) is None:
            tallies = {name: make(limits, policy) for name, make, limits in makers}
            series = own[pattern] = _OpenSeries(job, tallies)
        _add(series, job, faults)
    for user in sorted(users):
        for pattern, series in users[user].items():
            yield from _conclude(series, pattern, policy, faults)


def arrays_as_one(jobs: Iterable[Job]) -> Iterator[Sequence[Job]]:
    """Each job alone, then the tasks of each array together."""
    arrays = defaultdict(list)
    for job in jobs:
        if job.array_id:
            arrays[job.user, job.array_id].append(job)
        else:
            yield (job,)
    yield from arrays.values()


def watched(running: Iterable[Job], waste: Waste) -> Iterator[Job]:
    """The running jobs that the rules apply to."""
    return (job for job in running if not is_ignored(job, waste) and is_past_grace(job, waste))


def is_ignored(job: Job, waste: Waste) -> bool:
    ignore = waste.ignore
    return job.user in ignore.users or job.account in ignore.accounts or job.queue in ignore.queues


def is_past_grace(job: Job, waste: Waste) -> bool:
    """Goes by the age of the measurement: one from a job's first seconds proves nothing."""
    measured_after = elapsed_at_sample(job)
    return measured_after is not None and measured_after >= waste.grace


def _from_function(function: PlainRule) -> Rule[tuple[()]]:
    def judge(tasks: Sequence[Job], _: object, policy: Policy) -> Verdict | None:
        verdict = next(filter(None, (function(task, policy) for task in tasks)), None)
        return verdict and Verdict(*verdict)

    return Rule(function.__name__, (), running=judge)


def _turned_on(waste: Waste) -> list[tuple[Rule[Any], Any]]:
    return [(r, limits) for r in all_rules() if (limits := r.thresholds(waste)) is not None]


def _add(series: _OpenSeries, job: Job, faults: Faults) -> None:
    series.runs += 1
    series.names_differ |= job.name != series.latest.name
    if (job.ended or 0) > (series.latest.ended or 0):
        series.latest = job
    for name, tally in list(series.tallies.items()):
        try:
            tally.add(job)
        except Exception as error:
            faults.setdefault(name, error)
            del series.tallies[name]  # advice that overlooks a run could be too low


def _conclude(
    series: _OpenSeries, pattern: str | None, policy: Policy, faults: Faults
) -> Iterator[Finding]:
    job = series.latest
    about = Series(pattern if series.names_differ else job.name, series.runs)
    blamed: set[str] = set()
    for name, tally in series.tallies.items():
        try:
            if (verdict := tally.verdict()) and _is_news(verdict, blamed):
                yield _finding(job, name, verdict, policy)._replace(series=about)
        except Exception as error:
            faults.setdefault(name, error)


def _is_news(verdict: Verdict, blamed: set[str]) -> bool:
    """Whether no earlier verdict has the same cause. If so, adds its causes to `blamed`."""
    if not blamed.isdisjoint(verdict.causes):
        return False
    blamed.update(verdict.causes)
    return True


def _finding(job: Job, rule: str, verdict: Verdict, policy: Policy) -> Finding:
    options = sizing.options(policy.scheduler, job, verdict.request) if verdict.request else None
    how = sizing.how_to_ask(policy.scheduler, job, verdict.request) if verdict.request else ""
    advice = f"{verdict.advice} {how}" if how else verdict.advice
    return Finding(job, rule, verdict.figures, advice, verdict.request, options)
