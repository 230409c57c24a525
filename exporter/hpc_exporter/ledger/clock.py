"""How far the wall clock can be believed: a restored VM or a bad time server may set it wrong.

A reading is believed once a later one agrees with it. After a leap, which looks just like a long
stop, the clock has to go on for a week first. So judge age by `trusted`, and date rows by `stamp`.
"""

import logging
import time
from itertools import pairwise
from typing import Annotated

import msgspec

from hpc_exporter.ledger import marks
from hpc_exporter.ledger.store import Database

log = logging.getLogger(__name__)

LEAP_SECONDS = 36 * 3600  # a daily `once` makes no leaps

_NOTED_EVERY_SECONDS = 3000  # an hourly `once` is noted each time
_PROOF_SECONDS = 7 * 86400
_MOST_PROOF_PER_READING = 86400

Moment = Annotated[int, msgspec.Meta(ge=-(1 << 40), le=1 << 40)]


class Readings(msgspec.Struct, forbid_unknown_fields=True):
    proven: Moment  # a later reading has agreed with it
    last: Moment  # the latest that made no leap
    doubted: list[Moment] = []  # those since a leap, rising

    @property
    def believed(self) -> int:
        """The latest reading that is borne out, or that only a leap has followed."""
        return self.last if self.doubted and self.proven else self.proven

    def note(self, now: int) -> None:
        if abs(now - self.last) <= LEAP_SECONDS:
            self.proven, self.last, self.doubted = self.last, now, []
            return
        self.doubted = [*(moment for moment in self.doubted if moment < now), now]
        steps = (min(b - a, _MOST_PROOF_PER_READING) for a, b in pairwise(self.doubted))
        if sum(steps) >= _PROOF_SECONDS:
            first, *rest = self.doubted
            self.proven, self.last, self.doubted = first, first, []
            for moment in rest:
                self.note(moment)


def trusted(db: Database, now: int) -> int:
    """Notes this reading, and returns a time that has surely come. It needs a writing transaction.

    That is an hour or two ago, or the `once` before this one; after a leap, the time before it.
    """
    stored = marks.load(db, "clock", Readings)
    clock = stored or _first_readings(db, now)
    had_leapt, before = bool(clock.doubted), (clock.doubted or [clock.last])[-1]
    if abs(now - before) >= _NOTED_EVERY_SECONDS:
        clock.note(now)
    elif stored:
        return min(now, clock.proven)
    if clock.doubted and not had_leapt:
        log.warning(
            "the clock says %s UTC, and last said %s; in case it is wrong, nothing in the ledger"
            " expires until it has gone on from here for a week",
            *map(date, (now, before)),
        )
    marks.save(db, "clock", clock)
    return min(now, clock.proven)


def stamp(db: Database, now: int) -> int:
    """The date for a row that expires: `now`, unless that is slow and would age it."""
    return max(now, readings(db, now).last)


def readings(db: Database, now: int) -> Readings:
    return marks.load(db, "clock", Readings) or _first_readings(db, now)


def date(moment: float) -> str:
    """In UTC."""
    return time.strftime("%F %T", time.gmtime(moment))


def _first_readings(db: Database, now: int) -> Readings:
    """A ledger of an earlier release knows when it was last used."""
    (used,) = db.execute("SELECT max(seen) FROM consumers WHERE seen < 1 << 40").fetchone()
    return Readings(0, now) if used in (None, now) else Readings(int(used), int(used))
