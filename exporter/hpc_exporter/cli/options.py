"""Options that several reports share: whose jobs, how many lines, and which days."""

import argparse
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from hpc_collectors.records import Selection
from hpc_exporter.config.strict_yaml import ConfigError

WEEK = 7 * 86400
_FURTHEST_BACK_DAYS = 5 * 366  # a slip in the year must not become thousands of calls


def add_filters(parser: argparse.ArgumentParser, *which: str) -> None:
    """Adds --user, --account and --queue, or just those of them that are named."""
    for name in which or ("user", "account", "queue"):
        parser.add_argument(
            f"--{name}",
            action="extend",
            type=_names,
            metavar="NAME",
            help=f"only this {name}; several may be given with commas",
        )


def selection(args: argparse.Namespace) -> Selection:
    """What the options of `add_filters` select."""

    def given(name: str) -> frozenset[str]:
        return frozenset(getattr(args, name, None) or ())

    return Selection(users=given("user"), accounts=given("account"), queues=given("queue"))


def add_top(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--top", type=_count, metavar="N", help=f"only the first N {what}")


def add_days(parser: argparse.ArgumentParser, default_start: str, default_end: str) -> None:
    """Adds --start, --end and --timezone; the defaults are words for the help."""
    add = parser.add_argument
    first = f"first day, YYYY-MM-DD (default: {default_start})"
    add("-s", "--start", type=_day, metavar="DATE", help=first)
    add(
        "-e",
        "--end",
        type=_day,
        metavar="DATE",
        help=f"last day, included (default: {default_end})",
    )
    add(
        "--timezone",
        type=_zone,
        default=timezone.utc,
        metavar="ZONE",
        help="where days begin, such as Europe/Paris (default: UTC)",
    )


def time_span(
    first: date | None, last: date | None, now: int, zone: tzinfo = timezone.utc
) -> tuple[int, int]:
    """From the first day's start until before the last day's end, or until now.

    A day that is not given is today.
    """
    today = datetime.fromtimestamp(now, zone).date()
    first, last = first or today, last or today
    # East of the zone, the local day may already have begun.
    latest_end = max(today, date.fromtimestamp(now))
    for option, day, latest in (("start", first, today), ("end", last, latest_end)):
        if day > latest:
            raise ConfigError(f"--{option}: {day} is in the future; today in {zone} is {today}")
    if first > last:
        raise ConfigError(f"--start: {first} is after the end, {last}")
    if (today - first).days > _FURTHEST_BACK_DAYS:
        raise ConfigError(f"--start: {first} is more than five years ago")
    return day_start(first, zone), min(now, day_start(last + timedelta(days=1), zone))


def day_start(day: date, zone: tzinfo) -> int:
    return int(datetime.combine(day, time(), zone).timestamp())


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("expected a name")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number from 1 up, got {text!r}")
    return int(text)


def _day(text: str) -> date:
    try:
        return datetime.strptime(text, "%Y-%m-%d").date()
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a date as YYYY-MM-DD, got {text!r}") from None


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise argparse.ArgumentTypeError(
            f"expected a time zone such as Europe/Paris, got {name!r}"
        ) from None


def last_week(args: argparse.Namespace, now: int, length: float = WEEK) -> tuple[int, int]:
    """The days that the options name. Without any, the `length` up to now."""
    if not args.start and not args.end:
        return int(now - length), now
    time_span(args.start or args.end, args.end, now, args.timezone)  # refuses a year such as 0001
    return time_span(args.start or args.end - timedelta(days=6), args.end, now, args.timezone)
