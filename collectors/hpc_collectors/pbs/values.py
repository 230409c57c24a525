"""Single values as PBS writes them. Anything else raises ValueError."""

import re
import sys
from datetime import date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from hpc_collectors.units import parse_clock, parse_count, parse_size

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_UNIX_DAY = date(1970, 1, 1).toordinal()
_SLOTS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
_LATEST_MOMENT = 1 << 33
_NUMBER = re.compile(r"\d{1,18}(?:\.\d{1,18})?", re.ASCII)
_RESERVATION_QUEUE = re.compile(r"[RSM]\d+")  # advance, standing and maintenance
RESERVED_QUEUE = "reservation"  # the label of all their queues, which come and go


def moment(text: str, zone: ZoneInfo | None = None) -> int:
    """Epoch seconds, or `Tue Apr  9 15:01:47 2013` in the zone, which is UTC if none is given."""
    if len(text) == 24:
        epoch = _midnight(text[4:10], text[20:]) + _hour_and_minute(text[11:16]) + int(text[17:19])
        if zone and 0 <= epoch < _LATEST_MOMENT:
            epoch -= _utc_offset(epoch // 900, zone)
    else:
        epoch = parse_count(text)
    if not 0 <= epoch < _LATEST_MOMENT:
        raise ValueError(f"{text!r} is not a plausible time")
    return epoch


@lru_cache(maxsize=4096)
def _utc_offset(quarter_hours: int, zone: ZoneInfo) -> int:
    offset = zone.utcoffset(datetime(1970, 1, 1) + timedelta(minutes=15 * quarter_hours))
    return int(offset.total_seconds()) if offset else 0


@lru_cache(maxsize=1024)
def _midnight(day: str, year: str) -> int:
    if day[:3] not in _MONTHS:
        raise ValueError(f"{day!r} is not a date")
    return (
        date(int(year), _MONTHS.index(day[:3]) + 1, int(day[3:])).toordinal() - _UNIX_DAY
    ) * 86400


@lru_cache(maxsize=2048)
def _hour_and_minute(text: str) -> int:
    return duration(text + ":00")


@lru_cache(maxsize=4096)
def duration(text: str) -> int:
    return int(parse_clock(text)) if ":" in text else parse_count(text)


size = lru_cache(maxsize=4096)(parse_size)
count = lru_cache(maxsize=1024)(parse_count)


def amount(text: str) -> float:
    """The value of any resource that can be counted: a number, a size or a duration."""
    if _NUMBER.fullmatch(text):
        return float(text)
    return duration(text) if ":" in text else size(text)


def size_text(size_bytes: int) -> str:
    """As qsub takes it: whole units, rounded up to a megabyte."""
    megabytes = -(-size_bytes >> 20)
    return f"{megabytes}mb" if megabytes % 1024 else f"{megabytes >> 10}gb"


def clock_text(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def is_named_as_reservation(queue: str) -> bool:
    """PBS makes a queue for each reservation, and names it after that. A site's may look alike."""
    return bool(_RESERVATION_QUEUE.fullmatch(queue))


@lru_cache(maxsize=1024)
def queue_name(name: str) -> str:
    """Sites such as NCI route `normal` to `normal-exec`; users and price lists know one queue."""
    return sys.intern(name.removesuffix("-exec") or name)


def slots(text: str) -> int:
    """How many slots Torque means by `0,2-4`."""
    total = 0
    for part in text.split(","):
        if not (match := _SLOTS.fullmatch(part.strip())):
            raise ValueError(f"{text!r} is not a list of slots")
        total += abs(int(match[2] or match[1]) - int(match[1])) + 1
    return total
