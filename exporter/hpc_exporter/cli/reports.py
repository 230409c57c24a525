"""What the report commands share: their options, tables and JSON."""

import argparse
import csv
import json
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence

from hpc_exporter.render.text import WIDTH, as_text, printable, wrapped

USERS_IN_A_TABLE = 20  # unless --top says otherwise


def add_report_options(parser: argparse.ArgumentParser) -> "argparse._MutuallyExclusiveGroup":
    """Returns the group of output formats, for a command to add its own."""
    parser.add_argument("--cluster", metavar="NAME", help="only this cluster")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON, for scripts")
    return formats


def print_json(value: object) -> None:
    json.dump(value, sys.stdout, indent=2)
    print()


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None is an empty cell, and text stays text in a spreadsheet."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow(as_text(printable(c)) if isinstance(c, str) else c for c in row)


def print_csv_records(header: Sequence[str], records: Iterable[Mapping[str, object]]) -> None:
    print_csv(header, ([record.get(column) for column in header] for record in records))


def print_if_cut(shown: int, total: int, what: str) -> None:
    if shown < total:
        print(f"{shown:,} of {total:,} {what} are shown; --top N sets how many.\n")


def print_wrapped(text: str, indent: str = "", hang: str = "") -> None:
    from rich.cells import cell_len  # see print_table

    text = printable(text)
    wide_letters = max(0, cell_len(text) - len(text))  # each takes two columns
    print(wrapped(text, max(WIDTH // 2, WIDTH - wide_letters), indent, hang))


def print_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    left: Collection[int] = (0,),
) -> None:
    """The columns in `left` are flush left, the others right; None shows as a dash.

    rich's own Table takes seconds for the users of a large site, and cuts names short in a pipe.
    """
    from rich.cells import cell_len  # slow to import, and `why` and --json need no table
    from rich.console import Console

    cells = [[printable("-" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(header, *cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        pairs = enumerate(zip(row, gaps, strict=True))
        return "  ".join(c + gap if n in left else gap + c for n, (c, gap) in pairs).rstrip()

    console = Console(highlight=False)
    console.out(printable(title), style="bold")
    console.out(line(header), style="dim")
    print(*map(line, cells), "", sep="\n")
