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
    job_label: str
    percent: str  # matches the series with the percent that each GPU is busy
    share: str = ""  # those from 0 to 1 that stand in where it is missing, as for a MIG slice


_EXPORTERS = {
    "dcgm": _Exporter(
        "hpc_job",
        '__name__="DCGM_FI_DEV_GPU_UTIL"',
        '__name__="DCGM_FI_PROF_GR_ENGINE_ACTIVE",GPU_I_ID!=""',
    ),
    # A partition of a GPU reads 0, or the whole GPU's use.
    "amd": _Exporter(
        "job_id", '__name__=~"(amd_)?gpu_gfx_activity",gpu_compute_partition_type!~"(?i)[cdqt]px"'
    ),
    "jobstats": _Exporter(
        "jobid", '__name__="nvidia_gpu_duty_cycle"', '__name__="nvidia_gpu_graphics_util_percent"'
    ),
}
_MOST_STEPS = 144  # in one query
_MOST_VALUES = 100_000  # in one answer, over all jobs
_OWN_QUERY_STEP_SECONDS = 15
_SUSPENDED_SECONDS = 300  # by which a run's time may lag the clock, and it was never suspended
_LABELLED_AFTER_SECONDS = 600  # by then a prolog has run and Prometheus has scraped its effect


class _Steps(NamedTuple):
    """Stretches of equal length, the last of which ends at `end`."""

    end: int
    seconds: int
    number: int

    def times(self) -> tuple[int, int, int]:
        """A query's start, end and step. Thanos moves both to multiples of the step."""
        first_end = self.end - self.seconds * (self.number - 1)
        return first_end, self.end, self.seconds if self.number > 1 else 1


@dataclass(eq=False)
class MeasuredGpus(Listing[Job]):
    """The running jobs that Prometheus has figures for."""

    tallies: dict[str, GpuTally] = field(default_factory=dict)  # by run


class GpuMetricsCollector:
    """Two queries a cycle for all jobs, and up to four more while it catches up with their past."""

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
        failures = []
        for steps in _plan(min(since, now - 1), now, step, len(jobs)):
            try:
                self._read(server, steps, jobs, tallies)
            except CollectionError as error:
                if steps.end > now - step:  # a past that is too much must not block the present
                    raise
                failures.append(f"reading the jobs' earlier use: {error}")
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
            query = f"{function} by ({self._label}) ({self._mean_of_each_gpu(steps.seconds)})"
            found = server.query_range(query, *steps.times())
            return {series.labels.get(self._label, ""): dict(series.values) for series in found}

        percents, counts = ask("avg"), ask("count")
        for job in jobs:
            name = next((name for name in _names(job) if name in percents and name in counts), None)
            for end, text in percents[name].items() if name else ():
                percent, gpus = _number(text), _number(counts[name or ""].get(end, ""))
                # The GPUs that are missing may be the busy ones.
                if 0 <= percent <= 100 and gpus >= gpu_count(job):
                    tallies[job.run].add_mean(round(end) - steps.seconds, round(end), percent / 100)

    def _mean_of_each_gpu(self, seconds: int) -> str:
        config = self._config
        if not config.exporter:
            resolution = min(seconds, _OWN_QUERY_STEP_SECONDS)
            return f"avg_over_time(({config.query}\n)[{seconds}s:{resolution}s])"
        labels = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in config.labels.items())
        ours = ",".join([f'{self._label}!=""', *labels])
        exporter = _EXPORTERS[config.exporter]
        mean = f"avg_over_time({{{exporter.percent},{ours}}}[{seconds}s])"
        if exporter.share:
            mean += f" or 100 * avg_over_time({{{exporter.share},{ours}}}[{seconds}s])"
        return mean

    def _server(self) -> RangeQueries:
        """Made anew each cycle, so that a changed password or token is used at once."""
        source, config = self._source, self._config
        if isinstance(source.tools, RangeQueries):  # the demo's stand in for Prometheus too
            return source.tools
        timeout = source.cluster.timer("gpu_metrics").timeout or source.cluster.timeout
        return Prometheus(config.url, _web(config, timeout, source))


def _plan(since: int, now: int, step: int, jobs: int) -> Iterator[_Steps]:
    """What is old in long steps, the last hours in steps of a cycle, and the rest in one.

    Several steps end at multiples of their length, where a server that aligns them leaves them.
    """
    most = max(2, min(_MOST_STEPS, _MOST_VALUES // max(1, jobs)))
    for until in (now - most // 2 * step, now):
        if until - since >= 1.5 * step:
            seconds = step * math.ceil((until - since) / step / most)
            if number := until // seconds - since // seconds:
                since = until - until % seconds
                yield _Steps(since, seconds, number)
    if since < now:
        yield _Steps(now, max(step, now - since), 1)  # a shorter one might hold no scrape


def _names(job: Job) -> tuple[str, ...]:
    """What a prolog may have written for this job."""
    number, _, rest = job.id.partition(".")
    if rest and not rest.isdecimal():  # a PBS server's name, and not a Grid Engine task's number
        return job.id, number
    return job.raw_id, job.id, f"{job.id}.undefined"  # $SGE_TASK_ID outside an array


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
