"""Sorts a job's runs by how they ended, and spells tasks as ranges that can be submitted again."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hpc_collectors.records import Ending, Job
from hpc_collectors.task_ranges import TASK_RANGE, tasks_in
from hpc_exporter.analysis.endings import LOSSES, fatal_signal, reason_of
from hpc_exporter.analysis.progress import latest_runs

# 17_3, 17_[1,3-9:2%4], 17[3].server and 17.3
_TASKS = re.compile(r"\d+(?:_\[?|\[|\.)([\d,:-]+)", re.ASCII)
_MOST_RUNS = 20  # of one job; scrontab starts thousands under one id


class EndedAlike(NamedTuple):
    """One run of a job, or those of an array's tasks that ended in the same way."""

    runs: list[Job]
    is_final: bool  # False if they were run again, or wait to be
    number: int | None = None  # which run of its job it was, if there were several

    @property
    def example(self) -> Job:
        """The last to end on the node that saw most of them."""
        hosts = Counter(run.hosts for run in self.runs)
        return max(self.runs, key=lambda run: (hosts[run.hosts], run.ended or 0))

    @property
    def tasks(self) -> int:
        return sum({run.id: run.count for run in self.runs}.values())

    @property
    def must_run_again(self) -> bool:
        return self.is_final and reason_of(self.runs[0]) in (*LOSSES, "step_failed", "unknown")


def by_ending(runs: Sequence[Job]) -> list[EndedAlike]:
    """A job's runs in their order; an array's failures first, the most common at the top."""
    final = set(map(id, latest_runs(runs)))
    ended = [run for run in runs if run.ended is not None]
    if len({run.id for run in runs}) == 1:
        each = (
            EndedAlike([run], id(run) in final, number if runs[1:] else None)
            for number, run in enumerate(ended, 1)
        )
        return list(each)[-_MOST_RUNS:]
    groups: dict[object, EndedAlike] = {}
    for run in ended:
        is_final = id(run) in final
        groups.setdefault((is_final, kind_of(run)), EndedAlike([], is_final)).runs.append(run)
    return sorted(groups.values(), key=lambda g: (not g.must_run_again, not g.is_final, -g.tasks))


def kind_of(run: Job) -> tuple[object, ...]:
    """The same for runs of which the same can be said."""
    reason, end = reason_of(run), run.ending or Ending()
    marks = {
        "exit_code": end.exit_code,
        "signal": fatal_signal(end),
        "step_failed": (end.step_state_word, end.step_exit_code, end.step_signal),
        "cancelled": (end.cancelled_by, run.started is None),
    }
    return reason, marks.get(reason), end.failure_code


def task_ids(runs: Iterable[Job]) -> str | None:
    """Such as `1,3,5-7`; None for what is no array. OAR's tasks go by their own ids."""
    return ",".join(map(_spelt, _ranges(_numbers(runs), stepped=False))) or None


def command_to_run_again(scheduler: str, runs: Sequence[Job]) -> str | None:
    """For tasks of an array."""
    if not (numbers := _numbers(runs)):
        return None
    if scheduler == "slurm":
        return f"sbatch --array={task_ids(runs)} SCRIPT"
    # The others take one range at a time, and PBS none that ends where it begins.
    ranges = _ranges(numbers, stepped=True)
    command, each = {
        "gridengine": ("qsub -t {} SCRIPT", [_spelt(tasks) for tasks in ranges]),
        "pbs": (
            "qsub -J {} SCRIPT",
            [_spelt(r) if len(r) > 1 else f"{r.start}-{r.start + 1}:2" for r in ranges],
        ),
        "oar": ("oarsub --resubmit={}", list(map(str, numbers))),
    }.get(scheduler, ("", []))
    if len(each) > 1:
        return f"for each in {' '.join(each)}; do {command.format('$each')}; done"
    return command.format(*each) or None


def _numbers(runs: Iterable[Job]) -> list[int]:
    numbers: set[int] = set()
    for run in runs:
        tasks = match[1] if (match := _TASKS.match(run.id)) else run.id
        if run.array_id:
            numbers.update(*map(tasks_in, TASK_RANGE.finditer(tasks)))
    return sorted(numbers)


def _ranges(numbers: Sequence[int], *, stepped: bool) -> list[range]:
    ranges: list[range] = []
    for number in numbers:
        last = ranges[-1] if ranges else range(0)
        step = number - last[-1] if last else 0
        if last and (step == last.step or (stepped and len(last) == 1)):
            ranges[-1] = range(last.start, number + 1, step)
        else:
            ranges.append(range(number, number + 1))
    return ranges


def _spelt(tasks: range) -> str:
    if len(tasks) == 1:
        return str(tasks.start)
    return f"{tasks.start}-{tasks[-1]}" + (f":{tasks.step}" if tasks.step > 1 else "")
