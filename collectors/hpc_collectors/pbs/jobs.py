"""Jobs from the output of `qstat -f`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from sys import intern

from msgspec import Struct
from msgspec.structs import replace

from hpc_collectors import streams
from hpc_collectors.pbs import attributes, ending, options, resources, states, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.exclusive import Placed
from hpc_collectors.pbs.settings import PbsSettings
from hpc_collectors.records import WAITING_STATES, Ending, Job, Listing
from hpc_collectors.reuse import Known, Reading

# 5, 5.server, 11[].server, 11[3].server, and 11-3.server from Torque before 2.5.
JOB_ID = re.compile(r"\d{1,18}(?:\[\d{0,9}\]|-\d{1,9})?(?:\.[A-Za-z0-9][\w.:-]{0,255})?", re.ASCII)

_REQUIRED = ("job_state", "Job_Owner", "queue")
_LARGEST_AMOUNT = 1 << 62  # the ledger stores 64-bit integers
_SUBJOB_INDEX = re.compile(r"(\d+)(?:\[\d*\]|-\d+)")
_NONE_BEGUN = "Running:0 Exiting:0 Expired:0"
_AMOUNT_AVAILABLE = " A: "  # in `ncpus (R: 8 A: 3 T: 64)`

Filter = Callable[[str, Attributes], bool]


def is_active(job_id: str, job: Attributes) -> bool:
    return job["job_state"] not in states.ENDED


def has_ended(job_id: str, job: Attributes) -> bool:
    """A subjob without a record of its own may have run and been counted long ago, so it counts
    only as part of an array that was deleted, or dropped before it began."""
    if _is_copy_of_parent(job_id, job):
        return job["job_state"] == "F" and _was_cancelled_with_array(job)
    return job["job_state"] in states.ENDED


@dataclass(eq=False)
class JobListing(Listing[Job]):
    """Jobs, with what is needed to complete them."""

    # By their place in `records`; only pbsnodes tells what these hold.
    placed: dict[int, Placed] = field(default_factory=dict)
    refused: list[str] = field(default_factory=list)  # ids that qstat would not ask about


class Listed(Struct, gc=False):
    """All that one job's own text tells."""

    job: Job | None = None  # None if it is not wanted
    begun: tuple[str, int] | None = None  # its array and index, once a subjob has left the queue
    place: str = ""
    chunks: str = ""


def parse_jobs(
    chunks: Iterable[bytes],
    now: int,
    wanted: Filter | None = None,
    settings: PbsSettings | None = None,
    known: Known[Listed] | None = None,
    has_reservations: bool = True,
) -> JobListing:
    """Leaves out array parents, and jobs that have moved to another server.

    `known` is for listings of active jobs. They share records, so copy one before changing it.
    Where the site `has_reservations`, the jobs that may wait for one are left unpacked.
    """
    listing = JobListing()
    reading = Reading(listing, known)
    reader = JobReader(settings or PbsSettings(), now)
    arrays: dict[str, Attributes] = {}
    last_begun: dict[str, int] = {}  # by array, the highest index that has left the queue
    keys = reader.more_keys if wanted is is_active else [*reader.more_keys, *ending.KEYS]
    read = attributes.job_reader(keys)

    def read_anew(job_id: str, job: Attributes) -> Listed | None:
        if not JOB_ID.fullmatch(job_id):
            listing.skip("malformed", "a record does not start with a job id")
        elif not ("job_state" in job and "Job_Owner" in job and "queue" in job):
            missing = ", ".join(key for key in _REQUIRED if key not in job)
            listing.skip("incomplete", f"job {job_id} has no {missing}")
        elif "[]" in job_id:
            arrays[job_id] = job
        elif job["job_state"] != states.MOVED:
            try:
                return reader.listed(job_id, job, not wanted or wanted(job_id, job))
            except ValueError as error:
                listing.skip("malformed", f"job {job_id}: {error}")
        return None

    texts = attributes.job_texts(chunks)
    for text in streams.limited(texts, "records") if known else texts:
        key, drifting = attributes.without_drift(text) if known else (0, {})
        whole_key = hash((key, drifting.get("comment"), has_reservations))
        if not (listed := reading.before.get(key)) and reading.relist(whole_key):
            continue
        if not (listed and reader.renew(listed, drifting)):
            if not (listed := read_anew(*read(text))):
                continue
            if known and listed.job and _is_settled(listed.job, has_reservations):
                reading.add_waiting(whole_key, listed.job)
                continue
        reading.seen[key] = listed
        if listed.begun:  # they are listed in order
            last_begun[listed.begun[0]] = listed.begun[1]
        if record := listed.job:
            if listed.chunks:
                listing.placed[len(listing.records)] = Placed(record, listed.place, listed.chunks)
            listing.add(record)
    if arrays:
        _complete_subjobs(listing.records, arrays, last_begun)
    reading.finish()
    return listing


