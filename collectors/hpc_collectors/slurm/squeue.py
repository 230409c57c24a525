"""Jobs from squeue."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from sys import intern

from msgspec import Struct, field
from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job, Listing
from hpc_collectors.reuse import Reading
from hpc_collectors.slurm import values
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.resources import (
    job_gpus,
    names_gpu_share,
    other_licenses,
    parse_licenses,
    parse_tres,
)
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
    cluster: str = field(name="Cluster")
    origin: str = field(name="Origin")  # NA, unless it is a federation's job
    siblings: str = field(name="SiblingsActive")  # on its origin: where it waits or runs


FIELDS: tuple[str, ...] = Row.__struct_encode_fields__
_MOST_MODELS = 64
_BETWEEN = "\0"  # the cells of a key, since each call has another separator
_PRIORITY, _STARTED, _ENDED, _OWN_CELLS, _STATE, _ELAPSED = map(
    Row.__struct_fields__.index, ("priority", "started", "ended", "user", "state", "elapsed")
)
_NO_CLUSTER = values.NO_VALUE | {"NA"}
_NO_REQUEST = ("N/A",) * 4
# How much `split_mixed_arrays` may ask for in one cycle.
_MOST_ARRAYS = 10
_MOST_TASKS = 100_000


def parse_jobs(
    table: Table, chunks: Iterable[bytes], reading: Reading[Job] | None = None
) -> Listing[Job]:
    """Whoever passes a `reading` also finishes and checks it."""
    if reading is None:
        return parse_jobs(table, chunks, Reading(Listing(), None)).checked()
    listing, known = reading.listing, _KnownRows(table.separator, reading)
    for cells in table.rows(chunks, listing, unless=known.take):
        row = Row(*cells)
        if row.state == "REVOKED":  # a federation's job that this cluster is not to run
            if row.origin != row.cluster or row.siblings in _NO_CLUSTER:
                continue
            if row.started in values.NO_VALUE:
                row.state = "PENDING"
        try:
            known.add(_job(row), cells)
        except ValueError as error:
            listing.skip("bad_value", f"job {row.raw_id}: {error}")
    return listing


class _KnownRows:
    """Lists a row without parsing it, if it was there last time or is like another that waits."""

    def __init__(self, separator: str, reading: Reading[Job]) -> None:
        self._separator, self._reading = separator, reading
        self._waiting_mark = f"{separator}PENDING{separator}"
        self._models: dict[tuple[bool, str], Job] = {}  # of late, by what alike jobs share

    def add(self, job: Job, cells: list[str]) -> None:
        raw_id, job_id, priority, eligible, submitted, _, _, name = cells[:_OWN_CELLS]
        if cells[_STATE] == "PENDING" and job_id == raw_id and not job.elsewhere:
            likeness = priority == "0", _BETWEEN.join(cells[_OWN_CELLS:])
            self._reading.add_waiting(hash((raw_id, eligible, submitted, name, likeness)), job)
            if len(self._models) == _MOST_MODELS:
                self._models.clear()
            self._models[likeness] = job
        else:
            self._reading.listing.add(job)
            self._reading.seen[self._key_and_elapsed(self._separator.join(cells))[0]] = job

    def take(self, text: str) -> bool:
        """False if it has to be parsed. Even splitting all of it would double the time."""
        try:
            return (self._waiting_mark in text and self._take_waiting(text)) or self._renew(text)
        except (ValueError, IndexError):  # a bad value, or a part of a row
            return False

    def _take_waiting(self, text: str) -> bool:
        cells = text.split(self._separator, _OWN_CELLS)
        raw_id, job_id, priority, eligible, submitted, _, _, name, shared = cells
        if job_id != raw_id:
            return False
        likeness = priority == "0", shared.replace(self._separator, _BETWEEN)
        if self._reading.relist(key := hash((raw_id, eligible, submitted, name, likeness))):
            return True
        if model := self._models.get(likeness):
            job = replace(model)  # a copy and assignments take half as long as keywords
            job.id, job.raw_id, job.name, job.eligible = raw_id, raw_id, name, None
            job.submitted = parse_time(submitted)
            _add_eligible(job, priority, eligible)
            self._reading.add_waiting(key, job)
        return model is not None

    def _renew(self, text: str) -> bool:
        key, elapsed = self._key_and_elapsed(text)
        if job := self._reading.before.get(key):
            if job.state != "pending":  # a copy, since the earlier listing is still being served
                job = replace(job)
                job.elapsed = _elapsed(elapsed)
            self._reading.listing.add(job)
            self._reading.seen[key] = job
        return job is not None

    def _key_and_elapsed(self, text: str) -> tuple[int, str]:
        """The key is of all that `_job` reads, but the time used."""
        cells = text.split(self._separator, _ELAPSED + 1)
        elapsed, cells[_ELAPSED] = cells[_ELAPSED], ""
        cells[-1] = cells[-1].replace(self._separator, _BETWEEN)
        if cells[_PRIORITY] != "0":
            cells[_PRIORITY] = "1"
        if cells[_STATE] == "PENDING":  # its start is only a forecast
            cells[_STARTED] = cells[_ENDED] = ""
        return hash(tuple(cells)), elapsed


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
    job.name, job.qos, job.reservation = row.name, _first(row.qos), _first(row.reservation)
    job.cpus, job.memory, job.nodes, job.gpus = held.cpus, held.memory, held.nodes, held.gpus
    job.billing, job.shares_gpu = held.billing, held.shares_gpu
    job.submitted, job.time_limit = parse_time(row.submitted), parse_limit(row.limit)
    job.licenses, job.other_licenses = parse_licenses(row.licenses), other_licenses(row.licenses)
    job.elsewhere = _elsewhere(row)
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


@lru_cache(maxsize=4096)
def _first(names: str) -> str:
    """A waiting job may name several QOS or reservations, as it may partitions."""
    return parse_name(names.partition(",")[0])


def _elsewhere(row: Row) -> str:
    """A federation's job belongs to its origin while it waits, and then to where it runs."""
    if row.origin in _NO_CLUSTER:
        return ""
    if row.state == "REVOKED":
        return row.siblings.partition(",")[0]
    is_copy = row.origin != row.cluster and values.ACTIVE_STATES.get(row.state) == "pending"
    return row.origin if is_copy else ""


