"""Which nodes are in trouble, and which are alike."""

import re
from collections.abc import Callable, Hashable, Iterable

from hpc_collectors.node_parts import in_trouble as in_trouble
from hpc_collectors.records import Node

# The last number before any domain. A vnode's `n1[0]` stays as it is.
_NUMBERED = re.compile(r"(?P<prefix>[^.\[]*?)(?P<number>[0-9]{1,18})(?P<suffix>[^0-9.]*(?:\..*)?)")


def grouped(nodes: Iterable[Node], likeness: Callable[[Node], Hashable]) -> list[list[Node]]:
    groups: dict[Hashable, list[Node]] = {}
    for node in nodes:
        groups.setdefault(likeness(node), []).append(node)
    return list(groups.values())


def folded(names: Iterable[str]) -> str:
    """Names as the ranges that Slurm and pdsh take: `gpu1,n[08-10,12]`."""
    families: dict[tuple[str, str], list[str]] = {}
    parts = []
    for name in names:
        if match := _NUMBERED.fullmatch(name):
            families.setdefault((match["prefix"], match["suffix"]), []).append(match["number"])
        else:
            parts.append(name)
    for (prefix, suffix), numbers in families.items():
        parts.append(prefix + (f"[{_ranges(numbers)}]" if numbers[1:] else numbers[0]) + suffix)
    return ",".join(sorted(parts))


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(run) for run in runs)
