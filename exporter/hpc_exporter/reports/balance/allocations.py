"""The balances of the config's allocations and Azure budgets, from the runs."""

from collections.abc import Iterator
from datetime import datetime, timedelta, timezone

from hpc_collectors.budgets import Budgets
from hpc_collectors.records import Job
from hpc_collectors.spans import Span
from hpc_exporter.analysis.account_tree import AccountTree
from hpc_exporter.analysis.balance import (
    Balance,
    Grant,
    Period,
    Use,
    balance_of,
    configured,
    parts_of,
)
from hpc_exporter.analysis.spending import Measure, Spending, held
from hpc_exporter.cost.placement import NOT_AZURE
from hpc_exporter.cost.tariff import Bill
from hpc_exporter.render.text import count_text
from hpc_exporter.reports.balance.reading import read_runs
from hpc_exporter.reports.balance.whose import Whose
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.view import View


def balances(view: View, kept: Budgets, whose: Whose, *, or_all: bool) -> list[Balance]:
    """With `or_all`, everybody's if no account is known to be the user's."""
    now = int(view.now.now)
    granted = (*_allocations(view, now), *_azure_budgets(view, now))
    if not (grants := [grant for grant in granted if view.has_part_in(grant.account)]):
        return []
    tree, accounts = view.now.accounts, view.now.cluster.accounts
    if not view.now.has_account_tree:  # the budgets' tree lacks only deleted accounts
        tree = AccountTree(accounts, kept.parents)
    own = {member.account for member in kept.members if member.user in whose.users}
    led = {name for name, account in accounts.items() if not whose.users.isdisjoint(account.leads)}
    led_or_below = {g.account for g in grants if any(tree.is_within(g.account, top) for top in led)}
    # Where the scheduler names no members, only the runs tell which accounts are a user's.
    before_reading = whose if own else whose._replace(users=frozenset())
    own |= led | led_or_below
    spent = {
        grant: Spending(
            grant.period.span, tree.with_all_below([grant.account]), _measure(view, grant)
        )
        for grant in grants
        if grant.period and before_reading.is_bound_by(grant.account, tree, own)
    }
    is_whole = read_runs(view, list(spent.values()))
    own |= {a for each in spent.values() for user, a in each.by_member if user in whose.users}
    rows = []
    for grant, spending in spent.items():
        if (before_reading if or_all and not own else whose).is_bound_by(grant.account, tree, own):
            use = Use.of(spending, is_whole(spending) and view.now.has_account_tree)
            rows.append(balance_of(grant, use, now))
            if whose.accounts:
                seen = {who: used for who, used in spending.by_member.items() if view.sees(*who)}
                rows[-1].users = parts_of(whose.parts(seen, tree))
            _note_what_is_left_out(view, grant, spending)
    return rows


def _allocations(view: View, now: int) -> Iterator[Grant]:
    """Those in force and to come, and else the last that ended."""
    grants = configured(view.now.cluster.accounts, view.now.config.report_timezone)
    series: dict[tuple[str, str], list[Grant]] = {}
    for grant in sorted(grants, key=lambda g: (g.account, g.resource, g.period)):
        earlier = series.setdefault((grant.account, grant.resource), [])
        if grant.period and grant.period.span.start <= now:
            earlier.clear()
        earlier.append(grant)
    return (grant for shown in series.values() for grant in shown)


def _azure_budgets(view: View, now: int) -> Iterator[Grant]:
    if azure := view.now.cluster.azure:
        first = datetime.fromtimestamp(now, timezone.utc).date().replace(day=1)
        last = (first + timedelta(days=31)).replace(day=1) - timedelta(days=1)
        month = Period(first, last, timezone.utc)
        for account, amount in sorted(azure.budgets.items()):
            yield Grant("azure", "cost", amount, month, account, currency=azure.currency)


def _measure(view: View, grant: Grant) -> Measure:
    def cost(job: Job, span: Span) -> float | None:
        bill = view.tariff.bill(job, span)
        return bill.total if isinstance(bill, Bill) else 0 if bill.reason == NOT_AZURE else None

    return cost if grant.source == "azure" else held(grant.resource, view.now.cluster.queues)


def _note_what_is_left_out(view: View, grant: Grant, spending: Spending) -> None:
    name = grant.account
    if spending.unknown:
        jobs = count_text(spending.unknown, "job")
        if grant.source == "azure":
            view.lacks("unpriced", f"the cost of {name} leaves out {jobs} without a price")
        else:
            view.lacks("unreadable", f"the use of {name} leaves out {jobs} of unknown size")
    if spending.unlimited:
        jobs = count_text(spending.unlimited, "running job")
        view.lacks(
            "unmeasured", f"what {name} has committed leaves out {jobs} without a time limit"
        )
    known = {link.account for link in records(view.now.account_tree)}
    if known and spending.accounts and known.isdisjoint(spending.accounts):
        view.lacks("unmeasured", f"the config names the account {name}, but the scheduler has none")
