"""Sizes and durations as the schedulers write them. Anything else raises ValueError."""

import re
import time

_SIZE = re.compile(r"(\d{1,24}(?:\.\d{1,9})?) ?(?:([kmgtp])i?)?([bw])?", re.ASCII | re.IGNORECASE)
_CLOCK = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d{1,2}(?:\.\d{1,9})?)", re.ASCII)
_WORD_BYTES = 8
# Each listing has the times of every running job, and a look-up is quicker than the pattern.
_WITHIN_AN_HOUR = {f":{n // 60:02}:{n % 60:02}": float(n) for n in range(3600)}


def parse_size(text: str, bare_unit: int = 1) -> int:
    """Bytes in `62.50G`, `7480kb`, `100mw` or `2GiB`; every prefix is a power of 1024."""
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a size")
    number, prefix, unit = match.groups()
    if prefix:
        scale = 1 << 10 * ("kmgtp".index(prefix.lower()) + 1)
    else:
        scale = 1 if unit else bare_unit
    if unit in ("w", "W"):
        scale *= _WORD_BYTES
    return round(float(number) * scale) if "." in number else int(number) * scale


def parse_clock(text: str) -> float:
    """Seconds in `[D-][H:]M:S[.mmm]`. Hours are unbounded; two fields are minutes and seconds."""
    hours, rest = text[:-6], _WITHIN_AN_HOUR.get(text[-6:])
    if rest is not None and len(hours) < 10 and hours.isascii() and hours.isdecimal():
        return int(hours) * 3600 + rest
    match = _CLOCK.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a duration")
    days, hours, minutes, seconds = match.groups("0")
    return int(days) * 86400 + int(hours) * 3600 + int(minutes) * 60 + float(seconds)


def parse_count(text: str) -> int:
    """A whole number that is not negative, and small enough to sum and store."""
    if not (text.isdecimal() and len(text) < 19):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def clock_text(seconds: int) -> str:
    """`H:MM:SS`, as Grid Engine and OAR take a time limit."""
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def local_time(moment: float) -> str:
    """To the minute, as `why` and `nodes` print it."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
