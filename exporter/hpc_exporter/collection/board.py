"""The latest result of each of a cluster's collectors."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Listing
from hpc_exporter.collection.collected import Health
from hpc_exporter.collection.snapshot import Snapshot
from hpc_exporter.config.schema import ClusterConfig, Config

log = logging.getLogger(__name__)


class Result(NamedTuple):
    data: Any
    asked_at: float  # wall clock, before the first command
    received: float  # monotonic
    keep_for: float


class Board:
    def __init__(self, config: Config, cluster: ClusterConfig) -> None:
        self.config = config
        self.cluster = cluster
        self.closed = False
        self._results: dict[str, Result] = {}
        self._health: dict[str, Health] = {}
        self._not_applicable: dict[str, str] = {}
        self._changed = threading.Condition()

    def run(self, name: str, collect: Callable[[], Any], keep_for: float = math.inf) -> bool:
        """Times one collection and posts its outcome. Never raises; False means a failure."""
        asked_at, began = time.time(), time.monotonic()
        data, problem = None, ""
        kind: type[Exception] | None = None
        try:
            data = collect()
        except NotApplicable as reason:
            self._post_not_applicable(name, str(reason))
            return True
        except CollectionError as error:
            problem, kind = str(error), type(error)
        except Exception as error:  # a fault of ours must not stop the timer or pass unseen
            log.debug("%s failed", name, exc_info=True)
            problem = f"internal error, traced at --log.level debug: {error!r}"
            kind = type(error)
        if isinstance(data, Listing):
            problem = "; ".join(data.failures)
        with self._changed:
            if data is not None:
                self._results[name] = Result(data, asked_at, time.monotonic(), keep_for)
            if not self.closed:  # commands that we ended ourselves are no failures
                self._post_health(name, data, problem, kind, time.monotonic() - began)
            self._changed.notify_all()
        return not problem

    def fail(self, name: str, error: CollectionError) -> None:
        """For a failure that is met outside `run`."""
        with self._changed:
            self._post_health(name, None, str(error), type(error), 0)

    def put(self, name: str, data: Any) -> None:
        """Data that never goes stale, and says nothing of a collector's health."""
        with self._changed:
            self._results[name] = Result(data, time.time(), time.monotonic(), math.inf)

    def result(self, name: str) -> Result | None:
        """The last good result, unless it is stale."""
        result = self._results.get(name)
        if result is None:
            return None
        keep_for, health = result.keep_for, self._health.get(name)
        if health and not health.up and keep_for < math.inf:
            keep_for = min(keep_for, self.cluster.stale_after or keep_for)
        return result if time.monotonic() - result.received <= keep_for else None

    def has_tried(self, names: Collection[str]) -> bool:
        return all(name in self._health or name in self._not_applicable for name in names)

    def wait_until_tried(self, name: str, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.closed or self.has_tried([name]), seconds)

    def snapshot(self) -> Snapshot:
        with self._changed:
            data = {name: r.data for name in self._results if (r := self.result(name))}
            health, not_applicable = dict(self._health), dict(self._not_applicable)
        return Snapshot(self.config, self.cluster, time.time(), data, health, not_applicable)

    def take_over(self, old: "Board", names: Collection[str]) -> None:
        """Carries results across a reload, so that no series has a gap."""
        with old._changed:
            self._results = {k: v for k, v in old._results.items() if k in names}
            self._health = {k: v for k, v in old._health.items() if k in names}
            self._not_applicable = {k: v for k, v in old._not_applicable.items() if k in names}

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    def _post_not_applicable(self, name: str, reason: str) -> None:
        with self._changed:
            if name not in self._not_applicable:
                log.info("%s: %s is off: %s", self.cluster.name, name, reason)
            self._not_applicable[name] = reason
            self._health.pop(name, None)
            self._results.pop(name, None)
            self._changed.notify_all()

    def _post_health(
        self, name: str, data: Any, problem: str, kind: type[Exception] | None, duration: float
    ) -> None:
        before = self._health.get(name, Health(up=True, duration=0))
        health = replace(before, up=not problem, duration=duration)
        if problem:
            health = replace(health, errors=before.errors + 1, last_error=problem, error_type=kind)
        else:
            health = replace(health, last_success=time.time())
        if isinstance(data, Listing):
            skipped = {"malformed": 0, **data.skipped}
            health = replace(health, skipped=skipped, first_problem=data.first_problem)
        where = f"{self.cluster.name}: {name}"
        if before.up and problem:
            log.error("%s failed: %s", where, problem)
        elif health.up and not before.up:
            log.info("%s works again", where)
        if health.first_problem and not before.first_problem:
            log.warning("%s skips records, first: %s", where, health.first_problem)
        self._health[name] = health
        self._not_applicable.pop(name, None)
