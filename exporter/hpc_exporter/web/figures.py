"""What the page says of one cluster, summed from the samples that a scrape shows."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hpc_collectors.records import WAITING_STATES
from hpc_exporter.collection.snapshot import Snapshot
from hpc_exporter.metrics import azure, efficiency, jobs, nodes
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.metrics.family import Family

_TOP = 6
_WASTED_UNITS = efficiency.UNITS[2]
_WITHHELD = "(text withheld under drop_labels; see the log)"


class Holder(NamedTuple):
    name: str
    cpus: float | None
    running: float
    waiting: float


class Waster(NamedTuple):
    name: str
    jobs_by_rule: dict[str, float]
    cpu_efficiency: float | None
    wasted_units: float | None


class Collector(NamedTuple):
    name: str
    state: str  # ok, failing or off
    age: float | None  # of its last success
    remarks: list[str]


class Figures:
    """Under `drop_labels` it names nobody: queues stand for users, and free text is withheld."""

    def __init__(self, exposition: Exposition, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.name = snapshot.cluster.name
        self.anonymous = bool(snapshot.config.drop_labels)
        self.owner = "queue" if self.anonymous else "user"
        self._exposition = exposition
        self.jobs = self._sums(jobs.QUEUE_JOBS, "state")
        self.nodes = self._sums(nodes.NODES, "state")
        self.cpus = self._sums(nodes.CPUS, "state")
        self.gpus = self._sums(nodes.GPUS, "state")
        self.cost_per_hour = self._sums(azure.COST_PER_HOUR, "currency")
        self.unpriced_jobs = sum(self._sums(azure.UNPRICED, "reason").values())
        self.measured = self._sums(efficiency.CPU_MEASURED, self.owner)
        self.used = self._sums(efficiency.CPU_USED, self.owner)

    def top_holders(self) -> list[Holder]:
        cpus = self._table(jobs.CPUS, "state")
        holders = []
        for name, states in self._table(jobs.JOBS, "state").items():
            running = states.get("running", 0)
            waiting = sum(states.get(state, 0) for state in WAITING_STATES)
            held = cpus[name].get("running") if running else 0
            holders.append(Holder(name, held, running, waiting))
        return heapq.nsmallest(
            _TOP, holders, key=lambda h: (-(h.cpus or 0), -h.running, -h.waiting, h.name)
        )

    def worst_wasters(self) -> list[Waster]:
        """Of those with a job that breaks a rule, so that `waste.ignore` holds here too."""
        wasted = self._sums(_WASTED_UNITS, self.owner)
        wasters = []
        for name, rules in self._table(efficiency.WASTEFUL, "rule").items():
            measured = self.measured.get(name)
            ratio = self.used.get(name, 0) / measured if measured else None
            wasters.append(Waster(name, rules, ratio, wasted.get(name)))
        return heapq.nsmallest(_TOP, wasters, key=lambda w: (-(w.wasted_units or 0), w.name))

    def unavailable_nodes(self) -> list[tuple[str, str, str]]:
        """Name, state and reason."""
        shown = (s.labels for s in self._exposition.shown(nodes.UNAVAILABLE, self.name))
        return sorted((s["node"], s["state"], "" if self.anonymous else s["reason"]) for s in shown)

    def collectors(self) -> Iterator[Collector]:
        snapshot = self.snapshot
        for name, health in sorted(snapshot.health.items()):
            state, remarks = "ok", []
            if not health.up:
                state = "failing"
                remarks.append(self._free_text(health.last_error))
            if health.up and health.last_error:
                remarks.append(f"Last error, now over: {self._free_text(health.last_error)}")
            if skipped := sum(health.skipped.values()):
                first = self._free_text(health.first_problem)
                remarks.append(f"Records skipped: {skipped:,}. First: {first}")
            age = None if health.last_success is None else snapshot.now - health.last_success
            yield Collector(name, state, age, remarks)
        for name, reason in sorted(snapshot.not_applicable.items()):
            yield Collector(name, "off", None, [self._free_text(reason)])

    def broken_collectors(self) -> list[str]:
        return [c.name for c in self.collectors() if c.state == "failing"]

    def _free_text(self, text: str) -> str:
        """A tool's message may quote any user, account or job."""
        return _WITHHELD if self.anonymous else text

    def _sums(self, family: Family, label: str) -> dict[str, float]:
        sums: dict[str, float] = {}
        for sample in self._exposition.shown(family, self.name):
            key = sample.labels.get(label, "")  # a reload may just have dropped it
            sums[key] = sums.get(key, 0) + sample.value
        return sums

    def _table(self, family: Family, column: str) -> dict[str, dict[str, float]]:
        """A row for each owner."""
        rows: dict[str, dict[str, float]] = defaultdict(dict)
        for sample in self._exposition.shown(family, self.name):
            row, key = rows[sample.labels.get(self.owner, "")], sample.labels[column]
            row[key] = row.get(key, 0) + sample.value
        return rows
