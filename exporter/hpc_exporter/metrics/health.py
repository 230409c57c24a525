"""The health of the scheduler and of our own collectors."""

from collections.abc import Mapping
from operator import attrgetter

from hpc_collectors.registry import SCHEDULERS
from hpc_exporter.metrics.family import Built, Family, Group, Samples, sums
from hpc_exporter.view.snapshot import Snapshot

_COLLECTOR = ("collector",)

BUILD_INFO = Family("hpc_exporter_build_info", ("version",), "1; it has no `cluster`")
RELOADED = Family(
    "hpc_exporter_config_last_reload_successful",
    (),
    "0 from a reload that was refused until one that works; it has no `cluster`",
)
INFO = Family("hpc_cluster_info", ("scheduler", "version"), "1 for each cluster")
UP = Family(
    "hpc_collector_up",
    _COLLECTOR,
    "Whether the last collection succeeded; collectors run on timers, not on scrapes",
)
DURATION = Family("hpc_collector_duration_seconds", _COLLECTOR, "How long the last collection took")
LAST_SUCCESS = Family(
    "hpc_collector_last_success_timestamp_seconds", _COLLECTOR, "When a collection last succeeded"
)
ERRORS = Family("hpc_collector_errors_total", _COLLECTOR, "Failed collections", "counter")
SKIPPED = Family(
    "hpc_collector_skipped_records",
    (*_COLLECTOR, "reason"),
    "Records that the last listing left out because they could not be read",
)
_COLLECTORS = (UP, DURATION, LAST_SUCCESS, ERRORS, SKIPPED)
_STATISTICS = {
    (kind.name, statistic.name): Family(
        f"hpc_{kind.name}_{statistic.name}",
        (statistic.label,) if statistic.label else (),
        statistic.description,
        "counter" if statistic.is_counter else "gauge",
    )
    for kind in SCHEDULERS.imported()
    for statistic in kind.statistics
}


def _samples(value: float | Mapping[str, float]) -> Samples:
    return {(key,): n for key, n in value.items()} if isinstance(value, Mapping) else {(): value}


def _scheduler(snapshot: Snapshot) -> Built:
    kind = snapshot.cluster.scheduler
    statistics = {n: v for n, v in (snapshot.controller or {}).items() if (kind, n) in _STATISTICS}
    return {
        # Also during an outage, since dashboards find their clusters by it.
        INFO: {(kind, snapshot.info.version if snapshot.info else ""): 1},
        **{_STATISTICS[kind, name]: _samples(value) for name, value in statistics.items()},
    }


_health = attrgetter("health")


def _collectors(snapshot: Snapshot) -> Built:
    built = {family: sums() for family in _COLLECTORS}
    for name, health in sorted(snapshot.read(_health).items()):
        built[UP][(name,)] = health.up
        built[DURATION][(name,)] = round(health.duration, 4)
        built[ERRORS][(name,)] = health.errors
        if health.last_success is not None:
            built[LAST_SUCCESS][(name,)] = round(health.last_success, 3)
        for reason, count in health.skipped.items():
            built[SKIPPED][name, reason] = count
    return built


COLLECTOR_HEALTH = Group("The exporter", _COLLECTORS, _collectors)
GROUPS = (
    Group("Scheduler", (INFO, *_STATISTICS.values()), _scheduler),
    COLLECTOR_HEALTH,
)
