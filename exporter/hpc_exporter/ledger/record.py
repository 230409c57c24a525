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

_PLAIN = b"\xdc"  # MessagePack's mark of a list, with which no zlib stream begins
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
    """The record in less room, and with a checksum that shows a changed byte."""
    packer = zlib.compressobj(6, zlib.DEFLATED, _WINDOW_BITS, _MEMORY_LEVEL, zlib.Z_FIXED)
    return packer.compress(record_of(job)) + packer.flush()


def job_of(record: Any) -> Job:
    """Opens a record, packed or not."""
    try:
        stored = _decode(record if record[:1] == _PLAIN else zlib.decompress(record, 15, 1024))
    except (msgspec.DecodeError, zlib.error, UnicodeError, TypeError) as error:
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
