"""What a job may ask for: round figures with headroom, in words and in a scheduler's options."""

import math

from hpc_collectors.records import Job, Request
from hpc_collectors.registry import SCHEDULERS
from hpc_exporter.render.text import count_text, duration_text, whole_size_text

MIB, GIB = 1 << 20, 1 << 30
HEADROOM = 1.25
WELL_USED_MEMORY = 1 / HEADROOM  # a job that uses this much of its request is never blamed for it
AFTER_HITTING_A_LIMIT = 2  # nobody knows how much more such a run needed
ONE_CPU = 1.02  # a serial program's shell and helper threads add a little
_LEAST_TIME = 600


def time_to_ask(needed: float) -> int:
    step = 300 if needed <= 3600 else 900 if needed <= 6 * 3600 else 3600
    return max(_LEAST_TIME, math.ceil(needed / step) * step)


def memory_to_ask(needed: float) -> int:
    step = 128 * MIB if needed <= 4 * GIB else GIB
    return max(1, math.ceil(needed / step)) * step


def fewer_cpus(job: Job, cpus: int) -> Request:
    """The request for so many CPUs, on fewer nodes if some would be left without one."""
    return Request(cpus=cpus, nodes=cpus if cpus < (job.nodes or 0) else None)


def options(scheduler: str, job: Job, request: Request) -> str | None:
    """How to submit `job` with this request; None where the scheduler cannot say for sure."""
    kind = SCHEDULERS.get(scheduler)
    return kind.request_options(job, request) if kind else None


def how_to_ask(scheduler: str, job: Job, request: Request) -> str:
    """A sentence with the options, or else with what to mind in working them out; may be empty."""
    if spelt := options(scheduler, job, request):
        return f"Submit with: {spelt}"
    kind = SCHEDULERS.get(scheduler)
    return kind.fewer_cpus_warning if kind and request.cpus else ""


def in_words(request: Request) -> str:
    parts = (
        request.cpus and count_text(request.cpus, "CPU"),
        request.gpus and count_text(request.gpus, "GPU"),
        request.nodes and count_text(request.nodes, "node"),
        request.memory and f"{whole_size_text(request.memory)} of memory",
        request.time_limit and f"a time limit of {duration_text(request.time_limit)}",
    )
    *others, last = [part for part in parts if part] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last
