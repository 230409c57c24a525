"""The collectors, each declared once, and what they have brought of one cluster.

The names under `collectors:` in the config, the lines of `check` and the health metrics all follow
from the declarations in `Collected`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

from hpc_collectors.errors import CollectionError
from hpc_collectors.packed import unpacked
from hpc_collectors.records import Job, Listing, Usage
from hpc_exporter.analysis.account_tree import AccountTree
from hpc_exporter.analysis.balance import Balance
from hpc_exporter.analysis.efficiency import size
from hpc_exporter.analysis.suspects import Verdicts
from hpc_exporter.collection.active_jobs import active_jobs
from hpc_exporter.collection.allocations import AllocationCollector
from hpc_exporter.collection.capacity import CapacityRecorder
from hpc_exporter.collection.collector import Collector, Source, asks
from hpc_exporter.collection.counters import CounterCollector, Counters
from hpc_exporter.collection.gpu_metrics import GpuMetricsCollector, MeasuredGpus
from hpc_exporter.collection.gpu_use import GpuPolls
from hpc_exporter.collection.outage_counter import OutageCounts
from hpc_exporter.collection.outages import OutageRecorder
from hpc_exporter.collection.recent_runs import RecentRunReader, RecentRuns
from hpc_exporter.collection.run_writer import Backlog, RunWriter
from hpc_exporter.collection.suspects import SuspectCollector
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.cost.collectors import CostCollector, PriceCollector, Prices
from hpc_exporter.cost.figures import Costs
from hpc_exporter.ledger.store import LedgerError

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Health:
    """How a collector's last run went."""

    up: bool
    duration: float
    last_success: float | None = None
    errors: int = 0
    last_error: str = ""
    error_type: type[Exception] | None = None  # None for a listing that only lacks a part
    skipped: Mapping[str, int] = field(default_factory=dict)
    first_problem: str = ""  # of the skipped records
    first_failure: float | None = None
    last_failure: float | None = None


def _queue(source: Source) -> Callable[["Collected"], Listing[Job]]:
    def collect(latest: "Collected") -> Listing[Job]:
        if latest.config.access:
            return active_jobs(source.scheduler, latest.queue)
        return source.scheduler.queue()

    return collect


def _usage(source: Source) -> Callable[["Collected"], Listing[Usage]]:
    gpu_polls = GpuPolls(source)

    def collect(latest: "Collected") -> Listing[Usage]:
        running = _to_measure(latest)
        running.sort(key=lambda job: size(job, latest.cluster.queues), reverse=True)
        listing = source.scheduler.usage(running, latest.ages["queue"])
        gpu_polls.add(running, listing, _interval(Collected.usage, latest.cluster))
        return listing

    return collect


def _gpu_metrics(source: Source) -> Callable[["Collected"], MeasuredGpus]:
    collector = GpuMetricsCollector(source)
    return lambda latest: collector.collect(
        _to_measure(latest), latest.ages["queue"], _interval(Collected.gpu_metrics, latest.cluster)
    )


def _to_measure(latest: "Collected") -> list[Job]:
    if latest.queue is None:
        raise CollectionError("there is no queue listing to measure")
    return [job for job in _started(latest) if job.state == "running" and not job.booting]


def _interval(collector: Collector[Any], cluster: ClusterConfig) -> float:
    return cluster.timer(collector.name).interval or collector.every * cluster.interval


def _history(source: Source) -> Callable[["Collected"], RecentRuns]:
    reader = RecentRunReader(source.scheduler)

    def collect(latest: "Collected") -> RecentRuns:
        now = source.now()
        stored_to = latest.runs.stored_to if latest.runs else 0
        clear_at = _clear_at(latest, source)
        return reader.collect(now, clear_at, stored_to if source.optional_ledger else now)

    return collect


