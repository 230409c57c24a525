"""Which parts of a cluster's history have been read into the ledger. All times are ends of runs."""

import logging
from contextlib import suppress
from typing import Annotated

import msgspec

from hpc_collectors import spans
from hpc_collectors.spans import Span
from hpc_collectors.windows import FIRST_WIDTH, NARROWEST, WIDEST
from hpc_exporter.ledger.clock import LEAP_SECONDS, Moment
from hpc_exporter.ledger.store import Database

log = logging.getLogger(__name__)

OVERLAP_SECONDS = 900  # each poll starts this long before the last one ended
SWEEP_EVERY_SECONDS = 6 * 3600
SWEEP_REACH_SECONDS = 86400
LONGEST_BACKLOG_SECONDS = 7 * 86400

_DAY = 86400
_STRETCHES = ("unread", "reread", "failed", "forgotten", "hidden", "lost", "unchecked", "refill")


class Progress(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The ledger holds the runs from `kept_from` to `read_to`, but for `unread` and `holes`."""

    kept_from: Moment
    read_to: Moment
    clear_at: Moment  # when the scheduler last said that it holds no record back
    swept_at: Moment  # when the previous day was last put down to be read again
    unread: list[Span] = []
    reread: list[Span] = []  # read already, but late records may have come since
    failed: list[Span] = []  # got no answer, and so wait until the rest is read
    forgotten: list[Span] = []  # read only after the scheduler had dropped its records
    stubs: dict[str, int] = {}  # runs whose record is not yet whole, and when each was first seen
    width: Annotated[int, msgspec.Meta(ge=NARROWEST, le=WIDEST)] = FIRST_WIDTH  # of windows
    # Format 2 ends here.
    hidden: list[Span] = []  # read without the right to see everybody's jobs
    hidden_why: str = ""
    lost: list[Span] = []  # had runs that were counted, and then lost to damage
    unchecked: list[Span] = []  # read while the scheduler would not say what it keeps or hides
    refill: list[Span] = []  # to be read again at leisure, for endings and runs that were hidden
    checks_rights: bool = False  # False in what an earlier release wrote
    remembered_from: Moment = 0  # where the scheduler's own history began, at the last poll
    swept_before: Moment | None = None  # the `swept_at` before this one
    ahead_to: Moment = 0  # how far it had read when the clock was set back
    dropped_to: Moment = 0  # runs before this may have been counted, and are no longer stored
    knows_its_past: bool = False  # no run before a consumer's start, but those, was ever counted
    counts_from: dict[str, Moment] = {}  # how far back each consumer is to count
    source: str = ""  # the `history_source` that was last read

    @classmethod
    def at(cls, now: int) -> "Progress":
        return cls(kept_from=now, read_to=now, clear_at=now, swept_at=now, checks_rights=True)

    def extend(self, start: int, end: int) -> None:
        """Takes in this stretch; the part of it that is new has yet to be read."""
        known_to = max(self.kept_from, self.read_to, self.ahead_to)
        self.unread = spans.joined(self.unread, [Span(start, self.kept_from), Span(known_to, end)])
        self.read_again(self.read_to, min(end, known_to))
        self.kept_from, self.read_to = min(self.kept_from, start), max(self.read_to, end)

    def drop_before(self, cutoff: int) -> None:
        self.kept_from, self.dropped_to = max(self.kept_from, cutoff), max(self.dropped_to, cutoff)
        self._narrow(max(self.read_to, self.ahead_to))

    def follow_clock(self, now: int, believed: int) -> None:
        """If the clock was set back, either it is slow now or it was fast after `believed`.

        So what was read until then stands, and any later time is read again, as it comes.
        """
        if self.read_to > now + OVERLAP_SECONDS:
            self.ahead_to = max(self.ahead_to, self.read_to)
            self.read_to = min(now, max(self.kept_from, believed))
            self.read_again(self.read_to - LEAP_SECONDS, self.read_to)
        self.read_to, self.ahead_to = min(self.read_to, now), min(self.ahead_to, believed)
        self.clear_at, self.swept_at = min(self.clear_at, now), min(self.swept_at, now)
        self._narrow(max(self.read_to, self.ahead_to))

    def follow_source(self, source: str) -> None:
        """A fuller source has runs that the last one had lost, wherever that was read."""
        if source and source != self.source:
            self.read_again(self.kept_from, self.read_to)
            # Whether this one has forgotten them too shows when they are read.
            self.unread, self.forgotten = spans.joined(self.unread, self.forgotten), []
        self.source = source

    def plan_rereading(self, now: int, clear_at: int | None) -> None:
        """Looks for late records: after a backlog in the scheduler, and every few hours anyway."""
        next_poll = self.read_to - OVERLAP_SECONDS
        self.clear_at = max(self.clear_at, now - LONGEST_BACKLOG_SECONDS)
        if clear_at is not None and clear_at > self.clear_at:
            if self.clear_at < next_poll:
                self.read_again(self.clear_at - OVERLAP_SECONDS, next_poll)
            self.clear_at = clear_at
        if now - self.swept_at >= SWEEP_EVERY_SECONDS:
            self.read_again(self._sweep_from, next_poll)
            self.swept_before, self.swept_at = self.swept_at, now

    def read_again(self, start: int, end: int) -> None:
        self.reread = spans.joined(self.reread, [Span(max(start, self.kept_from), end)])

    def mark_read(self, window: Span) -> None:
        self.unread, self.reread, self.failed, self.refill = (
            spans.without(some, [window])
            for some in (self.unread, self.reread, self.failed, self.refill)
        )

    def to_read(self) -> list[Span]:
        """The most urgent first: the newest of what was never read."""
        unread = spans.without(self.unread, self.failed)
        reread = spans.without(self.reread, self.unread + self.failed)
        lists = (
            spans.within(s, self.kept_from, self.read_to) for s in (unread, reread, self.failed)
        )
        return [span for some in lists for span in reversed(some)]

    def missing(self, start: int, now: int) -> list[Span]:
        """The parts since `start` that have never been read."""
        outside = [Span(start, self.kept_from), Span(self.read_to, now)]
        return spans.within(self.unread + outside, start, now)

    @property
    def holes(self) -> list[Span]:
        """The parts that were read, and yet lack runs."""
        return spans.joined(self.forgotten, self.hidden, self.lost)

    def settled(self) -> list[Span]:
        """The parts in which the scheduler has no run that the ledger lacks."""
        held = Span(self.kept_from, min(self.clear_at, self.read_to - OVERLAP_SECONDS))
        return spans.without([held], self.unread + self.reread + self.holes)

    @property
    def needed_from(self) -> int:
        """The runs since then may be read again, and must be kept to be told from new ones."""
        return min(
            self.clear_at - OVERLAP_SECONDS,
            self._sweep_from,
            *(span.start for span in self.unread[:1] + self.reread[:1]),
        )

    @property
    def _sweep_from(self) -> int:
        """Two sweeps back, since the clock may have been ahead at the last, and never step back."""
        return min(self.swept_at - SWEEP_REACH_SECONDS, self.swept_before or self.swept_at)

    def _narrow(self, end: int) -> None:
        for name in _STRETCHES:
            setattr(self, name, spans.within(getattr(self, name), self.kept_from, end))


_decode = msgspec.json.Decoder(Progress).decode


def load(db: Database, cluster: str) -> Progress | None:
    """If its row is damaged or gone, it is worked out from the stored runs."""
    if (read := _stored(db, cluster)) or (read := _from_runs(db, cluster)) is None:
        return read
    log.warning(
        "%s: the ledger's record of what has been read is damaged; its runs are whole, and the"
        " scheduler's history is read again",
        cluster,
    )
    return read


def save(db: Database, cluster: str, progress: Progress) -> None:
    marks = msgspec.json.encode(progress)
    db.execute("INSERT OR REPLACE INTO progress VALUES (?, ?)", (cluster, marks))


def first_end(db: Database, cluster: str, since: int = 0) -> int | None:
    """Of the stored runs."""
    query = "SELECT min(ended) FROM runs WHERE cluster = ? AND ended >= ? AND ended < 1 << 40"
    (end,) = db.execute(query, (cluster, since)).fetchone()
    return None if end is None else int(end)


def first_end_after(db: Database, cluster: str, seq: int) -> int | None:
    """Of the runs that were stored after this one."""
    query = "SELECT min(ended) FROM runs NOT INDEXED WHERE seq > ? AND cluster = ?"
    end: int | None = db.execute(f"{query} AND ended < 1 << 40", (seq, cluster)).fetchone()[0]
    return end


def _stored(db: Database, cluster: str) -> Progress | None:
    query = "SELECT CAST(marks AS BLOB) FROM progress WHERE cluster = ?"
    for (marks,) in db.execute(query, (cluster,)).fetchall():
        with suppress(ValueError):
            return _decode(marks or b"")
    return None


def _from_runs(db: Database, cluster: str) -> Progress | None:
    """A day in which no run ended may never have been read; any other is read again at leisure."""
    if (end := first_end(db, cluster)) is None:
        return None
    read = Progress.at(end)
    while (later := first_end(db, cluster, end + 3600)) is not None:
        if later - end > _DAY:
            read.unread.append(Span(end, later))
        end = later
    read.read_to = read.clear_at = read.swept_at = end
    read.checks_rights = False
    return read
