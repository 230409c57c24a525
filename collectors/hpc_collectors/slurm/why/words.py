"""Amounts and times as they stand in an explanation."""

from collections.abc import Sequence

from hpc_collectors.slurm.resources import MIB

_NOUNS = {"": "job", "cpu": "CPU", "node": "node", "gres/gpu": "GPU", "billing": "billing unit"}
_MOST_NAMED = 5


def clock(seconds: float) -> str:
    """A time limit as sbatch takes it: `1-02:03:00`."""
    days, rest = divmod(int(seconds), 86400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def amount(number: float, resource: str, *, over_time: bool = False) -> str:
    """`8 CPUs` or `2 GiB of memory`; over time, `300 CPU minutes`."""
    if resource == "wall":
        return clock(number)
    if resource == "mem" and over_time:
        return counted(number / MIB // 60, "MiB minute")
    if resource == "mem":
        mib = number // MIB
        return f"{mib:,.0f} MiB of memory" if mib % 1024 else f"{mib / 1024:,.0f} GiB of memory"
    group, _, name = resource.partition("/")
    noun = _NOUNS.get(resource) or (f"{name} licence" if group == "license" else None)
    if name.startswith("gpu:"):
        noun = f"{name.removeprefix('gpu:')} GPU"
    if over_time:
        return counted(number // 60, f"{noun or resource} minute")
    return counted(number, noun) if noun else f"{number:,.0f} {resource}"


def kind(resource: str) -> str:
    """`CPUs`, `memory` or `a100 GPUs`."""
    return "memory" if resource == "mem" else amount(2, resource).removeprefix("2 ")


def listed(names: Sequence[str]) -> str:
    """`a, b and c`; of a long list, the first few."""
    if len(names) > _MOST_NAMED:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
