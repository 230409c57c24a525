from boards.layout import Board
from boards.panels import (
    AMOUNT,
    BYTES,
    NOTABLE_IF_ANY,
    PERCENT,
    SECONDS,
    Column,
    Panel,
    graph,
    listing,
    number,
)
from boards.queries import WAITING, beside, or_zero, total
from hpc_collectors.records import NODE_STATES, Capacity

_NODE = "cluster, node"
_OUT = f"group by ({_NODE}, state, reason) (hpc_node_unavailable)"
_OUT_FOR = f"time() - min by ({_NODE}) (hpc_node_unavailable_since_timestamp_seconds)"
_STATE = f"group by ({_NODE}, state) (hpc_node_state)"
_CAPPED = "Past `max_node_series` nodes, just those in trouble are listed."


def gpus_allocated() -> Panel:
    powered_down = f'hpc_node_gpus and on ({_NODE}) hpc_node_state{{state="powered_down"}}'
    return number(
        "GPUs allocated",
        "Share that jobs hold, of all types. Powered-down nodes do not count, unless the cluster"
        " has more nodes than `max_node_series`.",
        'sum(hpc_nodes_gpus{state="allocated"})'
        f" / (sum(hpc_nodes_gpus or -({powered_down})) > 0)",
        PERCENT,
    )


def _nodes(title: str, about: str, states: str) -> Panel:
    return number(title, about, total(f'hpc_nodes{{state=~"{states}"}}'))


def _gpu_columns(family: str, by: str) -> list[Column]:
    titles = {"idle": "Free", "allocated": "Allocated", "unavailable": "Unavailable"}
    return [Column(t, total(f'{family}{{state="{state}"}}', by)) for state, t in titles.items()]


def _of_node(selector: str) -> str:
    return beside(total(selector, _NODE), _STATE, _NODE)


BOARD = Board(
    "hpc-nodes",
    "Nodes and GPUs",
    "Which nodes are in trouble, and where are GPUs free?",
    [
        [
            number(
                "Down",
                "Nodes that have failed or do not respond.",
                total('hpc_nodes{state="down"}'),
                steps=NOTABLE_IF_ANY,
            ),
            number(
                "Drained or draining",
                "Nodes that start no new jobs.",
                total('hpc_nodes{state=~"drained|draining"}'),
                steps=NOTABLE_IF_ANY,
            ),
            _nodes("Under maintenance", "Nodes that are out by plan.", "maintenance"),
            _nodes("Powered down", "Nodes that are off until jobs need them.", "powered_down"),
            gpus_allocated(),
            number(
                "Free GPUs",
                "Those that an ordinary job could have; on Slurm, also on powered-down nodes.",
                total('hpc_nodes_gpus{state="idle"}'),
            ),
        ],
        [
            listing(
                "Nodes in trouble",
                "Down, drained or draining. The time is blank where the scheduler gives none.",
                Column("Nodes", _OUT),
                Column("Out for", beside(_OUT_FOR, _OUT, _NODE), SECONDS),
                sort_by="Out for",
            ),
            graph(
                "Nodes by state",
                "Each node counts once.",
                {"{{state}}": total("hpc_nodes", "state")},
                states=NODE_STATES,
            ),
        ],
        "GPUs",
        [
            listing(
                "GPUs by type",
                "The type is blank where the scheduler gives none.",
                *_gpu_columns("hpc_nodes_gpus", "cluster, gpu_type"),
            ),
            listing(
                "Free GPUs by node",
                f"A job also needs free CPUs and memory there. {_CAPPED}",
                *_gpu_columns("hpc_node_gpus", f"{_NODE}, gpu_type"),
            ),
        ],
        [
            graph(
                "GPUs by state",
                "All types together; allocation, not load.",
                {"{{state}}": total("hpc_nodes_gpus", "state")},
                states=Capacity._fields,
            ),
            graph(
                "Free GPUs by type",
                "Those that an ordinary job could have.",
                {
                    "{{gpu_type}}": "label_replace("
                    + total('hpc_nodes_gpus{state="idle"}', "gpu_type")
                    + ', "gpu_type", "(unnamed)", "gpu_type", "")'
                },
            ),
            graph(
                "GPUs that jobs wait for",
                "Requested by pending and held jobs, all types together.",
                {"requested": or_zero(total(f"hpc_jobs_gpus{WAITING}"))},
            ),
        ],
        "Each node",
        [
            listing(
                "Nodes",
                f"A load far below the allocated CPUs points to idle jobs. {_CAPPED}",
                Column("CPUs", _of_node("hpc_node_cpus")),
                Column("Allocated", _of_node('hpc_node_cpus{state="allocated"}')),
                Column("Idle", _of_node('hpc_node_cpus{state="idle"}')),
                Column("Load", _of_node("hpc_node_load"), AMOUNT),
                Column("Free memory", _of_node('hpc_node_memory_bytes{state="idle"}'), BYTES),
                sort_by="Idle",
            ),
        ],
    ],
)
