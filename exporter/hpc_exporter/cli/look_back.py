"""What `waste` and `efficiency` share: their days, and how they print users' text."""

import argparse
from datetime import timedelta

from rich.cells import cell_len

from hpc_exporter.cli.options import time_span
from hpc_exporter.text import printable, wrapped

WEEK = 7 * 86400
WIDTH = 80


def last_week(args: argparse.Namespace, now: int, length: float = WEEK) -> tuple[int, int]:
    """The days that the options name. Without any, the `length` up to now."""
    if not args.start and not args.end:
        return int(now - length), now
    time_span(args.start or args.end, args.end, now, args.timezone)  # refuses a year such as 0001
    return time_span(args.start or args.end - timedelta(days=6), args.end, now, args.timezone)


def print_wrapped(text: str, indent: str = "", hang: str = "") -> None:
    text = printable(text)
    wide_letters = max(0, cell_len(text) - len(text))  # each takes two columns
    print(wrapped(text, max(WIDTH // 2, WIDTH - wide_letters), indent, hang))
