"""Queues from the output of `qstat -Qf`, their states, and which of them a node serves."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from hpc_collectors.pbs import attributes, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.policies import QueueState
from hpc_collectors.records import Request

_HEADING = "Queue: "
_STATES = {  # by whether a queue takes jobs, and whether it starts them
    (True, True): "up",
    (True, False): "down",
    (False, True): "draining",
    (False, False): "inactive",
}


def parse_queues(chunks: Iterable[bytes]) -> dict[str, Attributes]:
    return {
        heading.partition(_HEADING)[2]: queue
        for heading, queue in attributes.objects(chunks)
        if _HEADING in heading
    }


def is_true(place: Attributes, key: str) -> bool:
    return place.get(key, "").lower() == "true"


def runs_jobs(queue: Attributes) -> bool:
    return queue.get("queue_type", "").lower().startswith("e")


def is_scheduled(server: Attributes, queue: Attributes) -> bool:
    """A queue in a partition has a scheduler of its own, which the server's switch leaves alone."""
    has_own_scheduler = queue.get("partition", "pbs-default") != "pbs-default"
    return has_own_scheduler or server.get("scheduling", "").lower() != "false"


def read_states(server: Attributes, queues: Mapping[str, Attributes]) -> list[QueueState]:
    """Queues that share a label take and start a job only if each of them does."""
    labels: dict[str, dict[str, Attributes]] = {}
    for name, queue in queues.items():
        labels.setdefault(values.queue_name(name), {})[name] = queue
    return [_state(label, server, members) for label, members in labels.items()]


def _state(label: str, server: Attributes, queues: Mapping[str, Attributes]) -> QueueState:
    def most(resource: str, parse: Callable[[str], int]) -> int | None:
        """A queue's own limit takes the place of the server's."""
        key, limits = f"resources_max.{resource}", []
        for queue in queues.values():
            with suppress(ValueError):
                limits.append(parse(queue.get(key) or server.get(key, "")))
        return min(limits, default=None)

    def least(resource: str, parse: Callable[[str], int]) -> int | None:
        limits = []
        for queue in queues.values():
            with suppress(ValueError):
                limits.append(parse(queue.get(f"resources_min.{resource}", "")))
        return max(limits, default=None)

    takes = all(is_true(queue, "enabled") for queue in queues.values())
    starts = all(
        is_true(queue, "started") and (not runs_jobs(queue) or is_scheduled(server, queue))
        for queue in queues.values()
    )
    return QueueState(
        name=label,
        state=_STATES[takes, starts],
        max_time=most("walltime", values.duration),
        max_memory=most("mem", values.size),
        max_memory_per_cpu=most("pmem", values.size),
        least=Request(
            cpus=least("ncpus", values.count),
            memory=least("mem", values.size),
            time_limit=least("walltime", values.duration),
            gpus=least("ngpus", values.count),
            nodes=least("nodect", values.count),
        ),
    )


class Placement:
    """PBS ties queues to nodes by a node's `queue`, by partition, or by a resource such as Qlist
    that every chunk asks for; Torque does so by `neednodes`. Other nodes serve every queue."""

    def __init__(self, queues: Mapping[str, Attributes]) -> None:
        self._needs = {name: _needs(queue) for name, queue in queues.items() if runs_jobs(queue)}
        self._partitions = {name: queues[name].get("partition") for name in self._needs}
        self._has_nodes = {name for name in self._needs if queues[name].get("hasnodes") == "True"}
        self._keys = sorted({key for needs in self._needs.values() for key, _ in needs})
        self._known: dict[tuple[str | None, ...], tuple[str, ...]] = {}

    def queues_of(self, node: Attributes) -> tuple[str, ...]:
        if own := node.get("queue"):
            return (values.queue_name(own),)
        kind = (node.get("partition"), *map(node.get, self._keys))
        if kind not in self._known:
            served = (name for name in self._needs if self._serves(node, name))
            self._known[kind] = tuple(dict.fromkeys(map(values.queue_name, served)))
        return self._known[kind]

    def _serves(self, node: Attributes, queue: str) -> bool:
        return (
            queue not in self._has_nodes
            and node.get("partition") == self._partitions[queue]
            and all(_offers(node, key, word) for key, word in self._needs[queue])
        )


def _offers(node: Attributes, key: str, word: str) -> bool:
    return word in node.get(key, "False").split(",")  # a flag that is not set is False


def _needs(queue: Attributes) -> list[tuple[str, str]]:
    """Pairs of a node's attribute and a word that it must hold. Amounts tie no queue down."""
    needs = [
        ("resources_available." + key.removeprefix("default_chunk."), value)
        for key, value in queue.items()
        if key.startswith("default_chunk.") and value[:1].isalpha()
    ]
    properties = queue.get("resources_default.neednodes", "").split(":")
    return needs + [
        ("properties", word) for word in properties if word[:1].isalpha() and "=" not in word
    ]
