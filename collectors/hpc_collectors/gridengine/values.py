"""Amounts, times and task ranges as Grid Engine writes them. Anything else raises ValueError."""

import math
import re
from datetime import datetime, timezone

from hpc_collectors.units import parse_count

# What follows the number in brackets names the devices of a resource map.
_AMOUNT = re.compile(r"(\d{1,19}(?:\.\d*)?|\.\d+)([kKmMgGtT]?)(?:\(.*)?", re.ASCII)
_SCALES = {"": 1} | {
    letter: base**power
    for base, letters in ((1000, "kmgt"), (1024, "KMGT"))
    for power, letter in enumerate(letters, 1)
}
_CLOCK = re.compile(r"(?:(\d{1,9}):)??(\d{0,9}):(\d{0,9}):(\d{0,9})(?:\.\d*)?", re.ASCII)
_WORDS = {"infinity": math.inf, "true": 1, "false": 0, "none": 0}
_RANGE = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::(\d{1,10}))?)?", re.ASCII)
_LARGEST = 1 << 62
_LARGEST_SECONDS = 10**11


def amount(text: str) -> float:
    """A count, bytes or seconds: `2`, `1.5G`, `500m` (millions), `1:00:00` or `INFINITY`."""
    if match := _AMOUNT.fullmatch(text):
        return float(match[1]) * _SCALES[match[2]]
    if match := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    raise ValueError(f"{text[:40]!r} is not an amount")


def finite(text: str | None) -> float | None:
    """None for an amount that is missing, unlimited or unreadable: users type these freely."""
    try:
        value = amount(text or "")
    except ValueError:
        return None
    return value if value < _LARGEST else None


def moment(text: str) -> int:
    """A date as a tool prints it under TZ=UTC; newer releases add fractions of a second."""
    return int(datetime.fromisoformat(text[:19]).replace(tzinfo=timezone.utc).timestamp())


def epoch(number: int) -> int:
    """Seconds, from seconds, Altair's milliseconds or Open Cluster Scheduler's microseconds."""
    while number >= _LARGEST_SECONDS:
        number //= 1000
    return number


def epoch_in(text: str) -> int:
    return epoch(parse_count(text)) if text.isdecimal() else moment(text)


def tasks(text: str) -> list[range]:
    """The task numbers in `7,9,17-99:2`."""
    ranges = []
    for part in text.split(","):
        if not (match := _RANGE.fullmatch(part)):
            raise ValueError(f"{text[:40]!r} is not a range of tasks")
        first, last, step = match.groups()
        ranges.append(range(int(first), int(last or first) + 1, int(step or 1)))
    return ranges
