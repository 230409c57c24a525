"""What advice on a few jobs must also do for: their owners' other runs."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from hpc_collectors.records import Job, Selection
from hpc_collectors.spans import Span
from hpc_exporter.analysis.job_efficiency import JobEfficiency
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.suggestion import Suggestion
from hpc_exporter.collection.run_reader import RunReader
from hpc_exporter.view.view import View

_LOOK_BACK_SECONDS = 7 * 86400


def recent_runs(view: View, jobs: Iterable[Job], *, may_ask: bool = True) -> Iterator[Job]:
    """The last week's finished runs of these jobs' owners; without `may_ask`, the ledger's."""
    if not (users := frozenset(job.user for job in jobs)) or not view.has_history:
        return
    now = int(view.now.now)
    scheduler, span = view.scheduler if may_ask else None, Span(now - _LOOK_BACK_SECONDS, now)
    reader = RunReader(view.name, scheduler, view.ledger, span, Selection(users))
    for run in whole_runs(reader):
        # A lead's advice must do for the owner's runs in other accounts too. They are only noted.
        counted = view.as_counted(run)
        yield run if counted is run else replace(counted, user=run.user, name=run.name)
    for gap in reader.gaps:
        if gap.is_failure or (may_ask and gap.kind == "unread"):  # a young daemon's ledger
            view.lacks("unmeasured", f"the advice may be too low, since {gap}")


def suggestions_by_id(view: View, jobs: JobEfficiency) -> list[Suggestion]:
    """For jobs that were named. Their owners' other runs are read only if there is advice."""
    if not (found := jobs.suggestions(view.now.ceilings)):
        return []
    return jobs.suggestions(view.now.ceilings, recent_runs(view, (each.job for each in found)))
