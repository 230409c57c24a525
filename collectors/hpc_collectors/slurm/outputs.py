"""Where a run's output and errors went."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from hpc_collectors.errors import CollectionError, CommandFailed
from hpc_collectors.records import Ending, Job, Listing
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.table import Table

_SYMBOL = re.compile(r"%(\d{0,2})(.)", re.ASCII)
_WIDEST_NUMBER = 10
_NO_TASK = "4294967294"  # what %a gives outside an array
LISTED_FIELDS = ("JobID", "BatchFlag", "STDOUT", "STDERR")
_JOBS_PER_POLL = 20  # each takes a call: asked about two, squeue fetches every job


class Patterns(NamedTuple):
    """As sbatch's -o and -e gave them."""

    output: str = ""
    errors: str = ""
    directory: str = ""


def note(ending: Ending, job: Job, patterns: Patterns) -> None:
    if patterns.output and job.id.partition("+")[2] in ("", "0"):  # the first part has the script
        ending.output_path = _expanded(patterns.output, patterns.directory, job)
        if patterns.errors not in ("", patterns.output):
            ending.error_path = _expanded(patterns.errors, patterns.directory, job)


class ControllerPaths:
    """Before 24.05 only the controller knows the paths, and only for MinJobAge after the end."""

    def __init__(self, run: Runner) -> None:
        self._run = run
        self._known: dict[str, Patterns] = {}  # by job; an array's tasks share theirs

    def fill_in(self, jobs: Iterable[Job]) -> None:
        """Where there are too many to ask about, those that did not complete come first."""
        runs = [job for job in jobs if job.ending and job.started and not job.interactive]
        runs.sort(key=lambda job: job.state == "completed")
        wanted = {job.array_id or job.raw_id: job for job in runs}
        self._known = {key: found for key, found in self._known.items() if key in wanted}
        with suppress(CollectionError):  # the queue collector reports a dead controller
            for key in [key for key in wanted if key not in self._known][:_JOBS_PER_POLL]:
                self._known[key] = self._ask(wanted[key])
        for job in runs:
            if job.ending and (patterns := self._known.get(job.array_id or job.raw_id)):
                note(job.ending, job, patterns)

    def _ask(self, job: Job) -> Patterns:
        table = Table(LISTED_FIELDS)
        args = ["-a", "--local", "-t", "all", "-j", job.raw_id, *table.format_options()]
        try:
            return self._run("squeue", args, partial(_parse, table, job))
        except CommandFailed as error:
            if "Invalid job id" not in error.stderr:
                raise
            return Patterns()


def _parse(table: Table, job: Job, chunks: Iterable[bytes]) -> Patterns:
    rows = (row for row in table.rows(chunks, Listing()) if row[0] == job.raw_id)
    return next((listed_patterns(job, row) for row in rows), Patterns())


def listed_patterns(job: Job, row: Sequence[str]) -> Patterns:
    """From squeue's LISTED_FIELDS."""
    raw_id, is_batch, *paths = row
    # squeue makes up a default name, which is wrong for the task of an array.
    usual = "/slurm-%A_%a.out" if job.array_id else "/slurm-%j.out"
    given = (path if path.startswith("/") and is_batch != "0" else "" for path in paths)
    return Patterns(*(re.sub(rf"/slurm-{raw_id}\.out$", usual, path) for path in given))


def _expanded(pattern: str, directory: str, job: Job) -> str:
    """What only the node knew, such as %N, is left in. sacct itself would write `(null)`."""
    array, _, task = job.id.partition("_")
    numbers = {"j": job.raw_id, "J": job.raw_id, "n": "0", "t": "0"}
    numbers |= {"A": array, "a": task} if task else {"A": job.raw_id, "a": _NO_TASK}
    words = {"%": "%", "u": job.user, "x": job.name, "s": "batch"}

    def value(match: re.Match[str]) -> str:
        if number := numbers.get(match[2]):
            return number.zfill(min(_WIDEST_NUMBER, int(match[1] or 0)))
        return words.get(match[2], match[0])

    path = pattern.replace("\\", "") if "\\" in pattern else _SYMBOL.sub(value, pattern)
    return posixpath.join(directory, path)
