"""A running job that is spread over many more nodes than it would fit on."""

import math
from collections.abc import Sequence

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.efficiency import gpu_count, hours_at_limit
from hpc_exporter.analysis.rules.rule import Policy, Rule, Verdict
from hpc_exporter.config.waste import ScatteredNodes
from hpc_exporter.render.text import amount_text, count_text


def _judge(tasks: Sequence[Job], limits: ScatteredNodes, policy: Policy) -> Verdict | None:
    spread = [(t, fit) for t in tasks if len(t.hosts) > 1 and (fit := _nodes_needed(t, policy))]
    if not spread:
        return None
    needed, nodes = max(fit for _, fit in spread), sum(len(task.hosts) for task, _ in spread)
    hours = sum((len(task.hosts) - needed) * hours_at_limit(task) for task, _ in spread)
    if needed * len(spread) >= nodes * limits.needed_below or hours <= limits.min_excess_node_hours:
        return None
    job = max((task for task, _ in spread), key=lambda task: len(task.hosts))
    held = count_text(job.cpus or 0, "CPU")
    held += f" and {count_text(gpu_count(job), 'GPU')}" if job.gpus else ""
    who = "It spreads" if len(spread) == 1 else f"{len(spread):,} tasks each spread"
    return Verdict(
        f"{who} {held} over {'up to ' * (len(spread) > 1)}{len(job.hosts):,} nodes, where"
        f" {needed:,} would hold them and the memory. That keeps jobs that need whole nodes off"
        f" the others, for up to {amount_text(hours)} node hours.",
        f"Ask for {count_text(needed, 'node')}.",
        Request(nodes=needed),
        causes=("nodes",),
    )


def _nodes_needed(job: Job, policy: Policy) -> int | None:
    """How many like the smallest of its nodes would hold it; None unless that is certain."""
    hosts = policy.sizes_of_hosts(job)
    memory = max(job.memory or 0, job.memory_used or 0)
    if not hosts or not job.cpus or not memory or job.is_exclusive or job.shares_gpu:
        return None
    needs = (
        (job.cpus, min(host.cpus for host in hosts)),
        (memory, min(host.memory for host in hosts)),
        (gpu_count(job), min(host.gpus for host in hosts)),
    )
    if any(wanted and not per_node for wanted, per_node in needs):
        return None
    return max(math.ceil(wanted / per_node) for wanted, per_node in needs if wanted)


RULE = Rule(
    "scattered_nodes",
    ScatteredNodes(),
    running=_judge,
    heading="spread over too many nodes",
    concerns=lambda job: len(job.hosts) > 1,
)
