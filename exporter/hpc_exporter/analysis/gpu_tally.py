"""A run's mean GPU use, and for how long its GPUs have been idle, from successive readings."""

import math

from msgspec import Struct
from msgspec.structs import replace

from hpc_collectors.records import Job, Usage
from hpc_exporter.analysis.efficiency import elapsed_at_sample, gpu_count

_WATCHED_ENOUGH = 0.75  # of a run, for the mean of that part to stand for all of it
_FIRST_SCRAPE_SECONDS = 60  # so long a run may go unseen at its start, which is no gap
_FEWEST_POLLS = 3
_POLLS_BRIDGED = 3  # a restart or a failed poll leaves no gap
_BY_CHANCE = 0.01  # how seldom a job that works in bursts may be caught idle at every poll


class GpuTally(Struct, gc=False):
    """Times are epoch seconds. The ledger stores it, so a new field needs a default."""

    until: int  # the latest reading
    seconds: float = 0  # that readings stand for
    busy_seconds: float = 0  # of those, times the share of the GPUs that was busy
    idle_since: int | None = None  # None while the GPUs are busy, or after a gap
    polls: int = 0  # readings of one instant; Prometheus's are means, and not counted
    busy_polls: int = 0
    idle_polls: int = 0  # since `idle_since`

    def add_poll(self, now: int, usage: Usage | Job, interval: float) -> None:
        """One instant, which stands for the time since the one before, unless that is long ago."""
        step, self.until = now - self.until, now
        if usage.gpu_is_idle is None or not 0 <= step <= _POLLS_BRIDGED * interval:
            self.idle_since, self.idle_polls = None, 0
        elif usage.gpu_busy is not None:
            self.seconds += step
            self.busy_seconds += step * usage.gpu_busy
        if usage.gpu_is_idle is None:
            return
        self.polls += 1
        if usage.gpu_is_idle:
            self.idle_since, self.idle_polls = self.idle_since or now, self.idle_polls + 1
        else:
            self.idle_since, self.idle_polls, self.busy_polls = None, 0, self.busy_polls + 1

    def add_mean(self, start: int, end: int, busy: float) -> None:
        """The share of the GPUs that was busy over a stretch; what is counted already stays."""
        if end <= self.until:
            return
        if not self.seconds and start <= self.until + _FIRST_SCRAPE_SECONDS:
            start = self.until
        if busy or start > self.until:
            self.idle_since = None
        start, self.until = max(start, self.until), end
        self.seconds += end - start
        self.busy_seconds += (end - start) * busy
        if not busy:
            self.idle_since = self.idle_since or start

    def mean(self, elapsed: int | None) -> float | None:
        """The share of the GPUs that was busy, if enough of a run of this length was watched."""
        if not elapsed or self.seconds < _WATCHED_ENOUGH * elapsed:
            return None
        return None if 0 < self.polls < _FEWEST_POLLS else self.busy_seconds / self.seconds

    def idle_for(self) -> int:
        """0 unless they are proven idle. A job that was seldom caught busy takes more polls."""
        if self.idle_since is None:
            return 0
        if self.polls:
            often_idle = 1 - (self.busy_polls + 1) / (self.polls - self.idle_polls + 2)
            if self.idle_polls < max(_FEWEST_POLLS, math.log(_BY_CHANCE, often_idle)):
                return 0
        return self.until - self.idle_since

    def used_by(self, job: Job, elapsed: int | None) -> float | None:
        """Busy GPU seconds after `elapsed` seconds of the job."""
        mean = self.mean(elapsed)
        return None if mean is None else mean * (elapsed or 0) * gpu_count(job)

    def applied_to(self, job: Job) -> Job:
        """A running job with these figures, wherever they say more than its own."""
        elapsed, idle_for = elapsed_at_sample(job), self.idle_for()
        used = self.used_by(job, elapsed)
        if self.idle_since and self.idle_since == job.started and not self.polls:
            idle_for = elapsed or 0  # never used, whichever of the two was read last
        elif self.idle_since and self.polls:  # the scheduler's peaks may reach further back
            idle_for = max(idle_for, job.gpu_idle_for or 0)
        return replace(
            job,
            gpu_used=job.gpu_used if used is None else used,
            gpu_idle_for=min(idle_for, elapsed or 0),
        )
