"""Jobs from squeue."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import itemgetter
from sys import intern

from msgspec import Struct, field
from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job, Listing
from hpc_collectors.slurm import values
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.resources import job_gpus, names_gpu_share, parse_licenses, parse_tres
from hpc_collectors.slurm.table import Table
from hpc_collectors.slurm.values import parse_limit, parse_name, parse_reason, parse_time
from hpc_collectors.units import parse_clock


class Row(Struct, gc=False):
    raw_id: str = field(name="JobID")
    job_id: str = field(name="JobArrayID")
    priority: str = field(name="PriorityLong")
    eligible: str = field(name="EligibleTime")
    submitted: str = field(name="SubmitTime")
    started: str = field(name="StartTime")
    ended: str = field(name="EndTime")
    name: str = field(name="Name")
    # Waiting jobs that agree in all the rest are alike.
    user: str = field(name="UserName")
    account: str = field(name="Account")
    queues: str = field(name="Partition")
    state: str = field(name="State")
    tres: str = field(name="tres-alloc")  # the request, while it waits
    elapsed: str = field(name="TimeUsed")
    limit: str = field(name="TimeLimit")
    per_job: str = field(name="tres-per-job")
    per_node: str = field(name="tres-per-node")
    per_task: str = field(name="tres-per-task")
    per_socket: str = field(name="tres-per-socket")
    tasks: str = field(name="NumTasks")
    sockets: str = field(name="Sockets")
    reason: str = field(name="Reason")
    comment: str = field(name="admin_comment")
    hosts: str = field(name="NodeList")
    qos: str = field(name="QOS")
    reservation: str = field(name="Reservation")
    licenses: str = field(name="Licenses")
    is_batch: str = field(name="BatchFlag")
    cpus_per_task: str = field(name="cpus-per-task")


FIELDS: tuple[str, ...] = Row.__struct_encode_fields__
_FOLD_AFTER = 2000  # past this many records, alike jobs become one
_OWN_CELLS = Row.__struct_fields__.index("user")
_DRIFTING = ("priority", "started", "ended", "elapsed")
_steady_cells = itemgetter(*(n for n, f in enumerate(Row.__struct_fields__) if f not in _DRIFTING))
_NO_REQUEST = ("N/A",) * 4
# How much `split_mixed_arrays` may ask for in one cycle.
_MOST_ARRAYS = 10
_MOST_TASKS = 100_000


def parse_jobs(
    table: Table, chunks: Iterable[bytes], known: dict[int, Job] | None = None
) -> Listing[Job]:
    """`known` carries jobs from one call to the next, since most rows stay as they were."""
    listing: Listing[Job] = Listing()
    alike = _AlikeJobs(table.separator, listing.records)
    seen: dict[int, Job] = {}
    for cells in table.rows(chunks, listing, unless=alike.count):
        row = Row(*cells)
        if row.state == "REVOKED":  # a federation's copy of a job that runs elsewhere
            continue
        try:
            if known is None:
                job = _job(row)
            else:
                before = known.get(key := _fingerprint(row, cells))
                job = seen[key] = _aged(before, row) if before else _job(row)
        except ValueError as error:
            listing.skip("bad_value", f"job {row.raw_id}: {error}")
            continue
        listing.add(job)
        is_plain_waiting = row.state == "PENDING" and row.job_id == row.raw_id
        if is_plain_waiting and len(listing.records) > _FOLD_AFTER:
            alike.add_last(row, cells[_OWN_CELLS:])
    if known is not None:
        known.clear()
        known.update(seen)
    return listing.checked()


def _fingerprint(row: Row, cells: list[str]) -> int:
    """Of all that `_job` reads, but the time used. A waiting job's start is only a forecast."""
    times = None if row.state == "PENDING" else (row.started, row.ended)
    return hash((_steady_cells(cells), row.priority == "0", times))


def _aged(job: Job, row: Row) -> Job:
    """A copy where it differs, since the earlier listing is still being served."""
    return job if job.state == "pending" else replace(job, elapsed=_elapsed(row))


class _AlikeJobs:
    """Counts a waiting job with the first one like it, which keeps the earliest eligible time."""

    def __init__(self, separator: str, jobs: list[Job]) -> None:
        self._separator = separator
        self._jobs = jobs
        self._first_place: dict[int, int] = {}

    def add_last(self, row: Row, shared: list[str]) -> None:
        likeness = _likeness(row.priority, row.eligible, self._separator.join(shared))
        self._first_place[likeness] = len(self._jobs) - 1

    def count(self, text: str) -> bool:
        """False if this row is like none before it. Splitting all of it would double the time."""
        cells = text.split(self._separator, _OWN_CELLS) if self._first_place else []
        if len(cells) <= _OWN_CELLS:
            return False
        raw_id, job_id, priority, eligible, _, _, _, _, shared = cells
        place = self._first_place.get(_likeness(priority, eligible, shared))
        if place is None or job_id != raw_id:
            return False
        if (first := self._jobs[place]).count == 1:  # other listings may hold this record too
            first = self._jobs[place] = replace(first)
        first.count += 1
        if first.eligible is not None and (since := int(eligible)) < first.eligible:
            first.eligible = since
        return True


