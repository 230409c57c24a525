"""The one reader of finished runs over a range of dates, for every report."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Job, Listing, Selection
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.spans import Span
from hpc_collectors.windows import Windows
from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.progress import OVERLAP_SECONDS, Progress
from hpc_exporter.ledger.store import Ledger, LedgerError

GapKind = Literal["failed", "forgotten", "hidden", "unread", "damaged"]

_FORGOTTEN = "the scheduler no longer keeps them, and the ledger does not have them"


class Gap(NamedTuple):
    """Runs that ended in this stretch are missing, or some of them."""

    start: int
    end: int
    cause: str
    kind: GapKind

    @property
    def is_failure(self) -> bool:
        return self.kind == "failed"

    def __str__(self) -> str:
        start, end = (time.strftime("%F %T", time.gmtime(moment)) for moment in self[:2])
        return f"jobs that ended from {start} to {end} UTC may be missing: {self.cause}"


class RunReader:
    """The finished runs that ended at `start` or later and began before `end`, as a stream.

    They come from the ledger as far as that is readable and has them, and else from the scheduler,
    in no set order. A run that never started begins when it ends. After the last run, `gaps` says
    what neither had, and `problems` counts the records that could not be read. Without a
    scheduler only the ledger is read.
    """

    def __init__(
        self,
        cluster: str,
        scheduler: Scheduler | None,
        ledger: Ledger | None,
        span: Span,
        selection: Selection,
    ) -> None:
        self.gaps: list[Gap] = []
        self.problems: Listing[Job] = Listing()
        self.ledger_problem = ""  # why a ledger that is there was not used
        self.on_progress: Callable[[float], None] = lambda fraction: None
        self._cluster = cluster
        self._scheduler = scheduler
        self._ledger = ledger if ledger and ledger.is_readable else None
        self._span = span
        self._selection = selection
        self._last_seq = 0

    def __iter__(self) -> Iterator[Job]:
        start, end = self._span
        now = int(time.time())
        self.gaps = []
        read = self._ledger_progress()
        # A run of the range may have ended at any time since.
        everything = [Span(start, now + 1)]
        lacking = spans.without(everything, read.settled() if read else [])
        if read and self._ledger:
            stored = runs.overlapping(
                self._ledger,
                self._cluster,
                start,
                end,
                self._selection,
                self._last_seq,
                self.problems,
            )
            for number, job in enumerate(stored):
                if number % 1000 == 0:
                    self._report_progress(job.ended or start)
                yield job
        if self._scheduler is None:
            self.gaps = _lacking_in_ledger(read, start, now)
            return
        # Where the ledger has read the history, only late records can be lacking, which is no gap.
        unknown = spans.within(
            read.missing(start, now) + read.forgotten if read else everything, start, now
        )
        try:
            yield from self._from_scheduler(self._scheduler, lacking)
        except (CollectionError, NotApplicable) as error:
            for gap in spans.within(unknown, lacking[0].start, now):
                self.gaps.append(Gap(*gap, str(error), "failed"))
        with suppress(CollectionError):  # then it is not known to have forgotten any
            if unknown and not self.gaps and (kept := self._scheduler.history_kept()) is not None:
                gone = spans.within(unknown, 0, now - kept)
                self.gaps += (Gap(*gap, _FORGOTTEN, "forgotten") for gap in gone)

    def _ledger_progress(self) -> Progress | None:
        if self._ledger:
            try:
                with self._ledger.transaction(write=False) as db:
                    self._last_seq = runs.last_seq(db)
                    return progress.load(db, self._cluster)
            except LedgerError as error:
                self.ledger_problem, self._ledger = str(error), None
        return None

    def _from_scheduler(self, scheduler: Scheduler, lacking: list[Span]) -> Iterator[Job]:
        """Takes from `lacking` what it has read, so that a failure leaves the rest there."""
        end, windows = self._span.end, Windows()
        history = partial(scheduler.history_of, selection=self._selection)

        def read(parts: list[Span]) -> Iterator[Job]:
            for part in parts:
                for window, found in windows.read_history(part, history):
                    yield from self._new(found, [window])
                    lacking[:] = spans.without(lacking, [window])
                    self._report_progress(window.end)

        # A range that ends now needs no question of its own for the last few seconds.
        is_recent = lacking[-1].end - end < windows.width
        yield from read(lacking[:] if is_recent else spans.within(lacking, 0, end))
        if lacking and (found := scheduler.history_across(end, self._selection)):
            yield from self._new(found, lacking)
        else:
            yield from read(lacking[:])

    def _new(self, found: Listing[Job], ends: list[Span]) -> list[Job]:
        """Those of the range that ended within `ends`, and that the ledger has not given."""
        self.problems.add_skips_of(found)
        jobs = [
            job
            for job in found.records
            if job.ended is not None
            and any(start <= job.ended < end for start, end in ends)
            and (job.ended if job.started is None else job.started) < self._span.end
            and self._selection.matches(job)
        ]
        if not jobs or not self._ledger:
            return jobs
        with self._ledger.transaction(write=False) as db:
            return [j for j in jobs if not runs.contains(db, self._cluster, j, self._last_seq)]

    def _report_progress(self, moment: int) -> None:
        start, end = self._span
        self.on_progress(min(1, (moment - start) / max(1, end - start)))


def _lacking_in_ledger(read: Progress | None, start: int, now: int) -> list[Gap]:
    unread = "the ledger does not have them"
    if read is None:
        return [Gap(start, now, unread, "unread")] if start < now else []
    # The minutes since the last poll are no gap.
    missing = read.missing(start, now if now - read.read_to > OVERLAP_SECONDS else read.read_to)
    gaps = [Gap(*gap, unread, "unread") for gap in missing]
    gaps += (Gap(*gap, _FORGOTTEN, "forgotten") for gap in spans.within(read.forgotten, start, now))
    return sorted(gaps)
