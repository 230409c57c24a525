"""What a report is asked. A query is a dataclass, and each `option` in it becomes a flag."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any, NamedTuple

from hpc_collectors.records import Selection
from hpc_collectors.spans import Span
from hpc_collectors.units import parse_count
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.config.values import parse_zone
from hpc_exporter.view.view import View

WEEK = 7 * 86400
USERS_IN_A_TABLE = 20  # unless --top says otherwise
_FURTHEST_BACK_DAYS = 5 * 366  # a slip in the year must not become thousands of calls
# As 17_[1,3-9%4], which squeue cuts off at its column's end, or as Grid Engine's 17.3-9:2.
_WAITING_TASKS = re.compile(r"(\d+)(?:_\[[\d,:%-]*]?|\.\d+[,-][\d,:-]*)", re.ASCII)


class Option(NamedTuple):
    """A field that is False by default is a switch, and one that is () takes several values."""

    help: str
    metavar: str = ""
    parse: Callable[[str], Any] = str  # raises ValueError, which says what was expected
    short: str = ""
    is_positional: bool = False

    def parameter(self, field_name: str) -> str:
        """Its name in a URL, which is that of its long flag if it has one."""
        return field_name if self.is_positional else field_name.replace("_", "-")


def option(default: Any, *declaration: Any, **keywords: Any) -> Any:
    """A field of a query; the other arguments are those of `Option`."""
    return field(default=default, metadata={"option": Option(*declaration, **keywords)})


def names_option(what: str, known: Sequence[str] = ()) -> Any:
    """With `known`, any other name is refused."""

    def parse(text: str) -> list[str]:
        names = parse_names(text.lower() if known else text)
        if known and (unknown := [name for name in names if name not in known]):
            raise ValueError(f"expected one of {', '.join(known)}, got {unknown[0]!r}")
        return names

    return option((), f"only this {what}; several may be given with commas", "NAME", parse)


def top_option(what: str) -> Any:
    return option(None, f"only the first N {what}", "N", _count)


def start_option(default: str) -> Any:
    return option(None, f"first day, YYYY-MM-DD (default: {default})", "DATE", _day, "-s")


def end_option(default: str) -> Any:
    return option(None, f"last day, included (default: {default})", "DATE", _day, "-e")


def parse_names(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise ValueError("expected a name")


def _count(text: str) -> int:
    with suppress(ValueError):
        if count := parse_count(text):
            return count
    raise ValueError(f"expected a number from 1 up, got {text!r}")


def _day(text: str) -> date:
    try:
        return datetime.strptime(text, "%Y-%m-%d").date()
    except ValueError:
        raise ValueError(f"expected a date as YYYY-MM-DD, got {text!r}") from None


@dataclass(frozen=True, kw_only=True)
class Query:
    @classmethod
    def options(cls) -> Iterator[tuple[str, Any, Option]]:
        """Each with its name and its default."""
        return ((f.name, f.default, f.metadata["option"]) for f in fields(cls) if f.metadata)

    @property
    def selection(self) -> Selection:
        return Selection()


def parse_job_id(text: str) -> str:
    """A listing's id for some tasks of an array stands for the array."""
    tasks = _WAITING_TASKS.fullmatch(text := text.strip())
    return tasks[1] if tasks else text


@dataclass(frozen=True, kw_only=True)
class OneJobQuery(Query):
    job_id: str = option(
        "", "a job, a whole array, or one task", "JOBID", parse_job_id, is_positional=True
    )


@dataclass(frozen=True, kw_only=True)
class JobsQuery(Query):
    user: tuple[str, ...] = names_option("user")
    account: tuple[str, ...] = names_option("account")
    queue: tuple[str, ...] = names_option("queue")

    @property
    def selection(self) -> Selection:
        return Selection(frozenset(self.user), frozenset(self.account), frozenset(self.queue))

    @property
    def named(self) -> dict[str, frozenset[str]]:
        """The names that it asks for, by what they are."""
        return self.selection._asdict()

    @property
    def in_words(self) -> str:
        """Which jobs the report is about; empty for all."""
        parts = [
            f"{kind if len(names) > 1 else kind.removesuffix('s')} {', '.join(sorted(names))}"
            for kind, names in self.named.items()
            if names
        ]
        return f"Only {'; '.join(parts)}." if parts else ""


@dataclass(frozen=True, kw_only=True)
class RangeQuery(Query):
    start: date | None = start_option("a week before the end")
    end: date | None = end_option("today")
    timezone: tzinfo | None = option(
        None,
        "where days begin, such as Europe/Paris (default: `report_timezone`, else UTC)",
        "ZONE",
        parse_zone,
    )

    def zone(self, view: View) -> tzinfo:
        return self.timezone or view.now.config.report_timezone

    def last_week(self, view: View, length: float = WEEK, days_to_end: int = 7) -> Span:
        """The days that are named. Without any, the `length` up to now."""
        now, zone = int(view.now.now), self.zone(view)
        if not (first := self.start or self.end):
            return Span(int(now - length), now)
        days(first, self.end, now, zone)  # refuses a year such as 0001
        return days(self.start or first - timedelta(days=days_to_end - 1), self.end, now, zone)


@dataclass(frozen=True, kw_only=True)
class DaysQuery(RangeQuery, JobsQuery):
    """About some jobs within a range of days."""


def days(first: date | None, last: date | None, now: int, zone: tzinfo) -> Span:
    """From the first day's start until before the last day's end, or until now.

    A day that is not given is today.
    """
    today = datetime.fromtimestamp(now, zone).date()
    first, last = first or today, last or today
    # East of the zone, the local day may already have begun.
    latest_end = max(today, date.fromtimestamp(now))
    # The end comes first, since a start that was not given follows from it.
    for flag, day, latest in (("end", last, latest_end), ("start", first, today)):
        if day > latest:
            raise ConfigError(f"--{flag}: {day} is in the future; today in {zone} is {today}")
        if (today - day).days > _FURTHEST_BACK_DAYS:
            raise ConfigError(f"--{flag}: {day} is more than five years ago")
    if first > last:
        raise ConfigError(f"--start: {first} is after the end, {last}")
    start, end = (
        int(datetime.combine(day, time(), zone).timestamp())
        for day in (first, last + timedelta(days=1))
    )
    return Span(start, min(now, end))
