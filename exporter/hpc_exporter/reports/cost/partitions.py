"""partition.csv and partition_hourly.csv: what whole VMs cost, busy or idle."""

from collections import defaultdict
from collections.abc import Iterator

from hpc_collectors.azure.cyclecloud import CycleCloud, Interval, VmUse
from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.reports.cost.csv_text import PRICE_COLUMNS, Cells, line, price_cells, text_cell
from hpc_exporter.reports.cost.document import Partitions

PARTITION_FILES = ("partition.csv", "partition_hourly.csv")

_COLUMNS = ("nodearray", "core_hours", "cost", *PRICE_COLUMNS)


def partition_files(
    cyclecloud: CycleCloud, span: tuple[int, int], tariff: Tariff, sums: Partitions
) -> dict[str, Iterator[str]]:
    """The lines of both files, which add to `sums` as they are read."""
    hours_at: dict[tuple[str, Vm], dict[float, float]] = defaultdict(lambda: defaultdict(float))
    totals = cyclecloud.total(*span)

    def hourly() -> Iterator[str]:
        yield line(("start", "end", *_COLUMNS))
        for interval in cyclecloud.hourly(*span):
            for use in interval.uses:
                if price := _price(use, interval, tariff):
                    yield line((interval.start, interval.end, *_cells(use, price, tariff)))
                    hours_at[use.nodearray, use.vm][price.per_hour] += use.vm_hours

    def total() -> Iterator[str]:
        yield line(_COLUMNS)
        for interval in totals:
            sums.unpriced += interval.incomplete
            for use in interval.uses:
                if price := _price(use, interval, tariff):
                    price = _weighted(price, hours_at[use.nodearray, use.vm])
                    yield line(_cells(use, price, tariff))
                    sums.cost += use.vm_hours * price.per_hour
                else:
                    sums.unpriced.append(use.nodearray)

    return {PARTITION_FILES[1]: hourly(), PARTITION_FILES[0]: total()}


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
