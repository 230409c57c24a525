"""Series for single nodes, up to the config's `max_node_series`."""

from hpc_collectors.node_parts import with_parts_in_trouble
from hpc_collectors.records import Capacity, Node
from hpc_exporter.analysis.nodes import in_trouble
from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics.family import Built, Family, Group
from hpc_exporter.view.snapshot import Snapshot, records

_BY_STATE = ("node", "state")
_SPLIT = "allocated, idle or unavailable"

STATE = Family(
    "hpc_node_state",
    _BY_STATE,
    "1; past `max_node_series` nodes, only those in trouble have series of their own",
)
QUEUE = Family("hpc_node_queue_info", ("node", "queue"), "1 for each queue that a node serves")
CPUS = Family("hpc_node_cpus", _BY_STATE, f"A node's CPUs that are {_SPLIT}")
MEMORY = Family("hpc_node_memory_bytes", _BY_STATE, f"A node's memory that is {_SPLIT}")
GPUS = Family("hpc_node_gpus", (*_BY_STATE, "gpu_type"), f"A node's GPUs that are {_SPLIT}")
LOAD = Family(
    "hpc_node_load", ("node",), "Load average, as the node last reported it", summable=False
)
SINCE = Family(
    "hpc_node_unavailable_since_timestamp_seconds",
    ("node",),
    "When a node in trouble was taken out",
    summable=False,
)
SUSPECT = Family(
    "hpc_node_suspect",
    ("node",),
    "1 while a node is judged to kill jobs; other nodes have no series",
)
_FAMILIES = (STATE, QUEUE, CPUS, MEMORY, GPUS, LOAD, SINCE)


def _shown(snapshot: Snapshot) -> list[Node]:
    nodes, most = records(snapshot.nodes), snapshot.config.max_node_series
    if len(nodes) <= most:
        return nodes
    return list(filter(in_trouble, nodes)) if most else []


def _each_node(snapshot: Snapshot) -> Built:
    built: dict[Family, dict[Labels, float]] = {family: {} for family in _FAMILIES}

    def add(family: Family, node: Node, capacity: Capacity | None, *after: str) -> None:
        for state, amount in zip(Capacity._fields, capacity or (), strict=False):
            key = (node.name, state, *after)
            built[family][key] = amount

    for node in _shown(snapshot):
        built[STATE][node.name, node.state] = 1
        for queue in node.queues:
            built[QUEUE][node.name, queue] = 1
        add(CPUS, node, node.cpus)
        add(MEMORY, node, node.memory)
        for gpu_type, gpus in node.gpus:
            add(GPUS, node, gpus, gpu_type)
        if node.load is not None:
            built[LOAD][(node.name,)] = node.load
    for node in with_parts_in_trouble(
        records(snapshot.nodes) if snapshot.config.max_node_series else ()
    ):
        if node.unavailable_since is not None and in_trouble(node):
            built[SINCE][(node.name,)] = node.unavailable_since
    return built


def _suspects(snapshot: Snapshot) -> Built:
    suspects = snapshot.suspects.suspects if snapshot.suspects else ()
    return {SUSPECT: {(suspect.node,): 1 for suspect in suspects}}


GROUPS = (
    Group("Each node", _FAMILIES, _each_node),
    Group("Nodes that kill jobs", (SUSPECT,), _suspects),
)
