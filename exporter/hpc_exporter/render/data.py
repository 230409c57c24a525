"""Documents for programs. A Struct's fields are the JSON keys and the CSV columns."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from msgspec import Struct

from hpc_exporter.render.text import as_text, printable


def keys(record: Struct | Mapping[str, Any]) -> Mapping[str, Any]:
    """A field that is renamed to begin with `_` serves the layout or the mail, and is left out."""
    if not isinstance(record, Struct):
        return record
    names = zip(record.__struct_fields__, record.__struct_encode_fields__, strict=True)
    return {key: getattr(record, name) for name, key in names if not key.startswith("_")}


def indented_json(value: object) -> Iterator[str]:
    yield from json.JSONEncoder(indent=2, default=keys).iterencode(value)
    yield "\n"


def print_json(value: object) -> None:
    sys.stdout.writelines(indented_json(value))


def json_line(value: object) -> str:
    return json.dumps(value, default=keys)


def csv_lines(columns: Sequence[str], records: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """None is an empty cell, and text stays text in a spreadsheet."""
    writer = csv.writer(SimpleNamespace(write=str), lineterminator="\n")  # gives each line back
    yield writer.writerow(columns)
    for record in records:
        cells = map(record.get, columns)
        yield writer.writerow(as_text(printable(c)) if isinstance(c, str) else c for c in cells)