def _add_wait(job: Job, row: Row) -> None:
    job.elapsed = 0
    job.reason, job.reason_text = parse_reason(row.reason), intern(row.reason)
    if row.priority == "0" and job.reason in ("Other", "None"):
        job.reason = values.HOLD_OF_STATE.get(row.state, "JobHeldAdmin")
    _add_eligible(job, row.priority, row.eligible)


def _add_eligible(job: Job, priority: str, eligible: str) -> None:
    # Every kind of hold has priority 0; some keep their eligible time.
    if priority != "0" and job.reason not in values.NOT_ELIGIBLE:
        job.eligible = parse_time(eligible)


def _add_run(job: Job, row: Row) -> None:
    job.eligible, job.started = parse_time(row.eligible), parse_time(row.started)
    job.elapsed = _elapsed(row.elapsed)
    job.booting = row.state == "CONFIGURING"
    if row.state == "SUSPENDED":  # it keeps its memory and GPUs
        job.released = ("cpus",)
    job.admin_comment = "" if row.comment == "(null)" else intern(row.comment)
    job.hosts = parse_hosts(row.hosts)
    if row.tasks.isdecimal() and (tasks := int(row.tasks)):
        asked = tasks * (int(row.cpus_per_task) if row.cpus_per_task.isdecimal() else 1)
        job.tasks, job.usable_cpus = tasks, asked if asked < (job.cpus or 0) else None
    if job.state == "unknown" and row.state in values.FINAL_STATES:
        job.state, job.ended = values.FINAL_STATES[row.state], parse_time(row.ended)


def _elapsed(text: str) -> int | None:
    return None if text in values.NO_VALUE else int(parse_clock(text))
