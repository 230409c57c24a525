"""Joins the records of a resized run, which the counters count one by one, for its owner."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from hpc_collectors.records import Job
from hpc_exporter.analysis.efficiency import gpu_count, gpu_use


def whole_runs(runs: Iterable[Job]) -> Iterator[Job]:
    """The same stream, with one job for each resized run, in the place of its last record.

    A run whose last record is not in the stream is left out, and so is one whose start is lost.
    """
    # For a last record that names no pieces: one without figures of use, or that 0.2.0 stored.
    resized: dict[tuple[str, int | None], list[Job]] = {}
    for run in runs:
        earlier = resized.pop((run.raw_id, run.started), []) if resized else []
        if run.ends_in_resize:
            resized[run.raw_id, run.ended] = [*earlier, run]
        elif run.pieces:
            is_listed_whole = run.ended is None and run.started == run.pieces[0].started
            yield run if is_listed_whole else _whole(run)
        elif _is_after_resize(earlier[0] if earlier else run):
            continue
        elif earlier:
            yield _whole(replace(run, pieces=_without_use([*earlier, run])))
        else:
            yield run


def _is_after_resize(run: Job) -> bool:
    return bool(run.ending and run.ending.first_started)


def _without_use(pieces: Sequence[Job]) -> tuple[Job, ...]:
    """One piece's figures may be those of all, or of a part."""
    return tuple(replace(piece, cpu_used=None, memory_used=None) for piece in pieces)


def _whole(last: Job) -> Job:
    """While it runs it has its present size, and once it has ended that which it asked for."""
    pieces = last.pieces
    first, seconds = pieces[0], sum(piece.elapsed or 0 for piece in pieces)
    before = sum(p.elapsed or 0 for p in pieces if (p.started or 0) < (last.started or 0))
    whole = replace(
        last if last.ended is None else first,
        submitted=first.submitted,
        eligible=first.eligible,
        started=first.started,
        ended=last.ended,
        state=last.state,
        ending=last.ending,
        provisional=last.provisional,
        time_limit=last.time_limit,
        elapsed=seconds if last.ended else before + (last.elapsed or 0),
        cpu_used=None if first.cpu_used is None else sum(piece.cpu_used or 0 for piece in pieces),
        memory_used=first.memory_used,
        sampled_at=None if last.ended else seconds,
        gpu_used=None,
        pieces=pieces,
    )
    if last.ended and last.gpu_idle_for and first.gpu_idle_for == first.elapsed:
        whole.gpu_idle_for = whole.elapsed
    if last.ended and (gpu := gpu_use(pieces[-1])):  # Jobstats writes the whole run's mean there
        whole.gpu_used = gpu.ratio * gpu_count(whole) * (whole.elapsed or 0)
    return whole
