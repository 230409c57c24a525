"""What a group of runs adds up to, and the figures that follow from that."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple


@dataclass(slots=True)
class Sums:
    """Only the part of each run that lies in the group's period. CPU and GPU time is in seconds."""

    jobs: int = 0  # that started in the period
    has_cpus: bool = False
    cpu_held: float = 0
    gpu_held: float = 0
    has_units: bool = False
    unit_seconds: float = 0
    # Of the runs whose use is known; memory is in byte seconds.
    cpu_used: float = 0
    cpu_measured: float = 0
    memory_used: float = 0
    memory_measured: float = 0
    gpu_used: float = 0
    gpu_measured: float = 0
    waits: "array[int]" = field(default_factory=lambda: array("q"))
    costs: dict[str, float] = field(default_factory=dict)  # by currency

    def add(self, other: "Sums") -> None:
        for name in _ADDED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.has_cpus |= other.has_cpus
        self.has_units |= other.has_units
        self.waits += other.waits
        for currency, cost in other.costs.items():
            self.costs[currency] = self.costs.get(currency, 0) + cost


_ADDED = [each.name for each in fields(Sums) if each.type in (int, float)]


class Figures(NamedTuple):
    """The names are those of the CSV's columns and the JSON's keys. None is unknown."""

    jobs: int
    cpu_hours: float | None
    gpu_hours: float
    service_units: float | None
    cpu_efficiency: float | None
    memory_efficiency: float | None
    gpu_efficiency: float | None
    wait_median_seconds: float | None
    wait_p90_seconds: float | None

    @classmethod
    def of(cls, sums: Sums) -> "Figures":
        waits = sorted(sums.waits)
        is_empty = not (sums.jobs or sums.gpu_held)  # no jobs hold no CPUs, which is known
        return cls(
            jobs=sums.jobs,
            cpu_hours=sums.cpu_held / 3600 if sums.has_cpus or is_empty else None,
            gpu_hours=sums.gpu_held / 3600,
            service_units=sums.unit_seconds / 3600 if sums.has_units or is_empty else None,
            cpu_efficiency=ratio(sums.cpu_used, sums.cpu_measured),
            memory_efficiency=ratio(sums.memory_used, sums.memory_measured),
            gpu_efficiency=ratio(sums.gpu_used, sums.gpu_measured),
            wait_median_seconds=_percentile(waits, 50),
            wait_p90_seconds=_percentile(waits, 90),
        )


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None


def _percentile(ordered: Sequence[int], percent: int) -> float | None:
    """Between the two nearest values, as a spreadsheet's PERCENTILE is."""
    if not ordered:
        return None
    place, rest = divmod((len(ordered) - 1) * percent, 100)
    step = ordered[place + 1] - ordered[place] if rest else 0
    return ordered[place] + step * rest / 100
