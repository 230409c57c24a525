"""The part of `why` that is about runs that have ended."""

from collections.abc import Iterator, Sequence
from textwrap import shorten

from msgspec import Struct

from hpc_collectors.records import Job
from hpc_collectors.units import local_time
from hpc_exporter.analysis.endings import needs_more_time, reason_of
from hpc_exporter.analysis.job_efficiency import JobEfficiency
from hpc_exporter.analysis.post_mortem import clues
from hpc_exporter.analysis.post_mortem.cause import Cause
from hpc_exporter.analysis.post_mortem.clues import Clue, hosts_text
from hpc_exporter.analysis.post_mortem.tasks import (
    EndedAlike,
    by_ending,
    command_to_run_again,
    task_ids,
)
from hpc_exporter.analysis.post_mortem.words import SUBMIT_AGAIN, Fault
from hpc_exporter.analysis.sizing import how_to_ask
from hpc_exporter.render.text import count_text, duration_text
from hpc_exporter.reports.explanation import bullet_lines, remedy_lines, wrapped_lines
from hpc_exporter.view import surroundings
from hpc_exporter.view.other_runs import suggestions_by_id
from hpc_exporter.view.view import View

_MOST_LOOKED_INTO = 3  # each costs the scheduler several calls
_LONGEST_RANGE = 50  # in a title; the command has it whole
_NEVER_RAN = ("output_file", "launch_failed")
_VERDICTS: dict[Fault, str] = {
    "job": "This looks like the job's fault.",
    "cluster": "This looks like the cluster's fault.",
    "nobody": "This is no fault of the job or of the cluster.",
    "unknown": "Whether this is the job's fault or the cluster's cannot be told.",
}


class Ended(Struct, kw_only=True):
    """Of one run, or of an array's tasks that ended alike; the single figures are of `job_id`."""

    job_id: str
    tasks: int
    task_ids: str | None
    reason: str
    cause: str
    details: list[str]
    remedies: list[str]
    exit_code: int | None
    signal: int | None
    hosts: list[str]
    fault: Fault | None
    error_path: str | None
    run: int | None
    is_final: bool
    started: int | None
    ended: int | None


def endings(view: View, runs: Sequence[Job]) -> list[Ended]:
    groups = by_ending(runs)
    failures = [group for group in groups if reason_of(group.runs[0]) != "completed"]
    chosen = sorted(failures, key=lambda group: -(group.number or 0))[:_MOST_LOOKED_INTO]
    return [_ended(view, group, runs, any(group is each for each in chosen)) for group in groups]


def ended_lines(ended: Ended, *, is_alone: bool) -> Iterator[str]:
    if not is_alone:
        yield from wrapped_lines(_title(ended))
    yield from wrapped_lines(ended.cause)
    for detail in ended.details:
        yield from bullet_lines(detail)
    yield from remedy_lines(ended.remedies)
    if ended.fault:
        yield from ("", _VERDICTS[ended.fault])


def _ended(view: View, group: EndedAlike, runs: Sequence[Job], looks_beyond: bool) -> Ended:
    run, reason = group.example, reason_of(group.example)
    cause = surroundings.cause(view, run)
    found = list(_clues(view, run, cause)) if looks_beyond else []
    fault: Fault | None = None
    if reason != "completed" and (looks_beyond or cause.is_settled or cause.fault == "cluster"):
        fault = clues.whose_fault(cause, found)
    remedies = [SUBMIT_AGAIN] if fault == "cluster" != cause.fault else list(cause.remedies)
    if not group.is_final:
        remedies = []
    elif reason == "out_of_memory" or needs_more_time(run):
        remedies[:0] = _next_request(view, run, runs)
    again = command_to_run_again(view.now.cluster.scheduler, group.runs)
    if group.must_run_again and again:
        remedies.append(f"To submit {'these' if group.tasks > 1 else 'it'} again, run: {again}")
    path = run.ending and (run.ending.error_path or run.ending.output_path)
    details = [*cause.details, _where_and_when(run, group), *(clue.sentence for clue in found)]
    if reason not in (*_NEVER_RAN, "completed") and run.started is not None:
        details.append(_errors(run, group, path or ""))
    return Ended(
        job_id=run.id,
        tasks=group.tasks,
        task_ids=task_ids(group.runs),
        reason=reason,
        cause=cause.sentence,
        details=list(filter(None, details)),
        remedies=list(filter(None, remedies)),
        exit_code=cause.exit_code,
        signal=cause.signal or None,
        hosts=sorted({host for each in group.runs for host in each.hosts}),
        fault=fault,
        error_path=path or None,
        run=group.number,
        is_final=group.is_final,
        started=run.started,
        ended=None if _is_undated(run) else run.ended,
    )


def _clues(view: View, run: Job, cause: Cause) -> Iterator[Clue]:
    if run.started is None:
        return
    is_open, is_death = bool(run.hosts) and not cause.is_settled, cause.fault != "nobody"
    if is_death:
        yield from clues.of_array(run, surroundings.array_of(view, run))
    if is_open and is_death:
        yield from surroundings.of_other_jobs(view, run)
    if is_open:
        yield surroundings.of_outages(view, run)
    if is_death and cause.fault != "cluster":
        yield from surroundings.of_its_name(view, run)


def _next_request(view: View, run: Job, runs: Sequence[Job]) -> list[str]:
    """That of `efficiency JOBID`."""
    past, part = JobEfficiency(view.now.cluster.queues, lambda job: True), run.id.partition("+")[2]
    past.add_all(job for job in runs if job.id.partition("+")[2] == part and not job.elsewhere)
    for suggestion in suggestions_by_id(view, past):
        how = how_to_ask(view.now.cluster.scheduler, suggestion.job, suggestion.request)
        return [" ".join(suggestion.in_words), how.sentence]
    return ["Ask for more time." if needs_more_time(run) else "Ask for more memory."]


def _where_and_when(run: Job, group: EndedAlike) -> str:
    subject = f"Task {run.id}" if group.runs[1:] else "It"
    where = f" on {hosts_text(run.hosts)}" if run.hosts else ""
    if _is_undated(run):
        return f"{subject} ended{where}; the record does not say when."
    took = f", after {duration_text(run.elapsed)}" if run.started and run.elapsed else ""
    return f"{subject} ended{where} at {local_time(run.ended or 0)}{took}."


def _is_undated(run: Job) -> bool:
    """Grid Engine's record has no times then, and `ended` only keeps the runs in order."""
    return run.started is None and bool(run.ending and (run.ending.failure_code or 0) > 0)


def _errors(run: Job, group: EndedAlike, path: str) -> str:
    if path:
        return f"{f'The errors of {run.id}' if group.runs[1:] else 'Its errors'} went to: {path}"
    return "" if run.interactive else "The scheduler's record does not say where its errors went."


def _title(ended: Ended) -> str:
    if ended.run:
        return f"Run {ended.run}:"
    earlier = "Each of " * (ended.tasks > 1) if ended.is_final else "An earlier run of "
    earlier += "each of " * (ended.tasks > 1 and not ended.is_final)
    if ended.task_ids is None:
        return f"{earlier}{count_text(ended.tasks, 'part')}, such as {ended.job_id}:"
    ids = shorten(ended.task_ids.replace(",", ", "), _LONGEST_RANGE, placeholder=" ...")
    return f"{earlier}{count_text(ended.tasks, 'task')} ({ids}):"
