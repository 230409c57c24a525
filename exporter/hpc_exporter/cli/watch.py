"""Follows one job with live bars for CPU, memory, GPUs and time, until it ends.

While the job is queued it says why, and it waits while the scheduler is down. It ends with a
summary and what to ask for next time, at once for a job that has finished. Piped, it prints a
line per poll.

  hpc-exporter watch 1234
  hpc-exporter watch 1234_7 --interval 2m
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from hpc_collectors.errors import CannotStart, CollectionError, NotApplicable, UnknownJob
from hpc_collectors.policies import Explanation
from hpc_collectors.records import WAITING_STATES, Job
from hpc_exporter.analysis import sizing
from hpc_exporter.analysis.efficiency import elapsed_at_sample
from hpc_exporter.analysis.gpu_tally import GpuTally
from hpc_exporter.analysis.progress import progress, with_last_known_use
from hpc_exporter.analysis.suggestion import suggest
from hpc_exporter.cli import watch_display
from hpc_exporter.cli.job_search import NotFound, Source, find_job, owners_session
from hpc_exporter.cli.reports import add_report_options
from hpc_exporter.cli.watch_display import View
from hpc_exporter.config.values import Period

_SLOW_POLL_SECONDS = 5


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
    session = owners_session(args)
    clusters = session.clusters()
    sources = [(cluster.config, cluster.scheduler()) for cluster in clusters]
    watcher = Watcher(args.job_id.strip(), sources, args.interval)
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
    def __init__(self, job_id: str, sources: Sequence[Source], interval: float = 60) -> None:
        self.view = View(job_id)  # replaced whole, since the display's thread reads it
        self._sources = sources
        self._interval = interval
        self._jobs: list[Job] = []
        self._gpu_tallies: dict[str, GpuTally] = {}  # by run
        self._explained: tuple[str, str] | None = None  # the state and reason that were looked into

    def poll(self) -> None:
        """Raises only as long as the job has never been seen."""
        if not self._jobs:
            self._search()
            return
        self.view = self.view._replace(explanation_is_new=False)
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
        cluster, received = self._sources[0][0], time.monotonic()
        self._jobs = with_last_known_use(list(map(self._with_gpu_mean, jobs)), self._jobs)
        now = progress(self._jobs, cluster.queues)
        # The end of a job that we saw active may only be late, so accounting gets one more poll.
        before = self.view.progress
        suggestion = suggest(jobs) if now.ended else None
        explanation = self._explanation(now.job)
        self.view = View(
            job_id=self.view.job_id,
            cluster=cluster.name,
            progress=now,
            received=received,
            runaway=now.runaway and (not before or before.runaway),
            explanation=explanation,
            explanation_is_new=explanation is not self.view.explanation,
            suggestion=suggestion,
            options=sizing.options(cluster.scheduler, suggestion.job, suggestion.request)
            if suggestion
            else None,
        )

    def _with_gpu_mean(self, job: Job) -> Job:
        """From our own polls, if the scheduler gives only samples and they cover the run."""
        if job.gpu_is_idle is not None:
            tally = self._gpu_tallies.setdefault(job.run, GpuTally(job.started or 0))
            tally.add_poll(int(time.time()), job, self._interval + _SLOW_POLL_SECONDS)
        if job.gpu_used is None and job.run in self._gpu_tallies:
            used = self._gpu_tallies[job.run].used_by(job, elapsed_at_sample(job))
            return replace(job, gpu_used=used)
        return job

    def _explanation(self, job: Job) -> Explanation | None:
        """Costs the scheduler several calls, so it is asked again only when the reason changes."""
        if job.state not in WAITING_STATES:
            self._explained = None
            return None
        if self._explained == (job.state, job.reason):
            return self.view.explanation
        self._explained = (job.state, job.reason)
        with suppress(CollectionError, NotApplicable):  # the scheduler's own words are shown anyway
            return self._sources[0][1].explain(job)
        return None


@contextmanager
def _display(watcher: Watcher, as_json: bool) -> Iterator[Callable[[], None]]:
    if as_json or not sys.stdout.isatty() or os.environ.get("TERM") in ("dumb", "unknown"):
        line = watch_display.as_json if as_json else watch_display.as_line
        yield lambda: print(line(watcher.view), flush=True)
        return
    from rich.console import Console  # slow to import, and a pipe has no use for it
    from rich.live import Live

    from hpc_exporter.cli.watch_bars import as_bars

    console = Console(markup=False, emoji=False, highlight=False)
    # Live redraws by itself, so the age of the figures ticks on while a poll hangs.
    with Live(
        console=console,
        refresh_per_second=1,
        get_renderable=lambda: as_bars(watcher.view, console),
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
