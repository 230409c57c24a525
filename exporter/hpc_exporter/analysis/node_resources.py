"""What nodes have to offer to jobs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from hpc_collectors.node_parts import share_of
from hpc_collectors.records import Capacity, Node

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


def shares_by_queue(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    """Each queue's nodes, as far as they serve it."""
    shares = defaultdict(list)
    for node in nodes:
        for queue in node.queues:
            shares[queue].append(share_of(node, (queue,)))
    return shares


def memory_per_cpu(nodes: Iterable[Node]) -> dict[str, float]:
    """The memory of each queue's nodes over their CPUs."""
    per_cpu = {}
    for queue, shares in shares_by_queue(node for node in nodes if node.memory).items():
        if sizes := [size for size in map(node_size, shares) if size.cpus]:
            per_cpu[queue] = sum(size.memory for size in sizes) / sum(size.cpus for size in sizes)
    return per_cpu


def _offered(capacity: Capacity | None) -> int:
    return capacity.allocated + capacity.idle if capacity else 0


def _whole(capacity: Capacity | None) -> int:
    return sum(capacity) if capacity else 0
