"""What the scheduler lets us see of its history: how far back, and whose jobs."""

from typing import NamedTuple

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import HiddenJobs
from hpc_collectors.scheduler import Scheduler

_REACH_LASTS_SECONDS = 3600


class Sight(NamedTuple):
    remembered_from: int
    hidden: HiddenJobs | None


class Lookout:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._asked_at = 0
        self._kept: int | None = None
        self._lifetime: int | None = None

    def sight(self, now: int) -> Sight | None:
        """None if the scheduler will not say."""
        try:
            if self._kept == 0 or abs(now - self._asked_at) > _REACH_LASTS_SECONDS:
                self._kept = self._scheduler.history_kept()
                self._lifetime = self._kept and self._scheduler.history_lifetime()
                self._asked_at = now
            hidden = self._scheduler.hidden_jobs("history")
        except CollectionError:
            return None
        if self._kept is None:
            return Sight(0, hidden)
        expired = 0 if self._lifetime is None else now - self._lifetime
        return Sight(max(self._asked_at - self._kept, expired), hidden)
