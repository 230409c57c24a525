"""What a group of runs adds up to, and the figures that follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_exporter.analysis.amounts import Amounts, ratio_of
from hpc_exporter.config.energy import Energy
from hpc_exporter.reports.usage.waits import LONGEST, Waits


@dataclass(slots=True)
class Sums(Amounts):
    """Only the part of each run that lies in the group's period."""

    jobs: int = 0  # that started in the period
    waits: Waits = field(default_factory=Waits)
    costs: dict[str, float] = field(default_factory=dict)  # by currency

    @classmethod
    def of_groups(cls, groups: Sequence["Sums"]) -> "Sums":
        whole = cls.total(groups)
        whole.waits = Waits(group.waits for group in groups)
        for group in groups:
            whole.jobs += group.jobs
            for currency, cost in group.costs.items():
                whole.charge(currency, cost)
        return whole

    def count(self, job: Job) -> int | None:
        """A run that started in the period. Returns its wait."""
        self.jobs += 1
        if (wait := job.wait) is not None:
            self.waits.own.append(wait if wait < LONGEST else LONGEST)
        return wait

    def count_all(self, waits: Sequence[int]) -> None:
        self.jobs += len(waits)
        self.waits.own.extend(waits)

    def charge(self, currency: str, cost: float) -> None:
        self.costs[currency] = self.costs.get(currency, 0) + cost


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
    memory_gib_hours: float | None
    energy_kwh: float | None
    co2_kg: float | None
    energy_measured: float | None  # the part of it that is no estimate

    @classmethod
    def of(cls, sums: Sums, energy: Energy, with_waits: bool = True) -> "Figures":
        median, p90 = sums.waits.percentiles(50, 90) if with_waits else (None, None)
        kwh = energy.kwh(sums.joules)
        is_empty = not (sums.jobs or sums.gpu_held)  # no jobs hold no CPUs, which is known
        return cls(
            jobs=sums.jobs,
            cpu_hours=sums.cpu_held / 3600 if sums.sized or is_empty else None,
            gpu_hours=sums.gpu_held / 3600,
            service_units=sums.units if sums.billed or is_empty else None,
            cpu_efficiency=ratio_of(sums.cpu),
            memory_efficiency=ratio_of(sums.memory),
            gpu_efficiency=ratio_of(sums.gpu),
            wait_median_seconds=median,
            wait_p90_seconds=p90,
            memory_gib_hours=sums.memory_gib_hours if sums.sized or is_empty else None,
            energy_kwh=kwh,
            co2_kg=energy.co2_kg(kwh),
            energy_measured=ratio(sums.measured_joules, sums.joules),
        )


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None
