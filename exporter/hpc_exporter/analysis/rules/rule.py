"""What a waste rule is given, and what it answers."""

from bisect import insort
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from hpc_collectors.records import Job, Node, Request
from hpc_exporter.analysis.ceilings import Ceilings
from hpc_exporter.analysis.efficiency import is_gpu_job
from hpc_exporter.analysis.node_resources import NodeSize, node_size
from hpc_exporter.analysis.suggestion import PastRuns
from hpc_exporter.config.waste import Queue, Waste

Thresholds = TypeVar("Thresholds")
_JOBS_NAMED = 3


class Policy(NamedTuple):
    """The site's settings, and what the rules must know of one cluster."""

    waste: Waste
    queues: Mapping[str, Queue]
    memory_per_cpu: Mapping[str, float]  # by queue
    nodes: Mapping[str, Node] = {}  # by name
    scheduler: str = ""
    ceilings: Ceilings = Ceilings()
    past: PastRuns = PastRuns()  # for a tally: all the runs that it is given
    sizes: Mapping[str, NodeSize] = {}  # of `nodes`, worked out once; a rule's own test may omit it

    def sizes_of_hosts(self, job: Job) -> list[NodeSize]:
        """Of the nodes that a job runs on; empty unless all of them are known."""
        sizes = []
        for host in job.hosts:
            size = self.sizes.get(host) or (host in self.nodes and node_size(self.nodes[host]))
            if not (size and size.cpus):
                return []
            sizes.append(size)
        return sizes

    def memory_share(self, job: Job) -> int | None:
        """The memory that goes with a job's CPUs: by the config, its own nodes, or its queue's."""
        per_cpu = self.memory_per_cpu.get(job.queue)
        queue = self.queues.get(job.queue)
        if not (queue and queue.memory_per_cpu) and (hosts := self.sizes_of_hosts(job)):
            cpus, memory, _ = zip(*hosts, strict=True)
            if all(memory):
                per_cpu = sum(memory) / sum(cpus)
        # Unrounded, a request for a whole node could pass its share by a fraction of a byte.
        return round(job.cpus * per_cpu) if job.cpus and per_cpu else None

    def excuses_idle_cpus(self, job: Job) -> bool:
        """A job may hold its CPUs for its GPUs, or to get the memory that goes with them."""
        if self.waste.exempt_gpu_jobs and is_gpu_job(job):
            return True
        share = self.memory_share(job)
        return share is not None and (job.memory_used or 0) > share / 2

    def holds_whole_nodes(self, job: Job) -> bool:
        if job.is_exclusive:
            return True
        hosts = self.sizes_of_hosts(job)
        return bool(hosts) and (job.cpus or 0) >= sum(host.cpus for host in hosts)


@dataclass(slots=True)
class Blamed:
    """The finished jobs that a verdict is about: how many, and the last few."""

    _ended: int = 0
    _last: list[tuple[int, str]] = field(default_factory=list)

    def add(self, job: Job) -> None:
        self._ended += job.state != "requeued"  # it is the same job that runs again
        insort(self._last, (job.ended or 0, job.id))
        del self._last[:-_JOBS_NAMED]

    @property
    def jobs(self) -> int:
        return max(self._ended, len(self.ids))

    @property
    def ids(self) -> list[str]:
        return list(dict.fromkeys(job_id for _, job_id in self._last))


class Verdict(NamedTuple):
    """Advice that begins with "Ask for" ends the finding when it is followed."""

    figures: str
    advice: str
    request: Request | None = None  # what the advice asks for, of each task
    # What it blames. A verdict that blames the same as an earlier rule's is dropped.
    causes: tuple[str, ...] = ()
    blamed: Blamed | None = None  # of finished jobs, where it is not about all that it was given


class Tally(Protocol):
    """Sums up finished runs one at a time, and keeps none of them."""

    def add(self, job: Job) -> None: ...

    def verdict(self) -> Verdict | None: ...


@dataclass(frozen=True)
class Rule(Generic[Thresholds]):
    """A rule's scope is running jobs, finished jobs or both, by which of the two it has."""

    name: str  # the `rule` label, and its key under `waste.rules`
    defaults: Thresholds
    # Judges a job, or all running tasks of an array.
    running: Callable[[Sequence[Job], Thresholds, Policy], Verdict | None] | None = None
    # Makes the tally for one user's finished jobs of one name.
    finished: Callable[[Thresholds, Policy], Tally] | None = None
    heading: str = ""  # what a mail calls it, in a few plain words
    # A quick test, which spares `running` the lone jobs that it would never blame.
    concerns: Callable[[Job], object] = bool

    def thresholds(self, waste: Waste) -> Thresholds | None:
        """None if the config turns the rule off."""
        given = getattr(waste.rules, self.name, True)
        if given is False:
            return None
        return given if isinstance(given, type(self.defaults)) else self.defaults


def subject(tasks: Sequence[Job]) -> str:
    """Opens a sentence about figures that are a mean over the tasks."""
    return "It" if len(tasks) == 1 else f"On average each of {len(tasks):,} tasks"
