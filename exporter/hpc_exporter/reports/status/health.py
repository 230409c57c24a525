"""Whether a cluster's collectors work, and how old the figures of the others are."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from hpc_exporter.view.view import View

_WITHHELD = "(text withheld under drop_labels; see the log)"
_PAST_ERRORS_SHOWN_SECONDS = 86400


class Collector(NamedTuple):
    name: str
    state: str  # ok, failing or off
    age: float | None  # of its last success
    remarks: list[str]
    first_failure: str = ""  # as a time of day


class PastError(NamedTuple):
    age: float
    collector: str
    text: str


class ClusterHealth:
    def __init__(self, view: View) -> None:
        self._now, self._sees_all = view.now, view.sees_all
        self.collectors = sorted(
            self._collectors(), key=lambda each: (each.state != "failing", not each.remarks)
        )
        self.broken = [each.name for each in self.collectors if each.state == "failing"]

    def stale_for(self, *collectors: str) -> float | None:
        """The age of the oldest figures that any of these has left, if it is failing."""
        ages = self._now.ages
        return max((ages[n] for n in collectors if n in self.broken and n in ages), default=None)

    def past_errors(self) -> list[PastError]:
        """Of the collectors that work again, the latest first."""
        errors = (
            PastError(self._now.now - each.last_failure, name, self._free_text(each.last_error))
            for name, each in self._now.health.items()
            if each.up and each.last_failure is not None
        )
        return sorted(error for error in errors if error.age < _PAST_ERRORS_SHOWN_SECONDS)

    def _collectors(self) -> Iterator[Collector]:
        for name, health in sorted(self._now.health.items()):
            remarks = [] if health.up else [self._free_text(health.last_error)]
            if skipped := sum(health.skipped.values()):
                first = self._free_text(health.first_problem)
                remarks.append(f"Records skipped: {skipped:,}. First: {first}")
            age = None if health.last_success is None else self._now.now - health.last_success
            since = time.strftime("%F %H:%M", time.localtime(health.first_failure))
            yield Collector(name, "ok" if health.up else "failing", age, remarks, since)
        for name, reason in sorted(self._now.not_applicable.items()):
            yield Collector(name, "off", None, [self._free_text(reason)])

    def _free_text(self, text: str) -> str:
        """A tool's message may quote any user, account or job."""
        if not self._sees_all:
            return "(the text is for admins)"
        return _WITHHELD if self._now.config.drop_labels else text
