from boards.layout import Board
from boards.panels import (
    AMOUNT,
    BAD_IF_ANY,
    NOTABLE_IF_ANY,
    SECONDS,
    Column,
    Panel,
    graph,
    listing,
    number,
    ranking,
)
from boards.queries import in_range, total

_COLLECTOR = "cluster, collector"
_BY_COLLECTOR = "{{cluster}} {{collector}}"
_SUCCESS = "hpc_collector_last_success_timestamp_seconds"
_SEEN = "count by (cluster) (last_over_time(hpc_cluster_info[1d]))"


def _slurm(**statistics: str) -> dict[str, str]:
    return {
        "{{cluster}} " + legend: f"max by (cluster) (hpc_slurm_{name})"
        for legend, name in statistics.items()
    }


def _calls(label: str, counter: str) -> Panel:
    return ranking(
        f"Calls a minute by {label}",
        "To the controller, over the last 15 minutes. Slurm only.",
        label,
        f"60 * {total(f'rate({counter}[15m])', label)}",
        AMOUNT,
    )


BOARD = Board(
    "hpc-health",
    "Exporter and scheduler health",
    "Can the figures be trusted?",
    [
        [
            number(
                "Silent clusters",
                "Scraped within the last day but not now: the exporter is down or out of reach.",
                f"count({_SEEN} unless on (cluster) hpc_cluster_info) or 0 * count({_SEEN})",
                steps=BAD_IF_ANY,
            ),
            number(
                "Failing collectors",
                "The exporter's own page at / shows each one's last error.",
                "sum(1 - hpc_collector_up)",
                steps=BAD_IF_ANY,
            ),
            number(
                "Age of the job list",
                "Of the oldest among the clusters. It should stay near the cluster's `interval`.",
                f'time() - min({_SUCCESS}{{collector="queue"}})',
                SECONDS,
            ),
            number(
                "Skipped records",
                "Jobs or nodes that could not be read, and are missing from every figure.",
                total("hpc_collector_skipped_records"),
                steps=NOTABLE_IF_ANY,
            ),
            number(
                "Unread history",
                "The counters and the cost lack jobs that ended in this much time. It should fall.",
                "max(hpc_history_unread_seconds)",
                SECONDS,
                NOTABLE_IF_ANY,
            ),
            number(
                "Refused configs",
                "Exporters whose last reload failed, and that go on with their old config.",
                "sum(1 - hpc_exporter_config_last_reload_successful)",
                steps=BAD_IF_ANY,
            ),
        ],
        "Exporter",
        [
            listing(
                "Collectors",
                "Up is 1 or 0. Some, such as usage and limits, run less often than the rest.",
                Column("Up", f"min by ({_COLLECTOR}) (hpc_collector_up)"),
                Column("Last success", f"time() - max by ({_COLLECTOR}) ({_SUCCESS})", SECONDS),
                Column(
                    "Errors in range",
                    f"round({total(in_range('hpc_collector_errors_total'), _COLLECTOR)})",
                ),
                Column("Skipped", total("hpc_collector_skipped_records", _COLLECTOR)),
                lowest_first=True,
            ),
            listing(
                "Clusters",
                "The scheduler and its version, and the exporter that watches it.",
                Column(
                    "Exporters",
                    "count by (cluster, scheduler, version, instance) (hpc_cluster_info)",
                ),
            ),
        ],
        [
            graph(
                "Collection time",
                "Mostly the time that the scheduler takes to answer.",
                {_BY_COLLECTOR: f"max by ({_COLLECTOR}) (hpc_collector_duration_seconds)"},
                SECONDS,
            ),
            graph(
                "Failing collectors over time",
                "Collectors whose last run failed.",
                {"{{cluster}}": "sum by (cluster) (1 - hpc_collector_up)"},
            ),
            graph(
                "Unread history over time",
                "It falls to 0 as the exporter catches up after a first start or an outage.",
                {"{{cluster}}": "max by (cluster) (hpc_history_unread_seconds)"},
                SECONDS,
            ),
        ],
        "Slurm controller",
        [
            graph(
                "Main scheduling cycle",
                "The controller answers slowly while a cycle runs. Slurm only.",
                _slurm(last="schedule_last_cycle_seconds", mean="schedule_mean_cycle_seconds"),
                SECONDS,
            ),
            graph(
                "Backfill cycle",
                "Time to plan small jobs into the gaps. Slurm only.",
                _slurm(last="backfill_last_cycle_seconds", mean="backfill_mean_cycle_seconds"),
                SECONDS,
            ),
            graph(
                "Backfill depth",
                "Jobs in its last queue, and how many a cycle reaches on average. Slurm only.",
                _slurm(queued="backfill_queue_jobs", reached="backfill_mean_depth_jobs"),
            ),
        ],
        [
            graph(
                "Messages waiting",
                "For slurmdbd, which delays accounting, and for the nodes. Slurm only.",
                _slurm(slurmdbd="dbd_queue_messages", nodes="agent_queue_messages"),
            ),
            graph(
                "Threads",
                "Server threads answer requests; agent threads send messages. Slurm only.",
                _slurm(server="server_threads", agent="agent_threads"),
            ),
            listing(
                "Why backfill cycles stop",
                "Since midnight UTC or a restart. Older releases do not say. Slurm only.",
                Column("Cycles", total("hpc_slurm_backfill_exits", "cluster, reason")),
            ),
        ],
        [
            _calls("user", "hpc_slurm_rpc_user_calls_total"),
            _calls("type", "hpc_slurm_rpc_calls_total"),
        ],
    ],
)
