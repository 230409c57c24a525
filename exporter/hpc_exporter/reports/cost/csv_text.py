"""The lines of the report's CSV files, and the price columns that they share."""

import csv
import io
from collections.abc import Sequence

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_exporter.render.text import as_text, printable

PRICE_COLUMNS = ("sku_name", "region", "spot", "meter", "meterid", "metercat", "rate", "currency")

Cells = Sequence[object]

# Makes = of all that may begin a formula, and ? of all that needs quotes or is not printable.
_KINDS = bytes.maketrans(b' +@-"\x7f' + bytes(range(32)), b"====" + b"?" * 34)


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
    kinds = text.encode("ascii", "replace").translate(_KINDS).decode()
    if "?" in kinds or ",=" in kinds or kinds[:1] == "=" or kinds.count(",") > len(cells):
        return line((*map(text_cell, cells), "")).rstrip()
    return text


def text_cell(text: str) -> str:
    return as_text(printable(text))


def price_cells(vm: Vm, price: Price, currency: str) -> Cells:
    meter = map(text_cell, (price.meter, price.meter_id, price.category))
    return (vm.sku, vm.region, vm.spot, *meter, price.per_hour, currency)
