"""The latest outcome of each of a cluster's collectors."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Listing
from hpc_exporter.collection.collected import Collected, Health
from hpc_exporter.config.schema import ClusterConfig, Config

log = logging.getLogger(__name__)


class _Outcome(NamedTuple):
    data: Any = None  # the last good
    received: float = 0  # monotonic
    keep_for: float = math.inf
    health: Health | None = None
    not_applicable: str | None = None


@dataclass
class _Slot:
    """Only its collector's thread writes to it, and replaces the outcome whole: so no lock."""

    outcome: _Outcome = _Outcome()
    retired: bool = False


class Board:
    def __init__(self, config: Config, cluster: ClusterConfig) -> None:
        self.config = config
        self.cluster = cluster
        self._slots: dict[str, _Slot] = {}

    def run(self, name: str, collect: Callable[[], Any], keep_for: float = math.inf) -> bool:
        """Times one collection and posts its outcome. Never raises; False means a failure."""
        slot, began = self._slot(name), time.monotonic()
        data = failure = None
        try:
            data = collect()
        except NotApplicable as reason:
            if slot.outcome.not_applicable is None:
                log.info("%s: %s is off: %s", self.cluster.name, name, reason)
            slot.outcome = _Outcome(not_applicable=str(reason))
            return True
        except Exception as error:  # a fault of ours must not stop the timer or pass unseen
            failure = error
        if slot.retired:  # commands that we ended ourselves are no failures
            return False
        outcome = slot.outcome
        where = f"{self.cluster.name}: {name}"
        health = next_health(where, outcome.health, failure, data, time.monotonic() - began)
        del failure  # else its traceback and this frame keep each other, and a half-read listing
        if data is not None:
            outcome = _Outcome(data, time.monotonic(), keep_for)
        slot.outcome = outcome._replace(health=health, not_applicable=None)
        return health.up

    def put(self, name: str, data: Any) -> None:
        """Data that never goes stale, and says nothing of a collector's health."""
        slot = self._slot(name)
        slot.outcome = slot.outcome._replace(data=data, received=time.monotonic())

    def has_data(self, name: str) -> bool:
        return self._slot(name).outcome.data is not None

    def has_tried(self, names: Iterable[str]) -> bool:
        outcomes = (self._slot(name).outcome for name in names)
        return all(outcome.health or outcome.not_applicable is not None for outcome in outcomes)

    def snapshot(self) -> Collected:
        data, health, not_applicable, ages = {}, {}, {}, {}
        for name, slot in list(self._slots.items()):
            outcome = slot.outcome
            age = time.monotonic() - outcome.received
            is_stale = outcome.data is not None and age > self._keep_for(outcome)
            if outcome.data is not None and not is_stale:
                data[name], ages[name] = outcome.data, age
            if outcome.not_applicable is not None:
                not_applicable[name] = outcome.not_applicable
            elif outcome.health and outcome.health.up and is_stale:
                error = "it has not answered for so long that its figures are withdrawn"
                health[name] = replace(outcome.health, up=False, last_error=error)
            elif outcome.health:
                health[name] = outcome.health
        return Collected(self.config, self.cluster, time.time(), data, health, not_applicable, ages)

    def share(self, name: str, other: "Board") -> None:
        """Across a reload, so that even a collection that is under way arrives here."""
        self._slots[name] = other._slot(name)

    def retire(self, name: str) -> None:
        self._slot(name).retired = True

    def _slot(self, name: str) -> _Slot:
        return self._slots.setdefault(name, _Slot())

    def _keep_for(self, outcome: _Outcome) -> float:
        if outcome.health and not outcome.health.up and outcome.keep_for < math.inf:
            return min(outcome.keep_for, self.cluster.stale_after or math.inf)
        return outcome.keep_for


def next_health(
    where: str, before: Health | None, failure: Exception | None, data: Any, duration: float
) -> Health:
    """Judges one run of a collector, and logs what has changed since the last."""
    before = before or Health(up=True, duration=0)
    account = data if isinstance(data, Listing) else getattr(data, "problems", None)
    problem = "; ".join(account.failures) if account else ""
    if isinstance(failure, CollectionError):
        problem = str(failure)
    elif failure:
        log.debug("%s failed", where, exc_info=failure)
        problem = f"internal error, traced at --log.level debug: {failure!r}"
    health = replace(before, up=not problem, duration=duration)
    if problem:
        kind = type(failure) if failure else None
        health = replace(health, errors=before.errors + 1, last_error=problem, error_type=kind)
        now = time.time()
        health = replace(health, first_failure=before.first_failure or now, last_failure=now)
    else:
        health = replace(health, last_success=time.time())
    if account:
        skipped = {"malformed": 0} if account is data else {}
        health = replace(
            health, skipped=skipped | account.skipped, first_problem=account.first_problem
        )
    if before.up and problem:
        log.error("%s failed: %s", where, problem)
    elif health.up and not before.up:
        log.info("%s works again", where)
    if health.first_problem and not before.first_problem:
        log.warning("%s skips records, first: %s", where, health.first_problem)
    return health
