"""Applies the waste rules to running jobs, and to each user's finished ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from hpc_collectors.records import Edit, Job, Request
from hpc_exporter.analysis import sizing
from hpc_exporter.analysis.advice import advice_on
from hpc_exporter.analysis.efficiency import elapsed_at_sample
from hpc_exporter.analysis.needs import Needs, Program, program_of
from hpc_exporter.analysis.rules import (
    excess_memory,
    excess_time,
    idle_gpu,
    idle_session,
    low_cpu,
    low_gpu,
    past_excess_memory,
    past_low_cpu,
    repeated_failures,
    scattered_nodes,
    serial_code,
    stranded_gpus,
)
from hpc_exporter.analysis.rules.rule import Blamed, Rule, Tally
from hpc_exporter.analysis.rules.rule import Policy as Policy
from hpc_exporter.analysis.rules.rule import Verdict as Verdict
from hpc_exporter.analysis.suggestion import PastRuns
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
    past_low_cpu.RULE,
    past_excess_memory.RULE,
    excess_time.RULE,
    stranded_gpus.RULE,
    scattered_nodes.RULE,
)

MAX_NAMES_PER_USER = 50  # keeps memory flat; jobs of any further names are judged together


class Series(NamedTuple):
    """The finished jobs of one program that a finding is about."""

    name: str | None  # with # for numbers that differ; None for the jobs of all further names
    part: str  # of a heterogeneous job
    jobs: int
    job_ids: list[str]  # of the last few


class Finding(NamedTuple):
    job: Job  # of an array its first task, and of a series the run that was submitted last
    rule: str
    figures: str
    advice: str
    request: Request | None = None
    options: str | None = None  # what the scheduler takes of it, whatever is in the script
    tasks: Sequence[Job] = ()  # the running job, or the running tasks of the array
    series: Series | None = None  # set if it is about finished jobs
    edit: Edit | None = None

    @property
    def job_id(self) -> str:
        return self.job.array_id or self.job.id

    @property
    def heading(self) -> str:
        own = next((rule.heading for rule in all_rules() if rule.name == self.rule), "")
        return own or self.rule.replace("_", " ")


def all_rules() -> list[Rule[Any]]:
    """RULES, with each plain function made into a rule for running jobs."""
    return [rule if isinstance(rule, Rule) else _from_function(rule) for rule in RULES]


def findings(
    running: Iterable[Job], policy: Policy, faults: Faults | None = None
) -> Iterator[Finding]:
    """About running jobs. A rule that raises is noted in `faults`, and the others go on."""
    running = list(running)
    return Flagged(running, policy, {} if faults is None else faults).findings(running)


class Flagged:
    """The running jobs that break a rule, whose advice must do for other runs too."""

    def __init__(self, running: Iterable[Job], policy: Policy, faults: Faults) -> None:
        self._policy, self.faults = policy, faults
        judges = [(r, r.running, limits) for r, limits in _turned_on(policy.waste) if r.running]
        self.verdicts: list[tuple[Sequence[Job], dict[str, Verdict]]] = []
        for tasks in arrays_as_one(watched(running, policy.waste)):
            verdicts: dict[str, Verdict] = {}
            job, is_array = tasks[0], len(tasks) > 1
            for rule, judge, limits in judges:
                try:
                    if (is_array or rule.concerns(job)) and (said := judge(tasks, limits, policy)):
                        _add_verdict(verdicts, rule.name, said)
                except Exception as error:
                    faults.setdefault(rule.name, error)
            if verdicts:
                self.verdicts.append((tasks, verdicts))

    @cached_property
    def _needs(self) -> dict[Program, Needs]:
        return {program_of(job): Needs() for job in self.jobs}

    @cached_property
    def _users(self) -> set[str]:
        return {job.user for job in self.jobs}

    def note(self, job: Job) -> None:
        if job.user in self._users and (needs := self._needs.get(program_of(job))):
            needs.note(job)

    @property
    def jobs(self) -> list[Job]:
        return [tasks[0] for tasks, _ in self.verdicts]

    def findings(self, other_runs: Iterable[Job]) -> Iterator[Finding]:
        for job in other_runs:
            self.note(job)
        for tasks, verdicts in self.verdicts:
            needs = self._needs[program_of(tasks[0])]
            for finding in _advised(tasks[0], verdicts, needs, self._policy, self.faults):
                yield finding._replace(tasks=tasks)


class _OpenSeries(NamedTuple):
    past: PastRuns
    everything: Blamed
    tallies: dict[str, Tally]


def finished_findings(
    runs: Iterable[Job], policy: Policy, faults: Faults | None = None
) -> Iterator[Finding]:
    """About each user's finished jobs. Reads `runs` once, in flat memory."""
    faults = {} if faults is None else faults
    makers = [(r.name, r.finished, limits) for r, limits in _turned_on(policy.waste) if r.finished]
    users: dict[str, dict[tuple[str | None, str], _OpenSeries]] = defaultdict(dict)
    for job in runs:
        if job.started is None or job.runaway or is_ignored(job, policy.waste):
            continue
        own = users[job.user]
        key: tuple[str | None, str] = program_of(job)[1:3]
        if key not in own and len(own) >= MAX_NAMES_PER_USER:
            key = None, ""
        if (series := own.get(key)) is None:
            its = policy._replace(past=PastRuns())
            tallies = {name: make(limits, its) for name, make, limits in makers}
            series = own[key] = _OpenSeries(its.past, Blamed(), tallies)
        series.past.add(job)
        if job.ended is not None and not job.provisional:
            _add(series, job, faults)
    for user in sorted(users):
        for (pattern, part), series in users[user].items():
            yield from _conclude(series, pattern, part, policy, faults)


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
    series.everything.add(job)
    for name, tally in list(series.tallies.items()):
        try:
            tally.add(job)
        except Exception as error:
            faults.setdefault(name, error)
            del series.tallies[name]  # advice that overlooks a run could be too low