def _runs(source: Source) -> Callable[["Collected"], Backlog]:
    writer = RunWriter(source)

    def collect(latest: "Collected") -> Backlog:
        recent = latest.history if latest.health["history"].up else None
        return writer.collect(recent, _clear_at(latest, source))

    return collect


def _clear_at(latest: "Collected", source: Source) -> int | None:
    """When the scheduler last said that no ended job is still on its way to the history."""
    statistic = source.scheduler.backlog_statistic
    if statistic is None or "controller" not in latest.health:
        return int(latest.now)
    if latest.controller is None or latest.controller.get(statistic):
        return None
    return int(latest.now - latest.ages["controller"] - latest.health["controller"].duration)


def _counters(source: Source) -> Callable[["Collected"], Counters]:
    collector = source.own(CounterCollector)

    def collect(latest: "Collected") -> Counters:
        # With no new runs stored there is nothing to write, and so no way to meet a full disk.
        runs = latest.health.get("runs")
        if runs and not runs.up and runs.error_type is LedgerError:
            raise LedgerError(runs.last_error)
        return collector.collect()

    return collect


def _suspects(source: Source) -> Callable[["Collected"], Verdicts]:
    collector = SuspectCollector(source)
    return lambda _: collector.collect()


def _capacity(source: Source) -> Callable[["Collected"], None]:
    recorder = CapacityRecorder(source)
    return lambda latest: recorder.collect(latest.nodes if latest.health["nodes"].up else None)


def _outages(source: Source) -> Callable[["Collected"], OutageCounts]:
    recorder = OutageRecorder(source)
    return lambda latest: recorder.collect(latest.nodes if latest.health["nodes"].up else None)


def _allocations(source: Source) -> Callable[["Collected"], Listing[Balance]]:
    collector = AllocationCollector(source)

    def collect(latest: "Collected") -> Listing[Balance]:
        if latest.queue is None:
            raise CollectionError("there is no queue listing, and so no use of running jobs")
        return collector.collect(_started(latest), latest.accounts, latest.has_account_tree)

    return collect


def _prices(source: Source) -> Callable[["Collected"], Prices]:
    collector = _price_collector(source)
    return lambda latest: collector.collect(chain(_started(latest), _jobs(latest.history)))


def _cost(source: Source) -> Callable[["Collected"], Costs]:
    collector = source.own(_cost_collector)

    def collect(latest: "Collected") -> Costs:
        prices = latest.prices if "prices" in latest.health else None
        nodes = latest.nodes.records if latest.nodes else []
        return collector.collect(_jobs(latest.queue), nodes, prices, "runs" in latest.health)

    return collect


def _price_collector(source: Source) -> PriceCollector:
    return PriceCollector(source.cluster, source.optional_ledger, lambda: source.closed)


def _cost_collector(source: Source) -> CostCollector:
    return CostCollector(source.cluster, source.ledger, source.config.drop_labels)


def _jobs(listing: Listing[Job] | None) -> list[Job]:
    return listing.records if listing else []


def _started(latest: "Collected") -> Sequence[Job]:
    """And some that wait."""
    return unpacked(_jobs(latest.queue))


def _has_azure(cluster: ClusterConfig) -> bool:
    return cluster.azure is not None


def _ledger_settings(config: Config, cluster: ClusterConfig) -> object:
    of_file = (config.state_folder, config.keep_runs, config.max_ledger_size, config.drop_labels)
    reach = (cluster.backfill, cluster.azure, cluster.allocations)
    return of_file, reach, cluster.interval, cluster.collectors


