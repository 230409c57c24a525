"""Values that can be read, but whose writer may have meant something else.

They cannot be errors, since a daemon may be running on them. So each is named, and is taken as the
reading that does least harm.
"""

import re
from typing import NamedTuple

from hpc_exporter.config import values
from hpc_exporter.config.values import LONGEST_DURATION, Duration, Size

# The keys that delete runs, each with a value that deletes none.
_DELETING = {"keep_runs": LONGEST_DURATION, "max_ledger_size": "1024PiB"}
_MAIL_PERIODS = ("remind_after", "finished_every", "digest_every")
_MOST_MONTHS = 24  # that anyone would give to a key that deletes nothing
# Prices often have three decimals, and a ratio has no thousands.
_FRACTIONS = re.compile(r"rate|gpu_rate|per_hour|amount|\w+_(below|above)")


class Doubt(NamedTuple):
    problem: str
    taken_as: str


def doubt_of(key: str, kind: type, text: str) -> Doubt | None:
    """`text` is a valid value of that kind."""
    if not issubclass(kind, float | Size):
        return None
    if re.match(r"[1-9]\d{0,2}\.\d{3}(?!\d)", text) and not _FRACTIONS.fullmatch(key):
        problem = "the point could mark a fraction or thousands; leave it out, or give two decimals"
        found: Doubt | None = Doubt(problem, re.sub(r"^[\d.]+", _plain, text))
    elif issubclass(kind, Duration):
        found = _of_duration(key, text)
    elif issubclass(kind, Size):
        found = _of_size(key, text)
    elif ":" in text:
        found = Doubt("a colon is no part of a number", f"{values.parse_number(text):.15g}")
    else:
        found = None
    if not found and key in _DELETING and (slip := _too_little(kind, text)):
        found = Doubt(slip, text)
    if found and key in _DELETING:
        return Doubt(f"{found.problem}. Until then this key deletes nothing", _DELETING[key])
    return found and found._replace(problem=f"{found.problem}. It is taken as {found.taken_as}")


def _too_little(kind: type, text: str) -> str | None:
    """Not even the runs that are still needed would fit, so the unit is mistyped."""
    if kind is Size:
        return "no ledger fits in less than 256KiB" if Size.parse(text) < 256 << 10 else None
    problem = f"under a day is taken for a slip; write such as 6mo, or at most {LONGEST_DURATION}"
    return problem if Duration.parse(text) < 86400 else None


def _plain(number: re.Match[str]) -> str:
    return f"{float(number[0]):g}"


def _of_duration(key: str, text: str) -> Doubt | None:
    # Minutes for certain after hours, days or weeks, and before seconds.
    pattern = r"([\d.]+ ?y[a-z]* ?)?([\d.]+) ?(m)((?: ?[\d.]+ ?[hdw][a-z]*)*)"
    if not (match := re.fullmatch(pattern, text, re.IGNORECASE)):
        return None
    years, number, unit, rest = match.groups("")
    suits_months = key in (*_MAIL_PERIODS, "backfill") and float(number) <= _MOST_MONTHS
    if not (years or unit == "M" or suits_months or key in _DELETING):
        return None
    # A monthly mail must not go out every minute.
    is_monthly = unit == "M" and suits_months and key in _MAIL_PERIODS and not (years or rest)
    cure = f"{number}mo" if key in _DELETING else f"{number}min or {number}mo"
    problem = f"`{unit}` could be minutes or months; write {cure}"
    return Doubt(problem, f"{years}{number}{'mo' if is_monthly else 'min'}{rest}")


def _of_size(key: str, text: str) -> Doubt | None:
    if not (match := re.fullmatch(r"([\d.]+) ?([mwb])", text, re.IGNORECASE)):
        return None
    number, unit = float(match[1]), match[2].lower()
    if number >= 1000 or (unit == "m" and (key not in _DELETING or number >= 100)):
        return None  # as schedulers write sizes
    readings = {"m": "MiB or months", "w": "words or weeks", "b": "bytes or billions"}[unit]
    problem = f"`{match[2]}` could be {readings}; write a size such as 500MiB or 8GiB"
    return Doubt(problem, f"{Size.parse(text)}B")
