"""Says why a job waits or how it ended, and what its owner can do.

Of a job that has ended it gives the cause, what else happened on its nodes, and whose fault it
looks like. Any user can run it, with no config.

  hpc-exporter why 1234
  hpc-exporter why 1234_7 --json
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import field
from msgspec.structs import replace

from hpc_collectors.policies import Explanation
from hpc_collectors.records import WAITING_STATES, Job
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.post_mortem.tasks import by_ending, command_to_run_again, task_ids
from hpc_exporter.analysis.progress import latest_runs
from hpc_exporter.render.data import keys
from hpc_exporter.render.layout import Block
from hpc_exporter.render.text import count_text, duration_text
from hpc_exporter.reports.ended import Ended, ended_lines, endings
from hpc_exporter.reports.explanation import bullet_lines, explanation_lines, wrapped_lines
from hpc_exporter.reports.query import OneJobQuery
from hpc_exporter.reports.report import Document, Report
from hpc_exporter.view.clusters import view_with_job
from hpc_exporter.view.surroundings import array_of
from hpc_exporter.view.view import View

_MOST_REASONS = 5  # each costs the scheduler several calls
_MOST_ENDINGS = 20  # that are laid out
_VAGUE_REASONS = ("None", "Priority", "Resources")


class Wait(Explanation):
    """Of the tasks that wait for one reason."""

    job_id: str  # one of them
    tasks: int
    reason: str


class Why(Document):
    job_id: str
    states: Counter[str]
    waiting: list[Wait]
    ended: list[Ended]
    failed_task_ids: str | None
    again: str | None = field(name="_again")  # the command for those
    first: Job = field(name="_first")
    now: float = field(name="_now")


def build(view: View, query: OneJobQuery) -> Why:
    records = view.job(query.job_id)
    jobs = _as_one(latest_runs(records))
    states: Counter[str] = Counter()
    by_reason: dict[str, list[Job]] = {}
    for job in jobs:
        states[job.state] += job.count
        if job.state in WAITING_STATES or _waits_to_resume(job):
            by_reason.setdefault(job.reason, []).append(job)
    waiting = [
        Wait(alike[0].id, _tasks(alike), alike[0].reason, **keys(view.explain(alike[0])))
        for alike in sorted(by_reason.values(), key=_tasks, reverse=True)[:_MOST_REASONS]
    ]
    runs = list(whole_runs(records)) or records[-1:]
    if runs[0].id == runs[0].array_id:  # OAR calls an array by the id of its first task
        runs += [task for task in array_of(view, runs[0]) if task.id != runs[0].id]
    failed = [run for group in by_ending(runs) if group.must_run_again for run in group.runs]
    again = command_to_run_again(view.now.cluster.scheduler, failed)
    ended = endings(view, runs)
    return Why(query.job_id, states, waiting, ended, task_ids(failed), again, jobs[0], view.now.now)


def layout(why: Why, query: OneJobQuery) -> Iterator[Block]:
    yield from wrapped_lines(_headline(why))
    for wait in why.waiting:
        yield ""
        if why.waiting[1:]:
            yield from wrapped_lines(f"{count_text(wait.tasks, 'task')}, such as {wait.job_id}:")
        yield from explanation_lines(wait, why.now)
    for ended in why.ended[:_MOST_ENDINGS]:
        is_alone = why.states.total() == ended.tasks == len(why.ended) == 1 and ended.is_final
        yield from ("", *ended_lines(ended, is_alone=is_alone))
    if more := len(why.ended[_MOST_ENDINGS:]):
        yield from ("", f"--json has {count_text(more, 'more kind')} of ending.")
    if why.again and all(ended.task_ids != why.failed_task_ids for ended in why.ended):
        yield from ("", "In all:")
        yield from bullet_lines(f"To submit all that did not complete again, run: {why.again}")


def _waits_to_resume(job: Job) -> bool:
    return job.state == "suspended" and job.reason in ("Preempted", "Suspended")


def _as_one(jobs: list[Job]) -> list[Job]:
    """The components of a heterogeneous job wait as one job, which its scheduler explains whole."""
    if not all("+" in job.id and job.state == jobs[0].state for job in jobs):
        return jobs
    jobs = sorted(jobs, key=lambda job: int(job.raw_id))
    queues = dict.fromkeys(q for job in jobs for q in job.candidate_queues or (job.queue,))
    # Slurm gives some of the components no reason, or only that they wait their turn.
    telling = max(jobs, key=lambda job: (job.reason not in _VAGUE_REASONS, job.reason != "None"))
    return [replace(telling, candidate_queues=tuple(queues))]


def _tasks(jobs: Sequence[Job]) -> int:
    return sum(job.count for job in jobs)


def _headline(why: Why) -> str:
    job = why.first
    subject = f"Job {why.job_id} of {job.user} on {why.cluster}"
    if why.states.total() > 1:
        counts = ", ".join(f"{count:,} {state}" for state, count in sorted(why.states.items()))
        return f"{subject} has {counts}." + (
            "" if why.waiting or why.ended else " None of them waits."
        )
    if job.ended is not None:
        return f"{subject} has ended; its state is {job.state}."
    if not why.waiting:
        return f"{subject} does not wait; its state is {job.state}."
    if job.state == "suspended":
        return f"{subject} is suspended."
    queues = ", ".join(job.candidate_queues or (job.queue,))
    where = f" in {queues}" if queues else ""  # Grid Engine picks a queue when the job starts
    age = ""
    if job.submitted:
        age = f", submitted {duration_text(max(0, why.now - job.submitted))} ago"
    return f"{subject} waits{where}{age}."


REPORT = Report(
    OneJobQuery,
    build,
    layout,
    json="document",
    choose=lambda views, query: [view_with_job(views, query.job_id)],
    for_owners=True,
)
