"""The most that any run of a program has needed. No advice goes below it."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis import sizing
from hpc_exporter.analysis.ceilings import Ceilings
from hpc_exporter.analysis.efficiency import (
    busy_cpus,
    gpu_count,
    is_gpu_job,
    judged_cpus,
    known_gpu_use,
)
from hpc_exporter.analysis.endings import needs_more_time, reason_of
from hpc_exporter.analysis.sizing import (
    AFTER_HITTING_A_LIMIT,
    HEADROOM,
    MIB,
    ONE_CPU,
    WORTH_LOWERING,
)

_NUMBER = re.compile(r"\d+")
_SERIAL_ABOVE = 0.85  # busy CPUs


class Program(NamedTuple):
    """Jobs of one user whose names differ only in their numbers."""

    user: str
    pattern: str  # the name, with # for each number
    part: str  # of a heterogeneous job, each of whose parts has a request of its own
    job_id: str  # jobs without a name have nothing in common, unless they are one array


def program_of(job: Job) -> Program:
    own = "" if job.name else job.array_id or job.id
    return Program(job.user, name_pattern(job.name), job.id.partition("+")[2], own)


def name_pattern(name: str) -> str:
    return _NUMBER.sub("#", name)


class Fit(NamedTuple):
    """What is left of a request that must do for every run, and keep to the queue's limits."""

    request: Request
    was_too_low: bool = False
    limits: tuple[str, ...] = ()  # sentences on those that changed it


