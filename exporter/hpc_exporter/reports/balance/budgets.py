"""The balances of the scheduler's own budgets. It says what is used; only the pace is from runs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

from hpc_collectors.budgets import Budget, Budgets
from hpc_collectors.records import Job
from hpc_collectors.spans import Span
from hpc_exporter.analysis.account_tree import AccountTree
from hpc_exporter.analysis.balance import Balance, Grant, Period, Use, balance_of, parts_of
from hpc_exporter.analysis.spending import (
    HELD,
    Measure,
    Spending,
    held,
    pace_from,
    share_within,
)
from hpc_exporter.render.text import wait_text
from hpc_exporter.reports.balance.reading import read_runs
from hpc_exporter.reports.balance.whose import Whose
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.view import View

_NAMES = {"billing": "service_units", "mem": "memory_gib_hours"}
_MONTHS = {"monthly": 1, "quarterly": 3, "yearly": 12}


def balances(view: View, kept: Budgets, whose: Whose, *, forecast: bool = True) -> list[Balance]:
    """Only the forecast reads runs."""
    now, tree = int(view.now.now), AccountTree({}, kept.parents)
    queues_qos = {}
    if any(budget.qos for budget in kept.records):
        queues_qos = {queue.name: queue.qos for queue in records(view.now.queue_states)}
    budgets = list(_chosen(kept, whose, tree, set(queues_qos.values())))
    recent = {}
    for place, budget in enumerate(budgets if forecast else ()):
        if not (kept.not_counted or kept.failures) and (
            measure := _measure(budget, kept, queues_qos)
        ):
            accounts = tree.with_all_below([budget.account] if budget.account else [])
            recent[place] = Spending(Span(pace_from(now), now), accounts, measure)
    users = frozenset(budgets[place].user for place in recent)
    is_whole = read_runs(view, list(recent.values()), frozenset() if "" in users else users)
    rows = []
    for place, budget in enumerate(budgets):
        unit, runs = _unit(budget), recent.get(place)
        use = Use(
            used=None if kept.not_counted and not budget.used else budget.used / unit,
            committed=None if kept.not_counted else budget.committed and budget.committed / unit,
            is_whole=not kept.not_counted,
            recent=runs if runs and is_whole(runs) else None,
        )
        rows.append(balance_of(_grant(budget, kept, now), use, now))
        if whose.accounts and not (budget.user or budget.qos):
            rows[-1].users = parts_of(whose.parts(_by_member(budget, kept, tree), tree))
    return rows


def terms(kept: Budgets) -> Iterator[str]:
    """How the scheduler counts, in sentences."""
    if kept.not_counted:
        yield f"Slurm counts no use against its budgets: {kept.not_counted}."
        return
    if kept.half_life:
        yield f"Slurm halves use every {wait_text(kept.half_life)}, except in a QOS with NoDecay."
    if kept.sets_aside:
        yield "Slurm starts a job only if its whole time limit fits into what is left."
    else:
        yield (
            "Slurm sets nothing aside for running jobs. It starts jobs while anything is left,"
            " and ends them when all is used."
        )


def _chosen(
    kept: Budgets, whose: Whose, tree: AccountTree, of_queues: set[str]
) -> Iterator[Budget]:
    own = {member.account for member in kept.members if member.user in whose.users}
    usable = of_queues.union(
        qos
        for (user, account), names in kept.allowed_qos.items()
        if whose.has_user(user) and whose.has_account(account, tree)
        for qos in names
    )
    for budget in kept.records:
        if budget.qos:
            is_wanted = budget.qos in usable or bool(kept.failures) or not any(whose)
        elif budget.user:
            is_wanted = whose.has_user(budget.user) and whose.has_account(budget.account, tree)
        else:
            is_wanted = whose.is_bound_by(budget.account, tree, own)
        if is_wanted:
            yield budget


def _grant(budget: Budget, kept: Budgets, now: int) -> Grant:
    return Grant(
        "scheduler",
        _resource(budget),
        budget.granted / _unit(budget),
        reset_period(kept.reset, date.fromtimestamp(now)) if kept.reset else None,
        budget.account,
        budget.user,
        budget.qos,
        budget.queue,
        half_life=kept.half_life if budget.decays else 0,
        sets_aside=kept.sets_aside,
    )


def reset_period(reset: str, today: date) -> Period:
    """Slurm resets at its own midnight, and begins a week on Sunday."""
    if months := _MONTHS.get(reset):
        first = date(today.year, today.month - (today.month - 1) % months, 1)
        following = (first + timedelta(days=31 * months)).replace(day=1)
        return Period(first, following - timedelta(days=1), None)
    days = 7 if reset == "weekly" else 1
    first = today - timedelta(days=today.isoweekday() % days)
    return Period(first, first + timedelta(days=days - 1), None)


def _resource(budget: Budget) -> str:
    """gres/gpu:a100 is `gpu_a100_hours`."""
    words = re.sub("[/:]", "_", budget.resource.removeprefix("gres/"))
    return _NAMES.get(budget.resource, f"{words}_hours")


def _unit(budget: Budget) -> int:
    return 3600 << 30 if budget.resource == "mem" else 3600


def _measure(budget: Budget, kept: Budgets, queues_qos: dict[str, str]) -> Measure | None:
    """None for a resource that finished runs do not show."""
    kind, _, gpu_type = budget.resource.partition(":")

    def by_count(job: Job, span: Span) -> float:
        count = {"wall": 1, "node": job.nodes or 0}.get(kind, dict(job.gpus).get(gpu_type, 0))
        return count * (job.elapsed or 0) * share_within(job, span) / 3600

    if _resource(budget) in HELD:
        unscaled = held(_resource(budget), {})  # the config's rates are not the scheduler's
    elif kind in ("wall", "node", "gres/gpu"):
        unscaled = by_count
    else:
        return None

    def measure(job: Job, span: Span) -> float | None:
        if budget.user not in ("", job.user) or budget.queue not in ("", job.queue):
            return 0
        if budget.qos and budget.qos not in (job.qos, queues_qos.get(job.queue)):
            return 0
        return (amount := unscaled(job, span)) and amount * kept.usage_factors.get(job.qos, 1)

    return measure


def _by_member(budget: Budget, kept: Budgets, tree: AccountTree) -> dict[tuple[str, str], float]:
    used: dict[tuple[str, str], float] = defaultdict(float)
    for member in kept.members:
        if budget.resource in member.used and tree.is_within(member.account, budget.account):
            used[member.user, member.account] += member.used[budget.resource] / _unit(budget)
    return used
