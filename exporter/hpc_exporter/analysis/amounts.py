"""What runs held and used. Every sum over jobs, in a metric, a report or a mail, is made here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

from hpc_collectors.records import Job
from hpc_exporter.analysis.efficiency import (
    Use,
    cpu_measured,
    gpu_count,
    known_gpu_use,
    mean_over_pieces,
    memory_measured,
    unit_rates,
)
from hpc_exporter.analysis.energy import estimated_watts, own_joules
from hpc_exporter.config.waste import Queue

Sum = TypeVar("Sum", bound="Amounts")


class ServiceUnits(NamedTuple):
    so_far: float | None
    at_limit: float | None
    wasted: float | None
    wasted_at_limit: float | None


@dataclass(slots=True)
class Amounts:
    """All fields add up. CPUs and GPUs are in seconds, and a run's unknown part is in no sum."""

    # How many runs have a known size and run time, a known rate, and so on.
    sized: int = 0
    billed: int = 0
    limited: int = 0  # billed, still active, and with a time limit
    judged: int = 0  # billed, and with a known use of CPUs
    judged_and_limited: int = 0
    without_gpu_use: int = 0
    cpu_held: float = 0
    gpu_held: float = 0
    # Service units.
    units: float = 0
    wasted_units: float = 0
    units_at_limit: float = 0
    wasted_units_at_limit: float = 0
    # Of the runs whose use is known.
    cpu_used: float = 0
    cpu_measured: float = 0
    gpu_used: float = 0
    gpu_measured: float = 0
    peak_bytes: float = 0
    measured_bytes: float = 0
    peak_byte_seconds: float = 0
    measured_byte_seconds: float = 0
    memory_held: float = 0  # byte-seconds
    # The nodes' own draw, without the building's.
    with_energy: int = 0
    measured_joules: float = 0
    estimated_joules: float = 0
    cpu_without_energy: float = 0  # held by the runs whose energy is unknown

    @classmethod
    def of(cls, jobs: Iterable[Job], queues: Mapping[str, Queue]) -> "Amounts":
        amounts = cls()
        for job in jobs:
            amounts.add(job, queues)
        return amounts

    def add(self, job: Job, queues: Mapping[str, Queue], share: float = 1) -> None:
        """`share` of its time: when in a run it used what it held is unknown.

        This runs a million times for a report, so it makes as few calls as it can.
        """
        elapsed, peak = job.elapsed, job.memory_used
        memory = job.memory
        memory_held: float | None = memory
        seconds = (elapsed or 0) * share
        cpus: float | None = job.cpus
        gpus: float = gpu_count(job) if job.gpus else 0
        rate, for_cpus = unit_rates(job, queues)
        rate_at_limit = rate or 0
        if job.pieces:
            memory, mean = memory_measured(job), partial(mean_over_pieces, job, elapsed or 0)
            cpus, gpus = mean(lambda piece: piece.cpus), mean(gpu_count)
            memory_held = mean(lambda piece: piece.memory)
            rate = mean(lambda piece: unit_rates(piece, queues)[0])
            for_cpus = mean(lambda piece: unit_rates(piece, queues)[1])
            rate_at_limit = mean_over_pieces(
                job, job.time_limit or 0, lambda piece: unit_rates(piece, queues)[0]
            )
        if peak is not None and memory:
            self.peak_bytes += peak
            self.measured_bytes += memory
            self.peak_byte_seconds += peak * seconds
            self.measured_byte_seconds += memory * seconds
        if job.gpus:
            self.gpu_held += gpus * seconds
            if gpu := known_gpu_use(job):
                self.gpu_used += gpu.used * share
                self.gpu_measured += gpu.held * share
            elif elapsed != 0:
                self.without_gpu_use += 1
        used = job.cpu_used or 0
        if measured := cpu_measured(job):
            self.cpu_used += used * share
            self.cpu_measured += measured * share
        if elapsed is None:
            return
        if cpus is not None:
            self.sized += 1
            self.cpu_held += cpus * seconds
        if memory_held:
            self.memory_held += memory_held * seconds
        if job.whole_nodes and (joules := own_joules(job)):
            self.with_energy += 1
            self.measured_joules += joules * share
        elif queues and (watts := estimated_watts(job, queues, cpus, gpus)) is not None:
            self.with_energy += 1
            self.estimated_joules += watts * seconds
        elif cpus:
            self.cpu_without_energy += cpus * seconds
        if rate is None:
            return
        self.billed += 1
        self.units += rate * seconds / 3600
        # Only CPUs count as waste here, so that a busy GPU job has little.
        idle = 1 - used / measured if used < measured else 0
        if measured:
            self.judged += 1
            self.wasted_units += for_cpus * seconds / 3600 * idle
        if job.ended is None and job.time_limit is not None:
            self.limited += 1
            self.units_at_limit += rate_at_limit * job.time_limit / 3600
            if measured:
                self.judged_and_limited += 1
                self.wasted_units_at_limit += for_cpus * job.time_limit / 3600 * idle

    @classmethod
    def total(cls: type[Sum], parts: Iterable["Amounts"]) -> Sum:
        return cls(*map(sum, zip(*map(_values, parts), strict=True)))

    @property
    def cpu(self) -> Use | None:
        return _use(self.cpu_used, self.cpu_measured)

    @property
    def gpu(self) -> Use | None:
        """Slurm's peaks give a ratio only to idle runs, which must not stand for the others."""
        is_one_sided = self.without_gpu_use and not self.gpu_used
        return None if is_one_sided else _use(self.gpu_used, self.gpu_measured)

    @property
    def peak_memory(self) -> Use | None:
        """Of jobs that run side by side."""
        return _use(self.peak_bytes, self.measured_bytes)

    @property
    def memory(self) -> Use | None:
        """Over a stretch of time, in which a long run weighs more."""
        return _use(self.peak_byte_seconds, self.measured_byte_seconds) or self.peak_memory

    @property
    def idle_cpu_hours(self) -> float | None:
        return max(0, self.cpu_measured - self.cpu_used) / 3600 if self.cpu_measured else None

    @property
    def idle_gpu_hours(self) -> float | None:
        return max(0, self.gpu_measured - self.gpu_used) / 3600 if self.gpu_measured else None

    @property
    def memory_gib_hours(self) -> float | None:
        is_known = self.memory_held or not self.cpu_held
        return self.memory_held / (3600 << 30) if is_known else None

    @property
    def joules(self) -> float | None:
        return self.measured_joules + self.estimated_joules if self.with_energy else None

    @property
    def service_units(self) -> float | None:
        return self.units if self.billed else None

    @property
    def wasted_service_units(self) -> float | None:
        return self.wasted_units if self.judged else None

    @property
    def wasted_service_units_at_limit(self) -> float | None:
        return self.wasted_units_at_limit if self.judged_and_limited else None

    def all_service_units(self) -> ServiceUnits:
        at_limit = self.units_at_limit if self.limited else None
        wasted = self.wasted_service_units, self.wasted_service_units_at_limit
        return ServiceUnits(self.service_units, at_limit, *wasted)


_values = attrgetter(*(field.name for field in fields(Amounts)))


def ratio_of(use: Use | None) -> float | None:
    return use.ratio if use else None


def _use(used: float, held: float) -> Use | None:
    return Use(used, held) if held else None
