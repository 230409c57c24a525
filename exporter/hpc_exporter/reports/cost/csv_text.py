"""The lines of the report's CSV files, and the price columns that they share."""

import csv
import io
import re
from collections.abc import Sequence

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_exporter.render.text import as_text, printable

PRICE_COLUMNS = ("sku_name", "region", "spot", "meter", "meterid", "metercat", "rate", "currency")

Cells = Sequence[object]

_MAY_BE_FORMULA = re.compile(r",[\s=+@-]")


def line(cells: Cells) -> str:
    """Pass its texts through `text_cell`."""
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue()


def leading_texts(cells: Sequence[str]) -> str:
    """The first cells of a row, as text and each with its comma.

    Few rows need quotes, and the csv module takes four times as long to find that out.
    """
    text = ",".join((*cells, ""))
    needs_quotes = text.count(",") > len(cells) or '"' in text
    if needs_quotes or not text.isprintable() or _MAY_BE_FORMULA.search("," + text):
        return line((*map(text_cell, cells), "")).rstrip()
    return text


def text_cell(text: str) -> str:
    return as_text(printable(text))


def price_cells(vm: Vm, price: Price, currency: str) -> Cells:
    meter = map(text_cell, (price.meter, price.meter_id, price.category))
    return (vm.sku, vm.region, vm.spot, *meter, price.per_hour, currency)
