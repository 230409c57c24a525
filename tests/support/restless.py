"""The demo's world made busier: its jobs are shorter, and some are requeued or altered."""

from itertools import chain
from unittest.mock import patch

from msgspec.structs import replace

from hpc_exporter.demo.world import World
from tests.support import cranked

SCHEDULERS = ("slurm", "pbs", "oar", "gridengine")  # in the order of their worlds' seeds
MONTHS_END = 1_801_440_000  # 2027-02-01 UTC


class RestlessWorld(World):
    """Of the runs that a requeue cut short, only Slurm's history tells."""

    def __init__(self, seed, jobs, *others):
        super().__init__(seed, jobs, *others)
        self._is_slurm = SCHEDULERS[seed - 1] == "slurm"
        for number, lane in enumerate(self._lanes):
            if number % 2:
                self._lanes[number] = lane._replace(period=600 + 30 * number)

    def between(self, start, end, now):
        cut = (run for run in self._cut_runs(start, now, now) if run.submitted <= end)
        return chain(cut, super().between(start, end, now))

    def ended(self, start, end, now, only_started=False):
        return chain(self._cut_runs(start, end, now), super().ended(start, end, now, only_started))

    def _kept_since(self, lane, now):
        return MONTHS_END - 3 * 3600

    def _cut_runs(self, start, end, now):
        start, end = max(start, self._kept_since(0, now)), min(end, now)
        for lane in range(1, len(self._lanes), 4) if self._is_slurm else ():
            for turn in range(self._turn(lane, start), self._turn(lane, end) + 1):
                if (cut := self._cut_at(lane, turn)) and start <= cut <= end:
                    yield replace(super()._make(lane, turn, cut), state="requeued", ended=cut)

    def _cut_at(self, lane, turn):
        if lane % 4 == 1 and (whole := super()._make(lane, turn, 1 << 62)).started:
            return whole.started + whole.elapsed // 2
        return None

    def _make(self, lane, turn, now):
        job = super()._make(lane, turn, now)
        if (cut := self._cut_at(lane, turn)) and cut <= now:
            return self._requeued(job, cut, cut + 70 * (turn % 2), now)
        if lane % 4 == 3 and now >= job.submitted + self._lanes[lane].period // 2:
            job.time_limit += 3600
            if not self._lanes[lane].host:
                job.account, job.cpus = "astro", job.cpus + 1
        return job

    def _requeued(self, job, cut, started, now):
        job = replace(job, submitted=cut if self._is_slurm else job.submitted, eligible=cut)
        if now < started:
            unused = {"started": None, "elapsed": 0, "cpu_used": None, "memory_used": None}
            return replace(job, state="pending", reason="Priority", hosts=(), **unused)
        elapsed = (job.ended or now) - started
        return replace(job, started=started, elapsed=elapsed, cpu_used=elapsed * job.cpus // 8)


def call(function, *arguments):
    """Calls it with the demo in such a world."""
    with patch("hpc_exporter.demo.site.World", RestlessWorld):
        return function(*arguments)


def serve(*arguments):
    """As `cranked.serve`, but the daemon holds and keeps its few jobs as it would a long list."""
    with (
        patch("hpc_collectors.reuse._PACK_AFTER", 0),
        patch("hpc_collectors.reuse.PAGE_JOBS", 4),
        patch("hpc_exporter.metrics.series._SERIES_PER_BLOCK", 16),
    ):
        return call(cranked.serve, *arguments)
