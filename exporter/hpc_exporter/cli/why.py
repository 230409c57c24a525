"""Says what holds a job back, when it may start, and what its owner can change.

Any user can run it, with no config. Where it cannot tell, it gives the scheduler's own words.

  hpc-exporter why 1234
  hpc-exporter why 1234_7 --json
"""

import argparse
import time
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.policies import Explanation
from hpc_collectors.records import WAITING_STATES, Job
from hpc_collectors.scheduler import Scheduler
from hpc_exporter.cli.explanation import explanation_json, explanation_lines, wrapped_lines
from hpc_exporter.cli.job_search import NotFound, Source, find_job, owners_session
from hpc_exporter.cli.reports import add_report_options, print_json
from hpc_exporter.render.text import count_text, duration_text

_MOST_REASONS = 5  # each costs the scheduler several calls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job_id", metavar="JOBID", help="a job, a whole array, or one task")
    add_report_options(parser)


def run(args: argparse.Namespace) -> int:
    session, job_id = owners_session(args), args.job_id.strip()
    clusters = session.clusters()
    try:
        sources = [(each.config, each.scheduler()) for each in clusters]
        (cluster, scheduler), jobs = find_job(job_id, sources)
        waits = [
            (alike[0], sum(job.count for job in alike), _explained(scheduler, alike[0]))
            for alike in _by_reason(jobs)[:_MOST_REASONS]
        ]
    except NotFound:
        if session.demo:
            raise CollectionError(_demo_hint(job_id, sources[0])) from None
        raise
    finally:
        for each in clusters:
            each.close()
    states: Counter[str] = Counter()
    for job in jobs:
        states[job.state] += job.count
    if args.json:
        waiting = [
            {"job_id": job.id, "tasks": tasks, "reason": job.reason} | explanation_json(explanation)
            for job, tasks, explanation in waits
        ]
        print_json(
            {"cluster": cluster.name, "job_id": job_id, "states": states, "waiting": waiting}
        )
        return 0
    now = time.time()
    print(*wrapped_lines(_headline(job_id, cluster.name, jobs, states, now)), sep="\n")
    for job, tasks, explanation in waits:
        heading = [f"{count_text(tasks, 'task')}, such as {job.id}:"] if waits[1:] else []
        lines = [line for text in heading for line in wrapped_lines(text)]
        print("", *lines, *explanation_lines(explanation, now), sep="\n")
    return 0


def _demo_hint(job_id: str, source: Source) -> str:
    """The demo's ids change with the clock, and it has no squeue to look one up with."""
    cluster, scheduler = source
    jobs = scheduler.queue().records
    job = next((job for job in reversed(jobs) if job.state in WAITING_STATES), jobs[0])
    return f"the demo has no job {job_id}; try: why {job.id} --demo --cluster {cluster.name}"


def _by_reason(jobs: Sequence[Job]) -> list[list[Job]]:
    """The waiting tasks or parts, in groups of one reason; the largest group first."""
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        if job.state in WAITING_STATES:
            groups.setdefault(job.reason, []).append(job)
    return sorted(groups.values(), key=lambda alike: -sum(job.count for job in alike))


def _explained(scheduler: Scheduler, job: Job) -> Explanation:
    try:
        return scheduler.explain(job)
    except (CollectionError, NotApplicable) as error:
        own_words = Scheduler.explain(scheduler, job)
        return replace(own_words, details=(f"Could not find out more: {error}",))


def _headline(job_id: str, cluster: str, jobs: list[Job], states: Counter[str], now: float) -> str:
    job = jobs[0]
    subject = f"Job {job_id} of {job.user} on {cluster}"
    waits = not states.keys().isdisjoint(WAITING_STATES)
    if states.total() > 1:
        counts = ", ".join(f"{count:,} {state}" for state, count in sorted(states.items()))
        return f"{subject} has {counts}." + ("" if waits else " None of them waits.")
    if not waits:
        return f"{subject} does not wait; its state is {job.state}."
    queues = ", ".join(job.candidate_queues or (job.queue,))
    where = f" in {queues}" if queues else ""  # Grid Engine picks a queue when the job starts
    age = f", submitted {duration_text(max(0, now - job.submitted))} ago" if job.submitted else ""
    return f"{subject} waits{where}{age}."
