"""One user's jobs, advice and balances on one cluster.

It must stay cheap: it reads no runs but that user's, and asks the scheduler nothing.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from hpc_collectors.records import WAITING_STATES, Job, Selection
from hpc_collectors.spans import Span
from hpc_exporter.analysis.balance import Balance
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.progress import Progress, progress
from hpc_exporter.analysis.waste import arrays_as_one
from hpc_exporter.render.layout import Block
from hpc_exporter.render.paging import Paging
from hpc_exporter.reports import efficiency
from hpc_exporter.reports.balance import budgets
from hpc_exporter.reports.balance.whose import Whose
from hpc_exporter.reports.pages.parts import advice, findings_on
from hpc_exporter.reports.query import WEEK
from hpc_exporter.reports.watch.display import Gauge, gauges_of
from hpc_exporter.view import surroundings
from hpc_exporter.view.missing import Missing
from hpc_exporter.view.owned import listed_of
from hpc_exporter.view.snapshot import records, with_use
from hpc_exporter.view.view import View

_ACTIVE_ROWS = 10  # of each list, on one page
_ENDED_ROWS = 8
_PIECES_OF_ADVICE = 3  # of each kind
_GAUGES = ("Time", "CPU", "Memory", "GPU")  # those that fewer jobs have come last
_DAY = 86400
_RUNS_READ_TWICE = 200  # for a user with more in a week, "lately" is a day


class Running(NamedTuple):
    """A job, or the tasks of an array."""

    progress: Progress
    gauges: list[Gauge]


class Ended(NamedTuple):
    """A job, or the last of an array's tasks that ended alike."""

    job: Job
    runs: int
    reason: str
    cause: str


class Mine(NamedTuple):
    cluster: str
    now: float
    counts: Counter[str] | None  # of running and waiting jobs; None if they could not be listed
    running: list[Running]
    running_pager: Markup
    waiting: Sequence[Job]
    waiting_pager: Markup
    ended: list[Ended]
    is_of_one_day: bool  # else `ended` is of a week
    week: efficiency.Efficiency
    findings: list[Block]
    suggestions: list[Block]
    named: object  # the documents whose ids the advice links
    balances: list[Balance]
    has_azure_budgets: bool  # only `balance` has those, since it reads the month for them
    missing: list[Missing]


def build(view: View, user: str, paging: Paging) -> Mine:
    who, now = Selection(frozenset([user])), int(view.now.now)
    listed = listed_of(view.now, who.users)
    waiting = [job for job in listed if job.state in WAITING_STATES]
    started = [job for job in listed if job.state not in WAITING_STATES]
    counts = Counter(running=len(started), waiting=sum(job.count for job in waiting))
    waiting.sort(key=lambda job: (job.submitted or 0, len(job.raw_id), job.raw_id))
    started = sorted(with_use(view.now, started), key=lambda job: -(job.started or 0))
    running, running_pager = paging.cut(list(arrays_as_one(started)), _ACTIVE_ROWS)
    shown_waiting, waiting_pager = paging.cut(waiting, _ACTIVE_ROWS)
    findings = findings_on(view, started)
    week = efficiency.build(view, efficiency.Query(user=(user,), top=_PIECES_OF_ADVICE))
    is_busy = bool(week.total and week.total.jobs > _RUNS_READ_TWICE)
    ended = _ended(view, view.runs(Span(now - (_DAY if is_busy else WEEK), now + 1), who))
    accounts = {job.account for job in (*listed, *(each.job for each in ended))}
    return Mine(
        cluster=view.name,
        now=now,
        counts=counts if view.now.queue else None,
        running=[_running(view, tasks) for tasks in running],
        running_pager=running_pager,
        waiting=shown_waiting,
        waiting_pager=waiting_pager,
        ended=ended,
        is_of_one_day=is_busy,
        week=week,
        findings=list(advice(findings[:_PIECES_OF_ADVICE], ())),
        suggestions=list(advice((), week.suggestions)),
        named=findings,
        balances=list(_balances(view, user, accounts)),
        has_azure_budgets=bool((azure := view.now.cluster.azure) and azure.budgets),
        missing=view.missing(who),
    )


def _running(view: View, tasks: Sequence[Job]) -> Running:
    now = progress(tasks, view.now.cluster.queues)
    gauges = {gauge.label: gauge for gauge in gauges_of(now)}
    return Running(now, [gauges[label] for label in _GAUGES if label in gauges])


def _ended(view: View, runs: Iterable[Job]) -> list[Ended]:
    """The latest first."""
    latest: dict[tuple[str, str], Job] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for run in whole_runs(runs):
        counts[key := (run.array_id or run.id, reason_of(run))] += run.count
        if (run.ended or 0) >= (latest.setdefault(key, run).ended or 0):
            latest[key] = run
    last = sorted(latest, key=lambda key: -(latest[key].ended or 0))[:_ENDED_ROWS]
    return [
        Ended(latest[key], counts[key], key[1], surroundings.cause(view, latest[key]).sentence)
        for key in last
    ]


def _balances(view: View, user: str, accounts: set[str]) -> Iterator[Balance]:
    """Those of `balance` that need no reading of other people's runs."""
    kept, whose = view.budgets(user), Whose(frozenset([user]), frozenset())
    yield from budgets.balances(view, kept, whose, forecast=False)
    if not (configured := view.now.cluster.accounts):
        return
    tree = view.now.accounts
    own = {member.account for member in kept.members if member.user == user} or accounts
    led = [name for name, account in configured.items() if user in account.leads]
    for balance in records(view.now.allocations):
        is_led = any(tree.is_within(balance.account, top) for top in led)
        if is_led or whose.is_bound_by(balance.account, tree, own.union(led)):
            yield balance
