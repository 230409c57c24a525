"""The report's CSV files, and the price columns that they share."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_exporter.render.text import as_text, printable
from hpc_exporter.whole_file import whole_file

PRICE_COLUMNS = ("sku_name", "region", "spot", "meter", "meterid", "metercat", "rate", "currency")

Cells = Sequence[object]

LINE_END = "\r\n"

_MAY_BE_FORMULA = re.compile(r",[\s=+@-]")


@contextmanager
def csv_file(path: Path, header: Sequence[str]) -> Iterator[TextIO]:
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.write(joined(header) + LINE_END)
        yield file


def joined(cells: Cells) -> str:
    """A row, or a part of one, without a line's end. Pass its texts through `text_cell`."""
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix(LINE_END)


def leading_texts(cells: Sequence[str]) -> str:
    """The first cells of a row, as text and each with its comma.

    Few rows need quotes, and the csv module takes four times as long to find that out.
    """
    line = ",".join((*cells, ""))
    needs_quotes = line.count(",") > len(cells) or '"' in line
    if needs_quotes or not line.isprintable() or _MAY_BE_FORMULA.search("," + line):
        return joined((*map(text_cell, cells), ""))
    return line


def text_cell(text: str) -> str:
    return as_text(printable(text))


def price_cells(vm: Vm, price: Price, currency: str) -> Cells:
    meter = map(text_cell, (price.meter, price.meter_id, price.category))
    return (vm.sku, vm.region, vm.spot, *meter, price.per_hour, currency)