def _likeness(priority: str, eligible: str, shared: str) -> int:
    """The text itself would take more memory than the job; 64 bits tell a million jobs apart."""
    return hash((priority == "0", eligible.isdecimal(), shared))


def split_mixed_arrays(jobs: list[Job], tasks_of: Callable[[str], list[Job]]) -> list[Job]:
    """Gives each reason its own tasks, where squeue has joined an array's reasons in one row.

    `tasks_of` lists one array's pending tasks, each by itself. The largest arrays come first; one
    that is left out counts under its first reason.
    """
    mixed = [
        job
        for job in jobs
        if job.array_id and job.count > 1 and values.joins_reasons(job.reason_text)
    ]
    split: dict[str, list[Job]] = {}
    room = _MOST_TASKS
    mixed = [job for job in mixed if job.count <= room]
    for job in sorted(mixed, key=lambda job: -job.count)[:_MOST_ARRAYS]:
        if job.count <= room and job.array_id not in split:
            room -= job.count
            with suppress(CollectionError):  # it may be gone by now
                split[job.array_id] = _folded(tasks_of(job.array_id))
    if not split:
        return jobs
    started = {job.id for job in jobs if job.array_id in split and job.state != "pending"}
    kept = [job for job in jobs if job.array_id not in split or job.state != "pending"]
    return kept + [job for tasks in split.values() for job in tasks if job.id not in started]


def _folded(tasks: Iterable[Job]) -> list[Job]:
    """Tasks that have no record of their own yet share a raw id, and become one job again."""
    groups: dict[str, list[Job]] = {}
    for task in tasks:
        if task.state == "pending":
            groups.setdefault(task.raw_id, []).append(task)
    for first, *others in groups.values():
        if others:
            numbers = ",".join(task.id.partition("_")[2] for task in (first, *others))
            first.id, first.count = f"{first.array_id}_[{numbers}]", 1 + len(others)
    return [group[0] for group in groups.values()]


def _job(row: Row) -> Job:
    held = parse_tres(row.tres)
    queue, candidate_queues = values.parse_queues(row.queues)
    job = Job(
        id=row.raw_id,
        raw_id=row.raw_id,
        user=intern(row.user),
        account=parse_name(row.account),
        queue=queue,
        state=values.ACTIVE_STATES.get(row.state, "unknown"),
    )
    # Assigning is quicker than passing this many keywords, and there may be a million jobs.
    job.name, job.qos, job.reservation = row.name, parse_name(row.qos), parse_name(row.reservation)
    job.cpus, job.memory, job.nodes, job.gpus = held.cpus, held.memory, held.nodes, held.gpus
    job.billing, job.shares_gpu = held.billing, held.shares_gpu
    job.submitted, job.time_limit = parse_time(row.submitted), parse_limit(row.limit)
    job.licenses = parse_licenses(row.licenses)
    job.interactive = row.is_batch == "0"
    if row.job_id != row.raw_id:
        job.id, job.array_id = row.job_id, values.array_id(row.job_id)
        job.count = values.count_tasks(job.id) if "[" in job.id else 1
    requests = (row.per_job, row.per_node, row.per_task, row.per_socket)
    if requests != _NO_REQUEST:
        job.gpus = job_gpus(job.gpus, job.nodes or 1, row.tasks, row.sockets, requests)
        job.shares_gpu = job.shares_gpu or any(map(names_gpu_share, requests))
    if job.state == "pending":
        job.candidate_queues = candidate_queues
        _add_wait(job, row)
    else:
        _add_run(job, row)
    return job


def _add_wait(job: Job, row: Row) -> None:
    job.elapsed = 0
    job.reason, job.reason_text = parse_reason(row.reason), intern(row.reason)
    if row.priority == "0":  # every kind of hold; some keep their eligible time
        if job.reason in ("Other", "None"):
            job.reason = values.HOLD_OF_STATE.get(row.state, "JobHeldAdmin")
    elif job.reason not in values.NOT_ELIGIBLE:
        job.eligible = job.submitted if row.eligible == row.submitted else parse_time(row.eligible)


def _add_run(job: Job, row: Row) -> None:
    job.eligible, job.started = parse_time(row.eligible), parse_time(row.started)
    job.elapsed = _elapsed(row)
    job.booting = row.state == "CONFIGURING"
    job.admin_comment = "" if row.comment == "(null)" else intern(row.comment)
    job.hosts = parse_hosts(row.hosts)
    if row.tasks.isdecimal() and (tasks := int(row.tasks)):
        asked = tasks * (int(row.cpus_per_task) if row.cpus_per_task.isdecimal() else 1)
        job.tasks, job.usable_cpus = tasks, asked if asked < (job.cpus or 0) else None
    if job.state == "unknown" and row.state in values.FINAL_STATES:
        job.state, job.ended = values.FINAL_STATES[row.state], parse_time(row.ended)


def _elapsed(row: Row) -> int | None:
    return None if row.elapsed in values.NO_VALUE else int(parse_clock(row.elapsed))
