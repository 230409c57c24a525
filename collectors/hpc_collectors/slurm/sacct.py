"""Runs and their steps from sacct, with use worked out as seff does it."""

from collections.abc import Iterable, Iterator
from sys import intern
from typing import Any, NamedTuple

from msgspec import Struct, field

from hpc_collectors.records import Job, Listing
from hpc_collectors.slurm import values
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.resources import parse_requested_memory, parse_tres, usage_entry
from hpc_collectors.slurm.table import Table
from hpc_collectors.slurm.values import parse_name, parse_optional_count, parse_time
from hpc_collectors.units import parse_clock, parse_size


class Row(Struct, gc=False):
    """The row of a job, or of one of its steps."""

    job_id: str = field(name="JobID")
    raw_id: str = field(name="JobIDRaw")
    user: str = field(name="User")
    account: str = field(name="Account")
    queues: str = field(name="Partition")
    state: str = field(name="State")
    submitted: str = field(name="Submit")
    eligible: str = field(name="Eligible")
    started: str = field(name="Start")
    ended: str = field(name="End")
    elapsed: str = field(name="ElapsedRaw")
    limit_minutes: str = field(name="TimelimitRaw")
    tres: str = field(name="AllocTRES")
    requested_memory: str = field(name="ReqMem")
    total_cpu: str = field(name="TotalCPU")
    tasks: str = field(name="NTasks")
    largest_task: str = field(name="MaxRSS")
    usage: str = field(name="TRESUsageInTot")
    comment: str = field(name="AdminComment")
    name: str = field(name="JobName")
    hosts: str = field(name="NodeList")
    qos: str = field(name="QOS")
    reservation: str = field(name="Reservation")
    requested_cpus: str = field(name="ReqCPUS")


FIELDS: tuple[str, ...] = Row.__struct_encode_fields__
# RS: resizing a job closes one record and opens another.
ENDED_STATES = "CD,F,CA,TO,OOM,NF,PR,DL,BF,RQ,RS"


class Step(NamedTuple):
    name: str  # batch, extern, 0, ...
    ended: bool
    cpu_used: float
    memory_used: int | None
    tasks: int  # that it began with


def parse_ended(table: Table, chunks: Iterable[bytes]) -> Listing[Job]:
    listing: Listing[Job] = Listing()
    for job, _ in parse_runs(table, chunks, listing):
        if job.ended is not None:
            listing.add(job)
    return listing.checked()


def parse_runs(
    table: Table, chunks: Iterable[bytes], listing: Listing[Any]
) -> Iterator[tuple[Job, list[Step]]]:
    """Each run with the steps that follow its row. Rows that fail are counted in `listing`."""
    job: Job | None = None
    steps: list[Step] = []
    for cells in table.rows(chunks, listing):
        row = Row(*cells)
        raw_id, is_step, step_name = row.raw_id.partition(".")
        try:
            if not is_step:
                if job:
                    yield _with_peak(job, steps), steps
                job, steps = None, []  # should this row fail, its steps belong to nothing
                job = _job(row)
            elif job and job.raw_id == raw_id:
                steps.append(_step(step_name, row))
        except ValueError as error:
            listing.skip("bad_value", f"job {row.job_id[:40]}: {error}")
    if job:
        yield _with_peak(job, steps), steps


def parse_job(cells: list[str]) -> Job:
    """A job's own row, whose first cells are those of FIELDS."""
    return _job(Row(*cells[: len(FIELDS)]))


def _job(row: Row) -> Job:
    held = parse_tres(row.tres)
    ended = parse_time(row.ended)
    word = row.state.partition(" ")[0]  # CANCELLED by 1234
    limit_minutes = parse_optional_count(row.limit_minutes)
    queue, candidate_queues = values.parse_queues(row.queues)
    job = Job(
        id=row.job_id,
        raw_id=row.raw_id,
        user=intern(row.user),
        account=parse_name(row.account),
        queue=queue,
        state=(values.FINAL_STATES if ended else values.ACTIVE_STATES).get(word, "unknown"),
        name=row.name,
        count=values.count_tasks(row.job_id) if "[" in row.job_id else 1,
        cpus=held.cpus,
        memory=held.memory or parse_requested_memory(row.requested_memory, held.cpus, held.nodes),
        nodes=held.nodes,
        gpus=held.gpus,
        submitted=parse_time(row.submitted),
        eligible=parse_time(row.eligible),
        # A job that was cancelled while it waited has no allocation, but may show a start.
        started=parse_time(row.started) if row.tres else None,
        ended=ended,
        elapsed=parse_optional_count(row.elapsed),
        time_limit=limit_minutes * 60 if limit_minutes else None,
        admin_comment=row.comment,
        # The row sums its steps. Any process takes a millisecond, so 0 means not measured.
        cpu_used=(parse_clock(row.total_cpu) or None) if ended and row.total_cpu else None,
        # A job that ends within seconds shows first as a stub, without partition or array range.
        provisional=not queue,
        hosts=parse_hosts(row.hosts) if row.tres else (),
        qos=parse_name(row.qos),
        reservation=parse_name(row.reservation),
        billing=held.billing,
        shares_gpu=held.shares_gpu,
        array_id=values.array_id(row.job_id),
        candidate_queues=candidate_queues,
        licenses=held.licenses,
    )
    if job.started and job.submitted and job.started < job.submitted:
        # The record after a resize repeats the start and the seconds of the one before it.
        job.elapsed = job.elapsed and max(0, job.elapsed - (job.submitted - job.started))
        job.started = job.eligible = job.submitted
    return job


def _step(name: str, row: Row) -> Step:
    tasks = parse_optional_count(row.tasks) or 1
    if summed_peaks := usage_entry(row.usage, "mem"):
        memory = parse_size(summed_peaks)
    else:
        memory = parse_size(row.largest_task or "0") * tasks
    ended = parse_time(row.ended) is not None
    cpu_used = parse_clock(row.total_cpu) if row.total_cpu else 0
    return Step(name, ended, cpu_used, memory or None, tasks)


def _with_peak(job: Job, steps: list[Step]) -> Job:
    if job.ended:
        job.memory_used = peak_memory(steps)
    return job


def peak_memory(steps: Iterable[Step]) -> int | None:
    """Steps are not added up: most follow one another."""
    return max((step.memory_used for step in steps if step.memory_used), default=None)
