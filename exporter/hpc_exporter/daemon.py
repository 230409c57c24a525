"""The daemon. Timers collect and render, and the main thread only minds signals."""

import gc
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from pathlib import Path

from hpc_collectors.errors import CollectionError
from hpc_exporter import __version__, garbage, systemd
from hpc_exporter.collection.board import next_health
from hpc_exporter.collection.cluster import Cluster, ToolMaker, side_by_side
from hpc_exporter.collection.collected import Health
from hpc_exporter.config.schema import Config
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.config.values import Address
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.render.text import printable
from hpc_exporter.timers import Task, Timers
from hpc_exporter.view.snapshot import Snapshot
from hpc_exporter.web.published import Published
from hpc_exporter.web.server import WebServer

log = logging.getLogger(__name__)

_SIGNAL_POLL_SECONDS = 0.1
_TICK_SECONDS = 1
# Python's 5 ms, paid at each step of a request, would let a busy parser slow scrapes down.
_THREAD_SWITCH_SECONDS = 0.0005


class Daemon:
    def __init__(
        self,
        config: Config,
        read_config: Callable[[], Config],
        make_tools: ToolMaker,
        is_demo: bool = False,
    ) -> None:
        self._config, self._is_demo = config, is_demo
        self._read_config = read_config
        self._make_tools = make_tools
        self._ledger = Ledger(config.state_folder)
        self._clusters: list[Cluster] = []
        self._exposition = Exposition()
        self._shown: dict[str, Snapshot] = {}
        self._tried: set[str] = set()
        self._ready = threading.Event()
        self._output_health: dict[str, Health] = {}
        self._stop_wanted = self._reload_wanted = self._is_preparing = False

    def run(self, listen: Address | None, web_config_file: Path | None) -> None:
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        garbage.leave_full_collections_to_a_timer()
        server = WebServer(listen or self._config.listen, self._published, web_config_file)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        try:
            self._timers = Timers()
            serving = threading.Thread(target=server.serve_forever, daemon=True)
            serving.start()
            self._exposition.set_reloaded(True)
            names = ", ".join(cluster.name for cluster in self._config.clusters)
            log.info("hpc-exporter %s serves %s at %s", __version__, names, server.url)
            self._is_preparing = True
            self._ledger.prepare()
            self._is_preparing = False
            self._apply(self._config)
            systemd.notify("READY=1\nSTATUS=serving")
            self._supervise(serving)
            self._timers.stop()
        except RuntimeError as error:  # what Python raises when the system grants no thread
            raise CollectionError(f"cannot go on: {error}") from None
        finally:
            systemd.notify("STOPPING=1")
            side_by_side([cluster.close for cluster in self._clusters])
            self._ledger.end_commits()

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._reload_wanted = True
        elif self._is_preparing:  # a conversion may take minutes, and is safe to leave
            sys.exit(0)
        else:
            self._stop_wanted = True

    def _supervise(self, serving: threading.Thread) -> None:
        next_tick, next_collection = 0.0, time.monotonic() + garbage.FULL_COLLECTION_SECONDS
        while not self._stop_wanted:
            time.sleep(_SIGNAL_POLL_SECONDS)
            if self._reload_wanted:
                self._reload_wanted = False
                self._reload()
                next_collection = 0  # for what the replaced collectors have kept
            if time.monotonic() >= next_collection:
                next_collection = time.monotonic() + garbage.FULL_COLLECTION_SECONDS
                gc.collect()
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK_SECONDS
                if not (serving.is_alive() and self._timers.are_alive()):
                    # Frozen figures would pass for fresh ones.
                    raise CollectionError("a thread has stopped; see the error above")
                self._timers.follow_clock()
                systemd.notify("WATCHDOG=1")

    def _apply(self, config: Config) -> None:
        """Collectors that the new config does not concern go on, with their data."""
        if config.state_folder != self._config.state_folder:
            self._ledger = Ledger(config.state_folder)
        before = {cluster.name: cluster for cluster in self._clusters}
        self._config = config
        self._clusters = [
            Cluster(config, cluster, self._make_tools, self._ledger, before.get(cluster.name))
            for cluster in config.clusters
        ]
        kept = {worker for cluster in self._clusters for worker in cluster.collectors.values()}
        side_by_side([partial(cluster.close, but=kept) for cluster in before.values()])
        self._exposition.set_clusters([cluster.name for cluster in self._clusters])
        self._timers.keep(dict([*self._collector_tasks(), *self._output_tasks()]))

    def _reload(self) -> None:
        systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = self._read_config()
        except (ConfigError, CollectionError) as error:
            log.error("kept the old config: %s", error)
            worked, status = False, f"reload failed: {printable(str(error))}"
        else:
            if config.listen != self._config.listen:
                log.warning("a new `listen` takes effect only at a restart")
            self._apply(config)
            log.info("reloaded the config")
            worked, status = True, "serving"
        self._exposition.set_reloaded(worked)
        systemd.notify(f"READY=1\nSTATUS={status}")

    def _collector_tasks(self) -> Iterator[tuple[Hashable, Task]]:
        for cluster in self._clusters:
            # After each collection, and each second for data that goes stale meanwhile.
            yield ("render", cluster.name), Task(partial(self._render, cluster), _TICK_SECONDS)
            for name, worker in cluster.collectors.items():
                run = partial(self._collect, cluster, name)
                if worker.collector.follows:
                    yield worker, Task(run, interval=None)
                else:
                    interval, usual = cluster.interval(name), cluster.config.interval
                    yield worker, Task(run, interval, usual if usual < interval else None)

    def _collect(self, cluster: Cluster, name: str) -> bool:
        succeeded = cluster.collect(name)
        for current in self._clusters:  # a reload may have replaced `cluster` meanwhile
            if current.collectors.get(name) is cluster.collectors[name]:
                for other in current.due_after(name):
                    self._timers.wake(current.collectors[other])
        self._timers.wake(("render", cluster.name))
        return succeeded

    def _output_tasks(self) -> Iterator[tuple[Hashable, Task]]:
        graphite, mail = self._config.graphite, self._config.mail
        if graphite:
            from hpc_exporter.outputs.graphite import push

            def to_graphite() -> None:
                push(graphite, self._exposition.samples())

            yield "graphite", Task(partial(self._send, "graphite", to_graphite), graphite.interval)
        if mail and mail.send_every:
            from hpc_exporter.outputs.mail import send_new
            from hpc_exporter.view.view import View

            def to_owners() -> None:
                views = [View(cluster.board.snapshot(), self._ledger) for cluster in self._clusters]
                send_new(mail, views, self._ledger)

            yield "mail", Task(partial(self._send, "mail", to_owners), mail.send_every)
        if mail and mail.allocations:
            from hpc_exporter.outputs.mail_allocations import tell_leads

            def to_leads() -> None:
                latest = [Snapshot.of(cluster.board.snapshot()) for cluster in self._clusters]
                tell_leads(mail, latest, self._ledger)

            every = mail.send_every or 5 * min(each.interval for each in self._config.clusters)
            yield "mail to leads", Task(partial(self._send, "mail to leads", to_leads), every)

    def _send(self, output: str, send: Callable[[], None]) -> bool:
        # The first run would have nothing to send.
        self._ready.wait(max(cluster.timeout for cluster in self._config.clusters))
        failure = None
        try:
            send()
        except Exception as error:
            failure = error
        health = next_health(output, self._output_health.get(output), failure, None, 0)
        self._output_health[output] = health
        return health.up

    def _render(self, cluster: Cluster) -> bool:
        has_tried = cluster.board.has_tried(cluster.collectors)
        latest = cluster.board.snapshot()
        # At once, so that the data that it replaces is freed before rendering needs room.
        self._shown[cluster.name] = self._exposition.with_health(latest)
        self._shown[cluster.name] = self._exposition.update_cluster(latest)
        if has_tried:
            self._tried.add(cluster.name)
        if all(other.name in self._tried for other in self._clusters):
            self._ready.set()
        return True

    def _published(self) -> Published:
        is_ready = self._ready.is_set()  # first, so that the body is at least as new
        shown = [self._shown[c.name] for c in self._clusters if c.name in self._shown]
        explainers = {cluster.name: cluster.explainer for cluster in self._clusters}
        return Published(
            self._exposition.body,
            is_ready,
            shown,
            self._ledger,
            self._config,
            self._is_demo,
            explainers,
        )
