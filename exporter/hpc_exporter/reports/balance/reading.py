"""Adds a cluster's runs to what has been spent of several grants, in one reading."""

from collections.abc import Callable, Sequence

from hpc_collectors.records import Selection
from hpc_collectors.spans import Span
from hpc_exporter.analysis.spending import Spending, add_runs
from hpc_exporter.view.view import View


def read_runs(
    view: View, spendings: Sequence[Spending], users: frozenset[str] = frozenset()
) -> Callable[[Spending], bool]:
    """The answer tells whether one of them got all its runs."""
    if not spendings:
        return lambda _: True
    if not view.has_history:
        view.lacks("off", "what finished jobs used is unknown: the cluster's history is not read")
        return lambda _: False
    now, (span, accounts) = int(view.now.now), Spending.reach(spendings)
    who = Selection(users, accounts)
    runs = view.counted_runs(Span(min(span.start, now), now), who, running=True)
    add_runs(spendings, runs, now)
    has_active = view.now.queue and not any(m.kind == "hidden" for m in view.missing(who))

    def is_whole(spending: Spending) -> bool:
        start = spending.span.start
        return start > now or (bool(has_active) and all(gap.end <= start for gap in runs.gaps))

    return is_whole
