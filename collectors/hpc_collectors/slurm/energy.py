"""What a run's nodes drew. Slurm gives each step its nodes' whole draw, and adds the steps up."""

from collections.abc import Sequence
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_collectors.slurm.resources import usage_entry

# Without a sensor Slurm writes 0, or a number that stands for no value.
_NO_ENERGY = frozenset(("0", "4294967294", "18446744073709551614", "18446744073709551615"))
_TOLERANCE = 0.05


class Reading(NamedTuple):
    """Of one step."""

    step: str
    joules: int
    node_seconds: int


def parse_joules(tres: str) -> int | None:
    joules = usage_entry(tres, "energy") if "energy=" in tres else None
    is_real = joules and joules.isdecimal() and len(joules) < 19 and joules not in _NO_ENERGY
    return int(joules) if joules and is_real else None


def of_run(job: Job, readings: Sequence[Reading]) -> int | None:
    """From one step that spans the run, or from steps that cover each node's time once."""
    spanning = ("extern", "batch") if job.nodes == 1 else ("extern",)
    if whole := [each.joules for each in readings if each.step in spanning]:
        return max(whole)
    steps = [each for each in readings if each.step != "batch"]
    held, covered = (job.nodes or 0) * (job.elapsed or 0), sum(s.node_seconds for s in steps)
    is_covered = steps and abs(covered - held) <= _TOLERANCE * held
    return sum(each.joules for each in steps) if is_covered else None
