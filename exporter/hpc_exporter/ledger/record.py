"""A run as it is stored: the values of its fields, in the order of their class.

A new field goes at the end of its class and has a default, so that records of any age open.
"""

import zlib
from typing import Any

import msgspec
from msgspec.structs import astuple, fields

from hpc_collectors.records import Ending, Job

# A record's first byte tells its form: MessagePack's mark of a list, this one, or else zlib's.
_PLAIN, _CHECKED = 0xDC, 1
_CRC_OF_CHECKED = 0x2144DF1C  # of any bytes that their own CRC follows
_SHORT_BYTES = 230  # such a record is not deflated, since inflating slows every report
# What many records hold, for zlib to refer to. It is part of the format, and never changes.
_USUAL = (
    b"/gpfs/lustre/work/data/projects/logs/home/users/scratch/slurm-OAR..stderr.stdout.err.out"
    b"\xa7timeout\xa7TIMEOUT\xa9cancelled CANCELLED by \xa6failed\xa6FAILED\xa7default\xa5batch"
    b"\xaaTerminated\xa7compute\xa9completed\x9f\xa9COMPLETED\x00\x00\xd9\xa6normal\xa0\xcb@"
    b"\xce\x00\x01Q\x80\xa0\xa0\xa0\xc2\xc2\xcb@\xc0\xc0\x91\xa8node00\xdc\x002\xcf\x00\x00\x00"
    b"\x00\x00\x00\x00\x00\x00\xc0\xc2\xc2\xc0\xc2\xa0\xc2\x90\x90\x90\xc0\xc0\xc0\xc0\xc0\xc0\xa0"
    b"\xa0\xc0\xc0\xa0\xa0\xa0\xa0\xa0\xc0\xc0\xc0\xc4\x00"
)
_WINDOW_BITS, _MEMORY_LEVEL = 10, 3  # a record is short, and zlib clears its tables for each


class DamagedRecord(ValueError):
    """The bytes are not those of a run."""


def _layout(kind: Any, **types: Any) -> Any:
    """A subclass that is stored as a list. With no new field, its instance can become a `kind`."""
    # A number comes back as the kind of number that it was.
    numbers = {int: int | float, int | None: int | float | None, float | None: int | float | None}
    layout = [
        (f.name, types.get(f.name) or numbers.get(f.type, f.type), f.default) for f in fields(kind)
    ]
    return msgspec.defstruct(kind.__name__, layout, bases=(kind,), array_like=True, gc=False)


_Job = _layout(Job, ending=_layout(Ending) | None, pieces=tuple[bytes, ...])
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Job).decode


def record_of(job: Job) -> bytes:
    """As format 2 stored it."""
    stored = _Job(*astuple(job))
    stored.ending = job.ending and astuple(job.ending)
    stored.pieces = job.pieces and tuple(map(record_of, job.pieces))
    return _encode(stored)


def packed(job: Job) -> bytes:
    """The record with a checksum that shows a changed byte, and deflated if it is long."""
    if len(record := record_of(job)) <= _SHORT_BYTES:
        return sealed(record)
    packer = zlib.compressobj(6, zlib.DEFLATED, _WINDOW_BITS, _MEMORY_LEVEL, zlib.Z_FIXED, _USUAL)
    return packer.compress(record) + packer.flush()


def sealed(data: bytes) -> bytes:
    marked = bytes([_CHECKED]) + data
    return marked + zlib.crc32(marked).to_bytes(4, "little")


def unsealed(data: bytes) -> bytes:
    if zlib.crc32(data) != _CRC_OF_CHECKED:
        raise ValueError("its checksum is wrong")
    return data[1:-4]


def job_of(record: Any) -> Job:
    """Opens a record, packed or not."""
    try:
        if (form := record[0]) == _CHECKED:
            record = unsealed(record)
        elif form != _PLAIN:
            unpacker = zlib.decompressobj(_WINDOW_BITS, _USUAL)
            record = unpacker.decompress(record)
            if not unpacker.eof:
                raise ValueError("it is cut short")
        stored = _decode(record)
    except (msgspec.DecodeError, zlib.error, ValueError, TypeError, IndexError) as error:
        raise DamagedRecord(str(error)) from None
    # A copy into the class itself would take a sixth of the time of reading.
    stored.__class__ = Job
    if stored.ending:
        stored.ending.__class__ = Ending
    if stored.pieces:
        stored.pieces = tuple(map(job_of, stored.pieces))
    job: Job = stored
    return job
