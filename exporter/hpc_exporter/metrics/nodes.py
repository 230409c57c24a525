"""The capacity of the nodes, in all and per queue."""

from hpc_collectors.records import NODE_STATES, Capacity
from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics.family import Built, Family, Group, sums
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


def _nodes(snapshot: Snapshot) -> Built:
    if snapshot.nodes is None:
        return {}
    built = {family: sums() for family in _FAMILIES}

    def add(family: Family, before: Labels, capacity: Capacity | None, after: Labels = ()) -> None:
        for state, amount in zip(Capacity._fields, capacity or (), strict=False):
            key = (*before, state, *after)
            built[family][key] += amount

    queues = sorted({queue for node in snapshot.nodes.records for queue in node.queues})
    built[NODES].update({(state,): 0 for state in NODE_STATES})
    built[QUEUE_NODES].update({(queue, state): 0 for queue in queues for state in NODE_STATES})
    built[POWERED_DOWN_CPUS][()] = 0
    built[QUEUE_POWERED_DOWN_CPUS].update({(queue,): 0 for queue in queues})
    for node in snapshot.nodes.records:
        powered_down = sum(node.cpus) if node.cpus and node.state == "powered_down" else 0
        built[POWERED_DOWN_CPUS][()] += powered_down
        built[NODES][(node.state,)] += 1
        add(CPUS, (), node.cpus)
        add(MEMORY, (), node.memory)
        for gpu_type, gpus in node.gpus:
            add(GPUS, (), gpus, (gpu_type,))
        for queue in node.queues:
            built[QUEUE_NODES][queue, node.state] += 1
            add(QUEUE_CPUS, (queue,), node.cpus)
            built[QUEUE_POWERED_DOWN_CPUS][(queue,)] += powered_down
            for gpu_type, gpus in node.gpus:
                add(QUEUE_GPUS, (queue,), gpus, (gpu_type,))
        if node.state in ("down", "drained", "draining"):
            reason = "" if snapshot.config.drop_labels else node.reason  # it may name anybody
            built[UNAVAILABLE][node.name, node.state, reason] = 1
    return built


GROUPS = (Group("Nodes", _FAMILIES, _nodes),)
