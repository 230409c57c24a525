"""Which nodes are in trouble, and which are alike."""

from hpc_collectors.records import Node

_TROUBLE = ("down", "drained", "draining", "unknown")


def in_trouble(node: Node) -> bool:
    """Out of service by a fault or an administrator's hand, and not by a plan or to save power."""
    return node.state in _TROUBLE
