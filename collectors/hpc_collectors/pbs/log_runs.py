"""Makes runs of the accounting log's stories, by the same reader as qstat's jobs."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from hpc_collectors import limits
from hpc_collectors.pbs import log_records, states, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.jobs import JobReader, plausible
from hpc_collectors.pbs.log_day import End, Story, split_index
from hpc_collectors.records import Ending, Job, untyped_gpus
from hpc_collectors.task_ranges import TASK_RANGE, tasks_in

_ASSIGNED = re.compile(r" resource_assigned\.(ncpus|mem|ngpus)=(\S+)")
RERUN = re.compile(r" (?:run|start)_count=(?![01]\b)")
_REQUESTOR = re.compile(r"requestor=(\S+)")
_LOST_NODE = re.compile(r"execution node (\S+) down")
_TASKS = re.compile(r" tasks=(\d+)(\S*)")
_TASK_AMOUNT = re.compile(r":(lprocs|memory|gpus)=(\w+)")
_INDICES = re.compile(TASK_RANGE.pattern + r"(?:%\d+)?", re.ASCII)
_FIRST_HOST_LOST = "-20"
_OF_A_START = ("start", "exec_")
_OF_A_RUN = (*_OF_A_START, "Exit_status", "resources_used.", "run_count")


def lacks_beginning(end: End) -> bool:
    """Whether earlier files may hold more that matters."""
    kinds = "".join([kind for kind, _ in end.story[:-1]])
    if "Q" in kinds or "R" in kinds:
        return False
    kind, text = end.story[-1]
    if kind == "E" and " exec_vnode=" not in text and not RERUN.search(text):
        return False  # Torque's S adds nothing
    return "S" not in kinds or (kinds.count("S") < 2 and bool(RERUN.search(text)))


def has_own_start(end: End) -> bool:
    """Whether a subjob's story does without its array's: it has run, or is Torque's."""
    return "[]" not in end.job_id and any(kind in "QSR" for kind, _ in end.story[:-1])


def array_of(end: End) -> str | None:
    """The array whose story is needed too: only that tells of subjobs that never started."""
    is_deleted = end.story[-1][0] in "DA"
    return split_index(end.job_id)[1] if is_deleted and "[" in end.job_id else None


class Array:
    """What an array's whole story says of its subjobs."""

    def __init__(self, story: Story) -> None:
        self.queued = [entry for entry in story if entry[0] == "Q"][-1:]
        self.started = {index for kind, index in story if kind == "s"}
        self._story = story

    def waiting(self) -> Iterator[str]:
        """Those that went with the array: not running or ended, nor deleted one by one."""
        last = {index: kind for kind, index in self._story if kind.islower()}
        job = log_records.fields(self.queued[0][1]) if self.queued else None
        for part in filter(None, (job or {}).get("array_indices", "").split(",")):
            if not (match := _INDICES.fullmatch(part)):
                raise ValueError(f"{part!r} is not a range of subjobs")
            indices = tasks_in(match)
            if len(indices) > limits.MAX_RECORDS:
                raise ValueError("it has implausibly many subjobs")
            yield from (index for index in map(str, indices) if last.get(index, "r") == "r")


def runs_of(end: End, array: Array | None, reader: JobReader) -> list[Job]:
    """A run; or a job, or many subjobs, that ended while waiting; or nothing. Raises ValueError."""
    *before, (kind, text) = end.story
    if kind in "ER":
        return _ran(end, before, reader)
    if array:
        index = split_index(end.job_id)[0]
        if not index:
            before = [*array.queued, *(entry for entry in before if entry[0] in "DA")]
        elif index not in array.started:
            before = [*array.queued, *before]
    described = [entry for entry in before if entry[0] in "QSR"]
    if lost := _LOST_NODE.search(text):
        if not described or described[-1][0] != "S":
            raise ValueError("it lost its node, and the log does not have its start")
        return _ran(end, before, reader, lost_node=lost[1])
    # A running job gets an E, and a second qdel changes nothing.
    if not described or before[-1][0] not in "QR":
        return []
    if not (job := log_records.fields(described[-1][1])):
        return []  # Torque does not say whose it was
    job = {key: text for key, text in job.items() if not key.startswith(_OF_A_RUN)}
    record = _record(end, job | _deletion(kind, text), reader)
    if "[]" not in end.job_id or not array:
        return [record]
    ids = (end.job_id.replace("[]", f"[{index}]") for index in array.waiting())
    return [replace(record, id=each, raw_id=each, array_id=end.job_id) for each in ids]


