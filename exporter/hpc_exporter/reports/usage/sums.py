"""What a group of runs adds up to, and the figures that follow from that."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hpc_exporter.analysis.amounts import Amounts, ratio_of


@dataclass(slots=True)
class Sums(Amounts):
    """Only the part of each run that lies in the group's period."""

    jobs: int = 0  # that started in the period
    waits: "array[int]" = field(default_factory=lambda: array("q"))
    costs: dict[str, float] = field(default_factory=dict)  # by currency

    @classmethod
    def of_groups(cls, groups: Sequence["Sums"]) -> "Sums":
        whole = cls.total(groups)
        for group in groups:
            whole.jobs += group.jobs
            whole.waits += group.waits
            for currency, cost in group.costs.items():
                whole.costs[currency] = whole.costs.get(currency, 0) + cost
        return whole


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
            cpu_hours=sums.cpu_held / 3600 if sums.sized or is_empty else None,
            gpu_hours=sums.gpu_held / 3600,
            service_units=sums.units if sums.billed or is_empty else None,
            cpu_efficiency=ratio_of(sums.cpu),
            memory_efficiency=ratio_of(sums.memory),
            gpu_efficiency=ratio_of(sums.gpu),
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