def _conclude(
    series: _OpenSeries, pattern: str | None, part: str, policy: Policy, faults: Faults
) -> Iterator[Finding]:
    if not (job := series.past.latest):
        return
    name = pattern and series.past.name
    verdicts: dict[str, Verdict] = {}
    for rule, tally in series.tallies.items():
        try:
            if verdict := tally.verdict():
                _add_verdict(verdicts, rule, verdict)
        except Exception as error:
            faults.setdefault(rule, error)
    for finding in _advised(job, verdicts, series.past, policy, faults):
        blamed = verdicts[finding.rule].blamed or series.everything
        *others, last = ids = blamed.ids or [job.id]
        named = f"are {', '.join(others)} and {last}" if others else f"is {last}"
        yield finding._replace(
            figures=f"{finding.figures} The latest {named}.",
            series=Series(name, part, blamed.jobs, ids),
        )


def _add_verdict(verdicts: dict[str, Verdict], rule: str, verdict: Verdict) -> None:
    """Unless an earlier rule blames the same."""
    if not any(
        cause in earlier.causes for earlier in verdicts.values() for cause in verdict.causes
    ):
        verdicts[rule] = verdict


def _advised(
    job: Job, verdicts: Mapping[str, Verdict], needs: Needs, policy: Policy, faults: Faults
) -> Iterator[Finding]:
    requests = [verdict.request for verdict in verdicts.values() if verdict.request]
    for rule, verdict in verdicts.items():
        try:
            advice, request = advice_on(job, verdict, requests, needs, policy.ceilings)
            options, edit, how = sizing.how_to_ask(policy.scheduler, job, request or Request())
        except Exception as error:
            faults.setdefault(rule, error)
        else:
            advice = f"{advice} {how}".rstrip()
            yield Finding(job, rule, verdict.figures, advice, request, options, edit=edit)
