"""Which parts of a cluster's history have been read into the ledger. All times are ends of runs."""

import msgspec

from hpc_collectors import spans
from hpc_collectors.spans import Span
from hpc_collectors.windows import FIRST_WIDTH
from hpc_exporter.ledger.store import Database

OVERLAP_SECONDS = 900  # each poll starts this long before the last one ended
SWEEP_EVERY_SECONDS = 6 * 3600
SWEEP_REACH_SECONDS = 86400
LONGEST_BACKLOG_SECONDS = 7 * 86400


class Progress(msgspec.Struct, kw_only=True):
    """The ledger holds the runs from `kept_from` to `read_to`, but for `unread` and `forgotten`."""

    kept_from: int
    read_to: int
    clear_at: int  # when the scheduler last said that it holds no record back
    swept_at: int  # when the previous day was last put down to be read again
    unread: list[Span] = []
    reread: list[Span] = []  # read already, but late records may have come since
    failed: list[Span] = []  # got no answer, and so wait until the rest is read
    forgotten: list[Span] = []  # read only after the scheduler had dropped its records
    stubs: dict[str, int] = {}  # runs whose record is not yet whole, and when each was first seen
    width: int = FIRST_WIDTH  # of the windows that the scheduler answers

    @classmethod
    def at(cls, now: int) -> "Progress":
        return cls(kept_from=now, read_to=now, clear_at=now, swept_at=now)

    def extend(self, start: int, end: int) -> None:
        """Takes in this stretch; the part of it that is new has yet to be read."""
        new = [Span(start, self.kept_from), Span(self.read_to, end)]
        self.unread = spans.joined(self.unread, new)
        self.kept_from, self.read_to = min(self.kept_from, start), max(self.read_to, end)

    def narrow(self, start: int, end: int) -> None:
        """Gives up all that lies outside this stretch."""
        self.kept_from, self.read_to = max(self.kept_from, start), min(self.read_to, end)
        self.unread, self.reread, self.failed, self.forgotten = (
            spans.within(some, self.kept_from, self.read_to)
            for some in (self.unread, self.reread, self.failed, self.forgotten)
        )

    def follow_clock(self, now: int) -> None:
        """If the clock was set back, the times after it will come again."""
        if self.read_to > now:
            self.kept_from = min(self.kept_from, now)
            self.clear_at, self.swept_at = min(self.clear_at, now), min(self.swept_at, now)
            self.narrow(self.kept_from, now)

    def plan_rereading(self, now: int, clear_at: int | None) -> None:
        """Looks for late records: after a backlog in the scheduler, and every few hours anyway."""
        next_poll = self.read_to - OVERLAP_SECONDS
        self.clear_at = max(self.clear_at, now - LONGEST_BACKLOG_SECONDS)
        if clear_at is not None and clear_at > self.clear_at:
            if self.clear_at < next_poll:
                self.read_again(self.clear_at - OVERLAP_SECONDS, next_poll)
            self.clear_at = clear_at
        if now - self.swept_at >= SWEEP_EVERY_SECONDS:
            self.read_again(self.swept_at - SWEEP_REACH_SECONDS, next_poll)
            self.swept_at = now

    def read_again(self, start: int, end: int) -> None:
        self.reread = spans.joined(self.reread, [Span(max(start, self.kept_from), end)])

    def mark_read(self, window: Span, remembered_from: int) -> None:
        """`remembered_from` is where the scheduler's own history begins."""
        too_late = spans.within(self.unread, window.start, min(window.end, remembered_from))
        self.forgotten = spans.joined(self.forgotten, too_late)
        self.unread, self.reread, self.failed = (
            spans.without(some, [window]) for some in (self.unread, self.reread, self.failed)
        )

    def to_read(self) -> list[Span]:
        """The most urgent first: the newest of what was never read."""
        unread = spans.without(self.unread, self.failed)
        reread = spans.without(self.reread, self.unread + self.failed)
        return [*reversed(unread), *reversed(reread), *reversed(self.failed)]

    def missing(self, start: int, now: int) -> list[Span]:
        """The parts since `start` that have never been read."""
        outside = [Span(start, self.kept_from), Span(self.read_to, now)]
        return spans.within(self.unread + outside, start, now)

    def settled(self) -> list[Span]:
        """The parts in which the scheduler has no run that the ledger lacks."""
        held = Span(self.kept_from, min(self.clear_at, self.read_to - OVERLAP_SECONDS))
        return spans.without([held], self.unread + self.reread + self.forgotten)

    @property
    def needed_from(self) -> int:
        """The runs since then may be read again, and must be kept to be told from new ones."""
        return min(
            self.clear_at - OVERLAP_SECONDS,
            self.swept_at - SWEEP_REACH_SECONDS,
            *(span.start for span in self.unread[:1] + self.reread[:1]),
        )


_decode = msgspec.json.Decoder(Progress).decode


def load(db: Database, cluster: str) -> Progress | None:
    row = db.execute("SELECT marks FROM progress WHERE cluster = ?", (cluster,)).fetchone()
    return _decode(row[0]) if row else None


def load_all(db: Database) -> dict[str, Progress]:
    return {cluster: _decode(marks) for cluster, marks in db.execute("SELECT * FROM progress")}


def save(db: Database, cluster: str, progress: Progress) -> None:
    marks = msgspec.json.encode(progress)
    db.execute("INSERT OR REPLACE INTO progress VALUES (?, ?)", (cluster, marks))
