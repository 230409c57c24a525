"""A layout as HTML, as `terminal.py` gives it as text. Whatever is not markup is escaped here."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from html import escape
from itertools import groupby, islice
from typing import NamedTuple

from markupsafe import Markup
from msgspec import Struct

from hpc_exporter.render.data import keys
from hpc_exporter.render.layout import Block, Grade, LongTable, Paragraph, RestOfLine, Table
from hpc_exporter.render.links import job_link, node_link, user_link
from hpc_exporter.render.paging import ROWS, Paging
from hpc_exporter.render.tables import cell_text
from hpc_exporter.render.text import printable

Link = Callable[[str, str], str]

_ENTRIES = 40  # of a text, each of which is a title with its lines
_MOST_LINES = 20  # of one entry
_CODE_INDENT = 4  # from which a line that is never wrapped is one to copy
_WRAPS_FROM = 32  # letters in a cell
_GRADES = ((0.25, "failing"), (0.6, "fair"))
# By the heading of a column, and by the key of a document.
_COLUMNS: dict[str, Link] = {
    "job": job_link,
    "user": user_link,
    "node": node_link,
    "nodes": node_link,
}
_KEYS = _COLUMNS | {"job_id": job_link, "job_ids": job_link, "hosts": node_link}
_WORD = re.compile(r"(\b(?:Job|Array|Task|such as|User|of) )?([\w.@+\[\]-]*[\w\]])")
_OPTION = re.compile(r"(?<= )--?[a-zA-Z]\S*")
_WORD_OR_FIGURE = re.compile(r"[a-zA-Z]+|\d{1,4}")  # a longer figure has commas


class _Line(NamedTuple):
    text: str
    indent: int
    is_whole: bool  # a terminal would not wrap it
    follows_gap: bool


class Html:
    """For one cluster's part of a page. A name in a sentence is a link if `document` has it."""

    def __init__(self, root: str | None, cluster: str, paging: Paging, document: object) -> None:
        """Without `root` no name is a link."""
        self._root, self._cluster, self._paging = root, cluster, paging
        self._names = set(_names_in(document))
        self._is_cut_short = False

    def of(self, blocks: Iterable[Block]) -> Markup:
        parts: list[str] = []
        for is_text, some in groupby(blocks, lambda block: isinstance(block, str | Paragraph)):
            if is_text:
                parts.append(self._text(list(_lines(some))))
                continue
            for block in some:
                if isinstance(block, Table):
                    parts.append(self._table(block.uncut or block))
                elif isinstance(block, LongTable):
                    parts.append(self._long_table(block))
                if self._is_cut_short:  # what follows would sum up only the rows so far
                    return Markup("".join(parts))
        return Markup("".join(parts))

    def _text(self, lines: list[_Line]) -> str:
        entries: list[list[tuple[_Line, bool]]] = []
        was_title = False
        for line, after in zip(lines, [*lines[1:], None], strict=False):
            is_title = bool(after and _is_title(line, after))
            is_new = (is_title or line.follows_gap) and not was_title
            if is_new or not entries or len(entries[-1]) == _MOST_LINES:
                entries.append([])
            entries[-1].append((line, is_title))
            was_title = is_title
        shown, pager = self._paging.cut(entries, _ENTRIES)
        return "".join([self._line(*line) for entry in shown for line in entry]) + str(pager)

    def _line(self, line: _Line, is_title: bool) -> str:
        text, kinds = line.text, ["gap"] * line.follows_gap
        if text.startswith(f"{self._cluster}: ") and not line.indent:
            return self._heading(text)
        if text.startswith("- "):
            content, kinds = self._sentence(text[2:]), [*kinds, "item"]
        elif line.is_whole and line.indent >= _CODE_INDENT:
            content = f"<code>{_prose(text)}</code>"
        elif line.is_whole and line.indent and ": " in text:
            label, _, command = text.partition(": ")
            content = f"{_escaped(label)}: <code>{_prose(command)}</code>"
        else:
            content, kinds = self._sentence(text), kinds + ["lead"] * is_title
        return f'<p class="{" ".join(kinds)}" style="--in:{line.indent}">{content}</p>\n'

    def _heading(self, title: str) -> str:
        text = title.removeprefix(f"{self._cluster}: ")
        is_name = (node_link, text.partition(" ")[0]) in self._names  # which keeps its case
        kind = "" if is_name else ' class="sentence"'
        return f"<h3{kind}>{self._sentence(text)}</h3>\n" if text else ""

    def _sentence(self, text: str) -> str:
        parts: list[str] = []
        done = 0
        for word in _WORD.finditer(text) if self._names else ():
            before, name = word[1], word[2]
            is_odd = not _WORD_OR_FIGURE.fullmatch(name)
            for link, is_meant in (
                (job_link, is_odd or before not in (None, "of ", "User ")),
                (user_link, before in ("User ", "of ")),
                (node_link, is_odd),
            ):
                if is_meant and (link, name) in self._names:
                    parts += _prose(text[done : word.start(2)]), self._link(link, name)
                    done = word.end()
                    break
        return "".join(parts) + _prose(text[done:])

    def _table(self, table: Table) -> str:
        has_total = len(table.rows) > 1 and str(table.rows[-1][0]).lower() in ("total", "all")
        rows, pager = self._paging.cut(table.rows[:-1] if has_total else table.rows)
        total = f"<tfoot>{self._row(table, table.rows[-1], False)}</tfoot>" if has_total else ""
        return self._heading(table.title) + self._grid(table, rows, total) + str(pager)

    def _long_table(self, table: LongTable) -> str:
        """It reads no further than one row beyond this page."""
        number = self._paging.number
        start = (number - 1) * ROWS
        rows = list(islice(table.rows, start, start + ROWS + 1))
        self._is_cut_short, rows = len(rows) > ROWS, rows[:ROWS]
        text = f"{start + 1:,} to {start + len(rows):,}" if rows else "This page is past the end."
        text += ". The last page has the sums, and says what is missing." * self._is_cut_short
        is_paged = self._is_cut_short or number > 1
        pager = self._paging.links(text, number, self._is_cut_short) if is_paged else ""
        return self._grid(table, rows) + str(pager)

    def _grid(
        self, table: Table | LongTable, rows: Sequence[Sequence[object]], total: str = ""
    ) -> str:
        if not rows:
            return ""
        header = "".join(
            f'<th scope="col"{_aligned(table, place)}>{_escaped(heading)}</th>'
            for place, heading in enumerate(table.header)
        )
        body = "".join([self._row(table, row, True) for row in rows])
        return (
            f'<div class="scroll" tabindex="0"><table><thead><tr>{header}</tr></thead>\n'
            f"<tbody>{body}</tbody>{total}</table></div>\n"
        )

    def _row(self, table: Table | LongTable, row: Sequence[object], has_links: bool) -> str:
        cells = []
        for place, (heading, cell) in enumerate(zip(table.header, row, strict=True)):
            text, link = cell_text(cell), _COLUMNS.get(heading.lower())
            content = escape(text)
            if isinstance(cell, Grade):
                grade = next((name for below, name in _GRADES if cell.ratio < below), "ok")
                content = f'<span class="{grade}">{content}</span>'
            elif link and has_links and place in table.left and isinstance(cell, str):
                name = cell.partition(" ")[0] if link is job_link else cell  # 17 x40 is an array
                if name and not name.startswith("("):  # such as (none)
                    content = self._link(link, name) + _escaped(cell[len(name) :])
            kind = ' class="long"' if len(text) > _WRAPS_FROM else _aligned(table, place)
            cells.append(f"<td{kind}>{content}</td>")
        return f"<tr>{''.join(cells)}</tr>\n"

    def _link(self, link: Link, name: str) -> str:
        if self._root is None:
            return _escaped(name)
        return f'<a href="{escape(self._root + link(name, self._cluster))}">{_escaped(name)}</a>'


