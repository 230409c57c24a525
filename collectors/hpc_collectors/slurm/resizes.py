"""Resized runs. Each resize closes a record and opens another, but the steps go on across it.

So use is known only of the whole run, and each of its records gets a share of that.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from hpc_collectors.records import Job
from hpc_collectors.slurm import sacct
from hpc_collectors.slurm.sacct import Run


def joined(records: Iterable[Run]) -> list[Run]:
    """Each run once. A resized one is as squeue lists it, with all its steps and its `pieces`."""
    runs: list[list[Run]] = []
    resized: dict[tuple[str, int | None], list[Run]] = {}
    for record in sorted(records, key=lambda record: record.job.submitted or 0):
        job = record.job
        if not (run := resized.pop((job.raw_id, job.submitted), [])):
            runs.append(run)
        run.append(record)
        if job.ends_in_resize:
            resized[job.raw_id, job.ended] = run
    return [_whole(run) if run[1:] else run[0] for run in runs]


def _whole(records: Sequence[Run]) -> Run:
    first, last = records[0].job, records[-1].job
    steps = [step for record in records for step in record.steps]
    job = replace(
        last,
        submitted=first.submitted,
        started=first.started,
        elapsed=sum(record.job.elapsed or 0 for record in records),
        memory=first.memory,
        cpu_used=sum(step.cpu_used or 0 for step in steps) or None,
        memory_used=None,
        pieces=tuple(record.job for record in records),
    )
    if last.ending and first.ending and not last.ending.step:
        of_step = ("step", "step_state_word", "step_exit_code", "step_signal")
        job.ending = replace(last.ending, **{name: getattr(first.ending, name) for name in of_step})
    if sacct.has_just_died(job):
        job.provisional |= any(
            step.cpu_used is None and not step.is_cut and step.name != "extern" for step in steps
        )
    peaks = {name: peak for record in records for name, peak in record.gpu_peaks.items()}
    return sacct.with_steps(Run(job, steps, peaks))


def records_of(run: Job) -> list[Job]:
    """Undoes `joined`. Once the run has ended each has its share of use, and the last `pieces`."""
    if not run.pieces or not run.ended or run.ends_in_resize:
        return list(run.pieces or [run])
    pieces = shared_out(run.pieces, run.cpu_used, run.memory_used)
    for piece in pieces:
        piece.interactive, piece.tasks = run.interactive, run.tasks
        piece.gpu_idle_for = piece.elapsed if run.gpu_idle_for else None
    pieces[0].gpu_memory_used = run.gpu_memory_used
    last = replace(pieces[-1], pieces=pieces, ending=run.ending, provisional=run.provisional)
    return [*pieces[:-1], last]


def shared_out(pieces: Sequence[Job], cpu_used: float | None, peak: int | None) -> tuple[Job, ...]:
    """CPU time goes by the CPU seconds held. The peak goes to the first, which had most memory."""
    held = [(piece.cpus or 0) * (piece.elapsed or 0) for piece in pieces]
    return tuple(
        replace(
            piece,
            cpu_used=cpu_used * seconds / sum(held) if cpu_used is not None and any(held) else None,
            memory_used=peak if piece is pieces[0] else None,
        )
        for piece, seconds in zip(pieces, held, strict=True)
    )