def _is_settled(job: Job, has_reservations: bool) -> bool:
    """Whether it waits, and its own text tells all about that in words that do not drift."""
    return job.state in WAITING_STATES and not (
        job.array_id
        or _AMOUNT_AVAILABLE in job.reason_text
        or states.may_be_unrouted(job)
        or (has_reservations and states.may_wait_for_reservation(job))
    )


def _complete_subjobs(
    jobs: list[Job], parents: dict[str, Attributes], last_begun: dict[str, int]
) -> None:
    """Adds what PBS prints only on the parent of a subjob that has not started."""
    running = Counter(job.array_id for job in jobs if job.state in ("running", "completing"))
    waits = {key: states.array_wait(parent, running[key]) for key, parent in parents.items()}
    for place, job in enumerate(jobs):
        if not job.started and (parent := parents.get(job.array_id)):
            job = jobs[place] = replace(job, account=_account(parent))
            if job.state == "pending" and (wait := waits[job.array_id]):
                job.state, job.reason, job.reason_text = wait
                job.eligible = None
            # A requeued subjob is printed as a copy of its parent, with no sign of its run.
            elif job.state == "pending" and parent["job_state"] == "B":
                is_passed = _index(job.id) < last_begun.get(job.array_id, 0)
                if is_passed or _NONE_BEGUN in parent.get("array_state_count", ""):
                    job.eligible = None


def _account(job: Attributes) -> str:
    return intern(job.get("project") or job.get("Account_Name", ""))


def _index(subjob_id: str) -> int:
    return int(subjob_id.partition("[")[2].partition("]")[0] or 0)


def _suspended(record: Job, job: Attributes) -> None:
    """It releases all that it holds, unless the site lists what it does release."""
    record.reason, record.reason_text = states.why_suspended(job)
    if job.get("Resource_List.select"):  # not Torque
        named = tuple(kind for kind in ("cpus", "gpus") if f"resource_released_list.n{kind}" in job)
        record.released = named or ("cpus", "gpus")


def plausible(job: Job) -> Job:
    for amount in (job.cpus, job.nodes, job.memory, job.memory_used, job.cpu_used):
        if amount and amount > _LARGEST_AMOUNT:
            raise ValueError("its resources are implausibly large")
    return job


def parent_of(job_id: str) -> str | None:
    match = _SUBJOB_INDEX.match(job_id)
    return f"{match[1]}[]{job_id[match.end() :]}" if match else None


def _is_copy_of_parent(job_id: str, job: Attributes) -> bool:
    """PBS makes up a subjob that it has no record of, with its parent's times and exit status."""
    return "[" in job_id and "array_index" not in job and job["job_state"] in ("F", "X")


def _was_cancelled_with_array(copy: Attributes) -> bool:
    never_began = copy["job_state"] == "F" and "stime" not in copy
    return never_began or copy.get("substate") == states.DELETED_SUBSTATE


