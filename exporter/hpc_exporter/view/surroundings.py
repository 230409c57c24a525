"""Finds out what happened around a run that has ended, with narrow questions."""

import pwd
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Job, Selection
from hpc_collectors.spans import Span
from hpc_collectors.windows import WIDEST, Windows
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.outages import stays
from hpc_exporter.analysis.outcomes import STOCK_NAMES, Outcomes, window_start
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.post_mortem import clues
from hpc_exporter.analysis.post_mortem.cause import Cause, Site, cause_of
from hpc_exporter.analysis.post_mortem.clues import NEAR_SECONDS, NOTICED_WITHIN, Clue
from hpc_exporter.analysis.suspects import Verdicts, judge
from hpc_exporter.collection.run_reader import RunReader
from hpc_exporter.ledger.progress import OVERLAP_SECONDS
from hpc_exporter.view.missing import Kind
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.suspects import verdicts
from hpc_exporter.view.view import View

_DAY, _DAYS_BACK = 86400, 7
_SLURM_KEEPS_EXIT_CODES = (25, 11)


def cause(view: View, run: Job) -> Cause:
    """From its own record; `why` and `watch` say the same."""
    cuts = False
    # Only sacct's record has a state of its own; the controller's codes are whole.
    is_from_sacct = view.now.cluster.scheduler == "slurm" and run.ending and run.ending.state_word
    if is_from_sacct and reason_of(run) == "exit_code":
        release = re.findall(r"\d+", view.now.info.version if view.now.info else "")
        cuts = tuple(map(int, release[:2])) < _SLURM_KEEPS_EXIT_CODES
    return cause_of(run, Site(cuts, _canceller(run)))


def array_of(view: View, task: Job) -> list[Job]:
    """The runs of all tasks of its array; none if they cannot be had."""
    with suppress(CollectionError, NotApplicable):
        if task.id.isdecimal() and task.array_id:  # OAR's tasks are jobs of their own
            start = task.submitted or task.ended or 0
            owned = _ended_in(view, Span(start, start + _DAYS_BACK * _DAY), _owner(task))[0]
            return [job for job in owned if job.array_id == task.array_id]
        if task.array_id:
            return list(whole_runs(view.job(task.array_id)))
    return []


def of_other_jobs(view: View, run: Job) -> Iterator[Clue]:
    ended, unseen = run.ended or 0, ""
    try:
        near = Span(ended - NEAR_SECONDS, ended + NEAR_SECONDS)
        around, unseen = _ended_in(view, near, Selection())
    except (CollectionError, NotApplicable) as error:
        view.lacks("unmeasured", f"other users' ended jobs could not be read: {error}")
        yield Clue("Whether other users' jobs died there too could not be read.", "blind")
    else:
        yield from clues.of_neighbours(run, around, sees_all=not unseen)
        yield from clues.of_suspects(run, _verdicts(view, ended, around))
    if unseen:
        view.lacks("hidden", f"other users' ended jobs may be missing: {unseen}")
        yield Clue("Other users' jobs are hidden from you, and may have died there too.", "blind")


def of_its_name(view: View, run: Job) -> Iterator[Clue]:
    """Goes back a day at a time, since most jobs have a recent forerunner."""
    before = (run.started or run.ended or 0) + 1
    try:
        for day in range(_DAYS_BACK) if run.name not in STOCK_NAMES else ():
            span = Span(before - (day + 1) * _DAY, before - day * _DAY)
            earlier = [
                job
                for job in _ended_in(view, span, _owner(run))[0]
                if job.name == run.name and job.started is not None and not job.ends_in_resize
                if (job.array_id or job.raw_id) != (run.array_id or run.raw_id)
            ]
            if earlier:
                yield clues.of_last_run(run, max(earlier, key=lambda job: job.ended or 0))
                return
    except (CollectionError, NotApplicable) as error:
        view.lacks("unmeasured", f"earlier runs of that name could not be read: {error}")


def of_outages(view: View, run: Job) -> Clue:
    def lacks(kind: Kind, text: str) -> None:
        if kind not in ("unwatched", "unread"):  # which the clue allows for
            view.lacks("unmeasured", text)

    ended = run.ended or 0
    span = Span((run.started or ended) - NOTICED_WITHIN, ended + NOTICED_WITHIN)
    outages = view.outages(span, lacks).outages
    nodes = clues.hosts_text(clues.blamed_hosts(run))
    return (
        clues.of_outages(run, stays(outages, view.now.cluster.planned_reasons))
        or clues.of_nodes_now(run, records(view.now.nodes))
        or Clue(f"No record that you can read shows {nodes} going out then.")
    )


def _verdicts(view: View, ended: int, around: Sequence[Job]) -> Verdicts:
    """Those of `reliability` where the ledger can give them, and else from the runs at hand."""
    start = window_start(view.now.now)
    if ended >= start and view.stored_from(Span(start, int(view.now.now))) == start:
        return verdicts(view)
    outcomes = Outcomes(0)
    outcomes.add(around)
    return judge(outcomes)


def _ended_in(view: View, span: Span, who: Selection) -> tuple[list[Job], str]:
    """The runs that ended within a span, and why some may be hidden.

    `View.runs` would also look for those that ended later, which can take all history since.
    """
    if not view.has_history:
        raise NotApplicable("the cluster has no history, or it is turned off")
    now = int(view.now.now) + 1
    span = Span(span.start, min(span.end, now))
    stored = RunReader(view.name, None, view.ledger, span, who)
    runs = {job.run: job for job in stored}
    gaps = [gap for gap in stored.gaps if gap.start < span.end]
    unseen = next((gap.cause for gap in gaps if gap.kind == "hidden"), "")
    lacking = spans.joined([Span(*gap[:2]) for gap in gaps], [Span(now - OVERLAP_SECONDS, now)])
    if view.scheduler and (asked := spans.within(lacking, *span)):
        history = partial(view.scheduler.history_of, selection=who)
        for _, found in Windows(WIDEST).read_history(Span(asked[0].start, asked[-1].end), history):
            runs = {job.run: job for job in found.records if who.matches(job)} | runs
        hidden = None if who.users else view.scheduler.hidden_jobs("history")
        unseen = hidden.why if hidden else ""
    within = (job for job in runs.values() if span.start <= (job.ended or 0) < span.end)
    return list(map(view.as_counted, within)), unseen


def _owner(run: Job) -> Selection:
    return Selection(users=frozenset([run.user]))


def _canceller(run: Job) -> str:
    """Slurm gives a uid, which this machine can name only if it shares the cluster's users."""
    who = run.ending.cancelled_by if run.ending else ""
    if not who.isdecimal():
        return who
    with suppress(KeyError, ValueError, OverflowError):
        pwd.getpwnam(run.user)
        return pwd.getpwuid(int(who)).pw_name
    return "root" if who == "0" else f"the user with id {who}"
