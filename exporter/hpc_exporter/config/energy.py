"""A cluster's `energy:` section, which turns its nodes' joules into what is reported."""

from typing import Annotated

from msgspec import Meta

from hpc_exporter.config.section import Amount, Section

_JOULES_PER_KWH = 3_600_000


class Energy(Section, frozen=True):
    pue: Annotated[float, Meta(ge=1, le=10)] = 1  # the building's draw over its computers'
    grams_co2_per_kwh: Amount | None = None

    def kwh(self, joules: float | None) -> float | None:
        return None if joules is None else joules * self.pue / _JOULES_PER_KWH

    def co2_kg(self, kwh: float | None) -> float | None:
        grams = self.grams_co2_per_kwh
        return None if kwh is None or grams is None else kwh * grams / 1000
