"""What a job's steps have used between them."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple


class Step(NamedTuple):
    name: str  # batch, extern, 0, ...
    started: int | None
    ended: int | None
    cpu_used: float | None  # None if it left no figures
    memory_used: int | None  # its peak
    tasks: int  # that it began with
    is_cut: bool = False  # by a resize, after which older releases record nothing more of it
    program: str = ""


def has_gap(job_id: str, names: Iterable[str]) -> bool:
    """Whether a step's record is lost: steps count from 0, but a job's parts share the count."""
    numbers = {int(name) for name in names if name.isdecimal()}
    return bool(numbers) and max(numbers) >= len(numbers) and "+" not in job_id


def peak_memory(steps: Collection[Step], allocated: int | None) -> int | None:
    """The greatest sum of the peaks of steps that ran side by side.

    Their peaks need not have coincided, so the sum stops at an allocation that each step kept to.
    """
    largest = max((step.memory_used for step in steps if step.memory_used), default=None)
    if largest is None or len(steps) == 1:
        return largest
    changes: list[tuple[float, int]] = []
    for step in steps:
        # A step's end can be recorded in the second after the next one began.
        end = step.ended - 1 if step.ended else math.inf
        if step.memory_used and step.started and step.started < end:
            changes += ((step.started, step.memory_used), (end, -step.memory_used))
    peak, total = largest, 0
    for _, change in sorted(changes):
        total += change
        peak = max(peak, total)
    return min(peak, allocated) if allocated and largest <= allocated else peak
