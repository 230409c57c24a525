"""What a waste rule is given, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from hpc_collectors.records import Job, Node, Request
from hpc_exporter.analysis.node_resources import sizes_of_hosts
from hpc_exporter.config.waste import Queue, Waste

Thresholds = TypeVar("Thresholds")


class Policy(NamedTuple):
    """The site's settings, and what the rules must know of one cluster."""

    waste: Waste
    queues: Mapping[str, Queue]
    memory_per_cpu: Mapping[str, float]  # by queue
    nodes: Mapping[str, Node] = {}  # by name
    scheduler: str = ""

    def memory_share(self, job: Job) -> int | None:
        """The memory that goes with a job's CPUs: by the config, its own nodes, or its queue's."""
        per_cpu = self.memory_per_cpu.get(job.queue)
        queue = self.queues.get(job.queue)
        if not (queue and queue.memory_per_cpu):
            hosts = sizes_of_hosts(job, self.nodes)
            if hosts and all(host.memory for host in hosts):
                per_cpu = sum(host.memory for host in hosts) / sum(host.cpus for host in hosts)
        # Unrounded, a request for a whole node could pass its share by a fraction of a byte.
        return round(job.cpus * per_cpu) if job.cpus and per_cpu else None

    def holds_whole_nodes(self, job: Job) -> bool:
        if job.whole_nodes:
            return True
        hosts = sizes_of_hosts(job, self.nodes)
        return bool(hosts) and (job.cpus or 0) >= sum(host.cpus for host in hosts)


class Verdict(NamedTuple):
    """Advice that begins with "Ask for" ends the finding when it is followed."""

    figures: str
    advice: str
    request: Request | None = None  # what the advice asks for, of each task
    # What it blames. A verdict that blames the same as an earlier rule's is dropped.
    causes: tuple[str, ...] = ()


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

    def thresholds(self, waste: Waste) -> Thresholds | None:
        """None if the config turns the rule off."""
        given = getattr(waste.rules, self.name, True)
        if given is False:
            return None
        return given if isinstance(given, type(self.defaults)) else self.defaults


def subject(tasks: Sequence[Job]) -> str:
    """Opens a sentence about figures that are a mean over the tasks."""
    return "It" if len(tasks) == 1 else f"On average each of {len(tasks):,} tasks"
