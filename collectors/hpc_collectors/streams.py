"""Cuts a tool's output into records as it arrives, so that it is never held whole."""

import pickle
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from hpc_collectors import limits
from hpc_collectors.errors import CollectionError, TooMuch

Record = TypeVar("Record")

_PIECE_BYTES = 32 << 10
_HANDED_ON_AT_ONCE = 150_000


def blocks(chunks: Iterable[bytes], terminator: bytes = b"\n") -> Iterator[bytes]:
    """Runs of whole records, each run ending in `terminator`; then whatever is left over."""
    rest = bytearray()
    for chunk in _small(chunks):
        rest += chunk
        end = rest.rfind(terminator, max(0, len(rest) - len(chunk) - len(terminator)))
        if end >= 0:
            end += len(terminator)
            yield bytes(rest[:end])
            del rest[:end]
        elif len(rest) > limits.MAX_RECORD_BYTES:
            raise TooMuch(f"no record ends within the limit of {limits.MAX_RECORD_BYTES >> 20} MiB")
    if rest:
        yield bytes(rest)


def _small(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A parser holds several copies of each, as bytes, as text and as rows."""
    return (c[n : n + _PIECE_BYTES] for c in chunks for n in range(0, len(c), _PIECE_BYTES))


def lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """Lines without their ends. A last line that has none means that output was lost."""
    for block in blocks(chunks):
        if not block.endswith(b"\n"):
            raise cut_off()
        yield from decode(block[:-1]).split("\n")


def whole(chunks: Iterable[bytes]) -> bytes:
    """All of an output that is known to be small."""
    document = bytearray()
    for chunk in chunks:
        document += chunk
        if len(document) > limits.MAX_DOCUMENT_BYTES:
            raise TooMuch(f"output passed the limit of {limits.MAX_DOCUMENT_BYTES >> 20} MiB")
    return bytes(document)


def text(chunks: Iterable[bytes]) -> str:
    return decode(whole(chunks))


def limited(records: Iterable[Record], noun: str) -> Iterator[Record]:
    """Refuses more than a listing may have, before the reader has spent much memory on them.

    Past a number that any reader can hold, the rest wait compressed until all are counted.
    """
    rest = iter(records)
    yield from islice(rest, count := min(_HANDED_ON_AT_ONCE, limits.MAX_RECORDS))
    held: deque[bytes] = deque()
    while batch := list(islice(rest, 1000)):
        if (count := count + len(batch)) > limits.MAX_RECORDS:
            raise TooMuch(f"more than the limit of {limits.MAX_RECORDS:,} {noun}")
        held.append(zlib.compress(pickle.dumps(batch), 1))
    while held:
        yield from pickle.loads(zlib.decompress(held.popleft()))


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def cut_off() -> CollectionError:
    return CollectionError("output was cut off in the middle of a record")
