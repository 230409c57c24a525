"""The VMs that are on, and the part of them that no job holds."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Capacity, Job, Node
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.placement import Placement, is_billing
from hpc_exporter.cost.vm_sizes import VmSizes


@dataclass
class VmCount:
    on: int = 0
    idle: float = 0


def count_vms(
    nodes: Iterable[Node],
    started: Collection[tuple[Job, Placement | str]],
    sizes: VmSizes,
    config: Azure,
) -> dict[tuple[Vm, str], VmCount]:
    """By size and queue. A node in several queues counts in one, so that the counts add up."""
    counts: dict[tuple[Vm, str], VmCount] = defaultdict(VmCount)
    charged = _charged_shares(started) if config.share == "largest" else {}
    waiting = {node for job, _ in started if job.booting for node in job.hosts}
    waiting -= {node for job, _ in started if is_billing(job) for node in job.hosts}
    for node, host in sizes.of_nodes(nodes, config):
        queues = filter(config.covers, node.queues)
        count = counts[host.vm, max(queues, key=lambda queue: config.host_of(queue) == host)]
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


def _charged_shares(started: Iterable[tuple[Job, Placement | str]]) -> dict[str, float]:
    shares: dict[str, float] = defaultdict(float)
    for job, placed in started:
        if is_billing(job) and isinstance(placed, Placement):
            for part in placed.parts:
                for node in part.nodes:
                    shares[node] += part.by_largest / len(part.nodes)
    return shares
