"""A running GPU job that leaves no CPUs or memory for the other GPUs of its node."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hpc_collectors.records import Capacity, Job, Request
from hpc_exporter.analysis.efficiency import (
    busy_cpus,
    gpu_count,
    hours_at_limit,
    judged_cpus,
    memory_use,
)
from hpc_exporter.analysis.node_resources import node_size
from hpc_exporter.analysis.rules.rule import Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import HEADROOM, MIB, WELL_USED_MEMORY, in_words
from hpc_exporter.config.waste import StrandedGpus
from hpc_exporter.render.text import amount_text, count_text, size_text


class _Shortage(NamedTuple):
    """Of CPUs or of memory, on the node of one job."""

    stranded: int  # GPUs
    fair: float  # the part of the node's that goes with the job's GPUs
    most: float  # what the job could hold without stranding any


class _Blocker(NamedTuple):
    job: Job
    cpus: _Shortage | None
    memory: _Shortage | None

    @property
    def stranded(self) -> int:
        return max(shortage.stranded for shortage in (self.cpus, self.memory) if shortage)


def _judge(tasks: Sequence[Job], limits: StrandedGpus, policy: Policy) -> Verdict | None:
    if not tasks[0].gpus:
        return None
    uses = [use.ratio for use in map(memory_use, tasks) if use]
    needs_its_memory = max(uses, default=1) >= WELL_USED_MEMORY
    blockers = [b for task in tasks if (b := _blocker(task, needs_its_memory, limits, policy))]
    if not blockers:
        return None
    hours = sum(blocker.stranded * hours_at_limit(blocker.job) for blocker in blockers)
    if hours <= limits.min_wasted_gpu_hours:
        return None
    job = blockers[0].job
    request = _request(tasks, blockers)
    short_of_cpus, short_of_memory = any(b.cpus for b in blockers), any(b.memory for b in blockers)
    node = node_size(policy.nodes[job.hosts[0]])
    held = [f"{job.cpus} of the {node.cpus} CPUs"] * short_of_cpus
    held += [f"{size_text(job.memory or 0)} of the {size_text(node.memory)}"] * short_of_memory
    stranded = count_text(sum(blocker.stranded for blocker in blockers), "GPU")
    who = "It" if len(tasks) == 1 else f"Task {job.id}"
    return Verdict(
        f"{who} holds {' and '.join(held)} of {job.hosts[0]}, but only {gpu_count(job)} of its"
        f" {node.gpus} GPUs. {'That' if len(tasks) == 1 else 'The array'} leaves {stranded}"
        f" unusable, for up to {amount_text(hours)} GPU hours.",
        f"Ask for {in_words(request)}."
        if request
        else "Check whether it can use the other GPUs too, or run on a larger node.",
        request,
        causes=("cpus",) * short_of_cpus + ("memory",) * short_of_memory,
    )


def _blocker(
    job: Job, needs_its_memory: bool, limits: StrandedGpus, policy: Policy
) -> _Blocker | None:
    # How a job on several nodes is divided among them is not known.
    node = policy.nodes.get(job.hosts[0]) if len(job.hosts) == 1 else None
    if not node or job.is_exclusive or not (idle := sum(gpus.idle for _, gpus in node.gpus)):
        return None
    part = gpu_count(job) / node_size(node).gpus

    def shortage(held: int | None, capacity: Capacity | None, per_gpu: int) -> _Shortage | None:
        if not held or not capacity:
            return None
        whole = capacity.allocated + capacity.idle
        stranded = idle - capacity.idle // per_gpu
        blameless = whole * max(part, limits.share_above)
        if stranded <= 0 or not blameless < held <= capacity.allocated:
            return None
        return _Shortage(
            stranded, whole * part, max(blameless, held + capacity.idle - idle * per_gpu)
        )

    cpus = memory = None
    if busy_cpus(job) is not None:
        cpus = shortage(job.cpus, node.cpus, limits.cpus_per_gpu)
    if not needs_its_memory:
        memory = shortage(job.memory, node.memory, limits.memory_per_gpu)
    return _Blocker(job, cpus, memory) if cpus or memory else None


def _request(tasks: Sequence[Job], blockers: Sequence[_Blocker]) -> Request | None:
    """The share of its GPUs, or what it uses; None if that would still strand some."""
    cpus = memory = None
    if shortages := [blocker.cpus for blocker in blockers if blocker.cpus]:
        job = blockers[0].job
        threads = (job.cpus or 1) / (judged_cpus(job) or 1)
        busiest = max(busy_cpus(task) or 0 for task in tasks)
        cpus = max(1, int(min(s.fair for s in shortages) / threads), math.ceil(busiest))
        if cpus * threads > min(s.most for s in shortages):
            return None
    if shortages := [blocker.memory for blocker in blockers if blocker.memory]:
        needed = max(task.memory_used or 0 for task in tasks) * HEADROOM
        memory = max(1, int(min(s.fair for s in shortages) / MIB), math.ceil(needed / MIB)) * MIB
        if memory > min(s.most for s in shortages):
            return None
    return Request(cpus=cpus, memory=memory)


RULE = Rule(
    "stranded_gpus",
    StrandedGpus(),
    running=_judge,
    heading="other GPUs left unusable",
    concerns=lambda job: job.gpus and (job.cpu_used, job.memory_used) != (None, None),
)
