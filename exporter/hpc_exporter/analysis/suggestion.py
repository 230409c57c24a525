"""What a program's jobs should ask for next time, going by their finished runs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.ceilings import Ceilings
from hpc_exporter.analysis.efficiency import busy_cpus, judged_cpus
from hpc_exporter.analysis.endings import needs_more_time, reason_of
from hpc_exporter.analysis.needs import Needs, name_pattern
from hpc_exporter.analysis.sizing import HEADROOM, MIB, ONE_CPU, WORTH_LOWERING, in_words

# Memory is sampled every 30 s by default, so all that is seen of a short run may be its shell.
_SAMPLED_AFTER = 60
_MORE_THAN_A_SHELL = 32 * MIB


class Suggestion(NamedTuple):
    job: Job  # the run that was submitted last, whose request this would replace
    name: str  # with # for numbers that differ
    runs: int
    request: Request  # empty if it needs more than its queue allows
    limits: tuple[str, ...]  # sentences on those of the queue that changed it
    timeouts: int
    out_of_memory: int
    # What the runs would have held less; None for a part that is not lowered.
    saved_cpu_seconds: float | None
    saved_byte_seconds: float | None
    saved_limit_seconds: float | None

    @property
    def in_words(self) -> tuple[str, ...]:
        if any(self.request):
            return f"Ask for {in_words(self.request)}.", *self.limits
        return *self.limits, "So it needs another queue, or less work in each job."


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


class PastRuns(Needs):
    """Takes a program's finished runs one at a time, and keeps only the latest.

    Every run can raise a need, but only one that completed shows that so much is enough. A run
    that is merely noted keeps the advice from going too low, and is no reason to ask for more.
    """

    def __init__(self) -> None:
        super().__init__()
        self.latest: Job | None = None
        self._names_differ = False
        self._runs = self._timeouts = self._out_of_memory = 0
        self._cpus_proven = self._memory_proven = self._time_proven = False
        self._cpus_held, self._memory_held, self._limits = _Held(), _Held(), _Held()

    def add(self, job: Job) -> None:
        if job.runaway:
            return
        self.note(job)
        if job.ended is None or job.started is None:
            return
        self._names_differ |= job.name != (self.latest or job).name
        if not self.latest or _age(job) >= _age(self.latest):
            self.latest = job
        self._runs += 1
        reason = reason_of(job)
        self._timeouts += needs_more_time(job)
        self._out_of_memory += reason == "out_of_memory"
        if reason == "completed" and not job.provisional and job.elapsed is not None:
            self._time_proven = True
            self._cpus_proven |= busy_cpus(job) is not None
            self._memory_proven |= has_true_peak(job)
        self._cpus_held.add(judged_cpus(job), job.elapsed or 0)
        self._memory_held.add(job.memory, job.elapsed or 0)
        self._limits.add(job.time_limit, 1)

    @property
    def name(self) -> str:
        """With # for the numbers, if those differ."""
        name = self.latest.name if self.latest else ""
        return name_pattern(name) if self._names_differ else name

    def suggestion(self, ceilings: Ceilings) -> Suggestion | None:
        """None if the latest request is about right, or the runs prove nothing."""
        if not (job := self.latest):
            return None
        cpus = self.fewer_cpus(job)
        may_lower = self._time_proven and not job.interactive
        too_little = self.too_little_time if self._timeouts else 0
        time = _change(job.time_limit, self.time_to_ask(cpus), may_lower, too_little)
        wanted = Request(cpus, self.other_memory(job, cpus), time)
        request, _, limits = self.fitted(job, wanted, ceilings)
        needs_more = (wanted.memory or 0) > (job.memory or 0) or (time or 0) > (job.time_limit or 0)
        if not any(request) and not (limits and needs_more):
            return None
        return Suggestion(
            job=job,
            name=self.name,
            runs=self._runs,
            request=request,
            limits=limits,
            timeouts=self._timeouts,
            out_of_memory=self._out_of_memory,
            saved_cpu_seconds=self._cpus_held.saved_by(request.cpus),
            saved_byte_seconds=self._memory_held.saved_by(request.memory),
            saved_limit_seconds=self._limits.saved_by(request.time_limit),
        )

    def fewer_cpus(self, job: Job) -> int | None:
        needed = 1 if self.busiest <= ONE_CPU else math.ceil(self.busiest * HEADROOM)
        cpus = _change(judged_cpus(job), needed, self._cpus_proven and not job.is_exclusive)
        return self.fitted(job, Request(cpus=cpus), Ceilings()).request.cpus

    def other_memory(self, job: Job, cpus: int | None = None) -> int | None:
        needed = self.memory_to_ask(self.nodes_for(job, cpus))
        may_lower = self._memory_proven and not job.is_exclusive
        too_little = self.too_little_memory if self._out_of_memory else 0
        return _change(job.memory, needed, may_lower, too_little)


def has_true_peak(job: Job) -> bool:
    peak = job.memory_used or 0
    return bool(peak) and ((job.elapsed or 0) >= _SAMPLED_AFTER or peak >= _MORE_THAN_A_SHELL)


def _age(job: Job) -> tuple[int, int]:
    return job.submitted or 0, job.ended or 0


def _change(present: int | None, needed: int, may_lower: bool, too_little: int = 0) -> int | None:
    """`needed`, if it is worth asking for in place of the present request."""
    if not present:
        return None
    must_raise = present <= too_little
    return needed if must_raise or (may_lower and needed <= present * WORTH_LOWERING) else None
