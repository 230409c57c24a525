"""Prints a layout, so that no user's text can steer the terminal."""

from collections.abc import Iterable, Sequence

from hpc_exporter.render.layout import Block, Grade, Paragraph, Table
from hpc_exporter.render.tables import cell_text, column_widths, run_on
from hpc_exporter.render.text import COLUMN_GAP, printable, text_width, wrapped

_COLOURS = ((0.25, "red"), (0.6, "yellow"))


def print_layout(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Table):
            _print_table(block)
        elif isinstance(block, Paragraph):
            text = printable(block.text)
            wide_letters = max(0, text_width(text) - len(text))  # each takes two columns
            width = max(block.width // 2, block.width - wide_letters)
            print(wrapped(text, width, block.indent, block.hang))
        else:
            print(printable(block))


def _print_table(table: Table) -> None:
    """rich's own Table takes seconds for a large site's users, and cuts names short in a pipe."""
    from rich.console import Console  # slow to import, and `why` has no table
    from rich.style import Style

    console = Console(highlight=False)
    has_colour = console.is_terminal and console.color_system and not console.no_color
    if table.runs_on:
        table = table._replace(rows=list(run_on(table)))
    widths = column_widths(table)

    def line(row: Sequence[object]) -> str:
        cells = []
        for place, cell in enumerate(row):
            text = cell_text(cell)
            gap = " " * (widths[place] - text_width(text))
            text = text + gap if place in table.left else gap + text
            if has_colour and isinstance(cell, Grade):
                colour = next((name for below, name in _COLOURS if cell.ratio < below), "green")
                text = Style(color=colour).render(text)
            cells.append(text)
        return (" " * COLUMN_GAP).join(cells).rstrip()

    if table.title:
        console.out(printable(table.title), style="bold")
    console.out(line(table.header), style="dim")
    print(*map(line, table.rows), *[""] * bool(table.title), sep="\n")
