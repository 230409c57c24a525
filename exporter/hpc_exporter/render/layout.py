"""What a report is laid out in: lines, paragraphs and tables. Any of their text may be a user's."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hpc_exporter.render.text import WIDTH


class Paragraph(NamedTuple):
    text: str
    indent: str = ""
    hang: str = ""  # further indents all lines but the first
    width: int = WIDTH


class RestOfLine(str):
    """Goes on the line before it, which was wrapped for a terminal. A page joins them again."""


class Grade(NamedTuple):
    """A cell with a ratio that is the better the higher it is."""

    ratio: float

    def __str__(self) -> str:
        return f"{self.ratio:.0%}"


class Table(NamedTuple):
    """None shows as a dash. A table with a title stands apart, and one without goes on the text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: Collection[int] = (0,)  # the columns that are flush left
    runs_on: bool = False  # cells that make it too wide go on in further lines
    uncut: "Table | None" = None  # for a page, where this one was cut to fit a terminal


class LongTable(NamedTuple):
    """Its rows are printed as they come, so a column widens when a later cell needs it."""

    header: tuple[str, ...]
    rows: Iterable[tuple[str, ...]]
    left: Collection[int] = (0,)


Block = str | Paragraph | Table | LongTable  # a string is one line, however long


def if_cut(shown: int, total: int, what: str) -> list[Block]:
    line = f"{shown:,} of {total:,} {what} are shown; --top N sets how many."
    return [line, ""] if shown < total else []
