from boards.layout import Board
from boards.nodes import gpus_allocated
from boards.panels import (
    BAD_IF_ANY,
    BYTES,
    COUNT,
    NOTABLE_IF_ANY,
    PERCENT,
    SECONDS,
    Column,
    Panel,
    Unit,
    graph,
    listing,
    number,
    ranking,
)
from boards.queries import WAITING, or_zero, per_second, ratio, total
from hpc_collectors.records import ACTIVE_STATES, FINAL_STATES, NODE_STATES, Capacity

_QUEUE = "cluster, queue"
_WAITS = total(per_second("hpc_job_wait_seconds_bucket"), "le")


def _capacity(title: str, about: str, family: str, unit: Unit = COUNT) -> Panel:
    return graph(title, about, {"{{state}}": total(family, "state")}, unit, states=Capacity._fields)


BOARD = Board(
    "hpc-overview",
    "Cluster overview",
    "How full is the cluster, and how long do jobs wait?",
    [
        [
            number(
                "CPUs allocated",
                "Share that jobs hold. Down and drained nodes count; powered-down ones do not.",
                ratio(
                    'hpc_nodes_cpus{state="allocated"}',
                    "hpc_nodes_cpus or -hpc_nodes_powered_down_cpus",
                ),
                PERCENT,
            ),
            gpus_allocated(),
            number(
                "Running jobs",
                "Each array task counts as one job.",
                or_zero(total('hpc_jobs{state="running"}')),
            ),
            number(
                "Waiting jobs",
                "Pending and held jobs. Each array task counts as one.",
                or_zero(total(f"hpc_jobs{WAITING}")),
            ),
            number(
                "Longest wait",
                "Of the pending jobs, since they became eligible. Held jobs do not count.",
                "max(hpc_queue_oldest_pending_seconds)"
                ' or sum(hpc_queue_jobs{state="pending"}) == 0',
                SECONDS,
            ),
            number(
                "Nodes out of service",
                "Down, drained or draining.",
                total('hpc_nodes{state=~"down|drained|draining"}'),
                steps=NOTABLE_IF_ANY,
            ),
            number(
                "Failing collectors",
                "Above 0, figures here may be old or missing: see the health dashboard.",
                "sum(1 - hpc_collector_up)",
                steps=BAD_IF_ANY,
            ),
        ],
        "Jobs",
        [
            graph(
                "Active jobs",
                "Jobs that the scheduler lists, by state.",
                {"{{state}}": total("hpc_jobs", "state")},
                states=ACTIVE_STATES,
            ),
            graph(
                "Finished jobs per hour",
                "By how they ended.",
                {"{{state}}": f"3600 * {total(per_second('hpc_finished_jobs_total'), 'state')}"},
                states=FINAL_STATES,
            ),
            graph(
                "Wait before start",
                "From eligible to started, estimated from buckets. A job counts when it ends.",
                {
                    "median": f"histogram_quantile(0.5, {_WAITS})",
                    "90th percentile": f"histogram_quantile(0.9, {_WAITS})",
                },
                SECONDS,
            ),
        ],
        [
            listing(
                "Queues",
                "Queues may share nodes, so their CPUs do not add up. OAR ties no node to a queue."
                " Slurm counts powered-down CPUs as idle too.",
                Column("Pending", total('hpc_queue_jobs{state="pending"}', _QUEUE)),
                Column("Running", total('hpc_queue_jobs{state="running"}', _QUEUE)),
                Column(
                    "Longest wait", f"max by ({_QUEUE}) (hpc_queue_oldest_pending_seconds)", SECONDS
                ),
                Column("Idle CPUs", total('hpc_queue_cpus{state="idle"}', _QUEUE)),
                Column("Powered-down CPUs", total("hpc_queue_powered_down_cpus", _QUEUE)),
            ),
            ranking(
                "Why jobs wait",
                "Pending jobs by reason, in Slurm's words for every scheduler.",
                "reason",
                total("hpc_queue_pending_jobs", "reason"),
                colour="yellow",
            ),
        ],
        "Capacity",
        [
            _capacity(
                "CPUs",
                "Each node counts once, a powered-down one too. On OAR, resources.",
                "hpc_nodes_cpus",
            ),
            _capacity(
                "Memory",
                "Allocated to jobs, whether or not they use it. Not on OAR.",
                "hpc_nodes_memory_bytes",
                BYTES,
            ),
            _capacity("GPUs", "All types together; allocation, not load.", "hpc_nodes_gpus"),
        ],
        [
            graph(
                "Nodes",
                "Each node counts once.",
                {"{{state}}": total("hpc_nodes", "state")},
                states=NODE_STATES,
            ),
            listing(
                "Down and drained nodes",
                "With the reason that the scheduler or an administrator gave.",
                Column("Nodes", total("hpc_node_unavailable", "cluster, node, state, reason")),
            ),
        ],
    ],
)
