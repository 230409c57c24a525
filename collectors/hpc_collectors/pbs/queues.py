"""Queues from the output of `qstat -Qf`, their states, and which of them a node serves."""

from collections.abc import Iterable, Mapping

from hpc_collectors.pbs import attributes, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.policies import QueueState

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


def runs_jobs(name: str, queue: Attributes) -> bool:
    """Whether this is one of the site's own execution queues."""
    return queue.get("queue_type", "").lower().startswith("e") and not values.is_reservation(name)


def is_scheduled(server: Attributes, queue: Attributes) -> bool:
    """A queue in a partition has a scheduler of its own, which the server's switch leaves alone."""
    has_own_scheduler = queue.get("partition", "pbs-default") != "pbs-default"
    return has_own_scheduler or server.get("scheduling", "").lower() != "false"


def read_states(server: Attributes, queues: Mapping[str, Attributes]) -> list[QueueState]:
    """Queues that share a label take and start jobs only if each of them does."""
    labels: dict[str, tuple[bool, bool]] = {}
    for name, queue in queues.items():
        if not values.is_reservation(name):
            label = values.queue_name(name)
            takes, starts = labels.get(label, (True, True))
            scheduled = not runs_jobs(name, queue) or is_scheduled(server, queue)
            labels[label] = (
                takes and is_true(queue, "enabled"),
                starts and is_true(queue, "started") and scheduled,
            )
    return [QueueState(name=label, state=_STATES[does]) for label, does in labels.items()]


class Placement:
    """PBS ties queues to nodes by a node's `queue`, by partition, or by a resource such as Qlist
    that every chunk asks for; Torque does so by `neednodes`. Other nodes serve every queue."""

    def __init__(self, queues: Mapping[str, Attributes]) -> None:
        self._needs = {
            name: _needs(queue) for name, queue in queues.items() if runs_jobs(name, queue)
        }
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