@dataclass(frozen=True)
class Collected:
    """A collector's attribute is None until it has succeeded, and again once its data is stale."""

    config: Config
    cluster: ClusterConfig
    now: float
    data: Mapping[str, Any]  # by the collectors' names; the attributes below give it with its type
    health: Mapping[str, Health] = field(default_factory=dict)
    not_applicable: Mapping[str, str] = field(default_factory=dict)  # and why
    ages: Mapping[str, float] = field(default_factory=dict)  # of the data, in seconds

    info = asks(lambda scheduler: scheduler.info(), every=10)
    queue = Collector(_queue)
    nodes = asks(lambda scheduler: scheduler.nodes())
    history = Collector(_history)
    usage = Collector(_usage, every=5, needs=[queue])
    gpu_metrics = Collector(
        _gpu_metrics,
        every=5,
        needs=[queue],
        when=lambda cluster: cluster.gpu_metrics,
        settings=lambda config, cluster: (cluster.gpu_metrics, config.state_folder),
        fix="compare `gpu_metrics` with your Prometheus, as docs/gpus.md describes",
    )
    fairshare = asks(lambda scheduler: scheduler.fairshare(), every=5)
    controller = asks(lambda scheduler: scheduler.controller())
    queue_states = asks(lambda scheduler: scheduler.queue_states(), every=2)
    licenses = asks(lambda scheduler: scheduler.licenses(), every=2)
    reservations = asks(lambda scheduler: scheduler.reservations(), every=5)
    limits = asks(lambda scheduler: scheduler.limits(), every=5)
    budgets = Collector(
        lambda source: lambda _: source.scheduler.budgets(),
        every=5,
        needs=[limits],
        for_questions=True,
    )
    account_shares = asks(lambda scheduler: scheduler.account_shares(), every=5)
    account_tree = asks(lambda scheduler: scheduler.account_tree(), every=5)
    runs = Collector(
        _runs, follows=history, after=[controller], uses_ledger=True, settings=_ledger_settings
    )
    ledger = Collector(
        _counters,
        follows=runs,
        uses_ledger=True,
        stored=lambda source: source.own(CounterCollector).stored(),
        settings=_ledger_settings,
    )
    suspects = Collector(_suspects, follows=runs, uses_ledger=True, settings=_ledger_settings)
    capacity = Collector(
        _capacity, follows=nodes, needs=[history], uses_ledger=True, settings=_ledger_settings
    )
    outages = Collector(
        _outages,
        follows=nodes,
        needs=[history],
        uses_ledger=True,
        settings=lambda config, cluster: (
            _ledger_settings(config, cluster),
            cluster.planned_reasons,
        ),
    )
    allocations = Collector(
        _allocations,
        every=5,
        needs=[queue, history],
        after=[runs, account_tree],
        when=lambda cluster: cluster.allocations,
        uses_ledger=True,
        settings=lambda config, cluster: (config.state_folder, config.report_timezone, cluster),
    )
    prices = Collector(
        _prices,
        caches_answers=True,
        after=[queue, runs],
        when=_has_azure,
        stored=lambda source: _price_collector(source).stored(),
        settings=_ledger_settings,
        fix="check the way to Azure, such as HTTPS_PROXY, or give your own `rates`",
    )
    cost = Collector(
        _cost,
        after=[queue, nodes, runs, prices],
        when=_has_azure,
        uses_ledger=True,
        stored=lambda source: source.own(_cost_collector).stored(),
        settings=_ledger_settings,
    )

    @cached_property
    def accounts(self) -> AccountTree:
        links = self.account_tree
        return AccountTree(self.cluster.accounts, links.records if links else ())

    @property
    def has_account_tree(self) -> bool:
        """False if the scheduler has a tree that was asked for, and did not give it."""
        if self.account_tree or self.cluster.collectors.get("account_tree") is False:
            return True
        return "account_tree" not in (*self.health, *self.not_applicable)

    def read(self, question: Callable[["Collected"], Answer]) -> Answer:
        """Every attribute above is read through this, so that a snapshot can note it."""
        return question(self)


# Each stands after those that it depends on.
COLLECTORS: Mapping[str, Collector[Any]] = {
    name: value for name, value in vars(Collected).items() if isinstance(value, Collector)
}
CONFIGURABLE = tuple(name for name, collector in COLLECTORS.items() if not collector.follows)
