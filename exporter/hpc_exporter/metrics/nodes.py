"""The capacity of the nodes, in all and per queue."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from hpc_collectors.node_parts import with_parts_in_trouble
from hpc_collectors.records import NODE_STATES, Capacity, Node
from hpc_exporter.analysis.node_resources import shares_by_queue
from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics.family import Built, Family, Group
from hpc_exporter.view.snapshot import Snapshot

_SPLIT = "allocated, idle or unavailable"
_OVERLAP = "queues may share nodes"

NODES = Family("hpc_nodes", ("state",), "Nodes, each counted once")
CPUS = Family("hpc_nodes_cpus", ("state",), f"CPUs that are {_SPLIT}")
MEMORY = Family("hpc_nodes_memory_bytes", ("state",), f"Memory that is {_SPLIT}")
GPUS = Family("hpc_nodes_gpus", ("state", "gpu_type"), f"GPUs that are {_SPLIT}")
QUEUE_NODES = Family("hpc_queue_nodes", ("queue", "state"), f"A queue's nodes; {_OVERLAP}")
QUEUE_CPUS = Family("hpc_queue_cpus", ("queue", "state"), f"A queue's CPUs; {_OVERLAP}")
QUEUE_GPUS = Family("hpc_queue_gpus", ("queue", "state", "gpu_type"), f"A queue's GPUs; {_OVERLAP}")
UNAVAILABLE = Family(
    "hpc_node_unavailable",
    ("node", "state", "reason"),
    "1 for each node that is down, drained or draining; `drop_labels` empties the reason",
)
POWERED_DOWN_CPUS = Family(
    "hpc_nodes_powered_down_cpus",
    (),
    "CPUs of powered-down nodes; hpc_nodes_cpus holds them too",
)
QUEUE_POWERED_DOWN_CPUS = Family(
    "hpc_queue_powered_down_cpus",
    ("queue",),
    f"CPUs of a queue's powered-down nodes; hpc_queue_cpus holds them too, and {_OVERLAP}",
)
_FAMILIES = (
    *(NODES, CPUS, POWERED_DOWN_CPUS, MEMORY, GPUS),
    *(QUEUE_NODES, QUEUE_CPUS, QUEUE_POWERED_DOWN_CPUS, QUEUE_GPUS, UNAVAILABLE),
)


def _powered_down(nodes: Iterable[Node]) -> int:
    return sum(sum(node.cpus) for node in nodes if node.state == "powered_down" and node.cpus)


def _states(nodes: Iterable[Node], *before: str) -> dict[Labels, float]:
    counts = dict.fromkeys(NODE_STATES, 0) | Counter(node.state for node in nodes)
    return {(*before, state): count for state, count in counts.items()}


def _split(capacities: Iterable[Capacity | None], *before: str) -> dict[Labels, float]:
    totals = map(sum, zip(*filter(None, capacities), strict=True))
    return {(*before, state): n for state, n in zip(Capacity._fields, totals, strict=False)}


def _gpus(nodes: Iterable[Node], *before: str) -> dict[Labels, float]:
    by_type = defaultdict(list)
    for gpu_type, gpus in chain.from_iterable(node.gpus for node in nodes):
        by_type[gpu_type].append(gpus)
    splits = {gpu_type: _split(gpus, *before) for gpu_type, gpus in by_type.items()}
    return {(*key, kind): n for kind, split in splits.items() for key, n in split.items()}


def _nodes(snapshot: Snapshot) -> Built:
    if snapshot.nodes is None:
        return {}
    nodes = snapshot.nodes.records
    built: dict[Family, dict[Labels, float]] = {family: {} for family in _FAMILIES}
    built[NODES], built[GPUS] = _states(nodes), _gpus(nodes)
    built[CPUS] = _split(node.cpus for node in nodes)
    built[MEMORY] = _split(node.memory for node in nodes)
    built[POWERED_DOWN_CPUS][()] = _powered_down(nodes)
    by_queue = shares_by_queue(nodes)
    for queue in sorted(by_queue):
        built[QUEUE_NODES] |= _states(by_queue[queue], queue)
        built[QUEUE_POWERED_DOWN_CPUS][(queue,)] = _powered_down(by_queue[queue])
    for queue, shares in by_queue.items():
        built[QUEUE_CPUS] |= _split((share.cpus for share in shares), queue)
        built[QUEUE_GPUS] |= _gpus(shares, queue)
    for node in with_parts_in_trouble(snapshot.nodes.records):
        if node.state in ("down", "drained", "draining"):
            reason = "" if snapshot.config.drop_labels else node.reason  # it may name anybody
            built[UNAVAILABLE][node.name, node.state, reason] = 1
    return built


GROUPS = (Group("Nodes", _FAMILIES, _nodes),)
