"""Runs and their steps from sacct."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from sys import intern
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from hpc_collectors.records import Ending, Job, Listing
from hpc_collectors.slurm import ending, energy, jobstats, outputs, values
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.resources import (
    GpuFigures,
    parse_gpu_figures,
    parse_requested_memory,
    parse_tres,
    usage_entry,
)
from hpc_collectors.slurm.steps import Step, has_gap, peak_memory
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
    exit_code: str = field(name="ExitCode")
    highest_code: str = field(name="DerivedExitCode")
    # NEWER_FIELDS, of which a call has as many as its release knows.
    failed_node: str = field(name="FailedNode", default="")  # from 23.02
    output: str = field(name="StdOut", default="")  # from 24.05
    errors: str = field(name="StdErr", default="")
    directory: str = field(name="WorkDir", default="")  # older, but of no use without those


class Run(NamedTuple):
    job: Job
    steps: list[Step]
    gpu_peaks: dict[str, GpuFigures]  # of the steps that have ended, by name
    energies: Sequence[energy.Reading] = ()


_ALL_FIELDS: tuple[str, ...] = Row.__struct_encode_fields__
_FIRST_NEWER = _ALL_FIELDS.index("FailedNode")
FIELDS, NEWER_FIELDS = _ALL_FIELDS[:_FIRST_NEWER], _ALL_FIELDS[_FIRST_NEWER:]
SUBMIT_LINE = "SubmitLine"  # from 21.08; it comes last, after however many of those
# RS: resizing a job closes one record and opens another.
ENDED_STATES = "CD,F,CA,TO,OOM,NF,PR,DL,BF,RQ,RS"

# Steps that left no figures may have taken this part of a run, and its use still counts as known.
_NEGLIGIBLE = 0.05
_DYING_SECONDS = 120  # KillWait is 30 by default


def parse_ended(
    table: Table,
    chunks: Iterable[bytes],
    gpu_runs: list[Run] | None = None,
    resized: set[str] | None = None,
    into: Listing[Job] | None = None,
) -> Listing[Job]:
    """The runs that have GPU figures are also added to `gpu_runs`, for gpus.py to judge.

    `resized` gets the ids of the jobs that may have been resized.
    """
    listing: Listing[Job] = into or Listing()
    for run in parse_runs(table, chunks, listing):
        if run.job.ended is not None:
            listing.add(run.job)
            if run.gpu_peaks and gpu_runs is not None:
                gpu_runs.append(run)
            if resized is not None and (run.job.ends_in_resize or _may_follow_resize(run)):
                resized.add(run.job.id)
    return listing.checked()


def _may_follow_resize(run: Run) -> bool:
    """Such a record starts as it is submitted, and lacks the step with which a job begins."""
    job = run.job
    return job.started == job.submitted and not any(
        not step.name.isdecimal() or (step.name == "0" and step.program == job.name)
        for step in run.steps
    )


def parse_runs(table: Table, chunks: Iterable[bytes], listing: Listing[Any]) -> Iterator[Run]:
    """Each run with the steps that follow its row. Rows that fail are counted in `listing`."""
    run: Run | None = None
    may_be_cron = False
    for cells in table.rows(chunks, listing):
        submit_line = cells.pop() if table.fields[-1] == SUBMIT_LINE else ""
        row = Row(*cells)
        raw_id, is_step, step_name = row.raw_id.partition(".")
        try:
            if not is_step:
                if run:
                    yield with_steps(run)
                run = None  # should this row fail, its steps belong to nothing
                energies: list[energy.Reading] = []
                run = Run(_job(row), [], {}, energies)
                job_row = row
                if may_be_cron := run.job.state == "requeued" and not submit_line:
                    run.job.state = ending.state_of_cron_run(run.job)
            elif run and run.job.raw_id == raw_id:
                run.steps.append(_step(step_name, row))
                if run.job.gpus and (peak := parse_gpu_figures(row.usage)):
                    run.gpu_peaks[step_name] = peak
                if may_be_cron and step_name == "batch":
                    run.job.state = ending.state_of_cron_run(run.job, row.state)
                if run.job.ending:
                    _add_to_ending(run.job, run.job.ending, step_name, row, job_row.highest_code)
                    if joules := energy.parse_joules(row.usage):
                        energies.append(energy.Reading(step_name, joules, _node_seconds(row)))
                if step_name == "extern" and run.job.ends_in_resize and row.tres:
                    # As this step ends, 26.05 writes the job's last size over its first.
                    first = _job(replace(job_row, tres=row.tres))
                    run = run._replace(job=replace(first, ending=run.job.ending))
        except ValueError as error:
            listing.skip("bad_value", f"job {row.job_id[:40]}: {error}")
    if run:
        yield with_steps(run)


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
    if row.requested_cpus.isdecimal() and 0 < int(row.requested_cpus) < (job.cpus or 0):
        job.usable_cpus = int(row.requested_cpus)
    if ended:
        job.ending = _ending(row, job)
    start_at_resize(job)
    if row.comment.startswith(jobstats.PREFIX):
        job.admin_comment = ""  # it has replaced any that named a VM
        if ended and job.gpus and job.elapsed:
            busy = jobstats.busy_gpus(row.comment, sum(count for _, count in job.gpus))
            job.gpu_used = None if busy is None else busy * job.elapsed
    return job


def _ending(row: Row, job: Job) -> Ending:
    exit_code, signal = ending.parse_code(row.exit_code)
    end = Ending(
        state_word=intern(row.state),
        cancelled_by=row.state.partition(" by ")[2],
        failed_node=parse_name(row.failed_node),
    )
    if job.started:  # else sacct prints 0:0, which would pass for success
        end.exit_code, end.signal = exit_code, signal
        outputs.note(end, job, outputs.Patterns(row.output, row.errors, row.directory))
    return end


def _add_to_ending(job: Job, end: Ending, step: str, row: Row, highest_code: str) -> None:
    if row.state not in ("COMPLETED", "RESIZING") and not (
        job.ends_in_resize and row.state == "RUNNING"
    ):
        ending.note_step(end, step, row.state, row.exit_code, highest_code)
        # Slurm closes a killed job's steps at once, and fills them in when they have died.
        is_blank = row.exit_code == "0:0" and not row.usage and job.state != "node_fail"
        job.provisional |= is_blank and has_just_died(job)


def has_just_died(job: Job) -> bool:
    return not job.ends_in_resize and (job.ended or 0) > time.time() - _DYING_SECONDS


def start_at_resize(job: Job) -> None:
    """The record after a resize repeats the start and the seconds of the one before it."""
    if job.started and job.submitted and job.started < job.submitted:
        if job.ending:
            job.ending.first_started = job.started
        job.elapsed = job.elapsed and max(0, job.elapsed - (job.submitted - job.started))
        job.started = job.eligible = job.submitted


def _step(name: str, row: Row) -> Step:
    tasks = parse_optional_count(row.tasks) or 1
    if summed_peaks := usage_entry(row.usage, "mem"):
        memory = parse_size(summed_peaks)
    else:
        memory = parse_size(row.largest_task or "0") * tasks
    return Step(
        name=name,
        started=parse_time(row.started),
        ended=parse_time(row.ended),
        cpu_used=_cpu_of_step(row),
        memory_used=memory or None,
        tasks=tasks,
        is_cut=row.state == "RESIZING",
        program=row.name,
    )


def _node_seconds(row: Row) -> int:
    return (parse_tres(row.tres).nodes or 0) * (parse_optional_count(row.elapsed) or 0)


def _cpu_of_step(row: Row) -> float | None:
    """TotalCPU, unless it has lost what the samples saw.

    Slurm 25.05 can record 0 there, and any release can miss the children of a killed step.
    """
    total = parse_clock(row.total_cpu) if row.total_cpu else 0
    with suppress(ValueError):  # no sample, or one that has overflowed
        sampled = parse_clock(usage_entry(row.usage, "cpu") or "")
        return sampled if not total or sampled > 2 * total + 60 else total
    return total or None


def with_steps(run: Run) -> Run:
    """Fills in what its steps tell of a run."""
    job, steps = run.job, run.steps
    if not steps:
        return run
    names = [step.name for step in steps]
    job.interactive = "batch" not in names and "+" not in job.id and not job.array_id
    most_tasks = max((step.tasks for step in steps if step.name.isdecimal()), default=1)
    job.tasks = most_tasks if most_tasks > 1 else None  # mpirun leaves no trace of its tasks
    if not job.ended:
        return run
    if run.energies and job.ending:
        job.ending.energy = energy.of_run(job, run.energies)
    if job.ends_in_resize or has_gap(job.id, names) or lacks_figures(steps, job.elapsed):
        job.cpu_used = None
        return run
    summed = sum(step.cpu_used or 0 for step in steps)
    if summed >= (job.cpu_used or 0) + 1:
        job.cpu_used = summed
    job.memory_used = peak_memory(steps, job.memory)
    return run


def lacks_figures(steps: Iterable[Step], elapsed: int | None) -> bool:
    """Whether steps that left no figures, as on a node that failed, ran long enough to matter."""
    seconds = 0
    for step in steps:
        if step.cpu_used is None and step.name != "extern":
            if step.is_cut or not step.ended:
                return True
            seconds += step.ended - (step.started or step.ended)
    return seconds > max(1, _NEGLIGIBLE * (elapsed or 0))
