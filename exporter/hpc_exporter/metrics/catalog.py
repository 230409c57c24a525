"""Every family that the exporter serves."""

from hpc_exporter.metrics import (
    allocated,
    allowances,
    azure,
    each_node,
    efficiency,
    finished,
    health,
    jobs,
    licenses,
    nodes,
    outages,
    queues,
    reservations,
)

GROUPS = (
    *jobs.GROUPS,
    *allocated.GROUPS,
    *nodes.GROUPS,
    *each_node.GROUPS,
    *outages.GROUPS,
    *queues.GROUPS,
    *licenses.GROUPS,
    *reservations.GROUPS,
    *allowances.GROUPS,
    *efficiency.GROUPS,
    *finished.GROUPS,
    *azure.GROUPS,
    *health.GROUPS,
)
FAMILIES = (
    *(family for group in GROUPS for family in group.families),
    health.BUILD_INFO,
    health.RELOADED,
)
