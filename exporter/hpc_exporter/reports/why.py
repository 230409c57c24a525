"""Says what holds a job back, when it may start, and what its owner can change.

Any user can run it, with no config. Where it cannot tell, it gives the scheduler's own words.

  hpc-exporter why 1234
  hpc-exporter why 1234_7 --json
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import field

from hpc_collectors.policies import Explanation
from hpc_collectors.records import WAITING_STATES, Job
from hpc_exporter.analysis.progress import latest_runs
from hpc_exporter.render.data import keys
from hpc_exporter.render.layout import Block
from hpc_exporter.render.text import count_text, duration_text
from hpc_exporter.reports.explanation import explanation_lines, wrapped_lines
from hpc_exporter.reports.query import OneJobQuery
from hpc_exporter.reports.report import Document, Report
from hpc_exporter.view.clusters import view_with_job
from hpc_exporter.view.view import View

_MOST_REASONS = 5  # each costs the scheduler several calls


class Wait(Explanation):
    """Of the tasks that wait for one reason."""

    job_id: str  # one of them
    tasks: int
    reason: str


class Why(Document):
    job_id: str
    states: Counter[str]
    waiting: list[Wait]
    first: Job = field(name="_first")
    now: float = field(name="_now")


def build(view: View, query: OneJobQuery) -> Why:
    jobs = latest_runs(view.job(query.job_id))
    states: Counter[str] = Counter()
    by_reason: dict[str, list[Job]] = {}
    for job in jobs:
        states[job.state] += job.count
        if job.state in WAITING_STATES:
            by_reason.setdefault(job.reason, []).append(job)
    waiting = [
        Wait(alike[0].id, _tasks(alike), alike[0].reason, **keys(view.explain(alike[0])))
        for alike in sorted(by_reason.values(), key=_tasks, reverse=True)[:_MOST_REASONS]
    ]
    return Why(query.job_id, states, waiting, jobs[0], view.now.now)


def layout(why: Why, query: OneJobQuery) -> Iterator[Block]:
    yield from wrapped_lines(_headline(why))
    for wait in why.waiting:
        yield ""
        if why.waiting[1:]:
            yield from wrapped_lines(f"{count_text(wait.tasks, 'task')}, such as {wait.job_id}:")
        yield from explanation_lines(wait, why.now)


def _tasks(jobs: Sequence[Job]) -> int:
    return sum(job.count for job in jobs)


def _headline(why: Why) -> str:
    job = why.first
    subject = f"Job {why.job_id} of {job.user} on {why.cluster}"
    if why.states.total() > 1:
        counts = ", ".join(f"{count:,} {state}" for state, count in sorted(why.states.items()))
        return f"{subject} has {counts}." + ("" if why.waiting else " None of them waits.")
    if not why.waiting:
        return f"{subject} does not wait; its state is {job.state}."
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
