"""Shows how much of what they held finished jobs used, and what to ask for next time.

By default these are your own jobs of the last week. It needs no config and no privilege.

  hpc-exporter efficiency
  hpc-exporter efficiency 1234 1240_7
  hpc-exporter efficiency --name 'train-*' --state timeout,out_of_memory --tasks
  hpc-exporter efficiency --account physics --start 2026-01-01 --top 20
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from msgspec import Struct, field

from hpc_collectors.errors import CollectionError, NotApplicable, UnknownJob
from hpc_collectors.records import FINAL_STATES, Edit, Job, Selection
from hpc_exporter.analysis import sizing
from hpc_exporter.analysis.amounts import ratio_of
from hpc_exporter.analysis.efficiency import gpu_count
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.job_efficiency import JobEfficiency, Line, Sums
from hpc_exporter.analysis.needs import name_pattern
from hpc_exporter.analysis.suggestion import Suggestion
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.render.data import keys
from hpc_exporter.render.layout import Block, Grade, Paragraph, Table
from hpc_exporter.render.tables import cut_to_fit
from hpc_exporter.render.text import amount_text, count_text, day_text, duration_text
from hpc_exporter.reports.advice import advice_blocks
from hpc_exporter.reports.query import DaysQuery, names_option, option, top_option
from hpc_exporter.reports.report import Document, Report
from hpc_exporter.view.clusters import answering_for
from hpc_exporter.view.other_runs import suggestions_by_id
from hpc_exporter.view.view import View

_SUGGESTIONS_SHOWN = 10  # more would push the table off the screen


@dataclass(frozen=True, kw_only=True)
class Query(DaysQuery):
    job_id: tuple[str, ...] = option(
        (), "these, in place of some days", "JOBID", is_positional=True
    )
    all_users: bool = option(False, "everybody's jobs, not your own")
    state: tuple[str, ...] = names_option("state, such as timeout", FINAL_STATES)
    name: tuple[str, ...] = names_option("job name, in which * is any text and # any number")
    tasks: bool = option(False, "a line for each task of an array")
    top: int | None = top_option("jobs and suggestions, those that waste most first")

    def __post_init__(self) -> None:
        if self.job_id and not self.job_ids:
            raise ConfigError("expected a job id")
        if self.job_id and (self.start or self.end):
            raise ConfigError("give job ids or --start and --end, not both")

    @property
    def job_ids(self) -> list[str]:
        return list(dict.fromkeys(" ".join(self.job_id).replace(",", " ").split()))

    def shows(self, job: Job) -> bool:
        is_out_of_memory = "out_of_memory" in self.state and reason_of(job) == "out_of_memory"
        if self.state and job.state not in self.state and not is_out_of_memory:
            return False
        return not self.name or any(
            fnmatchcase(spelt, wanted.replace("[", "[[]"))
            for wanted in self.name
            for spelt in (job.name, name_pattern(job.name))
        )


class Figures(Struct, kw_only=True, gc=False):
    jobs: int
    cpu_efficiency: float | None
    memory_efficiency: float | None
    gpu_efficiency: float | None
    time_efficiency: float | None
    service_units: float | None
    wasted_service_units: float | None


class _Outcome(Figures, kw_only=True):
    reason: str | None  # only so does it come last in the CSV


class ShownJob(_Outcome):
    """One run of a job. Of an array: the run that took longest, and the figures of all."""

    job_id: str
    name: str
    user: str
    account: str
    queue: str
    state: str
    started: int | None
    ended: int | None
    elapsed_seconds: int | None
    time_limit_seconds: int | None
    cpus: int | None
    memory_bytes: int | None
    gpus: int


class ShownSuggestion(Struct, kw_only=True):
    name: str
    user: str
    jobs: int
    timeouts: int
    out_of_memory: int
    cpus: int | None
    nodes: int | None
    memory_bytes: int | None
    time_limit_seconds: int | None
    options: str | None
    saved_cpu_seconds: float | None
    saved_memory_byte_seconds: float | None
    saved_time_limit_seconds: float | None
    title: str
    advice: list[str]  # in sentences
    edit: Edit | None


class Efficiency(Document, kw_only=True):
    notes: list[str]
    jobs: list[ShownJob] | None  # these two are None if the history could not be read
    total: Figures | None
    suggestions: list[ShownSuggestion]
    never_started: int
    subject: str = field(name="_subject")
    suggestions_in_all: int = field(name="_suggestions_in_all")


def _choose(views: Sequence[View], query: Query) -> Sequence[View]:
    """With ids, the clusters that know any of them."""
    knowing = set()
    for job_id in query.job_ids:
        unknown, found = [], []
        for view in views:
            try:
                view.job(job_id)
                found.append(view)
            except UnknownJob as error:
                unknown.append((view, str(error)))
            except (CollectionError, NotApplicable) as error:
                view.lacks("failed", f"job {job_id}: {error}")
        knowing.update(answering_for(found, job_id))
        for view, answer in unknown if len(unknown) == len(views) else ():
            view.lacks("unknown_job", answer, is_failure=True)
    return [view for view in views if view in knowing or not query.job_id]


def build(view: View, query: Query) -> Efficiency:
    who = _whose(view, query)
    jobs = JobEfficiency(view.now.cluster.queues, query.shows, tasks=query.tasks)
    subject, has_failed = "jobs by id", False
    if query.job_id:
        jobs.add_all(filter(who.matches, _by_ids(view, query.job_ids)))
    else:
        span, zone = query.last_week(view), query.zone(view)
        jobs.add_all(runs := view.runs(span, who))
        whose = f" of {', '.join(sorted(who.users))}" if who.users else ""
        days = f"from {day_text(span.start, zone)} to {day_text(span.end - 1, zone)}"
        subject, has_failed = f"finished jobs{whose} {days}", runs.has_failed
    notes = [missing.text for missing in view.missing(who) if missing.hides_runs]
    view.lacks_gpu_use(jobs.total.without_gpu_use)
    if query.job_id:
        suggestions = suggestions_by_id(view, jobs)
    else:  # a suggestion that overlooks some runs could be too low
        suggestions = [] if has_failed else jobs.suggestions(view.now.ceilings)
    is_known = jobs.total.runs or not has_failed
    return Efficiency(
        notes=notes,
        jobs=list(map(_shown_job, jobs.lines(query.top))) if is_known else None,
        total=_figures(jobs.total) if is_known else None,
        suggestions=[_shown(s, view.now.cluster.scheduler) for s in suggestions[: query.top]],
        never_started=jobs.never_started,
        subject=subject,
        suggestions_in_all=len(suggestions),
    )


def layout(document: Efficiency, query: Query) -> Iterator[Block]:
    yield Paragraph(f"{document.cluster}: {document.subject}", hang="  ")
    if not (total := document.total):
        yield "Unknown, since the history could not be read."
    elif not document.jobs:
        yield "None were found." if document.notes or query.state or query.name else "None ran."
    else:
        yield _table(document.jobs, total)
        if total.service_units is not None and total.wasted_service_units is not None:
            yield Paragraph(
                f"They cost {amount_text(total.service_units)} service units, and idle CPUs wasted"
                f" {amount_text(total.wasted_service_units)}."
            )
    if document.never_started:
        yield f"Not shown: {count_text(document.never_started, 'job')} that never started."
    most, in_all = query.top or _SUGGESTIONS_SHOWN, document.suggestions_in_all
    for suggestion in document.suggestions[:most]:
        yield from ("", Paragraph(suggestion.title, hang="    "))
        for sentence in suggestion.advice:
            yield from advice_blocks(sentence, suggestion.edit, "  ")
    if in_all > most:
        yield from ("", f"{most:,} of {in_all:,} suggestions are shown; --top N sets how many.")
    yield ""


def _whose(view: View, query: Query) -> Selection:
    if query.job_id or query.user or query.account or query.all_users or view.asker is None:
        return query.selection
    if not view.asker:
        raise ConfigError("your user id has no name here; give --user")
    return query.selection._replace(users=frozenset([view.asker]))


def _by_ids(view: View, job_ids: Sequence[str]) -> list[Job]:
    runs = {}  # an array and one of its tasks may both be named
    for job_id in job_ids:
        with suppress(CollectionError, NotApplicable):  # `_choose` has noted it
            runs.update({(run.id, run.run): run for run in view.job(job_id)})
    return view.with_gpu_use(list(runs.values()))


def _figures(sums: Sums) -> Figures:
    return Figures(
        jobs=sums.runs,
        cpu_efficiency=ratio_of(sums.cpu),
        memory_efficiency=ratio_of(sums.memory),
        gpu_efficiency=ratio_of(sums.gpu),
        time_efficiency=ratio_of(sums.time),
        service_units=sums.service_units,
        wasted_service_units=sums.wasted_service_units,
    )


def _shown_job(line: Line) -> ShownJob:
    job = line.job
    return ShownJob(
        *(line.job_id, job.name, job.user, job.account, job.queue, line.state),
        *(job.started, job.ended, job.elapsed, job.time_limit),
        *(job.cpus, job.memory, gpu_count(job)),
        reason=line.reason or None,
        **keys(_figures(line.sums)),
    )


def _shown(suggestion: Suggestion, scheduler: str) -> ShownSuggestion:
    job, request = suggestion.job, suggestion.request
    name = suggestion.name or f"Job {job.array_id or job.id}"
    name += f", part {part}" if (part := job.id.partition("+")[2]) else ""
    how = sizing.how_to_ask(scheduler, job, request)
    return ShownSuggestion(
        name=suggestion.name,
        user=job.user,
        jobs=suggestion.runs,
        timeouts=suggestion.timeouts,
        out_of_memory=suggestion.out_of_memory,
        cpus=request.cpus,
        nodes=request.nodes,
        memory_bytes=request.memory,
        time_limit_seconds=request.time_limit,
        options=how.options,
        saved_cpu_seconds=suggestion.saved_cpu_seconds,
        saved_memory_byte_seconds=suggestion.saved_byte_seconds,
        saved_time_limit_seconds=suggestion.saved_limit_seconds,
        title=f"{name} ({count_text(suggestion.runs, 'run')} of {job.user})",
        advice=list(_advice(suggestion, how.sentence)),
        edit=how.edit,
    )


def _advice(suggestion: Suggestion, how: str) -> Iterator[str]:
    for count, what in ((suggestion.timeouts, "time"), (suggestion.out_of_memory, "memory")):
        if count:
            yield f"{count_text(count, 'run')} ran out of {what}."
    yield from suggestion.in_words
    if how:
        yield how
    savings = (
        (suggestion.saved_cpu_seconds, 3600, "CPU hours"),
        (suggestion.saved_byte_seconds, 3600 * sizing.GIB, "GiB hours"),
        (suggestion.saved_limit_seconds, 3600, "hours of time limits"),
    )
    if saved := [f"{amount_text(n / unit)} {what}" for n, unit, what in savings if n]:
        yield f"That would have saved {', '.join(saved)}."


def _table(jobs: Sequence[ShownJob], total: Figures) -> Table:
    """A job's id stays whole, to be copied."""
    rows = [
        [
            job.job_id if job.jobs == 1 else f"{job.job_id} x{job.jobs}",
            *(job.user, job.name, job.state.replace("out_of_memory", "no memory")),
            None if job.elapsed_seconds is None else duration_text(job.elapsed_seconds),
            *(job.cpus, *_grades(job)),
        ]
        for job in jobs
    ]
    each = "job" if len({job.job_id for job in jobs}) == len(jobs) else "run"
    rows.append(["Total", "", count_text(total.jobs, each), "", "", "", *_grades(total)])
    header = ["Job", "User", "Name", "State", "Elapsed", "CPUs", "CPU", "Memory", "GPU", "Time"]
    return cut_to_fit(
        Table("", header, rows, left=range(4)),
        without=["User"] * (len({job.user for job in jobs}) == 1),
        may_cut=("User", "Name"),
        may_drop=("CPUs", "Elapsed", "State"),
    )


def _grades(of: Figures) -> list[Grade | None]:
    ratios = (of.cpu_efficiency, of.memory_efficiency, of.gpu_efficiency, of.time_efficiency)
    return [None if ratio is None else Grade(ratio) for ratio in ratios]


REPORT = Report(
    Query,
    build,
    layout,
    columns=ShownJob.__struct_fields__,
    rows=lambda document: document.jobs or (),
    choose=_choose,
    for_owners=True,
)
