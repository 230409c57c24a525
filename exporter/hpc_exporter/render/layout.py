"""What a report is laid out in: lines, paragraphs and tables. Any of their text may be a user's."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from hpc_exporter.render.text import WIDTH


class Paragraph(NamedTuple):
    text: str
    indent: str = ""
    hang: str = ""  # further indents all lines but the first
    width: int = WIDTH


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


Block = str | Paragraph | Table  # a string is one line, however long


def if_cut(shown: int, total: int, what: str) -> list[Block]:
    line = f"{shown:,} of {total:,} {what} are shown; --top N sets how many."
    return [line, ""] if shown < total else []
