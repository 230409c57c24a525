"""Tells whether a scheduler that keeps jobs private keeps them from us."""

import math
from collections.abc import Iterable
from time import monotonic

from hpc_collectors.records import HiddenJobs, Job

# Rights can be taken away, so what was learnt of them holds only for a while.
SETTINGS_HOLD_SECONDS = 60
_SIGHTING_HOLDS_SECONDS = 900


class Sightings:
    """Where the account behind ssh or a wrapper is unknown, the jobs that it is shown can tell."""

    def __init__(self) -> None:
        self._several_at = -math.inf

    def note(self, jobs: Iterable[Job]) -> None:
        users = (job.user for job in jobs)
        first = next(users, None)
        if any(user != first for user in users):
            self._several_at = monotonic()

    @property
    def several_users(self) -> bool:
        return monotonic() - self._several_at < _SIGHTING_HOLDS_SECONDS


def hidden_by(setting: str, user: str | None, is_certain: bool) -> HiddenJobs:
    whom = user or "the account that runs the scheduler's tools"
    hides = "hides" if is_certain else "may hide"
    return HiddenJobs(f"{setting} {hides} other users' jobs from {whom}", user, is_certain)
