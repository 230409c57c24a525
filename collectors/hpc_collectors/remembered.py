"""Answers that seldom change, and so are asked for only now and then."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Generic, TypeVar

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job

_KEEP_SECONDS = 900
_RETRY_SECONDS = 120
_RECENT_SECONDS = 3600

Value = TypeVar("Value")


def may_be_on_new_node(job: Job) -> bool:
    """An old run's unknown node is gone, as cloud nodes are, and no cause to ask again."""
    return job.ended is None or job.ended > time.time() - _RECENT_SECONDS


class Remembered(Generic[Value]):
    """Values by name, such as a site's settings or its nodes."""

    def __init__(
        self, ask: Callable[[], Mapping[str, Value]], keep_seconds: float = _KEEP_SECONDS
    ) -> None:
        self._ask = ask
        self._keep_seconds = keep_seconds
        self._answer: Mapping[str, Value] = {}
        self._answered_at = self._due = -math.inf
        self._lacking: set[str] = set()  # asked for, and not there

    def get(self, needed: Iterable[str] = (), refresh: bool = True) -> Mapping[str, Value]:
        """Asks when that is due, or for a name that is new. In an outage the last answer serves."""
        now = monotonic()
        needed = set(needed)
        is_due = now >= self._due and (refresh or not self._answer)
        if is_due or any(name not in self._answer for name in needed - self._lacking):
            self._due = now + _RETRY_SECONDS
            with suppress(CollectionError):  # the collectors that own these commands report it
                self.fresh()
            self._lacking = (needed if is_due else needed | self._lacking) - self._answer.keys()
        return self._answer

    def fresh(self, within: float = 0) -> Mapping[str, Value]:
        """An answer of the last `within` seconds, or the error of asking for one."""
        now = monotonic()
        if now - self._answered_at >= within:
            self._answer = self._ask()
            self._answered_at, self._due = now, now + self._keep_seconds
        return self._answer

    def forget(self) -> None:
        self._answered_at = self._due = -math.inf
