"""The part of sacct's row on which a run's cost depends.

A report reads a million rows, and the rest of a Job would take as long again.
"""

from functools import lru_cache

from msgspec import Struct, field

from hpc_collectors.records import Job
from hpc_collectors.slurm import hostlist, jobstats, values
from hpc_collectors.slurm.resources import MIB, parse_requested_memory, parse_tres
from hpc_collectors.slurm.sacct import start_at_resize
from hpc_collectors.slurm.values import parse_name, parse_optional_count, parse_time
from hpc_collectors.units import parse_size


class _Row(Struct, gc=False):
    job_id: str = field(name="JobID")
    raw_id: str = field(name="JobIDRaw")
    user: str = field(name="User")
    account: str = field(name="Account")
    queues: str = field(name="Partition")
    state: str = field(name="State")
    submitted: str = field(name="Submit")
    started: str = field(name="Start")
    ended: str = field(name="End")
    elapsed: str = field(name="ElapsedRaw")
    limit_minutes: str = field(name="TimelimitRaw")
    tres: str = field(name="AllocTRES")
    requested_memory: str = field(name="ReqMem")
    comment: str = field(name="AdminComment")
    hosts: str = field(name="NodeList")


FIELDS: tuple[str, ...] = _Row.__struct_encode_fields__

# A month has more lists of nodes than the daemon's cache is made for.
_parse_hosts = lru_cache(maxsize=32768)(hostlist.parse_hosts.__wrapped__)


def parse_job(cells: list[str]) -> Job:
    """A job's own row, whose first cells are those of FIELDS."""
    row = _Row(*cells[: len(FIELDS)])
    # Jobs that are otherwise alike differ in memory, so without it the cache holds them all.
    before, _, after = row.tres.partition(",mem=")
    size, _, after = after.partition(",")
    held = parse_tres(f"{before},{after}")
    memory = _parse_memory(size) or held.memory
    ended = parse_time(row.ended)
    word = row.state.partition(" ")[0]  # CANCELLED by 1234
    job = Job(
        id=row.job_id,
        raw_id=row.raw_id,
        user=row.user,
        account=parse_name(row.account),
        queue=values.parse_queues(row.queues)[0],
        state=(values.FINAL_STATES if ended else values.ACTIVE_STATES).get(word, "unknown"),
        count=values.count_tasks(row.job_id) if "[" in row.job_id else 1,
        cpus=held.cpus,
        memory=memory or parse_requested_memory(row.requested_memory, held.cpus, held.nodes),
        nodes=held.nodes,
        gpus=held.gpus,
        submitted=parse_time(row.submitted),
        ended=ended,
        elapsed=parse_optional_count(row.elapsed),
        admin_comment="" if row.comment.startswith(jobstats.PREFIX) else row.comment,
        array_id=values.array_id(row.job_id),
    )
    if row.tres:  # a job that was cancelled while it waited has none, but may show a start
        job.started, job.hosts = parse_time(row.started), _parse_hosts(row.hosts)
    if not ended and (minutes := parse_optional_count(row.limit_minutes)):
        job.time_limit = minutes * 60
    start_at_resize(job)
    return job


def _parse_memory(size: str) -> int:
    if size[-1:] == "M" and (number := size[:-1]).isdecimal() and len(number) < 12:
        return int(number) * MIB
    return parse_size(size, MIB) if size else 0
