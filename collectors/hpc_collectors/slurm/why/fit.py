"""Whether nodes have room for a job. It goes by the least that the job needs, so a "no" is sure."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hpc_collectors.records import Capacity, Node
from hpc_collectors.slurm.why.inquiry import Inquiry

_ALL_OF = re.compile(r"[\w.-]+(?:[&,][\w.-]+)*")
_ANY_OF = re.compile(r"[\w.-]+(?:\|[\w.-]+)+")


class Need(NamedTuple):
    resource: str  # by Slurm's name
    each: int  # on every one of its nodes
    total: int
    is_whole: bool = False  # it takes all that a node has


class Fit:
    def __init__(self, inquiry: Inquiry, *, anywhere: bool = False) -> None:
        """With `anywhere`, as if the job had named no nodes."""
        self._inquiry = inquiry
        self.required = set(() if anywhere else inquiry.wish.required_hosts)
        self.least, self.most = inquiry.job.nodes or 1, inquiry.most_nodes
        self.needs = _needs(inquiry)
        self.nodes = [node for node in inquiry.cluster.nodes if self._may_take(node)]
        self.in_service = without(self.nodes, inquiry.cluster.out_of_service)

    @property
    def sees_all_nodes(self) -> bool:
        """sinfo may leave out nodes that are powered down."""
        nodes = self._inquiry.cluster.nodes
        return all(
            sum(partition.name in node.queues for node in nodes) >= (partition.total_nodes or 0)
            for partition in self._inquiry.partitions
        )

    def holds(
        self, nodes: Sequence[Node], *, now: bool = False, needs: Sequence[Need] | None = None
    ) -> bool:
        """Whether those in one of its partitions have room: when they are empty, or else now."""
        needs = self.needs if needs is None else needs
        roomy = suited(nodes, needs, now=now)
        return any(
            len(own := [node for node in roomy if queue in node.queues]) >= self.least
            and self.required <= {node.name for node in own}
            and all(self.room(own, need, now=now) >= need.total for need in needs)
            for queue in self._inquiry.queues
        )

    def room(self, nodes: Iterable[Node], need: Need, *, now: bool) -> float:
        """On the roomiest nodes, as many as it may take."""
        return sum(sorted((_room(node, need, now) for node in nodes), reverse=True)[: self.most])

    def least_on_whole_nodes(self, resource: str) -> int:
        """How much of a resource comes with the smallest nodes that would do."""
        sizes = sorted(sum(map(sum, _capacities(node, resource))) for node in self.nodes)
        return sum(sizes[: self.least]) if self.sees_all_nodes else 0

    def _may_take(self, node: Node) -> bool:
        return (
            not set(node.queues).isdisjoint(self._inquiry.queues)
            and node.name not in self._inquiry.excluded_hosts
            and (node.name in self.required or len(self.required) < self.most)
            and bool(suited([node], self.needs, now=False))
            and self._meets_constraint(node)
        )

    def _meets_constraint(self, node: Node) -> bool:
        """Any node passes for a constraint with brackets or counts."""
        constraint = self._inquiry.wish.constraint
        features = self._inquiry.cluster.features.get(node.name) if constraint else None
        if features and _ALL_OF.fullmatch(constraint):
            return features.issuperset(re.split("[&,]", constraint))
        if features and _ANY_OF.fullmatch(constraint):
            return not features.isdisjoint(constraint.split("|"))
        return True


def suited(nodes: Iterable[Node], needs: Sequence[Need], *, now: bool) -> list[Node]:
    """Those that have what the job needs on each of its nodes."""
    return [node for node in nodes if all(_room(node, need, now) >= need.each for need in needs)]


def without(nodes: Iterable[Node], names: Collection[str]) -> list[Node]:
    gone = set(names)
    return [node for node in nodes if node.name not in gone]


def _needs(inquiry: Inquiry) -> list[Need]:
    job, wish = inquiry.job, inquiry.wish
    needs = [Need("cpu", wish.cpus_per_node, job.cpus or 1, inquiry.takes_whole_nodes)]
    if job.memory and wish.memory_per_node == 0:
        needs.append(Need("mem", 1, 1, is_whole=True))
    elif job.memory:
        needs.append(Need("mem", min(wish.memory_per_node or 0, job.memory), job.memory))
    for kind, count in job.gpus:
        each = dict(wish.gpus_per_node).get(kind, 0)
        needs.append(Need(f"gres/gpu:{kind}".rstrip(":"), each, count))
    return [n._replace(each=n.total) for n in needs] if inquiry.most_nodes == 1 else needs


def _capacities(node: Node, resource: str) -> list[Capacity]:
    named = [("cpu", node.cpus), ("mem", node.memory)]
    named += ((name, gpus) for kind, gpus in node.gpus for name in ("gres/gpu", f"gres/gpu:{kind}"))
    return [capacity for name, capacity in named if name == resource and capacity]


def _room(node: Node, need: Need, now: bool) -> float:
    capacities = _capacities(node, need.resource)
    if not capacities and need.resource in ("cpu", "mem"):
        return math.inf  # unknown
    if not now:
        return sum(map(sum, capacities))
    is_taken = need.is_whole and any(capacity.allocated for capacity in capacities)
    return 0 if is_taken else sum(capacity.idle for capacity in capacities)