class JobReader:
    """Makes a record of a job's attributes, by the site's settings."""

    def __init__(self, settings: PbsSettings, now: int) -> None:
        self._now = now
        self._zone = settings.zone
        self._has_log = bool(settings.accounting_dir)
        self._gpu_key = settings.gpu_resource and f"resources_used.{settings.gpu_resource}"
        self._licenses = {f"Resource_List.{name}": name for name in settings.licenses}
        self.more_keys = [re.escape(key) for key in (self._gpu_key, *self._licenses) if key]

    def listed(self, job_id: str, job: Attributes, is_wanted: bool) -> Listed:
        listed = Listed(self.job(job_id, job) if is_wanted else None)
        if "array_index" in job and "stime" in job:
            listed.begun = intern(parent_of(job_id) or ""), _index(job_id)
        if listed.job and listed.job.started:
            listed.place = intern(job.get("Resource_List.place", ""))
            listed.chunks = job.get("exec_vnode", "")
        return listed

    def renew(self, listed: Listed, drifting: Attributes) -> bool:
        """Brings an active job up to date with what drifts; False if it has to be read anew."""
        if not (record := listed.job):
            return True
        if record.reason:
            reason, text = states.read_comment(drifting.get("comment", ""))
            if text != record.reason_text:
                if reason != states.read_comment(record.reason_text)[0]:
                    return False
                record = replace(record, reason_text=text)
        if record.state not in WAITING_STATES:
            record = replace(record)
            try:
                _read_use(record, drifting, self._now)
                self._read_gpu_use(plausible(record), drifting)
            except ValueError:
                return False
        listed.job = record
        return True

    def job(self, job_id: str, job: Attributes) -> Job:
        letter = job["job_state"]
        if letter in states.ENDED:
            job = states.without_leftovers(job)
        get = job.get
        record = Job(
            id=job_id,
            raw_id=job_id,
            user=intern(job["Job_Owner"].partition("@")[0]),
            account=_account(job),
            queue=values.queue_name(job["queue"]),
            state=states.ACTIVE.get(letter, "unknown"),
            name=get("Job_Name", ""),
            elapsed=0,
        )
        if "[" in job_id or "-" in job_id:
            record.array_id = intern(parent_of(job_id) or "")
        if "reserve_ID" in job and values.is_named_as_reservation(job["queue"]):
            record.queue, record.reservation = values.RESERVED_QUEUE, intern(job["queue"])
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
            if letter == "S":
                _suspended(record, job)
        if runs := get("run_count") or get("start_count"):
            is_a_run = record.started is not None or letter == "R"  # it may be starting
            if (earlier_runs := values.count(runs) - is_a_run) > 0:
                self._rerun(record, job, earlier_runs)
        resources.read_resources(record, job)
        record.whole_nodes = "excl" in get("Resource_List.place", "")
        if record.started:
            record.request_form = options.request_form(job)
        if self.more_keys:
            self._site_resources(record, job)
        return plausible(record)

    def _end(self, record: Job, job: Attributes) -> None:
        get = job.get
        # A restart of the server renews the `mtime` of an array, and so of its parent's copies.
        ended = get("history_timestamp") or get("comp_time") or get("obittime") or get("mtime")
        if not ended:
            raise ValueError("it has ended, but does not say when")
        record.ended = values.moment(ended, self._zone)
        if _is_copy_of_parent(record.id, job):
            record.state = "cancelled" if _was_cancelled_with_array(job) else "unknown"
            has_begun = "stime" in job  # then the rest is of other subjobs
            record.ending = (
                Ending(state_word=job["job_state"]) if has_begun else ending.read_ending(job)
            )
            return
        record.state, record.ending = states.outcome(job), ending.read_ending(job)
        if "stime" in job or "start_time" in job:
            stopped = get("obittime")  # the clean-up after it is no run time
            self._run(record, job, values.moment(stopped, self._zone) if stopped else record.ended)

    def _run(self, record: Job, job: Attributes, until: int) -> None:
        if started := job.get("stime") or job.get("start_time"):
            record.started = values.moment(started, self._zone)
        _read_use(record, job, until)

    def _rerun(self, record: Job, job: Attributes, earlier_runs: int) -> None:
        """`etime` is still that of the first run. `obittime` is the requeue, until a run ends."""
        requeued = job.get("obittime") if record.ended is None else None
        since = values.moment(requeued, self._zone) if requeued else None
        record.eligible = max(record.eligible, since) if record.eligible and since else None
        if record.eligible and record.started and record.eligible > record.started:
            record.eligible = None  # it is exiting
        is_wait_unknown = record.started is not None and record.eligible is None
        record.lost_runs = earlier_runs if is_wait_unknown or not self._has_log else 0

    def _site_resources(self, record: Job, job: Attributes) -> None:
        record.licenses = tuple(
            (name, seats)
            for key, name in self._licenses.items()
            if (seats := values.count(job.get(key, "0")))
        )
        self._read_gpu_use(record, job)

    def _read_gpu_use(self, record: Job, job: Attributes) -> None:
        record.gpu_used = None
        if self._gpu_key and record.gpus and record.elapsed:
            gpus = sum(count for _, count in record.gpus)
            busy = resources.busy_gpus(job.get(self._gpu_key, ""), gpus)
            record.gpu_used = None if busy is None else busy * record.elapsed


def _read_use(record: Job, job: Attributes, until: int) -> None:
    if walltime := job.get("resources_used.walltime"):
        record.elapsed = values.duration(walltime)
    else:
        record.elapsed = None if record.started is None else max(0, until - record.started)
    cput, memory = job.get("resources_used.cput"), job.get("resources_used.mem")
    record.cpu_used = float(values.duration(cput)) if cput else None
    record.memory_used = values.size(memory or "0") or None  # 0kb: it was never sampled
