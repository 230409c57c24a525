"""Text that is kept compressed, in pieces that join into one gzip stream without being unpacked."""

import gzip
import struct
import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_LAST_DEFLATE_BLOCK = b"\x03\x00"
_CRC_POLYNOMIAL, _CRC_ONE = 0xEDB88320, 1 << 31


class Piece(NamedTuple):
    """Deflate blocks that may follow any others, with what gzip's trailer needs to know of them."""

    deflated: bytes
    length: int
    crc: int
    crc_factor: int  # what its length makes of the checksum of the text before it

    @classmethod
    def of(cls, plain: bytes) -> "Piece":
        compressor = zlib.compressobj(level=1, wbits=-zlib.MAX_WBITS)
        deflated = compressor.compress(plain) + compressor.flush(zlib.Z_SYNC_FLUSH)
        crc = zlib.crc32(plain)
        return cls(deflated, len(plain), crc, crc ^ zlib.crc32(plain, _CRC_ONE))

    @property
    def plain(self) -> bytes:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(self.deflated)


class Body:
    """A reply in both encodings. Without `plain`, that is unpacked when a client first wants it."""

    def __init__(self, plain: bytes | None, gzipped: bytes) -> None:
        self._plain = plain
        self.gzipped = gzipped

    @classmethod
    def of(cls, pieces: Iterable[Piece]) -> "Body":
        """One gzip member, since curl reads no more than the first."""
        parts, length, crc = [_GZIP_HEADER], 0, 0
        for piece in pieces:
            parts.append(piece.deflated)
            length += piece.length
            crc = _multiplied(crc, piece.crc_factor) ^ piece.crc
        parts += (_LAST_DEFLATE_BLOCK, struct.pack("<II", crc, length % 2**32))
        return cls(None, b"".join(parts))

    @cached_property
    def plain(self) -> bytes:
        return gzip.decompress(self.gzipped) if self._plain is None else self._plain


def _multiplied(first: int, second: int) -> int:
    """The product of two checksums as polynomials; Python has zlib's own only from 3.15."""
    product = 0
    for bit in f"{first:032b}":
        if bit == "1":
            product ^= second
        second = second >> 1 ^ _CRC_POLYNOMIAL if second & 1 else second >> 1
    return product
