"""What runs held in each stretch of time and on each node, for the page."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from hpc_collectors.records import Job
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import gpu_count
from hpc_exporter.ledger.digests import Digest
from hpc_exporter.ledger.record import job_of
from hpc_exporter.reports.usage.waits import LONGEST, Waits

RESOURCES = ("CPUs", "memory", "GPUs")

_Resource = tuple[str, str]  # one of RESOURCES, and the type of a GPU
_CPUS, _MEMORY = ("CPUs", ""), ("memory", "")
_Held = dict[_Resource, float]  # each, times the seconds for which it was held
_MOST_PENDING = 30_000


@lru_cache(maxsize=4096)
def _each_second(record: bytes) -> tuple[Job, float, float, float]:
    """A shape, and the CPUs, memory and GPUs that it holds."""
    shape = job_of(record)
    held = Amounts.of([replace(shape, elapsed=1)], {})
    return shape, held.cpu_held, held.memory_held, held.gpu_held


class Loads:
    """Queues may share nodes, so a queue's own jobs do not tell how full it was."""

    def __init__(self, stretches: int) -> None:
        self.cpu_held, self.gpu_held = [0.0] * stretches, [0.0] * stretches  # seconds in each
        self.on_node: dict[str, _Held] = defaultdict(lambda: defaultdict(float))
        # By queue, of the runs whose nodes are unknown.
        self.unplaced: dict[str, _Held] = defaultdict(lambda: defaultdict(float))
        # By the type that a job's record gives, and its first node.
        self.gpu_waits: dict[tuple[str, str], Waits] = defaultdict(Waits)
        # CPU and byte seconds that are yet to be spread, by the hosts of a digest's runs.
        self._pending: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def add(
        self, job: Job, place: int, cpus: float, memory: float, gpus: float, wait: int | None
    ) -> None:
        self.cpu_held[place] += cpus
        self.gpu_held[place] += gpus
        places, hosts = (self.on_node, job.hosts) if job.hosts else (self.unplaced, (job.queue,))
        _spread(places, hosts, cpus, memory)
        for kind, of_kind in job.gpus:
            part = gpus and gpus * of_kind / gpu_count(job) / len(hosts)
            for host in hosts:
                places[host]["GPUs", kind] += part
            if wait is not None:
                self.gpu_waits[kind, hosts[0] if job.hosts else ""].own.append(min(wait, LONGEST))

    def add_digest(
        self, digest: Digest, place: int, elapsed: Sequence[int], waits: Sequence[int]
    ) -> None:
        """The nodes have all their part only after `spread_pending`."""
        pending, all_cpus = self._pending, 0.0
        runs = zip(digest.by_shape(_each_second), digest["hosts"], elapsed, waits, strict=True)
        for (shape, cpus, memory, gpus), hosts, seconds, wait in runs:
            if shape.gpus or not hosts:
                job = replace(shape, hosts=tuple(hosts.split()))
                self.add(job, place, cpus * seconds, memory * seconds, gpus * seconds, wait)
            else:
                held = pending[hosts]
                held[0] += cpus * seconds
                held[1] += memory * seconds
                all_cpus += cpus * seconds
        self.cpu_held[place] += all_cpus
        if len(pending) > _MOST_PENDING:
            self.spread_pending()

    def spread_pending(self) -> None:
        while self._pending:
            hosts, (cpus, memory) = self._pending.popitem()
            _spread(self.on_node, hosts.split(), cpus, memory)


def _spread(places: dict[str, _Held], hosts: Sequence[str], cpus: float, memory: float) -> None:
    count = len(hosts)
    for host in hosts:
        held = places[host]
        held[_CPUS] += cpus / count
        held[_MEMORY] += memory / count
