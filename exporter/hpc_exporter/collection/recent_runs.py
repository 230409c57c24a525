"""The runs that ended lately, for the leaderboard and as the ledger's newest input."""

from collections import defaultdict
from dataclasses import dataclass, field

from hpc_collectors import spans
from hpc_collectors.errors import Unreadable
from hpc_collectors.packed_runs import Pack, packs_of
from hpc_collectors.records import Job, Listing
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.spans import Span
from hpc_collectors.windows import UNREADABLE, Windows
from hpc_exporter.analysis.crowd import Crowd, Kind
from hpc_exporter.analysis.leaderboard import top_of_hour
from hpc_exporter.collection.overlap import Overlap
from hpc_exporter.ledger.progress import OVERLAP_SECONDS


@dataclass(eq=False)
class RecentRuns(Listing[Job]):
    """The runs that ended since a little before the top of the hour. Some may be in crowds."""

    polled: Span = field(kw_only=True)  # the part that has just been read
    # The crowds' runs in that part. Only the ledger needs them, so no copy of this has them.
    packs: list[Pack] = field(default_factory=list, init=False)

    def just_read(self) -> list[Job]:
        """But for those in `packs`."""
        fresh = (job for job in self.records if (job.ended or 0) >= self.polled.start)
        return [job for job in fresh if not isinstance(job, Crowd)]


class RecentRunReader:
    """Needs no ledger, so that a full disk does not stop the leaderboard."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._windows = Windows()
        self._runs: dict[str, Job] = {}
        self._crowds: dict[Kind, Crowd] = {}
        self._packs: list[Pack] = []
        self._overlap = Overlap()
        self._unread: list[Span] = []  # what a failed poll did read is not asked for again

    def collect(self, now: int, clear_at: int | None, stored_to: int) -> RecentRuns:
        """`clear_at` and `stored_to` are for the `Overlap`."""
        # A little before the hour too, so that a stale queue listing cannot revive a job.
        keep_from = top_of_hour(now) - OVERLAP_SECONDS
        polled = Span(max(keep_from, self._overlap.begin_poll(now, stored_to)), now)
        self._unread = spans.within([*self._unread, polled], keep_from, now)
        self._forget(keep_from, polled)
        recent = RecentRuns(polled=self._unread[-1])
        for span in reversed(self._unread):
            history = self._scheduler.packed_history
            for window, found in self._windows.read_history(span, history, newest_first=True):
                self._take(found, keep_from)
                recent.add_skips_of(found)
                self._unread = spans.without(self._unread, [window])
        if recent.skipped[UNREADABLE] and not self._runs:  # this must not pass for a quiet hour
            self._unread = [recent.polled]
            raise Unreadable(recent.first_problem)
        self._overlap.end_poll(clear_at)
        recent.records = [*self._runs.values(), *self._crowds.values()]
        recent.packs = [pack for pack in self._packs if pack.last_end >= recent.polled.start]
        return recent

    def _forget(self, keep_from: int, polled: Span) -> None:
        # A stub is about to be read again, and its whole record may have another key.
        self._runs = {
            key: job
            for key, job in self._runs.items()
            if (job.ended or 0) >= keep_from
            and not (job.provisional and (job.ended or 0) >= polled.start)
        }
        self._crowds = {k: crowd for k, crowd in self._crowds.items() if k.ended >= keep_from}
        self._packs = [pack for pack in self._packs if pack.last_end >= keep_from]

    def _take(self, found: Listing[Job], keep_from: int) -> None:
        for job in found.records:
            if (job.ended or 0) >= keep_from and (self._note(job) or job.run in self._runs):
                self._runs[job.run] = job
        joining: dict[Kind, list[str]] = defaultdict(list)
        for pack in packs_of(found):
            new = [job for job in pack.jobs() if (job.ended or 0) >= keep_from and self._note(job)]
            for job in new:
                joining[Kind.of(job)].append(job.run)
            if new:
                self._packs.append(pack if len(new) == pack.size else Pack.of(new))
        for kind, runs in joining.items():
            before = self._crowds[kind].runs if kind in self._crowds else frozenset()
            self._crowds[kind] = Crowd.of(kind, before.union(runs))

    def _note(self, job: Job) -> bool:
        """Whether it is new."""
        run, crowd = job.run, self._crowds.get(Kind.of(job)) if self._crowds else None
        is_new = run not in self._runs and not (crowd and run in crowd.runs)
        self._overlap.note(job, is_new)
        return is_new
