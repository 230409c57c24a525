"""Words remedies, with scontrol commands that reach what waits and nothing else."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby

from hpc_collectors.slurm.values import parse_reason
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.obstacle import Remedy

_TASK_FIELDS = ("JobID", "JobArrayID", "State", "Reason", "TimeLimit", "Partition")
_CRON = "scontrol cannot change a scrontab job. Change its entry with `scrontab -e`."


def worded(remedies: Iterable[tuple[Inquiry, Remedy]]) -> Iterator[str]:
    """Each once, though several components may need it."""
    needed_by: dict[Remedy, list[Inquiry]] = {}
    for inquiry, remedy in dict.fromkeys(remedies):
        needed_by.setdefault(remedy, []).append(inquiry)
    alike_tasks = cache(_alike_tasks)
    # An owner can only lower a time limit, so the longer one must come first.
    cuts = iter(sorted(needed_by, key=lambda remedy: -remedy.time_limit))
    for remedy in [next(cuts) if remedy.time_limit else remedy for remedy in needed_by]:
        inquiries = needed_by[remedy]
        first, job = inquiries[0], inquiries[0].job
        if not remedy.command:
            yield remedy.text
        elif first.is_cron:
            yield _CRON
        elif job.array_id and "{}" in remedy.command:
            yield _advice(remedy, *alike_tasks(first))
        elif remedy.is_for_all or len(inquiries) == len(first.components):
            yield _advice(remedy, "", job.id.partition("+")[0])
        else:
            yield from (_advice(remedy, f" for {i.job.id}", i.job.id) for i in inquiries)


def _advice(remedy: Remedy, scope: str, job_id: str) -> str:
    command = shlex.join(["scontrol", *remedy.command.format(job_id).split()])
    return f"{remedy.text}{scope}, run: {command}"


def _alike_tasks(inquiry: Inquiry) -> tuple[str, str]:
    """The tasks that wait as this one does: in words, and as an id.

    The array's own id would also reach tasks that run, and fails for those that have ended.
    """
    job, cluster = inquiry.job, inquiry.cluster
    read = partial(cluster.rows, "squeue", ["-r", "-t", "all", "-j", job.array_id], _TASK_FIELDS)
    rows = cluster.ask("the array's tasks", read) or []

    def likeness(row: dict[str, str]) -> tuple[str, ...]:
        return (row["State"], parse_reason(row["Reason"]), row["TimeLimit"], row["Partition"])

    own = next((likeness(row) for row in rows if row["JobID"] == job.raw_id), None)
    tasks = [row["JobArrayID"].partition("_")[2] for row in rows if likeness(row) == own]
    if tasks and len(tasks) == len(rows):
        return " for the whole array", job.array_id
    if tasks[1:] and all(map(str.isdecimal, tasks)):
        scope = f" for the {words.counted(len(tasks), 'task')} that wait so"
        return scope, f"{job.array_id}_[{_ranges(sorted(map(int, tasks)))}]"
    return "", job.id.partition("%")[0] + "]" * ("%" in job.id)


def _ranges(numbers: Sequence[int]) -> str:
    """`1-3,7`"""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
