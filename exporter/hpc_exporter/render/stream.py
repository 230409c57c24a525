"""Rows that are too many to hold, and their CSV and JSON.

msgspec's JSON encoder spells both, since `csv` and `json` take ten times as long for a row.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from operator import itemgetter
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, astuple, fields

from hpc_exporter.render.data import keys
from hpc_exporter.render.text import as_text, printable

Row = TypeVar("Row")

_ROWS_AT_ONCE = 32  # few, since one odd name has all of them looked at one by one
_ROWS_AHEAD = 64
_CHARACTERS_AT_ONCE = 64 << 10
_ENCODER = msgspec.json.Encoder()
_MAY_BE_FORMULA = re.compile("`[=+@ -]")  # a backtick stands before each text


class Stream(Generic[Row]):
    """A field of a document whose rows are made as they are printed, and so only once."""

    def __init__(self, kind: type[Row], rows: Iterable[Row]) -> None:
        self.kind, self._rows = kind, rows
        self.at_end: Callable[[], None] = lambda: None

    def __iter__(self) -> Iterator[Row]:
        return chain(self._rows, self._ending())

    def _ending(self) -> Iterator[Row]:
        self.at_end()
        yield from ()


def batches(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    rest = iter(rows)
    while batch := list(islice(rest, size)):
        yield batch


def read_ahead(rows: Iterable[Row]) -> Iterator[Row]:
    """One step for many rows in turn is a tenth faster than all steps for each."""
    return chain.from_iterable(batches(rows, _ROWS_AHEAD))


def gathered(texts: Iterable[str]) -> Iterator[str]:
    """In pieces that are worth a packet."""
    held, size = [], 0
    for text in texts:
        held.append(text)
        if (size := size + len(text)) >= _CHARACTERS_AT_ONCE:
            yield "".join(held)
            held, size = [], 0
    yield "".join(held)


def csv_text(kind: type[Struct], rows: Iterable[Struct]) -> Iterator[str]:
    """All text is quoted, since DuckDB goes by the first rows to tell whether any is.

    Users' text must be in fields of the type `str`: no other is looked at for odd characters.
    """
    texts_of = itemgetter(*(place for place, field in enumerate(fields(kind)) if field.type is str))

    def plain(batch: list[tuple[Any, ...]]) -> str | None:
        """Their JSON less its brackets and nulls; None if some text needs more care than that."""
        texts = "`" + "`".join(map("`".join, map(texts_of, batch)))
        if _MAY_BE_FORMULA.search(texts) or ("," in texts and ",null" in texts):
            return None
        lines = b"\n".join([line[1:-1] for line in map(_ENCODER.encode, batch)]).decode()
        if "\\" in lines and "\\" in (lines := lines.replace('\\"', '""')):
            return None
        is_printable = _is_printable_ascii(texts) or texts.isprintable()
        return ",".join(lines.split(",null")) + "\n" if is_printable else None

    yield ",".join(kind.__struct_fields__) + "\n"
    for batch in batches(map(astuple, rows), _ROWS_AT_ONCE):
        yield plain(batch) or "".join(plain([row]) or _csv_line(row) for row in batch)


def _csv_line(row: tuple[Any, ...]) -> str:
    return ",".join(map(_csv_cell, row)) + "\n"


def _csv_cell(cell: object) -> str:
    if isinstance(cell, str):
        return '"' + as_text(printable(cell)).replace('"', '""') + '"'
    return "" if cell is None else _ENCODER.encode(cell).decode()


def json_text(documents: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """A list of documents, with a line for each key, and for each row of a Stream."""
    yield "["
    for number, document in enumerate(documents):
        yield ",\n  {" if number else "\n  {"
        for place, (key, value) in enumerate(document.items()):
            yield f'{"," if place else ""}\n    "{key}": '
            is_stream = isinstance(value, Stream)
            yield from _json_rows(value) if is_stream else [json.dumps(value, default=keys)]
        yield "\n  }"
    yield "\n]\n"


def _json_rows(rows: Iterable[Struct]) -> Iterator[str]:
    yield "["
    for number, batch in enumerate(batches(rows, _ROWS_AT_ONCE)):
        text = b",\n      ".join(map(_ENCODER.encode, batch)).decode()
        if not _is_printable_ascii(text):
            text = ",\n      ".join(map(_json_line, batch))
        yield (",\n      " if number else "\n      ") + text
    yield "\n    ]"


def _json_line(row: Struct) -> str:
    line = _ENCODER.encode(row).decode()
    return line if _is_printable_ascii(line) else json.dumps(asdict(row))


def _is_printable_ascii(encoded: str) -> bool:
    """JSON has escaped the other control characters."""
    return encoded.isascii() and "\x7f" not in encoded
