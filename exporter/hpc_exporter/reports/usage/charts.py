"""The geometry of the page's column charts; the template draws them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_MOST_STEPS = 4
_MOST_LABELS = 8


class Column(NamedTuple):
    label: str
    value: float
    is_whole: bool = True  # else some of it may be missing


class Chart(NamedTuple):
    columns: Sequence[Column]
    ticks: list[tuple[float, str]]  # from 0 to the top of the chart, with their labels
    label_every: int


def chart(columns: Sequence[Column]) -> Chart:
    highest = max((column.value for column in columns), default=0) or 1
    power = 10 ** math.floor(math.log10(highest / _MOST_STEPS))
    step = next(power * n for n in (1, 2, 5, 10) if power * n * _MOST_STEPS >= highest)
    places = max(0, -math.floor(math.log10(step)))
    values = [step * number for number in range(math.ceil(highest / step) + 1)]
    return Chart(
        columns=columns,
        ticks=[(value, f"{value:,.{places}f}") for value in values],
        label_every=math.ceil(len(columns) / _MOST_LABELS),
    )