class Needs:
    """Takes runs one at a time, whether they completed, failed or still run."""

    def __init__(self) -> None:
        self.busiest = self.busiest_gpus = 0.0
        self.peak = self.too_little_memory = self.too_little_time = 0
        self._longest = self._most_cpus = 0
        self._most_cpu_time = 0.0
        self._before_requeues: dict[str, dict[str, int]] = defaultdict(dict)  # by job and run

    def note(self, job: Job) -> None:
        self.peak = max(self.peak, job.memory_used or 0)
        self.busiest = max(self.busiest, busy_cpus(job) or 0)
        if job.gpus and (use := known_gpu_use(job)):
            self.busiest_gpus = max(self.busiest_gpus, use.ratio * gpu_count(job))
        if job.ended is None or job.elapsed is None:
            return
        if job.state == "requeued":
            self._before_requeues[job.raw_id][job.run] = job.elapsed
        else:
            self._longest = max(self._longest, job.elapsed)
        if job.cpu_used is not None:
            self._most_cpu_time = max(self._most_cpu_time, job.cpu_used)
            self._most_cpus = max(self._most_cpus, judged_cpus(job) or 0)
        if needs_more_time(job):
            self.too_little_time = max(self.too_little_time, job.time_limit or 0, job.elapsed)
        elif reason_of(job) == "out_of_memory":
            self.too_little_memory = max(self.too_little_memory, job.memory or 0)

    @property
    def longest(self) -> int:
        """A requeued job may have gone on from a checkpoint, and next time runs in one piece."""
        before = (sum(runs.values()) for runs in self._before_requeues.values())
        return self._longest + max(before, default=0)

    def memory_to_ask(self, nodes: int) -> int:
        """In all. The peak is a sum over the nodes, and may all have been on one of them."""
        after_kill = self.too_little_memory * AFTER_HITTING_A_LIMIT
        return sizing.memory_to_ask(max(self.peak * HEADROOM * nodes, after_kill))

    def time_to_ask(self, cpus: int | None = None) -> int:
        after_kill = self.too_little_time * AFTER_HITTING_A_LIMIT
        return sizing.time_to_ask(max(self._time_on(cpus) * HEADROOM, after_kill))

    def nodes_for(self, job: Job, cpus: int | None) -> int:
        """Fewer than the job's if some would have no CPU, and one could hold all that it needs."""
        nodes = job.nodes or 1
        fits_one = not job.memory or (self.peak and self.memory_to_ask(1) <= job.memory / nodes)
        return min(nodes, cpus) if cpus and fits_one and not is_gpu_job(job) else nodes

    def fitted(self, job: Job, wanted: Request, ceilings: Ceilings) -> Fit:
        """`wanted` in place of what `job` asked for, raised to what its runs needed."""
        wanted = wanted._replace(cpus=wanted.cpus and _in_equal_parts(job, wanted.cpus))
        request, nodes = self._floored(job, wanted)
        allowed = request.time_limit or job.time_limit or math.inf
        is_too_slow = self._time_on(request.cpus) > max(self.longest, allowed)
        if wanted.cpus and (is_too_slow or not _is_change(job, request.cpus)):
            return self.fitted(job, wanted._replace(cpus=None), ceilings)._replace(was_too_low=True)
        was_too_low = request != wanted
        if not wanted.nodes and job.nodes and nodes < job.nodes:
            # The nodes that stay are no larger than before.
            most = job.memory and job.memory * nodes // job.nodes
            request = request._replace(
                nodes=nodes, memory=most and min(request.memory or most, most)
            )
        return self._within_limits(job, request, ceilings)._replace(was_too_low=was_too_low)

    def _floored(self, job: Job, wanted: Request) -> tuple[Request, int]:
        """With no part below what was needed, and the nodes that it would then take."""
        cpus, memory, time, gpus, nodes = wanted
        cpus = cpus and max(cpus, math.ceil(self.busiest / ONE_CPU))
        nodes = nodes or self.nodes_for(job, cpus)
        if cpus and (cpus := _in_equal_parts(job, max(cpus, nodes))) != wanted.cpus:
            cpus = _raised(wanted.cpus or 0, cpus, judged_cpus(job))
        if memory and (memory < self.peak * nodes or memory <= self.too_little_memory):
            memory = _raised(memory, self.memory_to_ask(nodes), job.memory)
        if cpus and not memory and job.memory and job.memory < self.peak:
            memory = self.memory_to_ask(nodes)  # a change of CPUs restates the memory
        if time and time < self.time_to_ask(cpus):
            time = _raised(time, self.time_to_ask(cpus), job.time_limit)
        if gpus is not None and gpus < self.busiest_gpus:
            gpus = _raised(gpus, math.ceil(self.busiest_gpus), gpu_count(job))
        return Request(cpus, memory, time, gpus, wanted.nodes), nodes

    def _within_limits(self, job: Job, request: Request, ceilings: Ceilings) -> Fit:
        request, limits = _at_least(job, request, ceilings)
        allows = f"In queue {job.queue} it may have no more than"
        cpus, memory, time = request.cpus, request.memory, request.time_limit
        if memory and job.memory and memory > job.memory:
            most = ceilings.memory(job, request.nodes or job.nodes or 1)
            too_little = max(job.memory, self.too_little_memory, self.peak)
            # Further CPUs come last: they cost more, and may take a parallel environment.
            on_its_cpus = (ceilings.memory_per_cpu(job) or 0) * (job.cpus or 0)
            if on_its_cpus > too_little:
                most = min(most or on_its_cpus, on_its_cpus)
            if most and most < memory:
                limits.append(f"{allows} {sizing.in_words(Request(memory=most))}.")
                request = request._replace(memory=most // MIB * MIB if most > too_little else None)
        if time and job.time_limit and time > job.time_limit:
            most = ceilings.time(job)
            if most and most < time:
                limits.append(f"{allows} {sizing.in_words(Request(time_limit=most))}.")
                is_more = most > max(job.time_limit, self.too_little_time, self._longest)
                request = request._replace(time_limit=most if is_more else None)
        held = request.memory or job.memory or 0
        per_cpu = ceilings.memory_per_cpu(job) if held and (cpus or held > (job.memory or 0)) else 0
        if per_cpu and (cpus or job.cpus or math.inf) * per_cpu < held:
            limits.append(f"{allows} {sizing.in_words(Request(memory=per_cpu))} for each CPU.")
            cpus = _in_equal_parts(job, math.ceil(held / per_cpu))
            request = request._replace(cpus=cpus if _is_change(job, cpus) else None)
        return Fit(request, limits=tuple(limits))

    def _time_on(self, cpus: int | None) -> float:
        """How long a run may take on fewer CPUs, since its mean may hide bursts on all."""
        if not cpus or cpus >= self._most_cpus or _SERIAL_ABOVE <= self.busiest <= ONE_CPU:
            return self.longest
        return self.longest + self._most_cpu_time * (1 / cpus - 1 / self._most_cpus)


def _at_least(job: Job, request: Request, ceilings: Ceilings) -> tuple[Request, list[str]]:
    """Raised to what the queue demands; a part of which the job has no more than that is left."""
    least = ceilings.least(job)._asdict() if request != Request() else {}
    asked = request._asdict()
    floors = {p: n for p, n in least.items() if n and asked[p] is not None and asked[p] < n}
    if not floors:
        return request, []
    has = Request(job.cpus, job.memory, job.time_limit, gpu_count(job), job.nodes)._asdict()
    raised = {part: n if n < (has[part] or math.inf) else None for part, n in floors.items()}
    demand = f"In queue {job.queue} it must ask for at least {sizing.in_words(Request(**floors))}."
    return request._replace(**raised), [demand]


def _is_change(job: Job, cpus: int | None) -> bool:
    """Up to the hyper-threads that came with its CPUs, a job would hold the same."""
    return bool(cpus) and not (judged_cpus(job) or 0) <= (cpus or 0) <= (job.cpus or 0)


def _in_equal_parts(job: Job, cpus: int) -> int:
    """Rounded up so that each of its tasks, or else of its nodes, gets as many."""
    parts = min(cpus, job.tasks or job.nodes or 1)
    return math.ceil(cpus / parts) * parts


def _raised(wanted: int, needed: int, present: int | None) -> int | None:
    """None where too little is left of a cut."""
    return None if present and wanted < present < needed / WORTH_LOWERING else needed
