"""The runs that ended lately, for the leaderboard and as the ledger's newest input."""

from dataclasses import dataclass, field

from hpc_collectors import spans
from hpc_collectors.errors import Unreadable
from hpc_collectors.records import Job, Listing
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.spans import Span
from hpc_collectors.windows import UNREADABLE, Windows
from hpc_exporter.analysis.leaderboard import top_of_hour
from hpc_exporter.ledger.progress import OVERLAP_SECONDS


@dataclass(eq=False)
class RecentRuns(Listing[Job]):
    """The runs that ended since a little before the top of the hour."""

    polled: Span = field(kw_only=True)  # the part that has just been read


class RecentRunReader:
    """Needs no ledger, so that a full disk does not stop the leaderboard."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._windows = Windows()
        self._runs: dict[str, Job] = {}
        self._asked_to = 0
        self._unread: list[Span] = []  # what a failed poll did read is not asked for again

    def collect(self, now: int) -> RecentRuns:
        # A little before the hour too, so that a stale queue listing cannot revive a job.
        keep_from = top_of_hour(now) - OVERLAP_SECONDS
        polled = Span(max(keep_from, min(self._asked_to, now) - OVERLAP_SECONDS), now)
        self._asked_to = now
        self._unread = spans.within([*self._unread, polled], keep_from, now)
        # A stub is about to be read again, and its whole record may have another key.
        self._runs = {
            key: job
            for key, job in self._runs.items()
            if (job.ended or 0) >= keep_from
            and not (job.provisional and (job.ended or 0) >= polled.start)
        }
        recent = RecentRuns(polled=self._unread[-1])
        for span in reversed(self._unread):
            history = self._scheduler.history
            for window, found in self._windows.read_history(span, history, newest_first=True):
                self._runs.update((j.run, j) for j in found.records if (j.ended or 0) >= keep_from)
                recent.add_skips_of(found)
                self._unread = spans.without(self._unread, [window])
        if recent.skipped[UNREADABLE] and not self._runs:  # this must not pass for a quiet hour
            self._unread = [recent.polled]
            raise Unreadable(recent.first_problem)
        recent.records = list(self._runs.values())
        return recent