def _lines(blocks: Iterable[Block]) -> Iterator[_Line]:
    """With what was wrapped for a terminal in one piece again."""
    line, follows_gap = None, False
    for block in blocks:
        if isinstance(block, RestOfLine) and line:
            line = line._replace(text=f"{line.text} {block.lstrip()}")
            continue
        if line:
            yield line
        if isinstance(block, Paragraph):
            line = _Line(block.text, len(block.indent), False, follows_gap)
        else:
            text = str(block).lstrip(" ")
            line = _Line(text, len(str(block)) - len(text), True, follows_gap)
        if follows_gap := not line.text:
            line = None
    if line:
        yield line


def _is_title(line: _Line, after: _Line) -> bool:
    is_code = after.is_whole and after.indent >= _CODE_INDENT
    return after.indent > line.indent and not (is_code or after.follows_gap)


def _names_in(value: object, key: str = "") -> Iterator[tuple[Link, str]]:
    if isinstance(value, str):
        if key in _KEYS:
            yield _KEYS[key], value
    elif isinstance(value, list):
        for item in value:
            yield from _names_in(item, key)
    elif isinstance(value, Struct | Mapping):
        for name, part in keys(value).items():
            if name in _KEYS or isinstance(part, list):
                yield from _names_in(part, name)


def _aligned(table: Table | LongTable, place: int) -> str:
    return "" if place in table.left else ' class="figure"'


def _prose(text: str) -> str:
    """A browser would break a line within an option."""
    return _OPTION.sub(r'<span class="option">\g<0></span>', _escaped(text))


def _escaped(text: str) -> str:
    return escape(printable(text))
