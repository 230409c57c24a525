"""The efficiency of finished jobs: of each job or array, of all together, and by name."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hpc_collectors.records import Job
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import Use, time_use
from hpc_exporter.analysis.suggestion import Needs, Suggestion
from hpc_exporter.config.waste import Queue


@dataclass(slots=True)
class Sums(Amounts):
    """With the time that the runs took of their limits, in which each weighs by its CPUs."""

    runs: int = 0
    time: Use | None = None

    def count(self, job: Job, queues: Mapping[str, Queue]) -> None:
        self.add(job, queues)
        self.runs += 1
        if time := time_use(job):
            (used, held), weight = self.time or (0, 0), job.cpus or 1
            self.time = Use(used + time.used * weight, held + time.held * weight)


@dataclass(slots=True)
class Line:
    """One run of a job, or all runs of an array's tasks."""

    job: Job  # the run that took longest
    state: str  # `mixed` if the tasks differ
    sums: Sums

    @property
    def job_id(self) -> str:
        return self.job.id if self.sums.runs == 1 else self.job.array_id


class JobEfficiency:
    """Takes one cluster's runs one at a time."""

    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.total = Sums()
        self.never_started = 0
        self._queues = queues
        self._lines: dict[object, Line] = {}
        self._needs: dict[tuple[str, str], Needs] = defaultdict(Needs)

    def add_all(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.add(job)

    def add(self, job: Job) -> None:
        if job.started is None:
            self.never_started += job.count
            return
        key = (job.user, job.name, job.array_id) if job.array_id else job.run
        line = self._lines.setdefault(key, Line(job, job.state, Sums()))
        if job.state != line.state:
            line.state = "mixed"
        if (job.elapsed or 0) > (line.job.elapsed or 0):
            line.job = job
        line.sums.count(job, self._queues)
        self.total.count(job, self._queues)
        # Jobs without a name have nothing in common, unless they are one array.
        self._needs[job.user, job.name or job.array_id or job.id].add(job)

    def lines(self, top: int | None = None) -> list[Line]:
        """In the order of their start; or the `top` that wasted most, the worst first."""
        if top:
            return sorted(self._lines.values(), key=_waste, reverse=True)[:top]
        return sorted(self._lines.values(), key=lambda line: (line.job.started, line.job.id))

    def suggestions(self) -> list[Suggestion]:
        """Those that matter most first."""
        found = filter(None, (needs.suggestion() for needs in self._needs.values()))
        return sorted(found, key=_benefit, reverse=True)


def _waste(line: Line) -> tuple[float, float]:
    return line.sums.wasted_service_units or 0, line.sums.service_units or 0


def _benefit(suggestion: Suggestion) -> tuple[float, float, float]:
    job = suggestion.job
    lost = (suggestion.timeouts + suggestion.out_of_memory) * (job.cpus or 1) * (job.elapsed or 1)
    return (
        lost + (suggestion.saved_cpu_seconds or 0),
        suggestion.saved_byte_seconds or 0,
        suggestion.saved_limit_seconds or 0,
    )
