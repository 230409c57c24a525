"""Values that the config spells as text: durations, sizes, numbers, addresses and the like."""

import re
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from hpc_collectors.units import parse_size

LONGEST_DURATION = "10y"
NO_COMMAS = "a comma could mark a fraction or thousands: write 1.5 or 1500"

_DAY = 86400
# A month and a year are as long as they can be, so that `keep_runs: 1y` always holds a whole one.
_UNIT_SECONDS = {
    name: seconds
    for names, seconds in {
        "ms": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": _DAY,
        "w week weeks": 7 * _DAY,
        "mo month months": 31 * _DAY,
        "y yr year years": 366 * _DAY,
    }.items()
    for name in names.split()
}
_DURATION_PART = rf"(\d{{1,9}}(?:\.\d{{1,9}})?) ?({'|'.join(_UNIT_SECONDS)})(?![a-z]) ?"


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, value: object) -> "Duration":
        text = value.strip().lower() if isinstance(value, str) else ""
        if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
            raise ValueError(
                f"expected a duration with a unit, such as 30s, 1h30m or 6mo, got {_shown(value)}"
            )
        if (seconds := _seconds(text)) > _seconds(LONGEST_DURATION):
            raise ValueError(
                f"expected a duration of at most {LONGEST_DURATION}, got {_shown(value)}"
            )
        return cls(seconds)


def _seconds(text: str) -> float:
    return sum(float(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(_DURATION_PART, text))


class Period(Duration):
    """A duration that must not be zero."""

    @classmethod
    def parse(cls, value: object) -> "Period":
        if (seconds := Duration.parse(value)) < 0.01:
            raise ValueError(f"expected a duration of at least 10ms, got {_shown(value)}")
        return cls(seconds)


class Size(int):
    """Bytes. GB and GiB are the same, as they are to the schedulers."""

    @classmethod
    def parse(cls, value: object) -> "Size":
        try:
            size = parse_size(value.strip(), bare_unit=0) if isinstance(value, str) else 0
        except ValueError:
            size = 0
        if not size:
            raise ValueError(f"expected a size with a unit, such as 2GiB, got {_shown(value)}")
        return cls(size)


class Address(str):
    """`host:port`, `[::1]:port`, or `:port` for every interface."""

    @classmethod
    def parse(cls, value: object) -> "Address":
        match = re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]*):(\d{1,5})", str(value).strip(), re.ASCII)
        if not match or int(match[2]) > 65535:
            raise ValueError(f'expected an address such as "localhost:10342", got {_shown(value)}')
        return cls(match[0])

    @property
    def host(self) -> str:
        return self.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.rpartition(":")[2])


class Pattern(str):
    """A regular expression."""

    @classmethod
    def parse(cls, value: object) -> "Pattern":
        if not isinstance(value, str) or not value:
            raise ValueError(f'expected a regular expression such as "^maint", got {value!r:.60}')
        try:
            re.compile(value)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{value!r:.60} is no regular expression: {error}") from None
        return cls(value)


def parse_number(text: str) -> float:
    """Whatever YAML or Python take for one, but that a leading zero changes nothing."""
    digits = text.replace("_", "")
    if re.fullmatch(r"\+?\d+(:\d\d?)+(\.\d*)?", digits):  # YAML counts in base 60
        return sum(float(n) * 60.0**i for i, n in enumerate(reversed(digits.split(":"))))
    return float(int(digits, 0) if re.match(r"[+-]?0[xb]", digits) else digits)


def parse_zone(value: object) -> tzinfo:
    try:
        return ZoneInfo(str(value).strip())
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"expected a time zone such as Europe/Paris, got {_shown(value)}"
        ) from None


def decode(kind: Any, value: object) -> object:
    """msgspec's hook for the types above."""
    return parse_zone(value) if kind is tzinfo else kind.parse(value)


def _shown(value: object) -> str:
    if re.fullmatch(r"[\d.]+", str(value)):
        return f"the bare number {value}"
    return f"{value!r:.60}" + (f"; {NO_COMMAS}" if re.search(r"\d,\d", str(value)) else "")
