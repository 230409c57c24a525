"""Follows one job with live bars for CPU, memory and time, until it ends.

It waits while the job is queued or the scheduler is down, and ends with a summary, at once for
a job that has finished. Piped, it prints a line per poll.

  hpc-exporter watch 1234
  hpc-exporter watch 1234_7 --interval 2m
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace
from rich.console import Console
from rich.live import Live

from hpc_collectors.errors import CannotStart, CollectionError, UnknownJob
from hpc_collectors.records import Job
from hpc_exporter.analysis.progress import progress, with_last_known_use
from hpc_exporter.cli import watch_display
from hpc_exporter.cli.job_search import NotFound, Source, find_job, without_sudo
from hpc_exporter.cli.reports import add_report_options
from hpc_exporter.cli.session import Session
from hpc_exporter.cli.watch_display import View
from hpc_exporter.config.values import Period


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job_id", metavar="JOBID", help="a job, a whole array, or one task")
    parser.add_argument(
        "--interval",
        type=_interval,
        default=60,
        metavar="TIME",
        help="between polls, such as 30 (seconds) or 10m; default 60s",
    )
    add_report_options(parser)


def run(args: argparse.Namespace) -> int:
    session = Session(args)
    if not args.config_file:
        own = tuple(map(without_sudo, session.config.clusters))
        session.config = replace(session.config, clusters=own)
    clusters = session.clusters()
    watcher = Watcher(args.job_id.strip(), [(c.config, c.scheduler()) for c in clusters])
    try:
        watcher.poll()  # before the display opens, so that an unknown id leaves only its message
        with _display(watcher, args.json) as show:
            show()
            while not watcher.view.ended:
                time.sleep(args.interval)
                watcher.poll()
                show()
    finally:
        for cluster in clusters:
            cluster.close()
    return 0


class Watcher:
    def __init__(self, job_id: str, sources: Sequence[Source]) -> None:
        self.view = View(job_id)  # replaced whole, since the display's thread reads it
        self._sources = sources
        self._jobs: list[Job] = []

    def poll(self) -> None:
        """Raises only as long as the job has never been seen."""
        if not self._jobs:
            self._search()
            return
        try:
            self._take(self._sources[0][1].job(self.view.job_id))
        except UnknownJob:  # a scheduler that keeps no history forgets a job as it ends
            self.view = self.view._replace(forgotten=True, problem="")
        except CollectionError as error:
            self.view = self.view._replace(problem=str(error))

    def _search(self) -> None:
        try:
            found = find_job(self.view.job_id, self._sources)
        except NotFound as error:
            outages = list(map(_is_outage, error.errors.values()))
            if all(outages):
                self.view = self.view._replace(problem=str(error))
                return
            hint = "; to wait for a cluster that is down, add --cluster" if any(outages) else ""
            raise CollectionError(f"{error}{hint}") from None
        self._sources = [found.source]
        self._take(found.jobs)

    def _take(self, jobs: list[Job]) -> None:
        cluster = self._sources[0][0]
        self._jobs = with_last_known_use(jobs, self._jobs)
        now = progress(self._jobs, cluster.queues)
        # The end of a job that we saw active may only be late, so accounting gets one more poll.
        before = self.view.progress
        runaway = now.runaway and (not before or before.runaway)
        self.view = View(self.view.job_id, cluster.name, now, time.monotonic(), runaway=runaway)


@contextmanager
def _display(watcher: Watcher, as_json: bool) -> Iterator[Callable[[], None]]:
    console = Console(markup=False, emoji=False, highlight=False)
    if as_json or not sys.stdout.isatty() or console.is_dumb_terminal:
        line = watch_display.as_json if as_json else watch_display.as_line
        yield lambda: print(line(watcher.view), flush=True)
        return
    # Live redraws by itself, so the age of the figures ticks on while a poll hangs.
    with Live(
        console=console,
        refresh_per_second=1,
        get_renderable=lambda: watch_display.as_bars(watcher.view, console),
    ) as live:
        yield live.refresh


def _is_outage(error: object) -> bool:
    """A tool that is missing from the start will not turn up by our waiting."""
    return not isinstance(error, UnknownJob | CannotStart)


def _interval(text: str) -> float:
    try:
        return Period.parse(f"{text}s" if text[-1:].isdecimal() else text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a time above zero, such as 30, 30s or 10m, got {text!r}"
        ) from None
