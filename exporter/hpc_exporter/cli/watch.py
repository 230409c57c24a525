"""Polls and shows, until the job has ended."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpc_exporter.cli import report
from hpc_exporter.cli.session import Session
from hpc_exporter.reports.watch import Query, display
from hpc_exporter.reports.watch.watcher import Watcher


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_query(Query, parser)
    report.add_cluster_and_json(parser)


def run(args: argparse.Namespace) -> int:
    query = report.query_of(Query, args)
    with report.open_views(Session(args, for_owner=True)) as views:
        watcher = Watcher(views, query)
        watcher.poll()  # before the display opens, so that an unknown id leaves only its message
        with _display(watcher, args.json) as show:
            show()
            while not watcher.latest.ended:
                time.sleep(query.interval)
                watcher.poll()
                show()
        report.say_what_is_missing(views, query)
    return 0


@contextmanager
def _display(watcher: Watcher, as_json: bool) -> Iterator[Callable[[], None]]:
    if as_json or not sys.stdout.isatty() or os.environ.get("TERM") in ("dumb", "unknown"):
        line = display.as_json if as_json else display.as_line
        yield lambda: print(line(watcher.latest), flush=True)
        return
    from rich.console import Console  # slow to import, and a pipe has no use for it
    from rich.live import Live

    from hpc_exporter.reports.watch.bars import as_bars

    console = Console(markup=False, emoji=False, highlight=False)
    # Live redraws by itself, so the age of the figures ticks on while a poll hangs.
    with Live(
        console=console,
        refresh_per_second=1,
        get_renderable=lambda: as_bars(watcher.latest, console),
    ) as live:
        yield live.refresh
