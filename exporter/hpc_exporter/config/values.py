"""Values that the config spells as text: durations, sizes, addresses and time zones."""

import re
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from hpc_collectors.units import parse_size

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|[smhdw]) ?"
_LONGEST_DURATION = 3650 * 86400


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, value: object) -> "Duration":
        text = value.strip().lower() if isinstance(value, str) else ""
        if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
            raise ValueError(
                f"expected a duration with a unit, such as 30s, 5m or 1h30m, got {_shown(value)}"
            )
        parts = re.findall(_DURATION_PART, text)
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
        if seconds > _LONGEST_DURATION:
            raise ValueError(f"expected a duration of at most 3650d, got {_shown(value)}")
        return cls(seconds)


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
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return f"the bare number {value}" if is_number else f"{value!r:.60}"
