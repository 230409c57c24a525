"""What nodes have to offer to jobs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hpc_collectors.records import Capacity, Job, Node

_IN_SERVICE = ("idle", "mixed", "allocated")


class NodeSize(NamedTuple):
    """An unknown amount is 0."""

    cpus: int
    memory: int
    gpus: int


def node_size(node: Node) -> NodeSize:
    """Leaves out what no job can have although the node works, such as specialised cores."""
    amount = _offered if node.state in _IN_SERVICE else _whole
    gpus = sum(amount(capacity) for _, capacity in node.gpus) if node.gpus else 0
    return NodeSize(amount(node.cpus), amount(node.memory), gpus)


def sizes_of_hosts(job: Job, nodes: Mapping[str, Node]) -> list[NodeSize]:
    """Of the nodes that a job runs on; empty unless all of them are known."""
    sizes = [node_size(nodes[host]) for host in job.hosts if host in nodes]
    return sizes if len(sizes) == len(job.hosts) and all(size.cpus for size in sizes) else []


def memory_per_cpu(nodes: Iterable[Node]) -> dict[str, float]:
    """The memory of each queue's nodes over their CPUs."""
    memory: Counter[str] = Counter()
    cpus: Counter[str] = Counter()
    for node in nodes:
        if node.memory and (size := node_size(node)).cpus:
            for queue in node.queues:
                memory[queue] += size.memory
                cpus[queue] += size.cpus
    return {queue: memory[queue] / cpus[queue] for queue in cpus}


def _offered(capacity: Capacity | None) -> int:
    return capacity.allocated + capacity.idle if capacity else 0


def _whole(capacity: Capacity | None) -> int:
    return sum(capacity) if capacity else 0
