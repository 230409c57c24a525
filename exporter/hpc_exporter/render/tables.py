"""Three ways to fit a table into a terminal's width."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from hpc_exporter.render.layout import Table
from hpc_exporter.render.text import COLUMN_GAP, UNKNOWN, WIDTH, printable, text_width

_MORE_FOR_NAMES = 8  # columns, since a name that is cut in two is hard to read
_SHORTEST_CUT = 12
_LEAST_ROOM = 24  # for figures; names that leave less are not cut, but widen the table

Column = Sequence[str]  # its heading, and then its cells


def cell_text(cell: object) -> str:
    return UNKNOWN if cell is None else printable(str(cell))


def column_widths(table: Table) -> list[int]:
    columns = zip(table.header, *table.rows, strict=True)
    return [max(text_width(cell_text(cell)) for cell in column) for column in columns]


def cut_to_fit(
    table: Table, without: Sequence[str], may_cut: Sequence[str], may_drop: Sequence[str]
) -> Table:
    """Cuts some columns' text short, and then leaves others out, each in the order given."""
    from rich.cells import set_cell_size  # slow to import

    wanted = dict(zip(table.header, column_widths(table), strict=True))
    widths = {c: min(w, _SHORTEST_CUT) if c in may_cut else w for c, w in wanted.items()}

    def room() -> int:
        return WIDTH - sum(widths.values()) - COLUMN_GAP * (len(widths) - 1)

    for column in (*without, *may_drop):
        if column in without or room() < 0:
            del widths[column]
    for column in filter(widths.__contains__, may_cut):
        widths[column] = min(wanted[column], max(len(column), widths[column] + room()))

    def fitted(cell: object, width: int) -> object:
        text = cell_text(cell)
        return set_cell_size(text, width - 1) + "+" if text_width(text) > width else cell

    kept = [(table.header.index(column), width) for column, width in widths.items()]
    return table._replace(
        header=list(widths),
        rows=[[fitted(row[place], width) for place, width in kept] for row in table.rows],
        left=[new for new, (place, _) in enumerate(kept) if place in table.left],
        uncut=table,
    )


def split_to_fit(names: Sequence[Column], figures: Sequence[Column]) -> list[list[Column]]:
    """Spreads the figures over as many tables as it takes, each of which begins with the names."""

    def width(columns: Sequence[Column]) -> int:
        return sum(max(map(text_width, column)) + COLUMN_GAP for column in columns)

    room = max(_LEAST_ROOM, WIDTH + COLUMN_GAP - width(names))
    parts: list[list[Column]] = []
    for column in figures:
        if not parts or width([*parts[-1], column]) > room:
            parts.append([])
        parts[-1].append(column)
    return [[*names, *part] for part in parts]


def run_on(table: Table) -> Iterator[Sequence[str]]:
    """Narrows the widest columns until the table fits, and runs their cells on in more rows."""
    cells = [[cell_text(cell) or UNKNOWN for cell in row] for row in table.rows]
    wanted = [max(map(len, column)) for column in zip(table.header, *cells, strict=True)]
    room = WIDTH - COLUMN_GAP * (len(wanted) - 1)
    for most in range(room, 0, -1):
        widths = [width if width <= _SHORTEST_CUT else min(most, width) for width in wanted]
        widths[0] = min(most + _MORE_FOR_NAMES, wanted[0])
        if sum(widths) <= room:
            break
    for row in cells:
        yield from zip_longest(*map(_pieces, row, widths), fillvalue="")


def _pieces(text: str, width: int) -> list[str]:
    if len(text) <= width:
        return [text]
    if " " in text:
        return textwrap.wrap(text, width)
    return [line.replace(" ", "") for line in textwrap.wrap(text.replace(",", ", "), width)]
