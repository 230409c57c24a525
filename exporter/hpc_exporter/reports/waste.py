"""Lists jobs that hold what they do not use, and what each should ask for instead.

It judges the running jobs, and each user's jobs that ended in the last week. With a `mail`
section in the config it also shows the messages that --send would send.

  hpc-exporter waste
  hpc-exporter waste --user ann --start 2026-01-01
  hpc-exporter waste --send
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct, field

from hpc_collectors.records import Edit, Job
from hpc_collectors.spans import Span
from hpc_exporter.analysis import waste
from hpc_exporter.analysis.amounts import Amounts, ratio_of
from hpc_exporter.analysis.efficiency import (
    cpu_use,
    gpu_count,
    gpu_idle_for,
    gpu_use,
    is_gpu_job,
    memory_use,
    size,
)
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.same_run import with_unfinished
from hpc_exporter.analysis.waste import Finding
from hpc_exporter.render.data import keys
from hpc_exporter.render.layout import Block, Paragraph
from hpc_exporter.render.text import count_text, day_text
from hpc_exporter.reports.advice import advice_blocks
from hpc_exporter.reports.query import WEEK, DaysQuery, option, top_option
from hpc_exporter.reports.report import Document, Report, Row
from hpc_exporter.view.other_runs import recent_runs
from hpc_exporter.view.owned import running_of
from hpc_exporter.view.view import Runs, View


@dataclass(frozen=True, kw_only=True)
class Query(DaysQuery):
    top: int | None = top_option("findings of each cluster, the most costly jobs first")
    running: bool = option(False, "leave out finished jobs")
    period: float | None = None  # how far it looks back without days; by default, as mail does


class ShownFinding(Struct):
    job_id: str
    name: str | None
    user: str
    account: str
    queue: str
    rule: str
    figures: str
    advice: str
    options: str | None
    title: str
    edit: Edit | None
    subject: str = field(name="_subject")  # the title, without the rule
    finding: Finding = field(name="_finding")


class AboutRunning(ShownFinding, kw_only=True):
    """Of an array: the request of one task, the highest peak, and ratios and units over all."""

    task_ids: list[str]
    cpus: int | None
    cpu_efficiency: float | None
    memory_bytes: int | None
    memory_used_bytes: int | None
    memory_efficiency: float | None
    gpus: int
    gpu_efficiency: float | None
    service_units: dict[str, float | None] | None


class AboutFinished(ShownFinding, kw_only=True):
    jobs: int
    job_ids: list[str]  # of the last few


class Past(NamedTuple):
    """What the finished jobs came to."""

    since: str  # the first day of which they are known
    until: str
    runs: int
    findings: list[AboutFinished]
    by_user: dict[str, Amounts]  # with what the running jobs have used so far
    notes: list[str]
    faults: list[str]  # of those, the ones about rules that raised
    has_failed: bool  # some runs could not be read


class Waste(Document, kw_only=True):
    """A count or a list is None if those jobs were not listed."""

    running_jobs: int | None
    unmeasured_jobs: int | None
    notes: list[str]
    findings: list[AboutRunning] | None
    finished_jobs: int | None
    finished_notes: list[str]
    finished_findings: list[AboutFinished] | None
    verdict: str = field(name="_verdict")
    every_finding: list[ShownFinding] = field(name="_every_finding")  # whatever --top leaves out
    past: Past | None = field(name="_past")


def build(view: View, query: Query) -> Waste:
    snapshot, is_chosen = view.now, query.selection.matches
    of_users = running_of(snapshot, query.user)
    running = list(filter(is_chosen, of_users))
    watched = list(waste.watched(running, snapshot.config.waste))
    faults: waste.Faults = {}
    flagged = waste.Flagged(running, snapshot.waste_policy, faults)
    past = None if query.running else _look_back(view, query, running, flagged)
    others = chain(of_users, () if past else recent_runs(view, flagged.jobs, may_ask=False))
    now = [_about_running(view, found) for found in flagged.findings(others)]
    every_finding: list[ShownFinding] = [*now, *(past.findings if past else ())]

    def cost(shown: ShownFinding) -> tuple[bool, float]:
        finding = shown.finding
        jobs = finding.series.jobs if finding.series else len(finding.tasks)
        return not finding.series, jobs * size(finding.job, snapshot.cluster.queues)[0]

    shown = (
        sorted(every_finding, key=cost, reverse=True)[: query.top] if query.top else every_finding
    )
    is_listed = snapshot.queue is not None
    is_read = past and (past.runs or not past.notes)
    return Waste(
        running_jobs=len(running) if is_listed else None,
        unmeasured_jobs=sum(cpu_use(job) is None for job in watched) if is_listed else None,
        notes=[
            *_running_notes(view, watched, len(running)),
            *_fault_notes(view, faults, "running"),
        ],
        findings=[f for f in shown if isinstance(f, AboutRunning)] if is_listed else None,
        finished_jobs=past.runs if past and is_read else None,
        finished_notes=past.notes if past else [],
        finished_findings=[f for f in shown if isinstance(f, AboutFinished)] if is_read else None,
        verdict=_verdict(watched, now),
        every_finding=every_finding,
        past=past,
    )


def layout(document: Waste, query: Query) -> Iterator[Block]:
    verdict = "unknown, since its jobs could not be listed"
    if document.running_jobs is not None:
        verdict = f"{document.verdict} ({document.running_jobs:,} running)"
    yield Paragraph(f"{document.cluster}: {verdict}", hang="  ")
    if (past := document.past) and past.runs:
        findings, jobs = (
            count_text(len(past.findings), "finding"),
            count_text(past.runs, "finished job"),
        )
        yield Paragraph(f"{findings} about {jobs} since {past.since}.", indent="  ")
    for note in document.notes + document.finished_notes:
        yield Paragraph(note, indent="  ", hang="  ")
    shown, user = _shown(document), None
    for finding in sorted(shown, key=lambda finding: finding.user):
        if finding.user != user:
            user = finding.user
            yield from ("", Paragraph(f"User {user}", indent="  "))
        yield Paragraph(finding.title, indent="    ", hang="    ")
        yield Paragraph(finding.figures, indent="      ")
        yield from advice_blocks(finding.advice, finding.edit, "      ")
    if left_out := len(document.every_finding) - len(shown):
        yield from ("", f"  --top leaves out {count_text(left_out, 'finding')}.")
    yield ""


def without_mail(documents: Sequence[Waste]) -> Iterator[Block]:
    if any(document.every_finding for document in documents):
        yield "Nothing was sent. With a `mail` section in the config, --send tells the owners."


def _shown(document: Waste) -> list[ShownFinding]:
    return [*(document.findings or ()), *(document.finished_findings or ())]


def _csv_rows(document: Waste) -> Iterator[Row]:
    for shown in _shown(document):
        yield {"scope": "finished" if shown.finding.series else "running", **keys(shown)}


def _look_back(view: View, query: Query, running: Sequence[Job], flagged: waste.Flagged) -> Past:
    """Reads the runs once, and keeps none of them."""
    mail, policy = view.now.config.mail, view.now.waste_policy
    span = query.last_week(view, query.period or (mail.finished_every if mail else WEEK))
    runs = view.runs(span, query.selection) if view.has_history else None
    by_user: dict[str, Amounts] = defaultdict(Amounts)
    count = 0

    def summed() -> Iterator[Job]:
        for job in with_unfinished(runs or (), running):
            if not waste.is_ignored(job, policy.waste):
                by_user[job.user].add(job, policy.queues)
            yield job

    def whole() -> Iterator[Job]:
        nonlocal count
        for job in whole_runs(summed()):
            count += job.ended is not None
            flagged.note(job)
            yield job

    faults: waste.Faults = {}
    found = list(waste.finished_findings(whole(), policy, faults))
    gaps = runs.gaps if runs else []
    notes = [f"Note that {gap}." for gap in gaps]
    if not runs:
        notes.append(_note(view, "finished jobs are not checked: no history of them is collected"))
    failed_rules = list(_fault_notes(view, faults, "finished"))
    since, until = (day_text(moment, query.zone(view)) for moment in _known_part(span, runs))
    findings = [_about_finished(view, finding, since) for finding in found]
    has_failed = bool(runs and runs.has_failed)
    return Past(
        since, until, count, findings, by_user, notes + failed_rules, failed_rules, has_failed
    )


def _known_part(span: Span, runs: Runs | None) -> Span:
    """Without a start that nobody remembers."""
    forgotten = [
        g.end
        for g in (runs.gaps if runs else ())
        if g.start <= span.start and g.kind in ("forgotten", "unread")
    ]
    return Span(min(span.end, max([span.start, *forgotten])), span.end)


def _common(finding: Finding, name: str | None, subject: str) -> tuple[Any, ...]:
    job = finding.job
    texts = (finding.rule, finding.figures, finding.advice, finding.options)
    rest = (f"{subject}: {finding.rule}", finding.edit, subject, finding)
    return (finding.job_id, name, job.user, job.account, job.queue, *texts, *rest)


def _about_running(view: View, finding: Finding) -> AboutRunning:
    job, tasks = finding.job, finding.tasks
    what = f"{'Array' if job.array_id else 'Job'} {finding.job_id}"
    what += f" ({job.name})" if job.name else ""
    amounts = Amounts.of(tasks, view.now.cluster.queues)
    peaks = [task.memory_used for task in tasks if task.memory_used is not None]
    return AboutRunning(
        *_common(finding, job.name, f"{what} in queue {job.queue} on {view.name}"),
        task_ids=[task.id for task in tasks],
        cpus=job.cpus,
        cpu_efficiency=ratio_of(amounts.cpu),
        memory_bytes=job.memory,
        memory_used_bytes=max(peaks, default=None),
        memory_efficiency=ratio_of(amounts.peak_memory),
        gpus=gpu_count(job),
        gpu_efficiency=ratio_of(amounts.gpu),
        service_units=amounts.all_service_units()._asdict() if amounts.billed else None,
    )


def _about_finished(view: View, finding: Finding, since: str) -> AboutFinished:
    assert finding.series
    name, part, jobs, job_ids = finding.series
    named = {None: "of various names", "": "without a name"}.get(name, f"named {name}")
    subject = f"Part {part} of " * bool(part) + f"{count_text(jobs, 'job')} {named}"
    subject += f" since {since} on {view.name}"
    return AboutFinished(*_common(finding, name, subject), jobs=jobs, job_ids=job_ids)


def _verdict(watched: Sequence[Job], findings: Sequence[AboutRunning]) -> str:
    wasteful = {shown.finding.job.run for shown in findings}
    checked = sum(
        tasks[0].run in wasteful or any(map(_is_measured, tasks))
        for tasks in waste.arrays_as_one(watched)
    )
    if watched and not checked:
        return "unknown, since no job could be checked"
    return f"{len(wasteful):,} wasteful of {count_text(checked, 'job')} checked"


def _running_notes(view: View, watched: Sequence[Job], running: int) -> Iterator[str]:
    """What keeps the rules from seeing all jobs; silence would pass for a clean cluster."""
    snapshot = view.now
    if left_alone := running - len(watched):
        yield f"Within the grace period, or ignored: {count_text(left_alone, 'job')}."
    if unmeasured := sum(cpu_use(job) is None for job in watched):
        health = snapshot.health.get("usage")
        cause = snapshot.not_applicable.get("usage") or (health.last_error if health else "")
        beyond = ", or they are beyond `usage_budget`" if health else ""
        cause = cause or f"the scheduler reports none{beyond}"
        yield _note(view, f"the use of {count_text(unmeasured, 'job')} is unknown: {cause}")
    if unmeasured := sum(is_gpu_job(job) and not _has_gpu_figures(job) for job in watched):
        view.lacks_gpu_use(unmeasured)
        yield f"The GPU use of {count_text(unmeasured, 'job')} is unknown."
    share = snapshot.waste_policy.memory_share
    if unshared := sorted({job.queue for job in watched if memory_use(job) and not share(job)}):
        cure = "give each its `memory_per_cpu` under `queues:`"
        yield _note(view, f"memory is not checked in {', '.join(unshared)}: {cure}")


def _fault_notes(view: View, faults: waste.Faults, scope: str) -> Iterator[str]:
    for rule, fault in faults.items():
        yield _note(view, f"the rule {rule} failed on some {scope} jobs: {fault!r}")


def _note(view: View, text: str) -> str:
    """Notes that some jobs were not judged, and gives that as a sentence."""
    view.lacks("unmeasured", text)
    return f"{text[0].upper()}{text[1:]}."


def _is_measured(job: Job) -> bool:
    return bool(cpu_use(job) or memory_use(job)) or _has_gpu_figures(job)


def _has_gpu_figures(job: Job) -> bool:
    return bool(gpu_use(job)) or gpu_idle_for(job) is not None


REPORT = Report(
    Query,
    build,
    layout,
    columns=("scope", *ShownFinding.__struct_fields__[:-4]),
    rows=_csv_rows,
)
