"""The GPU use of the demo's Slurm cluster, as sstat, a Prometheus and jobstats would tell of it."""

import base64
import gzip
import json
import random
import re
from typing import NamedTuple

from hpc_collectors.prometheus import RangeQueries, Series
from hpc_collectors.records import Job
from hpc_exporter.config.gpu_metrics import GpuMetrics
from hpc_exporter.demo.slurm import SimulatedSlurm

METRICS = GpuMetrics(url="http://prometheus.invalid", exporter="dcgm")  # never contacted

_GIB = 1 << 30
_WASTEFUL_SEAT = 2  # its jobs run for days in the default demo, so there is nearly always a finding


class _Habit(NamedTuple):
    """A job keeps its GPU `percent` busy from its start until `stops`."""

    percent: int
    stops: float

    def mean(self, start: float, end: float) -> float:
        return self.percent * max(0, min(end, self.stops) - start) / (end - start)


class SimulatedGpuSlurm(SimulatedSlurm, RangeQueries):
    def query_range(self, query: str, start: int, end: int, step: int) -> list[Series]:
        """Answers the two queries of `gpu_metrics`: each job's mean, and its number of GPUs."""
        found = []
        seconds = int(re.findall(r"\[(\d+)s", query)[-1])  # that each mean reaches back
        for job in self.world.running_on_gpus(end):
            habit, began = self._habit(job), job.started or 0
            values = [
                (
                    at,
                    "1"
                    if query.startswith("count")
                    else str(habit.mean(max(began, at - seconds), at)),
                )
                for at in map(float, range(start, end + 1, step))
                if at > began
            ]
            found.append(Series({"hpc_job": job.raw_id}, values))
        return found

    def _habit(self, job: Job) -> _Habit:
        """Most work well; some never find their GPU, starve it, or hang."""
        chance = random.Random(int(job.raw_id) * 613 + self.world.seed)
        host, seat = self.world.seat_of(job)
        started, busy = job.started or 0, chance.randrange(55, 98)
        never, starved = _Habit(0, started), _Habit(chance.randrange(3, 15), float("inf"))
        if seat == _WASTEFUL_SEAT:
            return never if host.gpu_type == "a100" else starved
        if chance.random() < 0.1:
            return _Habit(busy, started + chance.randrange(300, 1800))
        return _Habit(busy, float("inf"))

    def _gpu_figures(self, job: Job, peak: bool) -> str:
        if not job.gpus:
            return ""
        habit = self._habit(job)
        is_busy = peak or (job.started or 0) + (job.elapsed or 0) < habit.stops
        return f",gres/gpumem={habit.percent * _GIB // 3},gres/gpuutil={habit.percent * is_busy}"

    def _comment(self, job: Job) -> str:
        if not (job.gpus and job.started and job.ended and job.elapsed):
            return super()._comment(job)
        percent = round(self._habit(job).mean(job.started, job.ended), 1)
        nodes = {job.hosts[0]: {"gpu_utilization": {"0": percent}}}
        summary = json.dumps({"total_time": job.elapsed, "gpus": 1, "nodes": nodes})
        return "JS1:" + base64.b64encode(gzip.compress(summary.encode(), mtime=0)).decode()
