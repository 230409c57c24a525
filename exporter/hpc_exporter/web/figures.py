"""What the page says of one cluster, summed from the samples that a scrape shows."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from hpc_collectors.records import WAITING_STATES
from hpc_exporter.config.azure import MADE_UP_REGION
from hpc_exporter.metrics import azure, efficiency, finished, jobs, nodes
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.metrics.family import Family
from hpc_exporter.view.snapshot import Snapshot, records

_TOP = 6
_WASTED_UNITS = efficiency.UNITS[2]
_GPU_RULES = {"idle_gpu", "low_gpu", "stranded_gpus"}
_WITHHELD = "(text withheld under drop_labels; see the log)"


class Allocation(NamedTuple):
    allocated: float
    on: float
    powered_down: float


class Use(NamedTuple):
    """Seconds of CPUs or GPUs in the running jobs whose use is known, by owner."""

    used: Mapping[str, float]
    measured: Mapping[str, float]

    @property
    def overall(self) -> float | None:
        measured = sum(self.measured.values())
        return sum(self.used.values()) / measured if measured else None

    def efficiency(self, owner: str) -> float | None:
        measured = self.measured.get(owner)
        return self.used.get(owner, 0) / measured if measured else None

    def idle_hours(self) -> dict[str, float]:
        return {
            owner: max(0, measured - self.used.get(owner, 0)) / 3600
            for owner, measured in self.measured.items()
        }


class Holder(NamedTuple):
    name: str
    cpus: float | None
    gpus: float
    running: float
    waiting: float


class Waster(NamedTuple):
    name: str
    jobs_by_rule: dict[str, float]
    efficiency: float | None
    wasted: float | None  # service units, or GPU hours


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
        self.jobs = self.sums(jobs.QUEUE_JOBS, "state")
        self.nodes = self.sums(nodes.NODES, "state")
        self.cost_per_hour = self.sums(azure.COST_PER_HOUR, "currency")
        self.unpriced_jobs = self._total(azure.UNPRICED)
        self.unread_history = self._total(finished.BEHIND)
        self.cpu_use = self._use(efficiency.CPU_USED, efficiency.CPU_MEASURED)
        self.gpu_use = self._use(efficiency.GPU_USED, efficiency.GPU_MEASURED)
        self._wasteful = self.table(efficiency.WASTEFUL, self.owner, "rule")

    def cpus(self) -> Allocation:
        return self._allocation(nodes.CPUS, self._total(nodes.POWERED_DOWN_CPUS))

    def gpus(self) -> Allocation:
        off = (node for node in records(self.snapshot.nodes) if node.state == "powered_down")
        return self._allocation(nodes.GPUS, sum(sum(gpus) for node in off for _, gpus in node.gpus))

    def has_made_up_rates(self) -> bool:
        config = self.snapshot.cluster.azure
        return config is not None and any(rate.region == MADE_UP_REGION for rate in config.rates)

    def top_holders(self) -> list[Holder]:
        cpus, gpus = (self.table(held, self.owner, "state") for held in (jobs.CPUS, jobs.GPUS))
        holders = []
        for name, states in self.table(jobs.JOBS, self.owner, "state").items():
            running = states.get("running", 0)
            waiting = sum(states.get(state, 0) for state in WAITING_STATES)
            held = cpus[name].get("running") if running else 0
            holders.append(Holder(name, held, gpus[name].get("running", 0), running, waiting))
        return heapq.nsmallest(
            _TOP, holders, key=lambda h: (-(h.cpus or 0), -h.running, -h.waiting, h.name)
        )

    def worst_wasters(self) -> list[Waster]:
        return self._wasters(self.cpu_use, self.sums(_WASTED_UNITS, self.owner), of_gpus=False)

    def worst_gpu_wasters(self) -> list[Waster]:
        return self._wasters(self.gpu_use, self.gpu_use.idle_hours(), of_gpus=True)

    def collectors(self) -> list[Collector]:
        """Failing ones first, then others with a remark."""
        snapshot, collectors = self.snapshot, []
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
            collectors.append(Collector(name, state, age, remarks))
        for name, reason in sorted(snapshot.not_applicable.items()):
            collectors.append(Collector(name, "off", None, [self._free_text(reason)]))
        return sorted(collectors, key=lambda c: (c.state != "failing", not c.remarks))

    def broken_collectors(self) -> list[str]:
        return [c.name for c in self.collectors() if c.state == "failing"]

    def sums(self, family: Family, label: str) -> dict[str, float]:
        sums: dict[str, float] = {}
        for sample in self._exposition.shown(family, self.name):
            key = sample.labels.get(label, "")  # a reload may just have dropped it
            sums[key] = sums.get(key, 0) + sample.value
        return sums

    def table(self, family: Family, row: str, column: str) -> dict[str, dict[str, float]]:
        """Sums by two labels. A row without samples is empty."""
        rows: dict[str, dict[str, float]] = defaultdict(dict)
        for sample in self._exposition.shown(family, self.name):
            cells, key = rows[sample.labels.get(row, "")], sample.labels[column]
            cells[key] = cells.get(key, 0) + sample.value
        return rows

    def _total(self, family: Family) -> float:
        return sum(sample.value for sample in self._exposition.shown(family, self.name))

    def _use(self, used: Family, measured: Family) -> Use:
        return Use(self.sums(used, self.owner), self.sums(measured, self.owner))

    def _allocation(self, family: Family, powered_down: float) -> Allocation:
        by_state = self.sums(family, "state")
        on = max(0, sum(by_state.values()) - powered_down)
        return Allocation(by_state.get("allocated", 0), on, powered_down)

    def _wasters(self, use: Use, wasted: Mapping[str, float], of_gpus: bool) -> list[Waster]:
        """Of those with a job that breaks a rule, so that `waste.ignore` holds here too."""
        wasters = (
            Waster(name, rules, use.efficiency(name), wasted.get(name))
            for name, broken in self._wasteful.items()
            if (rules := {r: count for r, count in broken.items() if (r in _GPU_RULES) == of_gpus})
        )
        return heapq.nsmallest(_TOP, wasters, key=lambda w: (-(w.wasted or 0), w.name))

    def _free_text(self, text: str) -> str:
        """A tool's message may quote any user, account or job."""
        return _WITHHELD if self.anonymous else text
