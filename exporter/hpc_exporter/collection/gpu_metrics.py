"""The GPU use of running jobs, from a Prometheus that scrapes the GPU nodes."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import Web
from hpc_collectors.prometheus import Prometheus, RangeQueries
from hpc_collectors.records import Job, Listing
from hpc_exporter.analysis.efficiency import gpu_count
from hpc_exporter.analysis.gpu_tally import GpuTally
from hpc_exporter.collection.collector import Source
from hpc_exporter.collection.gpu_use import TallyKeeper
from hpc_exporter.config.gpu_metrics import GpuMetrics
from hpc_exporter.config.secret_file import read_secret


class _Exporter(NamedTuple):
    name_matcher: str  # of the series with the percent that each GPU is busy
    job_label: str


_EXPORTERS = {
    "dcgm": _Exporter('__name__="DCGM_FI_DEV_GPU_UTIL"', "hpc_job"),
    "amd": _Exporter('__name__=~"(amd_)?gpu_gfx_activity"', "job_id"),
    "jobstats": _Exporter('__name__="nvidia_gpu_duty_cycle"', "jobid"),
}
_MOST_STEPS = 72  # in one query
_MOST_VALUES = 100_000  # in one answer, over all jobs
_OWN_QUERY_STEP_SECONDS = 15
_SUSPENDED_SECONDS = 300  # by which a run's time may lag the clock, and it was never suspended
_LABELLED_AFTER_SECONDS = 600  # by then a prolog has run and Prometheus has scraped its effect


class _Steps(NamedTuple):
    """Stretches of equal length, the last of which ends at `end`."""

    end: int
    seconds: int
    number: int

    @property
    def start(self) -> int:
        return self.end - self.seconds * self.number


@dataclass(eq=False)
class MeasuredGpus(Listing[Job]):
    """The running jobs that Prometheus has figures for."""

    tallies: dict[str, GpuTally] = field(default_factory=dict)  # by run


class GpuMetricsCollector:
    """Two queries a cycle for all jobs, and two more while it catches up with their past."""

    def __init__(self, source: Source) -> None:
        assert source.cluster.gpu_metrics
        self._source = source
        self._config = config = source.cluster.gpu_metrics
        self._label = config.job_label or _EXPORTERS[config.exporter or ""].job_label
        self._keeper = TallyKeeper(source, "prometheus")
        self._read_to = 0

    def collect(self, running: Sequence[Job], age: float, interval: float) -> MeasuredGpus:
        """`running` were listed `age` seconds ago."""
        now, step = self._source.now(), math.ceil(interval)
        jobs = [job for job in running if job.gpus and job.started]
        tallies = self._keeper.of(jobs)
        for tally in tallies.values():
            if tally.until > now + step:  # the clock was set back
                tally.until, tally.idle_since, self._read_to = now - step, None, 0
        for job in jobs:
            if now - age - (job.started or 0) - (job.elapsed or 0) > _SUSPENDED_SECONDS:
                tally = tallies[job.run]  # its GPUs were idle while it was, through no fault
                if tally.until < now - 2 * step:
                    tally.until, tally.idle_since = now - step, None
        since = max(self._read_to, min((t.until for t in tallies.values()), default=now))
        server = self._server()
        *older, recent = _plan(min(since, now - 1), now, step, len(jobs))
        failures = []
        for steps in older:
            try:
                self._read(server, steps, jobs, tallies)
            except CollectionError as error:  # a past that is too much must not block the present
                failures.append(f"reading the jobs' earlier use: {error}")
        self._read(server, recent, jobs, tallies)
        self._read_to = now
        self._keeper.keep(tallies)
        # What Prometheus has stopped seeing is unknown, however idle it was.
        fresh = {run: t for run, t in tallies.items() if t.seconds and t.until > now - step}
        found = MeasuredGpus([job for job in jobs if job.run in fresh], tallies=fresh)
        found.failures = failures
        old = sum((job.elapsed or 0) > _LABELLED_AFTER_SECONDS for job in jobs)
        if old and not fresh:
            found.skipped["unmeasured"] = old
            found.first_problem = (
                f"no running job has its id in the label `{self._label}` of a series for each of"
                " its GPUs; docs/gpus.md says how the exporters learn of jobs"
            )
        return found

    def _read(
        self, server: RangeQueries, steps: _Steps, jobs: Sequence[Job], tallies: dict[str, GpuTally]
    ) -> None:
        def ask(function: str) -> dict[str, dict[float, str]]:
            query = f"{function} by ({self._label}) (avg_over_time({self._range(steps.seconds)}))"
            found = server.query_range(query, steps.start + steps.seconds, steps.end, steps.seconds)
            return {series.labels.get(self._label, ""): dict(series.values) for series in found}

        percents, counts = ask("avg"), ask("count")
        for job in jobs:
            # A PBS prolog may leave out the server's name.
            names = (job.raw_id, job.id, job.id.partition(".")[0])
            name = next((name for name in names if name in percents and name in counts), None)
            for end, text in percents[name].items() if name else ():
                percent, gpus = _number(text), _number(counts[name or ""].get(end, ""))
                # The GPUs that are missing may be the busy ones.
                if 0 <= percent <= 100 and gpus >= gpu_count(job):
                    tallies[job.run].add_mean(round(end) - steps.seconds, round(end), percent / 100)

    def _range(self, seconds: int) -> str:
        config = self._config
        if config.exporter:
            matchers = [_EXPORTERS[config.exporter].name_matcher, f'{self._label}!=""']
            matchers += (
                f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in config.labels.items()
            )
            return f"{{{','.join(matchers)}}}[{seconds}s]"
        return f"({config.query}\n)[{seconds}s:{min(seconds, _OWN_QUERY_STEP_SECONDS)}s]"

    def _server(self) -> RangeQueries:
        """Made anew each cycle, so that a changed password or token is used at once."""
        source, config = self._source, self._config
        if isinstance(source.tools, RangeQueries):  # the demo's stand in for Prometheus too
            return source.tools
        timeout = source.cluster.timer("gpu_metrics").timeout or source.cluster.timeout
        return Prometheus(config.url, _web(config, timeout, source))


def _plan(since: int, now: int, step: int, jobs: int) -> Iterator[_Steps]:
    """The last hours in steps of about a cycle, after whatever is older in longer ones."""
    most = max(1, min(_MOST_STEPS, _MOST_VALUES // max(1, jobs)))
    number = max(1, round((now - since) / step))
    recent = _Steps(now, step, most)
    if number <= most:
        # A step shorter than a cycle might hold no scrape.
        recent = _Steps(now, max(step, math.ceil((now - since) / number)), number)
    else:
        seconds = max(step, math.ceil((recent.start - since) / most))
        yield _Steps(recent.start, seconds, math.ceil((recent.start - since) / seconds))
    yield recent


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _web(config: GpuMetrics, timeout: float, source: Source) -> Web:
    verify = os.path.expanduser(config.ca_file) if config.ca_file else True
    if config.token_file:
        token = read_secret("token_file", config.token_file)
        if not (token.isascii() and token.isprintable()) or " " in token:
            raise CollectionError(f"`token_file` {config.token_file} must hold the token alone")
        return Web(timeout, verify, stopping=lambda: source.closed, token=token)
    login = None
    if config.username and config.password_file:
        login = (config.username, read_secret("password_file", config.password_file))
    return Web(timeout, verify, login, lambda: source.closed)
