"""Unpacks the files that logrotate has packed, as their bytes arrive."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, Any

from hpc_collectors.errors import CollectionError

SUFFIXES = (".gz", ".xz", ".bz2")
UNREAD_SUFFIXES = (".zst", ".lz4", ".Z", ".zip")

_GZIP = 16 + zlib.MAX_WBITS
_PIECE_BYTES = 256 << 10


class Damaged(CollectionError):
    """A packed file is cut short, or is not what its name says."""


class Unpacker:
    """Takes a file's bytes in order. One of gzip can be copied, to go on from there later."""

    def __init__(self, path: str, stream: Any = None) -> None:
        self._path = path
        self._stream = stream or self._new_stream()

    def copy(self) -> "Unpacker":
        return Unpacker(self._path, self._stream.copy())

    def feed(self, packed: bytes) -> Iterator[bytes]:
        """The text, in small pieces."""
        is_full = False
        while packed or is_full:
            if self._stream.eof:  # files that were joined with cat
                self._stream = self._new_stream()
            stream = self._stream
            try:
                text = stream.decompress(packed, _PIECE_BYTES)
            except Exception as error:  # each library has its own
                raise Damaged(f"{self._path} is damaged: {error}") from None
            yield text
            packed = stream.unused_data if stream.eof else getattr(stream, "unconsumed_tail", b"")
            is_full = len(text) == _PIECE_BYTES and not stream.eof

    def finish(self) -> None:
        if not self._stream.eof:
            raise Damaged(f"{self._path} cannot be unpacked: it is cut short")

    def _new_stream(self) -> Any:
        # Late imports, since a Python that was built without these can still do everything else.
        if self._path.endswith(".xz"):
            import lzma

            return lzma.LZMADecompressor()
        if self._path.endswith(".bz2"):
            import bz2

            return bz2.BZ2Decompressor()
        return zlib.decompressobj(_GZIP)


def unpacked(path: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The text of a file, packed or not, in small pieces."""
    # Packed bytes are cut too, since zlib copies all that is left of them for each piece.
    pieces = (c[n : n + _PIECE_BYTES] for c in chunks for n in range(0, len(c), _PIECE_BYTES))
    if not path.endswith(SUFFIXES):
        yield from pieces
        return
    unpacker = Unpacker(path)
    for piece in pieces:
        yield from unpacker.feed(piece)
    unpacker.finish()


def as_gzip(path: str, chunks: Iterable[bytes]) -> IO[bytes]:
    """A temporary file, which the caller closes, in the only packing that can be resumed."""
    try:
        with ExitStack() as on_failure:
            copy = on_failure.enter_context(TemporaryFile())
            with gzip.open(copy, "wb", 1) as target:
                target.writelines(unpacked(path, chunks))
            on_failure.pop_all()
            return copy
    except OSError as error:
        raise CollectionError(f"{path} needs room in a temporary folder: {error}") from None
