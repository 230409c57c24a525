"""What `balance` is asked, and its answer for one cluster."""

from dataclasses import dataclass

from msgspec import field

from hpc_exporter.analysis.balance import Balance
from hpc_exporter.reports import query as queries
from hpc_exporter.reports.balance import allocations, budgets
from hpc_exporter.reports.balance.whose import Whose
from hpc_exporter.reports.query import option, parse_names
from hpc_exporter.reports.report import Document
from hpc_exporter.view.view import View


@dataclass(frozen=True, kw_only=True)
class Query(queries.Query):
    user: tuple[str, ...] = option((), "what binds these users (default: you)", "NAME", parse_names)
    account: tuple[str, ...] = option(
        (), "what binds these accounts or any below them, and who used it", "NAME", parse_names
    )
    all: bool = option(False, "everybody's")


class Balances(Document, kw_only=True):
    rows: list[Balance]
    notes: list[str]  # on how the scheduler counts
    whose: Whose = field(name="_whose")


def build(view: View, query: Query) -> Balances:
    users = query.user
    if not (users or query.account or query.all) and view.asker and view.asker != "root":
        users = (view.asker,)
    whose = Whose(frozenset(users), frozenset(query.account))
    kept = view.budgets(users[0] if len(users) == 1 and not query.account else "")
    rows = budgets.balances(view, kept, whose)
    notes = list(budgets.terms(kept)) if rows else []
    rows += allocations.balances(view, kept, whose, or_all=not query.user)
    return Balances(rows=rows, notes=notes, whose=whose)
