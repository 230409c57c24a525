"""Asks why a job waits, for the daemon: the one question of a client that reaches the scheduler."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager

from hpc_collectors.errors import CollectionError
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job
from hpc_collectors.registry import SCHEDULERS
from hpc_collectors.tools import Command, Output, Tools
from hpc_exporter import limits
from hpc_exporter.config.schema import ClusterConfig

_CALLS_TO_BEGIN = 20  # that must be left, so that an explanation is not cut short
_RATIONED = (
    f"the daemon asks the scheduler at most {limits.WHY_CALLS_A_MINUTE} times a minute for this;"
    " try again in a minute"
)


class Explainer:
    """One job at a time. An answer, or a failure, holds for the cluster's interval."""

    def __init__(self, cluster: ClusterConfig, make_tools: Callable[[], Tools]) -> None:
        self._cluster, self._make_tools = cluster, make_tools
        self._tools: _Rationed | None = None
        self._asking = threading.Lock()
        self._answers: dict[object, tuple[float, Explanation | str]] = {}  # each with its expiry
        self._renew_at = -math.inf

    def explain(self, job: Job) -> Explanation:
        key = (job.id, job.submitted, job.state, job.reason)
        answer = self._remembered(key)
        if answer is None:
            if not self._asking.acquire(timeout=limits.WHY_WAIT_SECONDS):
                raise CollectionError("the daemon is asking the scheduler about another job")
            try:
                answer = self._remembered(key) or self._ask(key, job)
            finally:
                self._asking.release()
        if isinstance(answer, str):
            raise CollectionError(answer)
        return answer

    def _remembered(self, key: object) -> Explanation | str | None:
        expiry, answer = self._answers.get(key, (-math.inf, None))
        return answer if time.monotonic() < expiry else None

    def _ask(self, key: object, job: Job) -> Explanation | str:
        now, cluster = time.monotonic(), self._cluster
        self._tools = self._tools or _Rationed(self._make_tools())
        if self._tools.calls_left() < _CALLS_TO_BEGIN:
            return _RATIONED
        if now >= self._renew_at:  # what a scheduler remembers of the site is as old as an answer
            self._renew_at = now + cluster.interval
            self._scheduler = SCHEDULERS[cluster.scheduler](self._tools, cluster.settings)
        try:
            answer: Explanation | str = self._scheduler.explain(job)
        except CollectionError as error:
            answer = str(error)
        lasting = {other: kept for other, kept in self._answers.items() if kept[0] > now}
        self._answers = lasting | {key: (time.monotonic() + cluster.interval, answer)}
        return answer


class _Rationed(Tools):
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._calls: deque[float] = deque(maxlen=limits.WHY_CALLS_A_MINUTE)

    def calls_left(self) -> int:
        since = time.monotonic() - 60
        return limits.WHY_CALLS_A_MINUTE - sum(call > since for call in self._calls)

    def start(self, command: Command) -> AbstractContextManager[Output]:
        if not self.calls_left():
            raise CollectionError(_RATIONED)
        self._calls.append(time.monotonic())
        return self._tools.start(command)

    def has(self, tool: str) -> bool:
        return self._tools.has(tool)

    def runs_as(self, tool: str) -> str | None:
        return self._tools.runs_as(tool)
