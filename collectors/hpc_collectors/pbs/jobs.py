"""Jobs from the output of `qstat -f`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from sys import intern
from typing import NamedTuple

from hpc_collectors.pbs import attributes, ending, resources, states, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.exclusive import Placed
from hpc_collectors.pbs.settings import PbsSettings
from hpc_collectors.records import WAITING_STATES, Ending, Job, Listing

# 5, 5.server, 11[].server, 11[3].server, and 11-3.server from Torque before 2.5.
JOB_ID = re.compile(r"\d{1,18}(?:\[\d{0,9}\]|-\d{1,9})?(?:\.[A-Za-z0-9][\w.:-]{0,255})?", re.ASCII)

_REQUIRED = ("job_state", "Job_Owner", "queue")
_LARGEST_AMOUNT = 1 << 62  # the ledger stores 64-bit integers
_SUBJOB_INDEX = re.compile(r"(\d+)(?:\[\d*\]|-\d+)")

Filter = Callable[[str, Attributes], bool]


def is_active(job_id: str, job: Attributes) -> bool:
    return job["job_state"] not in states.ENDED


def has_ended(job_id: str, job: Attributes) -> bool:
    """A subjob without a record of its own may have run and been counted long ago, so it counts
    only as part of an array that was deleted."""
    if _is_copy_of_parent(job_id, job):
        return job["job_state"] == "F" and job.get("substate") == states.DELETED_SUBSTATE
    return job["job_state"] in states.ENDED


@dataclass(eq=False)
class JobListing(Listing[Job]):
    """Jobs, with what is needed to complete them."""

    placed: list[Placed] = field(default_factory=list)  # only pbsnodes tells what these hold
    refused: list[str] = field(default_factory=list)  # ids that qstat would not ask about


def parse_jobs(
    chunks: Iterable[bytes],
    now: int,
    wanted: Filter | None = None,
    settings: PbsSettings | None = None,
) -> JobListing:
    """Leaves out array parents, and jobs that have moved to another server."""
    listing = JobListing()
    reader = _Reader(settings or PbsSettings(), now)
    arrays: dict[str, _Array] = {}
    keys = reader.more_keys if wanted is is_active else [*reader.more_keys, *ending.KEYS]
    for job_id, job in attributes.jobs(chunks, keys):
        if not JOB_ID.fullmatch(job_id):
            listing.skip("malformed", "a record does not start with a job id")
        elif not ("job_state" in job and "Job_Owner" in job and "queue" in job):
            missing = ", ".join(key for key in _REQUIRED if key not in job)
            listing.skip("incomplete", f"job {job_id} has no {missing}")
        elif "[]" in job_id:
            account = intern(job.get("project") or job.get("Account_Name", ""))
            arrays[job_id] = _Array(account, states.array_wait(job))
        elif job["job_state"] != states.MOVED and (wanted is None or wanted(job_id, job)):
            try:
                record = reader.job(job_id, job)
            except ValueError as error:
                listing.skip("malformed", f"job {job_id}: {error}")
                continue
            listing.add(record)
            if record.started and "exec_vnode" in job:
                place = intern(job.get("Resource_List.place", ""))
                listing.placed.append(Placed(record, place, job["exec_vnode"]))
    if arrays:
        for record in listing.records:
            if not record.started and (array := arrays.get(record.array_id)):
                array.complete(record)
    return listing


class _Array(NamedTuple):
    """What PBS prints only on the parent of a subjob that has not started."""

    account: str
    wait: tuple[str, str, str] | None

    def complete(self, subjob: Job) -> None:
        subjob.account = self.account
        if self.wait and subjob.state == "pending":
            subjob.state, subjob.reason, subjob.reason_text = self.wait
            subjob.eligible = None


def plausible(job: Job) -> Job:
    amounts = (job.cpus, job.nodes, job.memory, job.memory_used, job.cpu_used)
    if max(filter(None, amounts), default=0) > _LARGEST_AMOUNT:
        raise ValueError("its resources are implausibly large")
    return job


def parent_of(job_id: str) -> str | None:
    match = _SUBJOB_INDEX.match(job_id)
    return f"{match[1]}[]{job_id[match.end() :]}" if match else None


def _is_copy_of_parent(job_id: str, job: Attributes) -> bool:
    """PBS makes up a subjob that it has no record of, with its parent's times and exit status."""
    return "[" in job_id and "array_index" not in job and job["job_state"] in ("F", "X")


