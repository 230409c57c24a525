"""Reads rows straight from the pages of an SQLite file that SQLite itself gives up on.

It follows https://www.sqlite.org/fileformat2.html. A bad page or cell costs only its own rows.
"""

import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from hpc_exporter.ledger.database import text_or_bytes

Row = tuple[int | None, list[Any]]  # the rowid, if the table has them, and the values

_INNER_INDEX, _INNER_TABLE, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_USUAL_PAGE_SIZE = 4096
_FILE_HEADER = 100
_INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_FAULTS = (OSError, ValueError, IndexError, struct.error)


class Pages:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file.fileno()
        header = os.pread(self._file, _FILE_HEADER, 0)
        size = int.from_bytes(header[16:18], "big")
        is_told = header.startswith(b"SQLite format 3") and size >= 512 and size.bit_count() == 1
        self._size = size if is_told else _USUAL_PAGE_SIZE
        self.bytes = os.fstat(self._file).st_size
        self.count = -(-self.bytes // self._size)
        self._seen = bytearray(self.count + 1)
        self.visited = 0  # how many pages have been read as part of a tree
        self.faults = 0  # how many pages and cells could not be

    def roots(self) -> dict[str, int]:
        """The first page of each table and index, wherever the file's list of them still stands."""
        found: dict[str, int] = {}
        for _, values in self.tree(1):
            _add_root(found, values)
        for number in range(2, self.count + 1) if self.faults else ():
            if b"CREATE " in self._page(number):
                for _, values in self._leaf(number):
                    _add_root(found, values)
        return found

    def tree(self, root: int) -> Iterator[Row]:
        """The rows of a table or an index, in their order but for those of inner pages."""
        waiting = [root]
        while waiting:
            if 0 < (number := waiting.pop()) <= self.count and not self._seen[number]:
                self._seen[number] = True
                self.visited += 1
                children: list[int] = []
                yield from self._rows(number, children)
                waiting += reversed(children)
            else:
                self.faults += 1

    def strays(self) -> Iterator[Row]:
        """The rows of the tables' leaves that no tree has led to, freed ones among them."""
        for number in range(2, self.count + 1):
            if not self._seen[number]:
                self.visited += 1
                yield from self._leaf(number)

    def _leaf(self, number: int) -> Iterator[Row]:
        if self._page(number)[0] == _TABLE_LEAF:
            yield from self._rows(number, [])

    def _page(self, number: int) -> bytes:
        try:
            return os.pread(self._file, self._size, (number - 1) * self._size) or b"\0"
        except OSError:  # a bad sector
            return b"\0"

    def _rows(self, number: int, children: list[int]) -> Iterator[Row]:
        page, start = self._page(number), _FILE_HEADER if number == 1 else 0
        try:
            kind, cells = struct.unpack_from(">BxxH", page, start)
            if kind not in (_INNER_INDEX, _INNER_TABLE, _INDEX_LEAF, _TABLE_LEAF):
                raise ValueError
            is_inner = kind in (_INNER_INDEX, _INNER_TABLE)
            places = struct.unpack_from(f">{cells}H", page, start + (12 if is_inner else 8))
        except _FAULTS:
            self.faults += 1
            return
        for place in places:
            try:
                if is_inner:
                    children += struct.unpack_from(">I", page, place)
                if kind != _INNER_TABLE:
                    yield self._cell(page, place + 4 * is_inner, kind == _TABLE_LEAF)
            except _FAULTS:
                self.faults += 1
        if is_inner:
            children.append(int.from_bytes(page[start + 8 : start + 12], "big"))

    def _cell(self, page: bytes, at: int, has_rowid: bool) -> Row:
        size, at = _varint(page, at)
        rowid, at = _varint(page, at) if has_rowid else (None, at)
        most = self._size - 35 if has_rowid else (self._size - 12) * 64 // 255 - 23
        if size <= most:
            return rowid, _values(page[at : at + size], size)
        least = (self._size - 12) * 32 // 255 - 23
        here = least + (size - least) % (self._size - 4)
        here = here if here <= most else least
        payload, link = bytearray(page[at : at + here]), page[at + here : at + here + 4]
        followed = {0}
        while len(payload) < size and (number := int.from_bytes(link, "big")) not in followed:
            followed.add(number)
            overflow = self._page(number)
            link = overflow[:4]
            payload += overflow[4:]
        return rowid, _values(bytes(payload[:size]), size)


def _add_root(roots: dict[str, int], values: list[Any]) -> None:
    match values:
        case ["table" | "index", str(name), _, int(root), _]:
            roots.setdefault(name, root)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place in range(at, at + 8):
        value = value << 7 | data[place] & 127
        if data[place] < 128:
            return value, place + 1
    value = value << 8 | data[at + 8]
    return value - (value >> 63 << 64), at + 9


def _values(payload: bytes, size: int) -> list[Any]:
    header_end, at = _varint(payload, 0)
    values: list[Any] = []
    body = header_end
    while at < header_end:
        kind, at = _varint(payload, at)
        length = (kind - 12) // 2 if kind >= 12 else 8 if kind == 7 else _INTEGER_SIZES.get(kind, 0)
        stored, body = payload[body : body + length], body + length
        if kind >= 12:
            values.append(text_or_bytes(stored) if kind % 2 else stored)
        elif kind == 7:
            values += struct.unpack(">d", stored)
        else:
            values.append(_CONSTANTS.get(kind, int.from_bytes(stored, "big", signed=True)))
    if not body == len(payload) == size:
        raise ValueError
    return values
