"""A host that is made of parts, as of PBS's vnodes: their sum, and those that matter alone."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from hpc_collectors.records import Capacity, Node
from hpc_collectors.units import local_time

_TROUBLE = ("down", "drained", "draining", "unknown")
# Of unlike parts of which none has room, the first of these names the whole.
_TELLING = ("allocated", "draining", "powered_down", "down", "maintenance", "drained", "unknown")


def in_trouble(node: Node) -> bool:
    """Out of service by a fault or an administrator's hand, and not by a plan or to save power."""
    return node.state in _TROUBLE


def outage_text(node: Node) -> str:
    since = f" since {local_time(node.unavailable_since)}" if node.unavailable_since else ""
    return f"{node.name} is {node.state}{since}" + (f": {node.reason}" if node.reason else ".")


def with_parts_in_trouble(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each node, and after one that works, its parts that do not."""
    for node in nodes:
        yield node
        if node.parts and not in_trouble(node):
            yield from filter(in_trouble, node.parts)


def share_of(node: Node, queues: Collection[str]) -> Node:
    """The node as far as it serves these queues, of which it must serve one."""
    if not node.parts:
        return node
    parts = tuple(part for part in node.parts if any(queue in queues for queue in part.queues))
    if len(parts) == len(node.parts):
        return node
    share = merged(node.name, parts)
    share.parts = parts
    return share


def has_resources(part: Node) -> bool:
    return bool(part.gpus) or any(part.cpus or ()) or any(part.memory or ())


def merged(name: str, parts: Sequence[Node]) -> Node:
    # The parent vnode, which has no CPUs, would make a full host look partly free.
    working = [part for part in parts if any(part.cpus or ())] or parts
    found = {part.state for part in working}
    if len(found) > 1 and found & {"idle", "mixed"}:
        state = "mixed" if found & {"mixed", "allocated", "draining"} else "idle"
    else:
        state = next((each for each in _TELLING if each in found), working[0].state)
    gpus = _sum(capacity for part in parts for _, capacity in part.gpus)
    changes = (part.unavailable_since for part in working if part.state == state)
    # What is wrong with one part is not said of a host that works.
    telling = (part for part in parts if state in _TROUBLE or not in_trouble(part))
    return Node(
        name=name,
        state=state,
        queues=tuple(dict.fromkeys(queue for part in working for queue in part.queues)),
        cpus=_sum(part.cpus for part in parts),
        memory=_sum(part.memory for part in parts),
        gpus=(("", gpus),) if gpus else (),
        reason=next((part.reason for part in telling if part.reason), ""),
        unavailable_since=max(filter(None, changes), default=None),
    )


def _sum(parts: Iterable[Capacity | None]) -> Capacity | None:
    known = [part for part in parts if part]
    return Capacity(*map(sum, zip(*known, strict=True))) if known else None
