"""Adds up runs of one shape before any formula is applied, since the formulas are linear in them.

A run's shape is what it held: a `Job` whose figures, those that differ from run to run, are 0.
"""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from hpc_collectors.records import Ending, Job
from hpc_exporter.analysis.efficiency import cpu_measured, judged_cpus, known_gpu_use
from hpc_exporter.analysis.energy import own_joules

_LONGEST_WAIT = 1 << 31


class Figures(NamedTuple):
    """0 where the shape says that one is unknown."""

    elapsed: int
    wait: int
    cpu_used: float
    memory_used: int
    gpu_used: float
    joules: int


def split(job: Job) -> tuple[Job, Figures] | None:
    """A finished run's shape and figures; None for one that does not add up with others."""
    elapsed, wait, cpus = job.elapsed, job.wait, judged_cpus(job)
    if not (elapsed and job.cpus and cpus) or wait is None or wait > _LONGEST_WAIT:
        return None
    if job.pieces or job.sampled_at is not None or cpu_measured(job) not in (0, elapsed * cpus):
        return None
    gpu, joules = known_gpu_use(job), own_joules(job) if job.whole_nodes else None
    shape = Job(
        *("", "", "", "", job.queue, ""),
        cpus=job.cpus,
        usable_cpus=job.usable_cpus,
        memory=job.memory,
        gpus=job.gpus,
        shares_gpu=job.shares_gpu,
        billing=job.billing,
        whole_nodes=bool(joules),
        cpu_used=None if job.cpu_used is None else 0,
        memory_used=None if job.memory_used is None else 0,
        gpu_used=0 if gpu else None,
    )
    used = (job.cpu_used or 0, job.memory_used or 0, gpu.used if gpu else 0, joules or 0)
    return shape, Figures(elapsed, wait, *used)


@dataclass(slots=True)
class Alike:
    """The sums of some runs of one shape."""

    waits: "array[int]" = field(default_factory=partial(array, "I"))
    elapsed: int = 0
    cpu_used: float = 0.0
    peak_byte_seconds: int = 0
    gpu_used: float = 0.0
    joules: int = 0

    def as_one_run(self, shape: Job) -> Job:
        """Its `Amounts` are those of them all, but for the counts of runs, and the waste."""
        job = replace(shape, started=0, ended=self.elapsed, elapsed=self.elapsed)
        if shape.cpu_used is not None:
            job.cpu_used = self.cpu_used
        if shape.memory_used is not None:
            job.memory_used = self.peak_byte_seconds / self.elapsed  # type: ignore[assignment]
        if shape.gpu_used is not None:
            job.gpu_used = self.gpu_used
        if self.joules:
            job.ending = Ending(energy=self.joules)
        return job


Groups = dict[Any, Alike]  # of one shape, by whatever else tells runs apart


def add_up(groups: Iterable[Groups], keys: Iterable[Any], *figures: Iterable[int]) -> None:
    """Each argument has an entry for each run. `figures` are in the order of their class."""
    for of_shape, key, elapsed, wait, used, peak, gpu_used, joules in zip(
        groups, keys, *figures, strict=True
    ):
        alike = of_shape[key]
        alike.waits.append(wait)
        alike.elapsed += elapsed
        alike.cpu_used += used
        alike.peak_byte_seconds += peak * elapsed
        if gpu_used:
            alike.gpu_used += gpu_used
        if joules:
            alike.joules += joules
