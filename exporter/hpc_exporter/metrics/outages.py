"""How often nodes go out of service, and for how long."""

from collections import Counter

from hpc_exporter.collection.outage_counter import BEGUN, REPAIRS
from hpc_exporter.metrics.family import Built, Family, Group
from hpc_exporter.view.snapshot import Snapshot

OUTAGES = Family(
    "hpc_node_outages_total",
    BEGUN.labels,
    "Outages of nodes that began; `planned` is true or false",
    "counter",
)
RECENT = Family(
    "hpc_node_recent_outages",
    ("node",),
    "Unplanned outages in the last 28 days, of the `max_node_series` nodes that had most",
)
REPAIR = Family(
    "hpc_node_repair_seconds",
    REPAIRS.labels,
    "Length of unplanned outages, counted when they end",
    "histogram",
)


def _outages(snapshot: Snapshot) -> Built:
    if not (counts := snapshot.outages) or not counts.totals:
        return {}
    worst = Counter(counts.recent).most_common(snapshot.config.max_node_series)
    return {
        OUTAGES: counts.totals[BEGUN],
        RECENT: {(node,): count for node, count in worst},
        REPAIR: counts.totals[REPAIRS],
    }


GROUPS = (Group("Outages", (OUTAGES, RECENT, REPAIR), _outages),)
