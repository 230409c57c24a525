"""The most that a job may ask for, by its queue's settings and nodes, and its QOS or account."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from hpc_collectors.policies import Limit, QueueState
from hpc_collectors.records import Capacity, Job, Node, Request


class Ceilings(NamedTuple):
    """None is no known limit. The sources are read only when asked."""

    queues: Callable[[], Iterable[QueueState]] = tuple
    nodes: Callable[[], Iterable[Node]] = tuple
    limits: Callable[[], Iterable[Limit]] = tuple

    def time(self, job: Job) -> int | None:
        return _least(job.time_limit, self._queue(job).max_time, self._limit(job, "max_time"))

    def memory(self, job: Job, nodes: int) -> int | None:
        """In all, for the job on so many nodes, with all their CPUs if it takes that."""
        fitting = (n for n in self.nodes() if job.queue in n.queues and (n.gpus or not job.gpus))
        per_cpu = self.memory_per_cpu(job)
        sizes = (
            min(_size(node.memory), _size(node.cpus) * per_cpu) if per_cpu else _size(node.memory)
            for node in fitting
        )
        largest = sorted(sizes, reverse=True)[:nodes]
        return _least(
            job.memory,
            min(largest, default=0) * nodes,
            self._queue(job).max_memory,
            (self._queue(job).max_memory_per_node or 0) * nodes,
            self._limit(job, "max_memory"),
            self._limit(job, "max_memory_per_node") * nodes,
        )

    def least(self, job: Job) -> Request:
        return self._queue(job).least

    def memory_per_cpu(self, job: Job) -> int | None:
        held = job.memory // job.cpus if job.memory and job.cpus else None
        return _least(held, self._queue(job).max_memory_per_cpu)

    def _limit(self, job: Job, bounds: str) -> int:
        """The first that is set, in Slurm's order of precedence; 0 if none is."""
        set_on = {
            (limit.qos, limit.user, limit.account, limit.queue): int(limit.value)
            for limit in self.limits()
            if limit.bounds == bounds
        }
        holders = (
            *((qos, "", "", "") for qos in (self._queue(job).qos, job.qos)),
            *(("", job.user, job.account, queue) for queue in (job.queue, "")),
        )
        return next((set_on[holder] for holder in holders if holder in set_on), 0)

    def _queue(self, job: Job) -> QueueState:
        own = (queue for queue in self.queues() if queue.name == job.queue)
        return next(own, QueueState(name=job.queue, state=""))


def _size(capacity: Capacity | None) -> int:
    """What is unavailable beside an idle part is kept for the system; else it may come back."""
    allocated, idle, unavailable = capacity or (0, 0, 0)
    return allocated + (idle or unavailable)


def _least(held: int | None, *limits: int | None) -> int | None:
    """A limit that the job was allowed to pass does not bind it."""
    return min((limit for limit in limits if limit and limit >= (held or 0)), default=None)
