"""One cluster: which collectors it has, how often they run, and with which tools."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from hpc_collectors.errors import NotApplicable
from hpc_collectors.process import ProcessTools
from hpc_collectors.registry import SCHEDULERS
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.tools import Tools
from hpc_exporter import limits
from hpc_exporter.collection.board import Board
from hpc_exporter.collection.collected import COLLECTORS, Collected, Health
from hpc_exporter.collection.collector import Collector, Source
from hpc_exporter.collection.explainer import Explainer
from hpc_exporter.config.schema import ClusterConfig, Config, Timer
from hpc_exporter.ledger.store import Ledger

ToolMaker = Callable[[ClusterConfig, float], Tools]

_STALE_AFTER_INTERVALS = 3


def real_tools(cluster: ClusterConfig, timeout: float) -> Tools:
    return ProcessTools(timeout, cluster.ssh, cluster.commands)


@dataclass(eq=False)
class Worker:
    """A collector at work for one cluster. It outlives a reload that leaves `settings` alone."""

    collector: Collector[Any]
    source: Source
    settings: object

    @cached_property
    def collect(self) -> Callable[[Collected], Any]:
        return self.collector.make(self.source)


class _OnDemand(dict[str, Any]):
    def __init__(self, collect: Callable[[str], Any]) -> None:
        self._collect = collect

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = self._collect(name)
        return self[name]


class Cluster:
    def __init__(
        self,
        config: Config,
        cluster: ClusterConfig,
        make_tools: ToolMaker = real_tools,
        ledger: Ledger | None = None,
        previous: "Cluster | None" = None,
    ) -> None:
        """Without a ledger nothing is stored. `previous` is the same cluster before a reload."""
        self.name = cluster.name
        self.config = cluster
        self.board = Board(config, cluster)
        self.ledger = ledger
        self.collectors: dict[str, Worker] = {}
        self._make_tools = make_tools
        self._tools: list[Tools] = []
        self.explainer = Explainer(cluster, partial(self._own_tools, limits.WHY_CALL_SECONDS))
        offered = self._offered()
        for name, collector in COLLECTORS.items():
            if not self._has(collector, offered):
                continue
            timeout = self._timer(collector).timeout or cluster.timeout
            way = (cluster.scheduler, cluster.ssh, cluster.commands, cluster.settings, timeout)
            settings = (way, collector.settings(config, cluster))
            worker = previous.collectors.get(name) if previous else None
            if previous and worker and worker.settings == settings:
                self.board.share(name, previous.board)
                worker.source.forget()
            else:
                source = Source(config, cluster, make_tools(cluster, timeout), ledger)
                worker = Worker(collector, source, settings)
            self.collectors[name] = worker

    def scheduler(self, timeout: float | None = None) -> Scheduler:
        """One for the caller's own use."""
        tools = self._own_tools(timeout or self.config.timeout)
        return SCHEDULERS[self.config.scheduler](tools, self.config.settings)

    def interval(self, name: str) -> float:
        collector, usual = COLLECTORS[name], self.config.interval
        interval = self._timer(collector).interval or collector.every * usual
        return min(interval, usual) if collector.caches_answers else interval

    def collect(self, name: str) -> bool:
        """Runs one collector, unless it is too early for that. False means a failure."""
        collector, timer = COLLECTORS[name], self._timer(COLLECTORS[name])
        self._show_stored(name)
        if not self.board.has_tried(self._present(collector.earlier)):
            return True
        keep_for = math.inf
        if not collector.stored:
            interval = self.interval(name)
            # While a collector works, its data must last until the next run has ended.
            next_run = interval + self.config.interval + (timer.timeout or self.config.timeout)
            stale_after = self.config.stale_after or _STALE_AFTER_INTERVALS * interval
            keep_for = max(stale_after, next_run)
        return self.board.run(name, partial(self._call, name), keep_for)

    def due_after(self, name: str) -> list[str]:
        """The collectors that should run now that this one has."""
        done = COLLECTORS[name]
        return [
            other
            for other, worker in self.collectors.items()
            if worker.collector.follows is done
            or (done in worker.collector.earlier and not self.board.has_tried([other]))
        ]

    def collect_once(
        self, names: Collection[str] | None = None, catch_up_seconds: float = math.inf
    ) -> Collected:
        """Runs these collectors, or all, side by side as far as their order allows."""
        self.collectors = {n: w for n, w in self.collectors.items() if names is None or n in names}
        started: dict[str, Future[None]] = {}

        def collect(name: str) -> None:
            self._show_stored(name)
            wait([started[other] for other in self._present(COLLECTORS[name].earlier)])
            self.board.run(name, partial(self._call, name))  # nothing goes stale meanwhile

        with ThreadPoolExecutor(len(self.collectors) or 1) as pool:
            for name, worker in self.collectors.items():
                worker.source.catch_up_seconds = catch_up_seconds
                started[name] = pool.submit(collect, name)
        return self.board.snapshot()

    def on_demand(self) -> Collected:
        """For a command: each collector runs once, when its data is first read."""
        health: dict[str, Health] = {}
        not_applicable: dict[str, str] = {}

        def collect(name: str) -> Any:
            if self.config.collectors.get(name) is False:
                not_applicable[name] = f"the config turns the {name} collector off"
            elif name in self.collectors and not self.board.has_tried([name]):
                for needed in COLLECTORS[name].required:
                    collect(needed.name)
                self.board.run(name, partial(self._call, name))
            latest = self.board.snapshot()
            health.update(latest.health)
            not_applicable.update(latest.not_applicable)
            return latest.data.get(name)

        data = _OnDemand(collect)
        return Collected(self.board.config, self.config, time.time(), data, health, not_applicable)

    def close(self, but: Collection[Worker] = ()) -> None:
        """Ends the commands under way, except those of workers that go on after a reload."""
        closers = [tools.close for tools in self._tools]
        for name, worker in self.collectors.items():
            if worker not in but:
                self.board.retire(name)
                closers.append(worker.source.close)
        side_by_side(closers)

    def _own_tools(self, timeout: float) -> Tools:
        self._tools.append(tools := self._make_tools(self.config, timeout))
        return tools

    def _offered(self) -> Collection[str]:
        """A scheduler class that cannot even be made fails in each collector, and says so there."""
        try:
            return self.scheduler().collectors
        except Exception:
            return ("info", "queue", "nodes")

    def _has(self, collector: Collector[Any], offered: Collection[str]) -> bool:
        if self.config.collectors.get(collector.name) is False:
            return False
        if collector.uses_ledger and self.ledger is None:
            return False
        if collector.for_questions and not self.board.config.access:
            return False
        if collector.follows:
            return collector.follows.name in self.collectors
        return bool(collector.when(self.config)) if collector.when else collector.name in offered

    def _timer(self, collector: Collector[Any]) -> Timer:
        leader = collector.follows
        return self._timer(leader) if leader else self.config.timer(collector.name)

    def _present(self, collectors: Iterable[Collector[Any]]) -> list[str]:
        return [collector.name for collector in collectors if collector.name in self.collectors]

    def _show_stored(self, name: str) -> None:
        """So that stored figures show at once, even while the scheduler is down."""
        worker, board = self.collectors[name], self.board
        if worker.collector.stored and not board.has_data(name) and not board.has_tried([name]):
            with suppress(Exception):  # its first run will meet the same fault, and report it
                board.put(name, worker.collector.stored(worker.source))

    def _call(self, name: str) -> Any:
        worker, latest = self.collectors[name], self.board.snapshot()
        for needed in worker.collector.required:
            if needed.name not in latest.health:
                raise NotApplicable(f"it needs the {needed.name} collector")
        return worker.collect(latest)


def side_by_side(closers: Collection[Callable[[], None]]) -> None:
    """Each may wait for a SIGTERM to work. Where no thread can be had, they take turns."""
    with ThreadPoolExecutor(len(closers) or 1) as pool:
        for close in closers:
            try:
                pool.submit(close)
            except RuntimeError:
                close()
