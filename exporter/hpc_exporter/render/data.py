"""Documents for programs. A Struct's fields are the JSON keys and the CSV columns."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from hpc_exporter.render.text import as_text, printable


def keys(record: Struct | Mapping[str, Any]) -> Mapping[str, Any]:
    """A field that is renamed to begin with `_` serves the layout or the mail, and is left out."""
    if not isinstance(record, Struct):
        return record
    names = zip(record.__struct_fields__, record.__struct_encode_fields__, strict=True)
    return {key: getattr(record, name) for name, key in names if not key.startswith("_")}


def print_json(value: object) -> None:
    json.dump(value, sys.stdout, indent=2, default=keys)
    print()


def json_line(value: object) -> str:
    return json.dumps(value, default=keys)


def print_csv(columns: Sequence[str], records: Iterable[Mapping[str, object]]) -> None:
    """None is an empty cell, and text stays text in a spreadsheet."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    for record in records:
        cells = map(record.get, columns)
        writer.writerow(as_text(printable(c)) if isinstance(c, str) else c for c in cells)
