"""Every run in a range of time, with any sacct fields, in flat memory."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from operator import attrgetter, itemgetter
from typing import IO, Any

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job, Listing
from hpc_collectors.slurm import report_row
from hpc_collectors.slurm.scheduler import Slurm
from hpc_collectors.slurm.table import Table
from hpc_collectors.spans import Span
from hpc_collectors.tools import Output
from hpc_collectors.windows import Windows

DEFAULT_FIELDS = (
    *("jobid", "user", "account", "cluster", "partition", "ncpus", "nnodes"),
    *("submit", "start", "end", "elapsedraw", "state"),
)

_TIME_FIELDS = ("submit", "eligible", "start", "end")  # these come as epoch seconds
_MINUTES_AND_SECONDS = [f"{second // 60:02}:{second % 60:02}" for second in range(3600)]
# A job's row has these only if its steps are asked for too.
_SUMS_OF_STEPS = {"totalcpu", "usercpu", "systemcpu", "consumedenergy", "consumedenergyraw"}
_RUNAWAY_AFTER_SECONDS = 60  # a younger job may have started since squeue answered
_CHUNK_BYTES = 1 << 16


def field_names(slurm: Slurm) -> list[str]:
    return slurm.run("sacct", ["-e"], streams.text).lower().split()


def runs_between(
    slurm: Slurm,
    span: Span,
    fields: Sequence[str],
    problems: Listing[Any],
    with_squeue: bool,
    on_progress: Callable[[int], None],
) -> Iterator[tuple[Job, list[str]]]:
    """Each run that ran or ended within `span`, or still waits at its end, once.

    The job has only what its cost depends on. With it come the values of `fields`, which are in
    lower case; times are in UTC.
    """
    active = _Active(slurm, problems) if with_squeue else None
    own = [name.lower() for name in report_row.FIELDS]
    extra = [name for name in dict.fromkeys(fields) if name not in own]
    chosen = itemgetter(0, *((own + extra).index(name) for name in fields))  # always a tuple
    time_places = {(own + extra).index(name) for name in fields if name in _TIME_FIELDS}
    table = Table([*report_row.FIELDS, *extra])
    options = ["-a", "-D", "--local", "--noconvert", *table.sacct_options()]
    if _SUMS_OF_STEPS.isdisjoint(fields):
        options.append("-X")

    def ask(window: Span) -> _Spool:
        # Output waits in a file, so that a slow reader does not use up sacct's time limit.
        times = ["-S", f"uts{window.start - 1}", "-E", f"uts{window.end}"]
        return slurm.run("sacct", [*times, *options], _Spool)

    any_read, skipped_before = False, problems.skipped.total()
    carried: set[str] = set()  # runs that were given already, and reach into this window
    for (position, stop), spool in Windows().read(span, ask, attrgetter("new_rows")):
        given, carried = carried, set()
        with spool.file:
            for job, row in _jobs(table, spool.file, problems):
                is_new = (job.started or position) >= position or job.run not in given
                spool.new_rows += is_new  # the others are in any window
                any_read = True
                if active and job.started and not job.ended:
                    active.complete(job)
                if job.started is None:
                    wanted = stop == span.end if job.ended is None else position <= job.ended < stop
                elif job.started >= stop:
                    wanted = False
                else:
                    lasts = job.ended is None or job.ended > position or job.started >= position
                    wanted = lasts and is_new
                    if job.ended is None or job.ended > stop:
                        carried.add(job.run)
                if wanted:
                    for place in time_places:
                        if (text := row[place]).isdecimal():
                            row[place] = utc(int(text))
                    yield job, list(chosen(row)[1:])
        on_progress(stop)
    if problems.skipped.total() > skipped_before and not any_read:  # else it would pass for free
        raise CollectionError(f"sacct: no record could be read: {problems.first_problem}")


def utc(moment: int | None) -> str:
    if moment is None:
        return "Unknown"
    return _utc_hour(moment // 3600) + _MINUTES_AND_SECONDS[moment % 3600]


@lru_cache(maxsize=4096)
def _utc_hour(hour: int) -> str:
    return time.strftime("%Y-%m-%dT%H:", time.gmtime(hour * 3600))


class _Active:
    """What only the controller knows of a run until it ends."""

    def __init__(self, slurm: Slurm, problems: Listing[Any]) -> None:
        self._slurm = slurm
        self._problems = problems
        self._failure = ""
        self._listed_at = int(time.time())
        # Asked first: a job that ends meanwhile then has its comment in one answer or the other.
        try:
            self._jobs = {job.raw_id: job for job in slurm.queue().records if job.started}
        except CollectionError as error:
            self._jobs, self._failure = {}, f"the VMs of running jobs are unknown: {error}"

    def complete(self, job: Job) -> None:
        if self._failure and not self._problems.failures:
            self._problems.failures.append(self._failure)
        listed = self._jobs.get(job.raw_id)
        # A resized job's record has a later submit time; an earlier one is another job's.
        if listed and (job.submitted or 0) >= (listed.submitted or 0):
            job.admin_comment = listed.admin_comment or job.admin_comment
            if listed.booting:  # its start will be set anew
                job.started = None
        elif not self._failure and (job.started or 0) < self._listed_at - _RUNAWAY_AFTER_SECONDS:
            with suppress(CollectionError):
                if (hidden := self._slurm.hidden_jobs("queue")) and job.user != hidden.seen_user:
                    return
            # Its end never reached slurmdbd, or has yet to. It cannot have passed its limit.
            job.runaway = True
            job.elapsed = job.time_limit and min(job.elapsed or 0, job.time_limit)


class _Spool:
    """One answer of sacct, in a temporary file."""

    def __init__(self, output: Output) -> None:
        self.new_rows = 0
        try:
            with ExitStack() as on_failure:
                self.file = on_failure.enter_context(tempfile.TemporaryFile())
                self.file.writelines(output)
                self.file.seek(0)
                on_failure.pop_all()
        except OSError as error:
            folder = tempfile.gettempdir()
            raise CollectionError(f"cannot keep its output in {folder}: {error.strerror}") from None


def _jobs(
    table: Table, spool: IO[bytes], problems: Listing[Any]
) -> Iterator[tuple[Job, list[str]]]:
    try:
        for row in table.rows(iter(partial(spool.read, _CHUNK_BYTES), b""), problems):
            try:
                if "." not in row[1]:  # else a step
                    yield report_row.parse_job(row), row
            except ValueError as error:
                problems.skip("bad_value", f"job {row[0][:40]}: {error}")
    except CollectionError as error:
        raise CollectionError(f"sacct: {error}") from None
