"""How full the nodes of each queue and GPU type were, for deciding what to buy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hpc_collectors.records import Node
from hpc_exporter.reports.usage.columns import UNTYPED, gpu_type, only_gpu_types
from hpc_exporter.reports.usage.loads import RESOURCES, Loads
from hpc_exporter.reports.usage.sums import Sums, ratio
from hpc_exporter.reports.usage.waits import Waits


class Pool(NamedTuple):
    """The nodes of a queue, or those with a type of GPU."""

    name: str
    nodes: int
    full: tuple[float | None, ...]  # the part of each of RESOURCES that any job held there
    waits: Waits  # of the jobs of this queue or type

    @property
    def fullest(self) -> tuple[float, str]:
        """The name is empty if nothing was held."""
        known = ((part, name) for part, name in zip(self.full, RESOURCES, strict=True) if part)
        return max(known, key=lambda pair: pair[0], default=(0, ""))


class Fullness:
    """Today's nodes stand for those of the range, since no scheduler keeps its queues' past."""

    def __init__(self, loads: Loads, nodes: Sequence[Node], seconds: int) -> None:
        """With no `seconds`, all is unknown."""
        self._loads, self._nodes, self._seconds = loads, nodes, seconds
        self._only_types = only_gpu_types(nodes)
        self._held = {n.name: defaultdict(float, loads.on_node.get(n.name, {})) for n in nodes}
        for queue, held in loads.unplaced.items():
            own = self._nodes_of(queue)
            for resource, amount in held.items():
                whole = offered(own, *resource)
                for node in own if whole else ():
                    self._held[node.name][resource] += amount * offered([node], *resource) / whole

    def of_queues(self, own: Mapping[str, Sums]) -> Iterator[Pool]:
        """`own` has the sums of each queue that ran a job."""
        for name in {*own, *(queue for node in self._nodes for queue in node.queues)}:
            sums = own.get(name, Sums())
            pool = self._pool(name, self._nodes_of(name), "", sums.waits)
            if sums.cpu_held and not sums.gpu_held:  # more GPUs would not help its jobs
                pool = pool._replace(full=(*pool.full[:2], None))
            yield pool

    def of_gpu_types(self) -> Iterator[Pool]:
        kinds = {kind or UNTYPED for node in self._nodes for kind, _ in node.gpus}
        waits: dict[str, list[Waits]] = {kind: [] for kind in kinds}
        for (recorded, host), some in self._loads.gpu_waits.items():
            waits.setdefault(gpu_type(recorded, host, self._only_types), []).append(some)
        for kind in waits:
            own = [node for node in self._nodes if offered([node], "GPUs", kind)]
            yield self._pool(kind, own, kind, Waits(waits[kind]))

    def _nodes_of(self, queue: str) -> Sequence[Node]:
        """Where no node names a queue, each serves all."""
        if not any(node.queues for node in self._nodes):
            return self._nodes
        return [node for node in self._nodes if queue in node.queues]

    def _pool(self, name: str, nodes: Sequence[Node], kind: str, waits: Waits) -> Pool:
        """Only GPUs of this `kind` count, if one is given."""
        held, is_kind_known = dict.fromkeys(RESOURCES, 0.0), True
        for node in nodes:
            for (resource, recorded), amount in self._held[node.name].items():
                found = gpu_type(recorded, node.name, self._only_types)
                if resource != "GPUs" or kind in ("", found):
                    held[resource] += amount
                elif found == UNTYPED:  # on a node with several types
                    is_kind_known = False
        cpus, memory, gpus = (
            ratio(held[each], self._seconds * offered(nodes, each, kind)) for each in RESOURCES
        )
        is_memory_known = all(node.memory for node in nodes) and (memory or not cpus)
        full = (cpus, memory if is_memory_known else None, gpus if is_kind_known else None)
        return Pool(name, len(nodes), full, waits)


def offered(nodes: Iterable[Node], resource: str, kind: str = "") -> int:
    """How much of one of RESOURCES the nodes have; GPUs of any type, unless one is given."""
    if resource == "GPUs":
        gpus = (pair for node in nodes for pair in node.gpus)
        return sum(sum(count) for name, count in gpus if kind in ("", name or UNTYPED))
    return sum(sum((node.cpus if resource == "CPUs" else node.memory) or ()) for node in nodes)
