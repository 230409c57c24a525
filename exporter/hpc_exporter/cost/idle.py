"""The VMs that are on, and the part of them that no job holds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from hpc_collectors.azure.vm import Host, Vm
from hpc_collectors.records import Capacity, Node
from hpc_exporter.cost.placed_jobs import PlacedJob, PlacedJobs
from hpc_exporter.cost.vm_sizes import VmSizes


@dataclass
class VmCount:
    on: int = 0
    idle: float = 0


def count_vms(
    nodes: Iterable[Node], placed: PlacedJobs, sizes: VmSizes
) -> dict[tuple[Vm, str], VmCount]:
    """By size and queue. A node in several queues counts in one, so that the counts add up."""
    counts: dict[tuple[Vm, str], VmCount] = defaultdict(VmCount)
    config, started = placed.config, placed.jobs.values()
    charged = _charged_shares(started) if config.share == "largest" else {}
    if waiting := {node for job in started if job.booting for node in job.hosts}:
        waiting -= {node for job in started if job.is_billing for node in job.hosts}

    @cache
    def queue_of(queues: tuple[str, ...], configured: Host | None) -> str:
        covered = filter(config.covers, queues)
        return max(covered, key=lambda q: bool(configured) and config.host_of(q) == configured)

    for node, host in sizes.of_nodes(nodes, config):
        count = counts[host.vm, queue_of(node.queues, None if host.name else host)]
        if _is_on(node):
            held = 0 if node.name in waiting else _allocated(node.cpus)
            count.on += 1
            count.idle += max(0, 1 - max(held, charged.get(node.name, 0)))
    return counts


def _is_on(node: Node) -> bool:
    """Being out of service hides whether a node is powered, but only one that is has a load."""
    if node.state in ("idle", "mixed", "allocated") or _allocated(node.cpus):
        return True
    return node.state in ("drained", "draining", "down", "reserved") and node.load is not None


def _allocated(cpus: Capacity | None) -> float:
    return cpus.allocated / sum(cpus) if cpus and cpus.allocated else 0


def _charged_shares(started: Iterable[PlacedJob]) -> dict[str, float]:
    shares: dict[str, float] = defaultdict(float)
    for job in started:
        for part in job.billed_parts:
            for node in part.nodes:
                shares[node] += part.by_largest / len(part.nodes)
    return shares
