"""Prints a layout, so that no user's text can steer the terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from hpc_exporter.render.layout import Block, Grade, LongTable, Paragraph, Table
from hpc_exporter.render.stream import batches
from hpc_exporter.render.tables import cell_text, column_widths, run_on
from hpc_exporter.render.text import COLUMN_GAP, printable, text_width, wrapped

Look = Literal["plain", "bold", "colour"]  # the most that a terminal shows

_BOLD, _DIM, _RED, _GREEN, _YELLOW = 1, 2, 31, 32, 33
_COLOURS = ((0.25, _RED), (0.6, _YELLOW))
_ROWS_OF_ONE_WIDTH = 1000


def terminal_look() -> Look:
    from rich.console import Console  # slow to import

    console = Console()
    return "plain" if not console.color_system else "bold" if console.no_color else "colour"


def print_layout(blocks: Iterable[Block]) -> None:
    sys.stdout.writelines(layout_text(blocks, terminal_look))


def layout_text(blocks: Iterable[Block], look: Callable[[], Look]) -> Iterator[str]:
    """Whole lines. `look` is asked only for a table, since finding it out is slow."""
    for block in blocks:
        if isinstance(block, Table):
            yield "\n".join(_table_lines(block, look())) + "\n"
        elif isinstance(block, LongTable):
            yield from _long_table(block)
        elif isinstance(block, Paragraph):
            text = printable(block.text)
            wide_letters = max(0, text_width(text) - len(text))  # each takes two columns
            width = max(block.width // 2, block.width - wide_letters)
            yield wrapped(text, width, block.indent, block.hang) + "\n"
        else:
            yield printable(block) + "\n"


def _long_table(table: LongTable) -> Iterator[str]:
    """The header is printed again whenever the columns have moved."""
    widths: list[int] = []
    for rows in batches(table.rows, _ROWS_OF_ONE_WIDTH):
        rows = [row if "".join(row).isprintable() else tuple(map(printable, row)) for row in rows]
        wanted = [max(map(len, column)) for column in zip(table.header, *rows, strict=True)]
        wanted[-1] = 0  # nothing follows it
        if (wider := list(map(max, wanted, widths or wanted))) != widths:
            widths, rows = wider, [table.header, *rows]
        forms = (f"%{'-' * (place in table.left)}{width}s" for place, width in enumerate(widths))
        line = (" " * COLUMN_GAP).join(forms)
        yield "\n".join([(line % row).rstrip() for row in rows]) + "\n"


def _table_lines(table: Table, look: Look) -> Iterator[str]:
    """rich's own Table takes seconds for a large site's users, and cuts names short in a pipe."""
    if table.runs_on:
        table = table._replace(rows=list(run_on(table)))
    widths = column_widths(table)

    def styled(text: str, style: int) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if text and look != "plain" else text

    def line(row: Sequence[object]) -> str:
        cells = []
        for place, cell in enumerate(row):
            text = cell_text(cell)
            gap = " " * (widths[place] - text_width(text))
            text = text + gap if place in table.left else gap + text
            if look == "colour" and isinstance(cell, Grade):
                colour = next((code for below, code in _COLOURS if cell.ratio < below), _GREEN)
                text = styled(text, colour)
            cells.append(text)
        return (" " * COLUMN_GAP).join(cells).rstrip()

    if table.title:
        yield styled(printable(table.title), _BOLD)
    yield styled(line(table.header), _DIM)
    yield from map(line, table.rows)
    if table.title or not table.rows:
        yield ""
