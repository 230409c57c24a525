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
from boards.queries import in_range, or_zero, per_second, ratio, total
from hpc_exporter.analysis.outages import REPEATED

_NODE = "cluster, node"
_FAULTS = 'hpc_node_outages_total{planned="false"}'
_PLANNED = 'hpc_node_outages_total{planned="true"}'
_KILLED = 'hpc_job_endings_total{reason="node_failure"}'
_REPAIRS = ratio(in_range("hpc_node_repair_seconds_sum"), in_range("hpc_node_repair_seconds_count"))


def _hours_lost(resource: str) -> Panel:
    return ranking(
        f"{resource} hours lost, by reason",
        "Held by runs that ended in the time range and did not complete."
        + " Needs jobs with GPUs." * (resource == "GPU"),
        "reason",
        total(in_range(f"hpc_lost_{resource.lower()}_seconds_total"), "reason") + " / 3600",
        AMOUNT,
        "red",
    )


BOARD = Board(
    "hpc-reliability",
    "Reliability",
    "Which nodes kill jobs or keep failing, and what does that cost?",
    [
        [
            number(
                "Suspects",
                "Nodes on which jobs fail that work elsewhere. None does not prove all healthy.",
                or_zero(total("hpc_node_suspect"), "hpc_job_endings_total"),
                steps=BAD_IF_ANY,
            ),
            number(
                "Failed repeatedly",
                "Nodes with more than one unplanned outage in the last 28 days.",
                or_zero(f"count(hpc_node_recent_outages >= {REPEATED})", _FAULTS),
                steps=NOTABLE_IF_ANY,
            ),
            number(
                "Outages",
                "Unplanned ones that began in the time range.",
                f"round({total(in_range(_FAULTS))})",
            ),
            number(
                "Time to repair",
                "The mean length of unplanned outages. Needs one that ended in the time range.",
                _REPAIRS,
                SECONDS,
            ),
            number(
                "Jobs that lost their node",
                "Runs that ended so in the time range, by the scheduler's own record.",
                f"round({or_zero(total(in_range(_KILLED)), 'hpc_job_endings_total')})",
            ),
            number(
                "CPU hours lost",
                "Held by runs that ended in the time range and did not complete, for any reason.",
                total(in_range("hpc_lost_cpu_seconds_total")) + " / 3600",
                AMOUNT,
            ),
        ],
        [
            listing(
                "Nodes that kill jobs",
                "`hpc-exporter reliability` gives the evidence, and the command that drains each.",
                Column("Suspect", f"group by ({_NODE}) (hpc_node_suspect)"),
            ),
            listing(
                "Nodes that failed",
                "Unplanned outages in the last 28 days, whatever the time range.",
                Column("Outages", total("hpc_node_recent_outages", _NODE)),
            ),
            graph(
                "Outages that began",
                "Per day. Saving power is no outage.",
                {
                    "unplanned": f"86400 * {total(per_second(_FAULTS))}",
                    "planned": f"86400 * {total(per_second(_PLANNED))}",
                },
                AMOUNT,
                stacked=True,
            ),
        ],
        "How runs ended",
        [
            graph(
                "Runs that did not complete",
                "Per hour, by the reason that `hpc-exporter why` gives.",
                {
                    "{{reason}}": "3600 * "
                    + total(per_second('hpc_job_endings_total{reason!="completed"}'), "reason")
                },
                AMOUNT,
                stacked=True,
            ),
            _hours_lost("CPU"),
            _hours_lost("GPU"),
        ],
    ],
    since="now-7d",
)