def _ran(end: End, before: Story, reader: JobReader, lost_node: str = "") -> list[Job]:
    kind, text = end.story[-1]
    latest = dict(before)
    started = latest.get("S", "")
    if not (job := log_records.fields(text)):
        # Torque's R and a lost node's D say only that the run is over.
        if kind == "E" or not (job := log_records.fields(started)):
            if kind == "R" and not started:  # it follows a whole one, or the log begins here
                return []
            raise ValueError("its record is not whole")
    elif "end" not in job:
        raise ValueError("its record does not say when it ended")
    if job.get("start", "0") == "0":  # Torque writes an E for some jobs that never ran
        job = {key: text for key, text in job.items() if not key.startswith(_OF_A_START)}
    runs = values.count(job.pop("run_count", "") or job.pop("start_count", "1"))
    status = job.pop("Exit_status", "") if kind == "R" else job.get("Exit_status", "")
    if lost_node:
        job["Exit_status"], job["comment"] = _FIRST_HOST_LOST, text
    elif kind == "E" and ("D" in latest or "A" in latest) and not status.startswith("-"):
        job |= _deletion(*next(entry for entry in before if entry[0] in "DA"))
    record = _record(end, job, reader, text if "end" in job else started)
    if kind == "R":
        # Any other status is left over from before, as after a lost node.
        code = -values.count(status[1:]) if status.startswith("-") else None
        record.state, record.ending = "requeued", Ending(state_word="R", failure_code=code)
    elif lost_node and record.ending:
        record.ending.failed_node = lost_node
    # `etime` stays that of the first run.
    if record.started and (requeued := log_records.end_of(latest.get("R", ""))):
        record.eligible = min(record.started, max(requeued, record.eligible or 0))
    elif "R" in latest or (runs > 1 and "Q" not in latest):
        record.eligible = None
        record.lost_runs = max(1, runs - 1)
    if "exec_vnode" in job:
        _hold_as_assigned(record, job, started)
    return [record]


def _deletion(kind: str, text: str) -> Attributes:
    """As qstat would show it."""
    by = _REQUESTOR.match(text)
    comment = f"terminated by {by[1]}" if by else text
    return {"substate": states.DELETED_SUBSTATE, "comment": comment}


def _record(end: End, job: Attributes, reader: JobReader, text: str = "") -> Job:
    """Gives the fields the names that qstat has for them."""
    job["Job_Owner"], job["Job_Name"] = job["user"], job["jobname"]
    job["Account_Name"], job["history_timestamp"] = job["account"], str(end.moment)
    job["array_index"] = ""  # it is no copy of its parent
    if "resvID" in job:
        job["reserve_ID"] = job["resvID"]
    if job["etime"] == "0":  # not yet eligible
        del job["etime"]
    is_torque = not (job["project"] or "exec_vnode" in job or "Resource_List.select" in job)
    job["job_state"] = "C" if is_torque else "F"
    if "start" in job:
        job["start_time" if is_torque else "stime"] = job["start"]
    if is_torque:
        if "Exit_status" in job:
            job["exit_status"] = job["Exit_status"]
        if "Resource_Request_2.0" in job:
            _name_tasks(job, text.rpartition(" Resource_Request_2.0=")[2])
    return reader.job(end.job_id, job)


def _name_tasks(job: Attributes, request: str) -> None:
    """Torque's `-L tasks=2:lprocs=8:memory=4GB`."""
    for group, (count, amounts) in enumerate(_TASKS.findall(request)):
        job[f"req_information.task_count.{group}"] = count
        for name, amount in _TASK_AMOUNT.findall(amounts):
            job[f"req_information.{name}.{group}"] = amount


def _hold_as_assigned(record: Job, job: Attributes, started: str) -> None:
    """A job that has vnodes to itself holds all of them, which only its S record says."""
    held = dict(_ASSIGNED.findall(log_records.assigned(started)))
    cpus, gpus = values.count(held.get("ncpus", "0")), values.count(held.get("ngpus", "0"))
    place = job.get("Resource_List.place", "")
    if cpus > (record.cpus or 0) or "excl" in place:
        record.cpus = max(cpus, record.cpus or 0) or record.cpus
        record.memory = max(values.size(held.get("mem", "0")), record.memory or 0) or record.memory
        # The vnodes into which a host is split are named as in n1[0].
        record.whole_nodes = "exclhost" in place or "[" not in job["exec_vnode"]
        record.whole_vnodes = not record.whole_nodes
    if gpus > sum(count for _, count in record.gpus):
        record.gpus, record.gpu_used = untyped_gpus(gpus), None
    plausible(record)
