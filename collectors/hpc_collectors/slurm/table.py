"""Slurm's tabular output. It escapes nothing, so fields are parted by a token nobody can guess."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Listing

_RowTest = Callable[[str], bool]


class Table:
    """The fields of one call. The first must hold no free text.

    The header row is always asked for: it tells an empty answer from no answer, and shows where
    a login banner ends.
    """

    def __init__(self, fields: Sequence[str], separator: str | None = None) -> None:
        self.fields = fields
        self.separator = separator or f"~{secrets.token_hex(4)}~"

    def format_options(self) -> list[str]:
        """For squeue and sinfo. `Field:SUFFIX` has no width, so nothing is cut."""
        return ["-O", ",".join(f"{field}:{self.separator}" for field in self.fields)]

    def sacct_options(self) -> list[str]:
        return ["-p", f"--delimiter={self.separator}", "-o", ",".join(self.fields)]

    def rows(
        self, chunks: Iterable[bytes], listing: Listing[Any], unless: _RowTest | None = None
    ) -> Iterator[list[str]]:
        """The rows under the header; text that is no row is counted in `listing`.

        `unless` sees the text of each row before it is split, and leaves it out by returning True.
        """
        rows = self._records(chunks, listing, unless)
        header = next(rows, None)
        if header is None or header[0].rpartition("\n")[2].lower() != self.fields[0].lower():
            problem = f": {listing.first_problem}" if listing.first_problem else ""
            raise CollectionError(f"output lacks the table that was asked for{problem}")
        for row in rows:
            if "\n" in row[0]:
                stray, _, row[0] = row[0].rpartition("\n")
                if stray.strip():
                    listing.skip("malformed", f"unexpected line {stray[:80]!r}")
            yield row

    def _records(
        self, chunks: Iterable[bytes], listing: Listing[Any], unless: _RowTest | None
    ) -> Iterator[list[str]]:
        separator, width = self.separator, len(self.fields)
        end = separator + "\n"
        partial: list[str] = []
        for block in streams.blocks(chunks, end.encode()):
            *records, rest = streams.decode(block).split(end)
            for record in records:
                if unless and not partial and unless(record):
                    continue
                row = record.split(separator)
                if partial:
                    # A field that begins with a newline looks like the end of its record.
                    if len(partial) + len(row) <= width:
                        row = [*partial, "\n" + row[0], *row[1:]]
                    else:
                        listing.skip("malformed", f"a row has {len(partial)} of {width} fields")
                    partial = []
                if len(row) == width:
                    yield row
                else:
                    partial = row
            if rest and (separator in rest or not rest.endswith("\n")):
                raise streams.cut_off()
            if rest.strip():
                listing.skip("malformed", f"unexpected line {rest[:80]!r}")
        if partial:
            listing.skip("malformed", f"a row has {len(partial)} of {width} fields")
