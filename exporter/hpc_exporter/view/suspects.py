"""The way from a View to the nodes that kill jobs."""

import shlex

from hpc_collectors.records import Selection
from hpc_collectors.registry import SCHEDULERS
from hpc_collectors.spans import Span
from hpc_exporter.analysis.outcomes import Outcomes, window_start
from hpc_exporter.analysis.suspects import Verdicts, judge
from hpc_exporter.collection.run_reader import RunReader
from hpc_exporter.view.view import View


def verdicts(view: View) -> Verdicts:
    """The daemon's own; for a command, from the last day's runs.

    Runs that cannot be read are noted, but do not fail the answer that this is a part of.
    """
    if view.scheduler is None or not view.has_history:
        return view.now.suspects or Verdicts()
    span = Span(window_start(view.now.now), int(view.now.now) + 1)
    reader = RunReader(view.name, view.scheduler, view.ledger, span, Selection())
    outcomes = Outcomes(span.start)
    outcomes.add(reader)
    for cause in dict.fromkeys(gap.cause for gap in reader.gaps if gap.kind != "forgotten"):
        view.lacks("unmeasured", f"a node that kills jobs may go unseen: {cause}")
    return judge(outcomes)


def drain_command(view: View, node: str) -> str | None:
    """What an administrator would type so that no more jobs start on a suspect."""
    return shlex.join(SCHEDULERS[view.now.cluster.scheduler].drain_command(node)) or None
