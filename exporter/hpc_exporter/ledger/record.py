"""A run as it is stored: the values of the fields that are listed here, in this order.

A new field goes at the end of its list and has a default, so that records of any age open.
"""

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


class DamagedRecord(ValueError):
    """The bytes are not those of a run."""


def _layout(kind: Any, names: list[str], **types: Any) -> Any:
    known = {field.name: field for field in fields(kind)}
    lenient = {int: int | float, int | None: int | float | None, float | None: int | float | None}
    layout = [
        (f.name, types.get(f.name) or lenient.get(f.type, f.type), f.default)
        for f in map(known.__getitem__, names)
    ]
    return msgspec.defstruct(kind.__name__, layout, array_like=True, gc=False)


_Ending = _layout(Ending, ENDING_FIELDS)
_Job = _layout(Job, JOB_FIELDS, ending=_Ending | None)
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Job).decode
_of_job, _of_ending = attrgetter(*JOB_FIELDS), attrgetter(*ENDING_FIELDS)
_as_in_job = attrgetter(*Job.__struct_fields__)


def record_of(job: Job) -> bytes:
    stored = _Job(*_of_job(job))
    stored.ending = job.ending and _of_ending(job.ending)
    return _encode(stored)


def job_of(record: bytes) -> Job:
    try:
        job = Job(*_as_in_job(_decode(record)))
    except (msgspec.DecodeError, UnicodeError, TypeError) as error:
        raise DamagedRecord(str(error)) from None
    if job.ending:
        job.ending = Ending(**dict(zip(ENDING_FIELDS, astuple(job.ending), strict=True)))
    return job
