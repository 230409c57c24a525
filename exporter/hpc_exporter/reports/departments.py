"""A query that can select an account together with all the accounts below it."""

from dataclasses import dataclass

from hpc_collectors.records import Selection
from hpc_exporter.config.accounts import ROOT
from hpc_exporter.render.text import count_text
from hpc_exporter.reports.query import DaysQuery, names_option
from hpc_exporter.view.view import View

_MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class DepartmentQuery(DaysQuery):
    department: tuple[str, ...] = names_option("account, with all below it")

    @property
    def named(self) -> dict[str, frozenset[str]]:
        return super().named | {"departments": frozenset(self.department)}

    def selected(self, view: View) -> Selection:
        """`selection`, with the departments' accounts added to its own."""
        if not self.department:
            return self.selection
        within = view.now.accounts.with_all_below(self.department)  # empty for the root
        return self.selection._replace(accounts=within and within.union(self.account))

    def note_accounts_below(self, view: View) -> None:
        accounts = self.selected(view).accounts
        for account in sorted(accounts.intersection(self.account)):
            below = sorted(view.now.accounts.with_all_below([account]) - accounts)
            if below or account == ROOT:
                names = ", ".join(below[:_MOST_NAMED]) + ", ..." * (len(below) > _MOST_NAMED)
                which = f"{count_text(len(below), 'account')} below it ({names})"
                text = f"--account {account} leaves out {which if below else 'all below it'}"
                view.lacks("accounts_below", f"{text}; --department {account} counts them")
