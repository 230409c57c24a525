"""PBS's states, exit codes and comments in the words that all schedulers share."""

import re
from functools import lru_cache

from hpc_collectors.pbs import values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.records import Job

ACTIVE = {
    "Q": "pending",
    "W": "pending",
    "T": "pending",
    "H": "held",
    "R": "running",
    "S": "suspended",
    "U": "suspended",
    "E": "completing",
}
ENDED = ("F", "X", "C")
MOVED = "M"
DELETED_SUBSTATE = "91"
THROTTLED = "the array runs as many subjobs as its max_run_subjobs allows"


_DEPENDENCY_SUBSTATE = "22"
_STAGE_IN_FAILED_SUBSTATE = "37"
_PREEMPTED_SUBSTATE = "45"
_NODE_LOST = "-20"
_REQUEUED_EXITS = ("-3", "-11", "-12", "-14", "-15", "-16", "-18", "-22", "-30", _NODE_LOST)
_OF_LAST_RUN = ("stime", "exec_", "resources_used.", "Exit_status")
_SUBJOBS_UNDER_WAY = re.compile(r"(?:Running|Exiting):(\d{1,9})", re.ASCII)
_SUBJOBS_WAITING = re.compile(r"Queued:(\d{1,9})", re.ASCII)
_PBS_EXITS = {
    -4: "node_fail",
    -14: "node_fail",
    -20: "node_fail",
    -26: "out_of_memory",
    -27: "out_of_memory",
    -28: "timeout",
    -29: "timeout",
}
# Torque has no substate for a deleted job, which ends by SIGTERM or SIGKILL (256 + signal).
_TORQUE_EXITS = {
    -4: "node_fail",
    -10: "out_of_memory",
    -11: "timeout",
    -12: "timeout",
    265: "cancelled",
    271: "cancelled",
}
# The first match wins.
_COMMENTS = tuple(
    (reason, re.compile(pattern, re.IGNORECASE))
    for reason, pattern in (
        ("NeverRuns", r"^Can Never Run"),
        ("PartitionDown", r"Queue not (started|an execution)"),
        ("Limit", r"\blimit\b|amount of (queue|server) resource"),
        ("Priority", r"top job|strict (sorted|fifo) order|starving|fairshare|sort_formula"),
        ("Reservation", r"reservation|dedicated time|prime ?time"),
        ("Resources", r"Insufficient|resources|\bnodes?\b|placement set|preempt"),
    )
)
# What an earlier run, or the parent of a subjob, left behind.
_STALE_COMMENTS = ("Job run at", "Job started on", "Job Array Began", "Job was sent for")


def without_leftovers(job: Attributes) -> Attributes:
    """An ended job, less what PBS shows of it only after a restart has read its database again."""
    status = job.get("Exit_status")
    if job.get("substate") == DELETED_SUBSTATE and status in _REQUEUED_EXITS:
        # It was deleted while it waited to run again, and that is not one more run.
        return {key: text for key, text in job.items() if not key.startswith(_OF_LAST_RUN)}
    if status == _NODE_LOST:  # its last sample, from long before it was given up
        return {key: text for key, text in job.items() if not key.startswith("resources_used.")}
    if "exec_host" in job and not ("stime" in job or "start_time" in job or "comp_time" in job):
        return {key: text for key, text in job.items() if not key.startswith("exec_")}
    return job


def outcome(job: Attributes) -> str:
    """The final state of a job that has ended."""
    torque = job["job_state"] == "C"
    status = job.get("exit_status" if torque else "Exit_status")
    if job.get("substate") == DELETED_SUBSTATE:
        return "cancelled"
    if status is None:
        # A job whose dependency failed is dropped as "finished", without ever having run.
        ran = "stime" in job or "start_time" in job
        return ("unknown" if torque else "node_fail") if ran else "cancelled"
    code = int(status)
    state = (_TORQUE_EXITS if torque else _PBS_EXITS).get(code, "failed" if code else "completed")
    # Up to PBS 20, and on Torque, a kill at the limit has the exit status of any other signal.
    return "timeout" if state in ("failed", "cancelled") and _out_of_time(job) else state


def _out_of_time(job: Attributes) -> bool:
    for resource in ("walltime", "cput"):
        used, limit = job.get(f"resources_used.{resource}"), job.get(f"Resource_List.{resource}")
        if used and limit and values.duration(used) >= values.duration(limit) > 0:
            return True
    return False


def array_wait(parent: Attributes, listed_running: int) -> tuple[str, str, str] | None:
    """The state, reason and text of an array's unstarted subjobs, if the array holds them back.

    PBS prints each of them as Q, whatever the state of their parent.
    """
    letter = parent["job_state"]
    if letter in ENDED:
        return None
    if letter == "H" or (letter == "B" and parent.get("Hold_Types", "n") != "n"):
        return "held", *why_waiting(parent | {"job_state": "H"})
    if letter == "W":
        return "pending", *why_waiting(parent)
    counted = sum(map(int, _SUBJOBS_UNDER_WAY.findall(parent.get("array_state_count", ""))))
    most = throttle(parent)
    is_throttled = most is not None and max(counted, listed_running) >= most
    return ("pending", "Limit", THROTTLED) if is_throttled else None


def throttle(parent: Attributes) -> int | None:
    """The 3 of `qsub -J 1-8%3`."""
    text = parent.get("max_run_subjobs", "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def waiting_subjobs(parent: Attributes) -> int:
    return sum(map(int, _SUBJOBS_WAITING.findall(parent.get("array_state_count", ""))))


def why_waiting(job: Attributes) -> tuple[str, str]:
    """A reason from the bounded set, and PBS's comment."""
    reason, comment = read_comment(job.get("comment", ""))
    letter = job["job_state"]
    if letter == "W":
        failed = job.get("substate") == _STAGE_IN_FAILED_SUBSTATE
        return "StageInFailed" if failed else "BeginTime", comment
    if letter != "H":
        return reason, comment
    holds = job.get("Hold_Types", "")
    if "u" in holds:
        return "JobHeldUser", comment
    if "a" in holds:  # Torque's slot limit on an array
        return "Limit", comment
    substate = job.get("substate")
    dependent = substate == _DEPENDENCY_SUBSTATE if substate else "depend" in job
    return "Dependency" if dependent and "o" not in holds else "JobHeldAdmin", comment


def may_be_unrouted(job: Job) -> bool:
    """A job becomes eligible when it reaches a queue that runs jobs."""
    return job.reason == "None" and job.eligible is None


def may_wait_for_reservation(job: Job) -> bool:
    return job.reason == "Priority" and "reservation or top job" in job.reason_text


def why_suspended(job: Attributes) -> tuple[str, str]:
    reason = "Preempted" if job.get("substate") == _PREEMPTED_SUBSTATE else "Suspended"
    return reason, read_comment(job.get("comment", ""))[1]


@lru_cache(maxsize=1024)
def read_comment(comment: str) -> tuple[str, str]:
    """The reason that it gives, and its text unless that is out of date."""
    if not comment or comment.startswith(_STALE_COMMENTS):
        return "None", ""
    return next((reason for reason, words in _COMMENTS if words.search(comment)), "Other"), comment
