"""What jobs of one name should ask for next time, going by their finished runs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.efficiency import busy_cpus, judged_cpus
from hpc_exporter.analysis.sizing import (
    AFTER_HITTING_A_LIMIT,
    HEADROOM,
    MIB,
    ONE_CPU,
    fewer_cpus,
    memory_to_ask,
    time_to_ask,
)

_WORTH_LOWERING = 0.8  # of the present request
_SERIAL_ABOVE = 0.85  # busy CPUs
# Memory is sampled every 30 s by default, so all that is seen of a short run may be its shell.
_SAMPLED_AFTER = 60
_MORE_THAN_A_SHELL = 32 * MIB


class Suggestion(NamedTuple):
    job: Job  # the run that was submitted last, whose request this would replace
    runs: int
    request: Request
    timeouts: int
    out_of_memory: int
    # What the runs would have held less; None for a part that is not lowered.
    saved_cpu_seconds: float | None
    saved_byte_seconds: float | None
    saved_limit_seconds: float | None


@dataclass(slots=True)
class _Held:
    """How much of one resource the runs held, each for its own length of time."""

    amount_seconds: float = 0
    seconds: float = 0

    def add(self, amount: int | None, seconds: float) -> None:
        if amount:
            self.amount_seconds += amount * seconds
            self.seconds += seconds

    def saved_by(self, amount: int | None) -> float | None:
        saved = self.amount_seconds - amount * self.seconds if amount else 0
        return saved if saved > 0 else None


class Needs:
    """The most that any of some runs needed. Takes them one at a time, and keeps only the latest.

    Every run can raise a need, but only one that completed shows that so much is enough.
    """

    def __init__(self) -> None:
        self._latest: Job | None = None
        self._runs = self._timeouts = self._out_of_memory = 0
        self._cpus_proven = self._memory_proven = self._time_proven = False
        self._busiest = self._most_cpu_time = self._memory = self._longest = 0.0
        self._most_cpus = self._too_little_memory = self._too_little_time = 0
        self._cpus_held, self._memory_held, self._limits = _Held(), _Held(), _Held()

    def add(self, job: Job) -> None:
        if job.ended is None or job.started is None or job.elapsed is None or job.runaway:
            return
        self._runs += 1
        if not self._latest or (job.submitted or 0) >= (self._latest.submitted or 0):
            self._latest = job
        completed = job.state == "completed" and not job.provisional
        self._time_proven |= completed
        self._longest = max(self._longest, job.elapsed)
        if (busy := busy_cpus(job)) is not None:
            self._cpus_proven |= completed
            self._busiest = max(self._busiest, busy)
            self._most_cpu_time = max(self._most_cpu_time, job.cpu_used or 0)
            self._most_cpus = max(self._most_cpus, judged_cpus(job) or 0)
        if job.memory_used:
            was_sampled = job.elapsed >= _SAMPLED_AFTER or job.memory_used >= _MORE_THAN_A_SHELL
            self._memory_proven |= completed and was_sampled
            self._memory = max(self._memory, job.memory_used)
        if job.state == "timeout":
            self._timeouts += 1
            self._too_little_time = max(self._too_little_time, job.time_limit or 0, job.elapsed)
        elif job.state == "out_of_memory":
            self._out_of_memory += 1
            self._too_little_memory = max(self._too_little_memory, job.memory or 0)
        self._cpus_held.add(judged_cpus(job), job.elapsed)
        self._memory_held.add(job.memory, job.elapsed)
        self._limits.add(job.time_limit, 1)

    def suggestion(self) -> Suggestion | None:
        """None if the latest request is about right, or the runs prove nothing."""
        if not (job := self._latest):
            return None
        cpus = self._cpus(job)
        time = self._time(job, cpus)
        if cpus and job.time_limit and self._time_on(cpus) > (time or job.time_limit):
            cpus, time = None, self._time(job, None)  # on fewer CPUs it might not end in time
        request = fewer_cpus(job, cpus) if cpus else Request()
        request = request._replace(memory=self._memory_for(job), time_limit=time)
        if not any(request):
            return None
        return Suggestion(
            job=job,
            runs=self._runs,
            request=request,
            timeouts=self._timeouts,
            out_of_memory=self._out_of_memory,
            saved_cpu_seconds=self._cpus_held.saved_by(cpus),
            saved_byte_seconds=self._memory_held.saved_by(request.memory),
            saved_limit_seconds=self._limits.saved_by(time),
        )

    def _cpus(self, job: Job) -> int | None:
        needed = 1 if self._busiest <= ONE_CPU else math.ceil(self._busiest * HEADROOM)
        return _change(judged_cpus(job), needed, self._cpus_proven and not job.whole_nodes)

    def _memory_for(self, job: Job) -> int | None:
        # The peak is a sum over the nodes, and may all have been on one of them.
        needed = self._memory * HEADROOM * (job.nodes or 1)
        needed = max(needed, self._too_little_memory * AFTER_HITTING_A_LIMIT)
        may_lower = self._memory_proven and not job.whole_nodes
        return _change(job.memory, memory_to_ask(needed), may_lower, self._too_little_memory)

    def _time(self, job: Job, cpus: int | None) -> int | None:
        needed = max(self._time_on(cpus) * HEADROOM, self._too_little_time * AFTER_HITTING_A_LIMIT)
        may_lower = self._time_proven and not job.interactive
        return _change(job.time_limit, time_to_ask(needed), may_lower, self._too_little_time)

    def _time_on(self, cpus: int | None) -> float:
        """How long a run may take on fewer CPUs, since its mean may hide bursts on all."""
        if not cpus or cpus >= self._most_cpus or _SERIAL_ABOVE <= self._busiest <= ONE_CPU:
            return self._longest
        return self._longest + self._most_cpu_time * (1 / cpus - 1 / self._most_cpus)


def suggest(runs: Iterable[Job]) -> Suggestion | None:
    """A request with headroom over the largest of these runs of one program."""
    needs = Needs()
    for job in runs:
        needs.add(job)
    return needs.suggestion()


def _change(present: int | None, needed: int, may_lower: bool, too_little: int = 0) -> int | None:
    """`needed`, if it is worth asking for in place of the present request."""
    if not present:
        return None
    must_raise = present <= too_little
    return needed if must_raise or (may_lower and needed <= present * _WORTH_LOWERING) else None
