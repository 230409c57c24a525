"""partition.csv and partition_hourly.csv: what whole VMs cost, busy or idle."""

import csv
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from hpc_collectors.azure.cyclecloud import CycleCloud, Interval, VmUse
from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.reports.cost.csv_file import (
    PRICE_COLUMNS,
    Cells,
    csv_file,
    price_cells,
    text_cell,
)

PARTITION_FILES = ("partition.csv", "partition_hourly.csv")

_COLUMNS = ("nodearray", "core_hours", "cost", *PRICE_COLUMNS)


@dataclass
class PartitionSummary:
    cost: float = 0
    unpriced: list[str] = field(default_factory=list)  # a nodearray for each entry left out


def write_partitions(
    folder: Path, cyclecloud: CycleCloud, span: tuple[int, int], tariff: Tariff
) -> PartitionSummary:
    """Writes both files, or neither."""
    summary = PartitionSummary()
    totals = cyclecloud.total(*span)
    hours_at: dict[tuple[str, Vm], dict[float, float]] = defaultdict(lambda: defaultdict(float))
    with (
        csv_file(folder / PARTITION_FILES[0], _COLUMNS) as total_file,
        csv_file(folder / PARTITION_FILES[1], ("start", "end", *_COLUMNS)) as hourly_file,
    ):
        for interval in cyclecloud.hourly(*span):
            for use in interval.uses:
                if price := _price(use, interval, tariff):
                    cells = (interval.start, interval.end, *_cells(use, price, tariff))
                    csv.writer(hourly_file).writerow(cells)
                    hours_at[use.nodearray, use.vm][price.per_hour] += use.vm_hours
        for interval in totals:
            summary.unpriced += interval.incomplete
            for use in interval.uses:
                if price := _price(use, interval, tariff):
                    price = _weighted(price, hours_at[use.nodearray, use.vm])
                    csv.writer(total_file).writerow(_cells(use, price, tariff))
                    summary.cost += use.vm_hours * price.per_hour
                else:
                    summary.unpriced.append(use.nodearray)
    return summary


def _price(use: VmUse, interval: Interval, tariff: Tariff) -> Price | None:
    timeline = tariff.rates[use.vm]
    return timeline.charge(*interval.seconds).price if timeline else None


def _weighted(price: Price, hours_at: dict[float, float]) -> Price:
    """By when the VMs ran, so that the two files agree though the rate changed."""
    if not (hours := sum(hours_at.values())):
        return price
    return price._replace(per_hour=round(sum(r * h for r, h in hours_at.items()) / hours, 12))


def _cells(use: VmUse, price: Price, tariff: Tariff) -> Cells:
    prices = price_cells(use.vm, price, tariff.azure.currency)
    return (text_cell(use.nodearray), use.core_hours, use.vm_hours * price.per_hour, *prices)
