"""A running job whose unused memory keeps other CPUs of its nodes idle."""

import math
from collections.abc import Sequence
from operator import attrgetter

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.rules.rule import Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import GIB, HEADROOM, MIB, WELL_USED_MEMORY
from hpc_exporter.config.waste import ExcessMemory
from hpc_exporter.render.text import count_text, size_text, whole_size_text


def judge(tasks: Sequence[Job], limits: ExcessMemory, policy: Policy) -> Verdict | None:
    measured = [task for task in tasks if task.memory and task.memory_used is not None]
    if not measured:
        return None
    # All tasks of an array have one request, so it must suit the one that needs most.
    job = measured[0] if len(measured) == 1 else max(measured, key=attrgetter("memory_used"))
    asked, used = job.memory or 0, job.memory_used or 0
    ratio = used / asked
    if ratio >= WELL_USED_MEMORY or (asked - used) * len(measured) < limits.min_excess:
        return None
    share = policy.memory_share(job)
    below = policy.waste.memory_below if limits.memory_below is None else limits.memory_below
    if not share or asked <= share or (used >= share and ratio >= below):
        return None
    enough = max(_rounded_down(max(share, used * HEADROOM)), math.ceil(used / MIB) * MIB)
    if (asked - enough) * len(measured) < limits.min_excess or policy.holds_whole_nodes(job):
        return None
    who = "It" if len(measured) == 1 else f"Each of {len(measured):,} tasks"
    # Any one node may have had all of the peak, so only the owner can divide less than that.
    is_divided = enough < used * (job.nodes or 1)
    most = f"no more than {whole_size_text(enough)}"
    return Verdict(
        f"{who} asked for {size_text(asked)} of memory and has used at most {size_text(used)}"
        f" ({ratio:.0%}). The share of its {count_text(job.cpus or 0, 'CPU')} is"
        f" {size_text(share)}; more keeps other CPUs idle.",
        f"Check what it uses on each node, and ask for that, but {most} in all."
        if is_divided
        else f"Ask for {most}.",
        None if is_divided else Request(memory=enough),
        causes=("memory",),
    )


def _rounded_down(size: float) -> int:
    """Rounding up could pass the share, and so not end the finding."""
    step = GIB if size >= 32 * GIB else MIB
    return max(MIB, int(size) // step * step)


RULE = Rule(
    "excess_memory",
    ExcessMemory(),
    running=judge,
    heading="unused memory",
    concerns=lambda job: job.memory_used is not None,
)
