"""A run as it is stored: the values of the fields that are listed here, in this order.

A new field goes at the end of its list and has a default, so that records of any age open.
"""

import zlib
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import astuple, fields

from hpc_collectors.records import Ending, Job

JOB_FIELDS = """id raw_id user account queue state name count cpus memory nodes gpus submitted
    eligible started ended elapsed time_limit reason reason_text admin_comment booting provisional
    cpu_used memory_used sampled_at karma hosts qos reservation billing usable_cpus whole_nodes
    shares_gpu resources runaway array_id interactive kinds candidate_queues licenses gpu_used
    gpu_idle_for tasks gpu_memory_used gpu_busy gpu_is_idle request_form ending bill""".split()  # noqa: SIM905
ENDING_FIELDS = """state_word exit_code signal output_path error_path energy failure_code cause
    cancelled_by failed_node step step_state_word step_exit_code step_signal
    first_started""".split()  # noqa: SIM905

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


def _layout(kind: Any, names: list[str], **types: Any) -> Any:
    known = {field.name: field for field in fields(kind)}
    # A number comes back as the kind of number that it was.
    numbers = {int: int | float, int | None: int | float | None, float | None: int | float | None}
    layout = [
        (f.name, types.get(f.name) or numbers.get(f.type, f.type), f.default)
        for f in map(known.__getitem__, names)
    ]
    return msgspec.defstruct(kind.__name__, layout, array_like=True, gc=False)


_Ending = _layout(Ending, ENDING_FIELDS)
_Job = _layout(Job, JOB_FIELDS, ending=_Ending | None)
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Job).decode
_of_job, _of_ending = attrgetter(*JOB_FIELDS), attrgetter(*ENDING_FIELDS)
# The two do the same, but the first is twice as fast.
_in_jobs_order: Any = (
    astuple if tuple(JOB_FIELDS) == Job.__struct_fields__ else attrgetter(*Job.__struct_fields__)
)


def record_of(job: Job) -> bytes:
    """As format 2 stored it."""
    stored = _Job(*_of_job(job))
    stored.ending = job.ending and _of_ending(job.ending)
    return _encode(stored)


def packed(job: Job) -> bytes:
    """The record with a checksum that shows a changed byte, and deflated if it is long."""
    if len(record := record_of(job)) <= _SHORT_BYTES:
        record = bytes([_CHECKED]) + record
        return record + zlib.crc32(record).to_bytes(4, "little")
    packer = zlib.compressobj(6, zlib.DEFLATED, _WINDOW_BITS, _MEMORY_LEVEL, zlib.Z_FIXED, _USUAL)
    return packer.compress(record) + packer.flush()


def job_of(record: Any) -> Job:
    """Opens a record, packed or not."""
    try:
        if (form := record[0]) == _CHECKED:
            if zlib.crc32(record) != _CRC_OF_CHECKED:
                raise ValueError("its checksum is wrong")
            record = record[1:-4]
        elif form != _PLAIN:
            unpacker = zlib.decompressobj(_WINDOW_BITS, _USUAL)
            record = unpacker.decompress(record)
            if not unpacker.eof:
                raise ValueError("it is cut short")
        stored = _decode(record)
    except (msgspec.DecodeError, zlib.error, ValueError, TypeError, IndexError) as error:
        raise DamagedRecord(str(error)) from None
    if said := stored.ending:
        stored.ending = Ending(
            state_word=said.state_word,
            exit_code=said.exit_code,
            signal=said.signal,
            failure_code=said.failure_code,
            cause=said.cause,
            cancelled_by=said.cancelled_by,
            failed_node=said.failed_node,
            step=said.step,
            step_state_word=said.step_state_word,
            step_exit_code=said.step_exit_code,
            step_signal=said.step_signal,
            output_path=said.output_path,
            error_path=said.error_path,
            energy=said.energy,
            first_started=said.first_started,
        )
    return Job(*_in_jobs_order(stored))
