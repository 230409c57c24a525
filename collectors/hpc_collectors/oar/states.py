"""Why a job waits and how it ended, in the words that all schedulers share."""

import re
from contextlib import suppress
from datetime import datetime, timezone

from hpc_collectors.oar.entry import Entry
from hpc_collectors.units import local_time

ACTIVE = {
    "Waiting": "pending",
    "toAckReservation": "pending",
    "Hold": "held",
    "toLaunch": "running",
    "Launching": "running",
    "Running": "running",
    "Suspended": "suspended",
    "Resuming": "suspended",
    "Finishing": "completing",
    "toError": "completing",
}
FINAL = ("Terminated", "Error")
STARTING = ("toLaunch", "Launching")

FIFO_MESSAGE = "FIFO scheduling OK"

_HOLDER = re.compile(r"User (\S+) launched oarhold")
_WALLTIME_KILL = re.compile(r"\(Elapsed\)|reached its walltime")  # up to 2.5.9, and later
_REASONS_IN_PROSE = (
    ("quota", "Limit"),
    ("dependency", "Dependency"),
    ("container", "Dependency"),
    ("enough", "Resources"),
    ("no resource", "Resources"),
)
# The events after which OAR ends the job and suspects its node.
_NODE_FAULTS = frozenset(
    (
        "BAD_HASHTABLE_DUMP",
        "CANNOT_CREATE_TMP_DIRECTORY",
        "CANNOT_WRITE_NODE_FILE",
        "CANNOT_WRITE_PID_FILE",
        "CPUSET_ERROR",
        "EXIT_VALUE_OAREXEC",
        "LAUNCHING_OAREXEC_TIMEOUT",
        "PING_CHECKER_NODE_SUSPECTED",
        "PROLOGUE_ERROR",
        "SSH_TRANSFER_TIMEOUT",
    )
)


def why_waiting(entry: Entry, prose: str) -> tuple[str, str]:
    """The reason and its text. `prose` is the message, unless that only sums up the job."""
    if entry.state == "Hold":
        holds = [event for event in entry.events if event.type.startswith("HOLD_")]
        holder = holds and _HOLDER.match(max(holds, key=lambda e: e.date).description or "")
        if holder and holder[1] != (entry.owner or entry.user):
            return "JobHeldAdmin", f"held by {holder[1]} until oarresume releases it"
        return "JobHeldUser", "held until oarresume releases it"
    if entry.reservation in ("Scheduled", "toSchedule"):
        start = entry.startTime or entry.start_time
        return "Reservation", f"reserved from {local_time(start)}" if start else prose
    if prose and prose != FIFO_MESSAGE:
        words = prose.lower()
        if "never run" in words:
            return "NeverRuns", prose
        return next((reason for word, reason in _REASONS_IN_PROSE if word in words), "Other"), prose
    if planned := entry.scheduledStart or entry.scheduled_start:
        if entry.types and _is_postponed_to(entry, planned):
            return "BeginTime", f"postponed to {local_time(planned)}"
        return "Resources", f"planned to start at {local_time(planned)}"
    return "Priority", prose


def _is_postponed_to(entry: Entry, planned: int) -> bool:
    """The date is in the server's zone, which is unknown: any offset that a zone has will do."""
    with suppress(ValueError):
        if date := entry.type_value("postpone"):
            in_utc = datetime.fromisoformat(date).replace(tzinfo=timezone.utc).timestamp()
            return abs(planned - in_utc) <= 14 * 3600 and not (planned - in_utc) % 900
    return False


def how_ended(entry: Entry, out_of_time: bool) -> str:
    if entry.state == "Terminated" and entry.exit_code == 0:
        return "completed"
    kinds = {event.type for event in entry.events}
    message = "" if (entry.message or "").startswith("R=") else entry.message or ""
    # OAR kills by a deletion request whatever the cause, so the causes come first.
    # A change of walltime is a WALLTIME event too.
    if any(
        event.type == "WALLTIME" and (out_of_time or _WALLTIME_KILL.search(event.description or ""))
        for event in entry.events
    ):
        return "timeout"
    if out_of_time and entry.state == "Error" and not kinds:  # OAR 3 lists no events
        return "timeout"
    if "BESTEFFORT_KILL" in kinds:
        return "preempted"
    if "FRAG_JOB_REQUEST" in kinds or "killed by Leon" in message:
        return "cancelled"
    if entry.state == "Terminated":
        return "failed" if entry.exit_code else "completed"
    if kinds & _NODE_FAULTS:
        return "node_fail"
    if "never run (deadline=" in message or "never run (expire=" in message:
        return "deadline"
    return "failed"
