"""How far back a poll of the history reaches, to find the records that came late."""

from collections import Counter
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_exporter.ledger.progress import OVERLAP_SECONDS

_BURST_RUNS = 1000  # in one minute
_SETTLING_SECONDS = 60  # a record may be this late, though the scheduler tells of no backlog
_STUB_SECONDS = 300  # an older stub is left to the ledger's writer


class _Burst(NamedTuple):
    end: int
    whole_at: int  # the poll that found nothing new in it


class Overlap:
    """A quarter of an hour, but not into a burst of runs that is whole and stored."""

    def __init__(self) -> None:
        self._before = self._now = 0  # the times of the last poll, and of this one
        self._earliest = 0
        self._burst: _Burst | None = None  # whole, and not yet known to be stored
        self._ends: Counter[int] = Counter()  # of this poll's runs
        self._first_new = 0

    def begin_poll(self, now: int, stored_to: int) -> int:
        """Where it starts. `stored_to` is the time of the last poll that the ledger has taken."""
        if now < self._now:  # the clock was set back
            self._burst, self._earliest = None, 0
        elif self._burst and self._burst.whole_at <= stored_to <= now:
            self._earliest, self._burst = self._burst.end, None
        start = max(min(self._now, now) - OVERLAP_SECONDS, self._earliest)
        self._before, self._now = self._now, now
        self._ends, self._first_new = Counter(), now
        return start

    def note(self, job: Job, is_new: bool) -> None:
        ended = job.ended or 0
        self._ends[ended] += 1
        if is_new and not (job.provisional and ended < self._now - _STUB_SECONDS):
            # Where one record was late, more may follow.
            self._first_new = min(self._first_new, ended - 60 * (ended < self._before))
            self._earliest = min(self._earliest, ended)
            if self._burst and ended < self._burst.end:
                self._burst = None

    def end_poll(self, clear_at: int | None) -> None:
        """`clear_at` is when the scheduler last had no records on their way, if that is known."""
        whole_to = min(self._first_new, self._now - _SETTLING_SECONDS, clear_at or 0)
        whole = [end for end in self._ends if self._earliest <= end < whole_to]
        by_minute: Counter[int] = Counter()
        for end in whole:
            by_minute[end // 60] += self._ends[end]
        if crowded := [end for end in whole if by_minute[end // 60] >= _BURST_RUNS]:
            self._burst = self._burst or _Burst(max(crowded) + 1, self._now)
