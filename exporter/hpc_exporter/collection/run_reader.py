"""The one reader of finished runs over a range of dates, for every report."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Job, Listing, Selection
from hpc_collectors.scheduler import BEFORE_HISTORY, Scheduler
from hpc_collectors.spans import Span
from hpc_collectors.windows import Windows
from hpc_exporter.ledger import clock, progress, runs
from hpc_exporter.ledger.progress import OVERLAP_SECONDS, Progress
from hpc_exporter.ledger.store import Ledger, LedgerError

GapKind = Literal["failed", "forgotten", "hidden", "unread", "damaged"]

_FORGOTTEN = f"{BEFORE_HISTORY}, and the ledger does not have them"
_UNREAD = "the ledger does not have them"
_LOST = "the ledger was damaged, and the scheduler has not given them again"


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
        start, end = map(clock.date, self[:2])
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
        hint: runs.Hint | None = None,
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
        self._hint = hint
        self._last_seq = 0
        self._given: list[Job] = []  # the ledger's latest runs, which ended in the same second

    def __iter__(self) -> Iterator[Job]:
        start = self._span.start
        now = int(time.time())
        self.gaps = []
        read = self._ledger_progress(now)
        # A run of the range may have ended at any time since.
        everything = [Span(start, now + 1)]
        lacking = spans.without(everything, read.settled() if read else [])
        gaps: list[Gap] = []
        # Where the ledger has read the history, only late records can be lacking, which is no gap.
        unknown = spans.within(
            read.missing(start, now) + read.holes if read else everything, start, now
        )
        try:
            yield from self._from_ledger(self._ledger) if read and self._ledger else ()
        except LedgerError as error:
            # Nothing can now tell the scheduler's runs from those before the break.
            self.ledger_problem, self._ledger = str(error), None
            summed = self._hint.summer.until if self._hint and self._hint.summer else 0
            rest = [Span(max([start, summed, *(job.ended or 0 for job in self._given)]), now + 1)]
            broken = spans.without(unknown, rest) + ([] if self._scheduler else rest)
            gaps += (Gap(*gap, str(error), "failed") for gap in broken)
            lacking = unknown = rest
        if self._scheduler is None:
            self.gaps = _apart(gaps + lacking_in_ledger(read, start, now))
            return
        try:
            yield from self._from_scheduler(self._scheduler, lacking)
        except (CollectionError, NotApplicable) as error:
            failed = spans.within(unknown, lacking[0].start, now)
            gaps += (Gap(*gap, str(error), "failed") for gap in failed)
        else:
            if unknown:
                gaps += self._not_shown(self._scheduler, unknown, read, now)
        # It may be set to keep more by now, or not admit to a purge; neither brings a run back.
        lasting = (gap for gap in (known_gaps(read) if read else ()) if gap.kind != "hidden")
        self.gaps = _apart([*gaps, *(_cut(gap, Span(start, now)) for gap in lasting)])

    def _from_ledger(self, ledger: Ledger) -> Iterator[Job]:
        stored = runs.overlapping(
            ledger,
            self._cluster,
            *self._span,
            self._selection,
            self._last_seq,
            self.problems,
            self._hint,
        )
        given, last, next_report = self._given, 0, 0
        for job in stored:
            if job.ended != last:
                last = job.ended or 0
                given.clear()
                if last >= next_report:
                    self._report_progress(last)
                    next_report = last + (self._span.end - self._span.start) // 100
            given.append(job)
            yield job

    def _not_shown(
        self, scheduler: Scheduler, asked: list[Span], read: Progress | None, now: int
    ) -> Iterator[Gap]:
        """What its answers lacked, as far as it will say."""
        with suppress(CollectionError):
            if (kept := scheduler.history_kept()) is not None:
                for gap in known_gaps(read) if read else ():
                    yield from (_cut(gap, part) for part in spans.within(asked, 0, now - kept))
                gone = spans.within(asked, 0, now - kept)
                yield from (Gap(*gap, _FORGOTTEN, "forgotten") for gap in gone)
        with suppress(CollectionError):
            hidden = scheduler.hidden_jobs("history")
            if hidden and self._selection.users != {hidden.seen_user}:
                shut = spans.within(asked, 0, _gaps_end(read, now))
                yield from (Gap(*gap, hidden.why, "hidden") for gap in shut)

    def _ledger_progress(self, now: int) -> Progress | None:
        if self._ledger:
            try:
                with self._ledger.transaction(write=False) as db:
                    self._last_seq = runs.last_seq(db)
                    read = progress.load(db, self._cluster)
                    if read and read.read_to > now + OVERLAP_SECONDS:
                        read.follow_clock(now, clock.readings(db, now).believed)
                    if read and self._scheduler:
                        read.follow_source(self._scheduler.history_source)
                    return read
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
            given = {job.run for job in self._given}
            return [job for job in jobs if job.run not in given]
        with self._ledger.transaction(write=False) as db:
            return [j for j in jobs if not runs.contains(db, self._cluster, j, self._last_seq)]

    def _report_progress(self, moment: int) -> None:
        start, end = self._span
        self.on_progress(min(1, (moment - start) / max(1, end - start)))


def known_gaps(read: Progress) -> list[Gap]:
    """The stretches that the ledger has read, and of which it yet lacks runs."""
    return _apart(
        [
            *(Gap(*gap, _FORGOTTEN, "forgotten") for gap in read.forgotten),
            *(
                Gap(*gap, f"when they were read, {read.hidden_why}", "hidden")
                for gap in read.hidden
            ),
            *(Gap(*gap, _LOST, "damaged") for gap in read.lost),
        ]
    )


def lacking_in_ledger(read: Progress | None, start: int, now: int) -> list[Gap]:
    missing = read.missing(start, _gaps_end(read, now)) if read else [Span(start, now)]
    known = (_cut(gap, Span(start, now)) for gap in (known_gaps(read) if read else ()))
    return _apart([*known, *(Gap(*gap, _UNREAD, "unread") for gap in missing)])


def _gaps_end(read: Progress | None, now: int) -> int:
    """The minutes since the last poll are no gap."""
    return min(now, read.read_to) if read and now - read.read_to <= OVERLAP_SECONDS else now


def _cut(gap: Gap, span: Span) -> Gap:
    return gap._replace(start=max(gap.start, span.start), end=min(gap.end, span.end))


def _apart(gaps: list[Gap]) -> list[Gap]:
    """In order, with each moment under the first cause that is given for it."""
    causes: dict[tuple[str, GapKind], list[Span]] = {}
    named: list[Span] = []
    for start, end, cause, kind in gaps:
        new = spans.without([Span(start, end)], named)
        causes[cause, kind] = spans.joined(causes.get((cause, kind), []), new)
        named = spans.joined(named, new)
    return sorted(Gap(*span, *why) for why, some in causes.items() for span in some)
