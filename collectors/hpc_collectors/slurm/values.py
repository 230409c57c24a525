"""Slurm's spellings of times, job ids, states and pending reasons."""

import re
from functools import lru_cache
from sys import intern

from hpc_collectors.task_ranges import TASK_RANGE, tasks_in
from hpc_collectors.units import parse_clock, parse_count

NO_VALUE = frozenset(
    ("", "N/A", "n/a", "None", "NONE", "Unknown", "(null)", "INVALID", "NOT_SET")
) | {"UNLIMITED", "Partition_Limit"}

ACTIVE_STATES = {
    "PENDING": "pending",
    "EXPEDITING": "pending",
    "REQUEUED": "pending",
    "REQUEUE_FED": "pending",
    "REQUEUE_HOLD": "pending",
    "RESV_DEL_HOLD": "pending",
    "SPECIAL_EXIT": "pending",
    "RUNNING": "running",
    "CONFIGURING": "running",
    "RESIZING": "running",
    "SIGNALING": "running",
    "SUSPENDED": "suspended",
    "STOPPED": "suspended",
    "COMPLETING": "completing",
    "STAGE_OUT": "completing",
}
FINAL_STATES = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "OUT_OF_MEMORY": "out_of_memory",
    "NODE_FAIL": "node_fail",
    "BOOT_FAIL": "boot_fail",
    "DEADLINE": "deadline",
    "PREEMPTED": "preempted",
    "REQUEUED": "requeued",
}
# Slurm may keep an eligible time for these, but it is not the cluster that holds them back.
NOT_ELIGIBLE = frozenset(
    ("JobHeldUser", "JobHeldAdmin", "JobHoldMaxRequeue", "BeginTime", "Dependency")
) | {"DependencyNeverSatisfied", "JobArrayTaskLimit", "JobLaunchFailure", "ReservationDeleted"}
# The reason of a held job whose own words are new to us.
HOLD_OF_STATE = {"RESV_DEL_HOLD": "ReservationDeleted", "SPECIAL_EXIT": "JobHeldUser"}

_REASON = re.compile(
    r"""(None|Prolog|Priority|Resources|Dependency(NeverSatisfied)?|BeginTime|Licenses|Cleaning
    |Partition(NodeLimit|TimeLimit|Down|Inactive|Config)|JobHeld(Admin|User)|JobHoldMaxRequeue
    |JobArrayTaskLimit|JobLaunchFailure|Reservation(Deleted|Invalid)?|ReqNodeNotAvail|NodeDown
    |SchedDefer|(Bad)?Constraints|SystemFailure|InactiveLimit|Invalid(Account|QOS)|FrontEndDown
    |AccountNotAllowed|AccountingPolicy|BurstBuffer(Resources|StageIn|Operation)|DeadLine
    |FedJobLock|MpiPortsBusy|NvidiaImexChannels|PowerNotAvail|PowerReserved
    |(Assoc|QOS|Max)[A-Za-z]{1,40})(?:$|[,:])""",
    re.VERBOSE,
)
# Patterns for how Slurm's sentences begin.
_SENTENCES = {
    "ReqNodeNotAvail, Reserved for maintenance": "ReservedForMaintenance",
    "Nodes required for job are DOWN": "ReqNodeNotAvail",
    "(launch|user env retrieval) failed requeued held": "JobLaunchFailure",
    "launch failure limit exceeded": "JobHoldMaxRequeue",
    "job requeued in (held|special exit) state": "JobHeldUser",
    "Reservation .* was deleted": "ReservationDeleted",
    "Reservation .* is invalid": "ReservationInvalid",
    "Job's account not permitted": "AccountNotAllowed",
    "Job's QOS not permitted": "QOSNotAllowed",
    # From 26.05, why the topology has no room.
    "Required nodes (lack available resources|do not fit topology)": "Resources",
    "(No suitable|Insufficient resources in|No available nodes in) topology": "Resources",
    "(Weight-based selection|Exceeded maximum node limit) .*topology": "Resources",
}
_JOINED_REASON = re.compile(r",[A-Z][A-Za-z]+$")


def parse_time(text: str) -> int | None:
    if text.isdecimal() and len(text) < 12:
        return int(text) or None
    if text in NO_VALUE:
        return None
    raise ValueError(f"{text!r} is not in epoch seconds; does SLURM_TIME_FORMAT reach the tool?")


@lru_cache(maxsize=4096)
def parse_limit(text: str) -> int | None:
    return None if text in NO_VALUE else int(parse_clock(text))


def parse_optional_count(text: str) -> int | None:
    return None if text in NO_VALUE else parse_count(text)


@lru_cache(maxsize=4096)
def parse_name(text: str) -> str:
    """An account, QOS or reservation, as one string that all of its jobs share."""
    return "" if text in ("(null)", "N/A") else text


@lru_cache(maxsize=1024)
def parse_queues(text: str) -> tuple[str, tuple[str, ...]]:
    """The first partition of `short,long`, and all of them if there are several."""
    queues = tuple(map(intern, dict.fromkeys(text.split(","))))
    return queues[0], queues if len(queues) > 1 else ()


def array_id(job_id: str) -> str:
    return intern(job_id.partition("_")[0]) if "_" in job_id else ""


def count_tasks(job_id: str) -> int:
    """How many tasks `17_[1,3,7-20:2%4]` stands for."""
    ranges = job_id.partition("[")[2].removesuffix("]").partition("%")[0]
    count = 0
    for part in ranges.split(","):
        match = TASK_RANGE.fullmatch(part)
        if not match:
            raise ValueError(f"cannot count the tasks of array {job_id[:80]!r}")
        count += len(tasks_in(match))
    return count


@lru_cache(maxsize=1024)
def parse_reason(text: str) -> str:
    """Slurm's own word where it has one. Its sentences name nodes, so they cannot be labels."""
    for sentence, word in _SENTENCES.items():
        if re.match(sentence, text):
            return word
    match = _REASON.match(text)
    return match[1] if match else "Other"


def joins_reasons(text: str) -> bool:
    """Whether squeue has merged tasks that wait for different reasons: `Priority,JobHeldUser`."""
    return bool(_JOINED_REASON.search(text))
