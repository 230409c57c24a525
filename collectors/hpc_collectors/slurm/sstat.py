"""Use by running jobs: live steps from sstat, and the steps that have ended from sacct."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from hpc_collectors import streams
from hpc_collectors.records import Job, Listing, Usage
from hpc_collectors.slurm.resources import GpuFigures, parse_gpu_figures, usage_entry
from hpc_collectors.slurm.sacct import lacks_figures
from hpc_collectors.slurm.steps import Step, has_gap, peak_memory
from hpc_collectors.units import parse_clock, parse_count, parse_size

FIELDS = ("JobID", "NTasks", "MaxRSS", "TRESUsageInTot", "TRESUsageInMax")


class LiveStep(NamedTuple):
    name: str
    cpu_used: float
    tasks: int
    largest_task: int  # its peak memory
    memory_now: int  # of all tasks
    gpu_now: GpuFigures | None = None  # of all tasks
    gpu_peak: GpuFigures | None = None  # of any one task

    def peak(self, allocated: int | None) -> int:
        """sstat has no sum of peaks, so each task is taken to be as large as the largest.

        One large task among many small ones would then show a multiple of the allocation; so
        only what was really seen may pass that.
        """
        estimate = self.largest_task * self.tasks
        return max(min(estimate, allocated or estimate), self.largest_task, self.memory_now)


def parse_steps(chunks: Iterable[bytes], listing: Listing[Any]) -> dict[str, list[LiveStep]]:
    """Live steps by the job id that sstat prints. One that has no sample yet is left out."""
    steps = defaultdict(list)
    for line in streams.lines(chunks):
        if "|" not in line:
            continue
        try:
            step_id, tasks, largest_task, usage, *peaks = line.split("|")
            job_id, _, name = step_id.partition(".")
            if cpu := usage_entry(usage, "cpu"):
                step = LiveStep(
                    name=name,
                    cpu_used=parse_clock(cpu),
                    tasks=parse_count(tasks),
                    largest_task=parse_size(largest_task or "0"),
                    memory_now=parse_size(usage_entry(usage, "mem") or "0"),
                    gpu_now=parse_gpu_figures(usage),
                    gpu_peak=parse_gpu_figures("".join(peaks)),
                )
                steps[job_id].append(step)
        except ValueError as error:
            listing.skip("bad_value", f"step {line[:40]}: {error}")
    return steps


def combine(job: Job, elapsed: int, live: list[LiveStep], recorded: list[Step]) -> Usage | None:
    """None unless every step is accounted for: a partial sum would make a busy job look idle."""
    begun = {step.name: step for step in recorded if step.name != "extern"}
    now = (job.started or 0) + elapsed
    steps = {}
    for step in live:
        record = begun.get(step.name)
        # sstat drops the CPU time of a task that has exited, or whose node does not answer.
        if not record or step.tasks >= record.tasks:
            steps[step.name] = Step(
                name=step.name,
                started=(record and record.started) or now,
                ended=None,
                cpu_used=step.cpu_used,
                memory_used=step.peak(job.memory),
                tasks=step.tasks,
            )
    steps |= {s.name: s for s in recorded if s.ended and not (s.is_cut and s.name in steps)}
    # The extern step holds only adopted ssh sessions, and often has no sample.
    if not steps.keys() - {"extern"} or begun.keys() - steps.keys():
        return None
    if has_gap(job.id, steps) or lacks_figures(steps.values(), elapsed):
        return None
    seen = sum(step.memory_now for step in live)
    return Usage(
        run=job.run,
        elapsed=elapsed,
        cpu_used=sum(step.cpu_used or 0 for step in steps.values()),
        memory_used=max(peak_memory(steps.values(), job.memory) or 0, seen) or None,
    )