class _Reader:
    """Makes a record of a job's attributes, by the site's settings."""

    def __init__(self, settings: PbsSettings, now: int) -> None:
        self._now = now
        self._zone = settings.zone
        self._gpu_key = settings.gpu_resource and f"resources_used.{settings.gpu_resource}"
        self._licenses = {f"Resource_List.{name}": name for name in settings.licenses}
        self.more_keys = [re.escape(key) for key in (self._gpu_key, *self._licenses) if key]

    def job(self, job_id: str, job: Attributes) -> Job:
        get = job.get
        letter = job["job_state"]
        record = Job(
            id=job_id,
            raw_id=job_id,
            user=intern(job["Job_Owner"].partition("@")[0]),
            account=intern(get("project") or get("Account_Name", "")),
            queue=values.queue_name(job["queue"]),
            state=states.ACTIVE.get(letter, "unknown"),
            name=get("Job_Name", ""),
            elapsed=0,
        )
        if "[" in job_id or "-" in job_id:
            record.array_id = intern(parent_of(job_id) or "")
        if record.queue == values.RESERVED_QUEUE and values.is_reservation(job["queue"]):
            record.reservation = intern(job["queue"])
        if "interactive" in job:
            record.interactive = job["interactive"] not in ("False", "0")
        if submitted := get("ctime"):
            record.submitted = values.moment(submitted, self._zone)
        if letter not in ("H", "W") and (eligible := get("etime")):
            is_same = eligible == submitted
            record.eligible = record.submitted if is_same else values.moment(eligible, self._zone)
        if limit := get("Resource_List.walltime"):
            record.time_limit = values.duration(limit)
        if letter in states.ENDED:
            self._end(record, job)
        elif record.state in WAITING_STATES:
            record.reason, record.reason_text = states.why_waiting(job)
        else:
            self._run(record, job, self._now)
        resources.read_resources(record, job)
        record.whole_nodes = "excl" in get("Resource_List.place", "")
        if self.more_keys:
            self._site_resources(record, job)
        return plausible(record)

    def _end(self, record: Job, job: Attributes) -> None:
        get = job.get
        ended = get("history_timestamp") or get("comp_time") or get("mtime")
        if not ended:
            raise ValueError("it has ended, but does not say when")
        record.ended = values.moment(ended, self._zone)
        if _is_copy_of_parent(record.id, job):
            record.state = "cancelled" if get("substate") == states.DELETED_SUBSTATE else "unknown"
            record.ending = Ending(state_word=job["job_state"])
            return
        record.state, record.ending = states.outcome(job), ending.read_ending(job)
        if "stime" in job or "start_time" in job:
            # A job that was requeued and then deleted stopped running before it ended.
            stopped = get("obittime")
            self._run(record, job, values.moment(stopped, self._zone) if stopped else record.ended)

    def _run(self, record: Job, job: Attributes, until: int) -> None:
        get = job.get
        if started := get("stime") or get("start_time"):
            record.started = values.moment(started, self._zone)
        if walltime := get("resources_used.walltime"):
            record.elapsed = values.duration(walltime)
        else:
            record.elapsed = None if record.started is None else max(0, until - record.started)
        if cput := get("resources_used.cput"):
            record.cpu_used = float(values.duration(cput))
        if memory := get("resources_used.mem"):
            record.memory_used = values.size(memory) or None  # 0kb: it was never sampled

    def _site_resources(self, record: Job, job: Attributes) -> None:
        record.licenses = tuple(
            (name, seats)
            for key, name in self._licenses.items()
            if (seats := values.count(job.get(key, "0")))
        )
        if self._gpu_key and record.gpus and record.elapsed:
            gpus = sum(count for _, count in record.gpus)
            busy = resources.busy_gpus(job.get(self._gpu_key, ""), gpus)
            record.gpu_used = None if busy is None else busy * record.elapsed
