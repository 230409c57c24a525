"""What a job may ask for: round figures with headroom, in words and in a scheduler's options."""

import math
from collections.abc import Callable
from typing import NamedTuple

from hpc_collectors.records import Edit, Job, Request
from hpc_collectors.registry import SCHEDULERS
from hpc_exporter.render.text import count_text, duration_text, whole_size_text

MIB, GIB = 1 << 20, 1 << 30
HEADROOM = 1.25
WELL_USED_MEMORY = 1 / HEADROOM  # a job that uses this much of its request is never blamed for it
WORTH_LOWERING = 0.8  # of the present request
AFTER_HITTING_A_LIMIT = 2  # nobody knows how much more such a run needed
ONE_CPU = 1.02  # a serial program's shell and helper threads add a little
_LEAST_TIME = 600


def time_to_ask(needed: float) -> int:
    step = 300 if needed <= 3600 else 900 if needed <= 6 * 3600 else 3600
    return max(_LEAST_TIME, math.ceil(needed / step) * step)


def memory_to_ask(needed: float) -> int:
    step = 128 * MIB if needed <= 4 * GIB else GIB
    return max(1, math.ceil(needed / step)) * step


class HowToAsk(NamedTuple):
    """A request in a scheduler's own terms, as far as it can say for sure."""

    options: str | None = None
    edit: Edit | None = None
    sentence: str = ""  # on one of those, or else on what to mind in working them out


def how_to_ask(scheduler: str, job: Job, request: Request) -> HowToAsk:
    kind = SCHEDULERS.get(scheduler)
    if not kind or request == Request():
        return HowToAsk()
    options, edit = kind.request_options(job, request), kind.request_edit(job, request)
    if edit:
        where = "in the script or on the command line"
        sentence = f"Replace any {', '.join(edit.remove)} {where} with: {edit.add}"
    elif options:
        sentence = f"Submit with: {options}"
    else:
        sentence = kind.fewer_cpus_warning if request.cpus else ""
    return HowToAsk(options, edit, sentence)


def in_words(request: Request, size: Callable[[int], str] = whole_size_text) -> str:
    parts = (
        request.cpus and count_text(request.cpus, "CPU"),
        count_text(request.gpus, "GPU") if request.gpus else request.gpus == 0 and "no GPU",
        request.nodes and count_text(request.nodes, "node"),
        request.memory and f"{size(request.memory)} of memory",
        request.time_limit and f"a time limit of {duration_text(request.time_limit)}",
    )
    *others, last = [part for part in parts if part] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last
