"""Tells whether a scheduler that keeps jobs private keeps them from us."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import HiddenJobs, Job

# Rights can be taken away, so what was learnt of them holds only for a while.
SETTINGS_HOLD_SECONDS = 60
_SIGHTING_HOLDS_SECONDS = 300


class Sightings:
    """Where the account behind ssh or a wrapper is unknown, the jobs that it is shown can tell."""

    def __init__(self, look: Callable[[], Iterable[Job]]) -> None:
        self._look = look
        self._several_at = self._looked_at = -math.inf

    def note(self, jobs: Iterable[Job]) -> None:
        users = (job.user for job in jobs)
        first = next(users, None)
        if any(user != first for user in users):
            self._several_at = monotonic()

    def several_users(self) -> bool:
        """Whether the jobs of several users were shown lately. If not, it looks for itself."""
        now = monotonic()
        is_stale = now - self._several_at >= _SIGHTING_HOLDS_SECONDS
        if is_stale and now - self._looked_at >= SETTINGS_HOLD_SECONDS:
            self._looked_at = now
            with suppress(CollectionError, NotApplicable):  # their own collectors report these
                self.note(self._look())
        return now - self._several_at < _SIGHTING_HOLDS_SECONDS


def hidden_by(setting: str, user: str | None, is_certain: bool) -> HiddenJobs:
    whom = user or "the account that runs the scheduler's tools"
    hides = "hides" if is_certain else "may hide"
    return HiddenJobs(f"{setting} {hides} other users' jobs from {whom}", user, is_certain)
