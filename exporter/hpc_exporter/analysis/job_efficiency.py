"""The efficiency of finished jobs: of each job or array, of all together, and by name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from hpc_collectors.records import Job
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.ceilings import Ceilings
from hpc_exporter.analysis.efficiency import Use, time_use
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.needs import Program, program_of
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.suggestion import PastRuns, Suggestion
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
    reason: str  # likewise
    sums: Sums

    @property
    def job_id(self) -> str:
        return self.job.id if self.sums.runs == 1 else self.job.array_id


class JobEfficiency:
    """Takes one cluster's runs one at a time. Those that are not shown still bear on advice."""

    def __init__(
        self, queues: Mapping[str, Queue], is_shown: Callable[[Job], bool], *, tasks: bool = False
    ) -> None:
        self.total = Sums()
        self.never_started = 0
        self._queues, self._is_shown, self._tasks = queues, is_shown, tasks
        self._lines: dict[object, Line] = {}
        self._programs: dict[Program, PastRuns] = defaultdict(PastRuns)
        self._shown: set[Program] = set()

    def add_all(self, jobs: Iterable[Job]) -> None:
        for job in whole_runs(jobs):
            self._add(job)

    def _add(self, job: Job) -> None:
        if job.started is None:
            self.never_started += job.count * (self._is_shown(job) and job.state != "requeued")
            return
        self._programs[program := program_of(job)].add(job)
        if not self._is_shown(job):
            return
        self._shown.add(program)
        key = (job.user, job.name, job.array_id) if job.array_id and not self._tasks else job.run
        reason = reason_of(job) if job.ended is not None else ""
        line = self._lines.setdefault(key, Line(job, job.state, reason, Sums()))
        if reason != line.reason:
            line.reason = "mixed"
        if job.state != line.state:
            line.state = "mixed"
        if (job.elapsed or 0) > (line.job.elapsed or 0):
            line.job = job
        line.sums.count(job, self._queues)
        self.total.count(job, self._queues)

    def lines(self, top: int | None = None) -> list[Line]:
        """In the order of their start; or the `top` that wasted most, the worst first."""
        if top:
            return sorted(self._lines.values(), key=_waste, reverse=True)[:top]
        return sorted(self._lines.values(), key=lambda line: (line.job.started, line.job.id))

    def suggestions(self, ceilings: Ceilings, other_runs: Iterable[Job] = ()) -> list[Suggestion]:
        """Those that matter most first. `other_runs` can only raise them."""
        shown = {
            program: past for program, past in self._programs.items() if program in self._shown
        }
        for job in other_runs:
            if past := shown.get(program_of(job)):
                past.note(job)
        found = filter(None, (past.suggestion(ceilings) for past in shown.values()))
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
