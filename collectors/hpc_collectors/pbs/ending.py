"""What the attributes of an ended job tell of its end."""

import re
from sys import intern

from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.records import Ending

# Read only where ended jobs are asked for: a long queue would pay for them.
KEYS = ("(?:Output|Error|Join)_Path", "Stageout_status", r"resources_used\.energy")

_SIGNALLED = 256
_FIRST_HOST_LOST = -20
_FINISHED_SUBSTATE = "92"
_JOULES_PER_KWH = 3_600_000
_STATUS = re.compile(r"-?\d{1,9}", re.ASCII)
_KWH = re.compile(r"\d{1,9}(?:\.\d+)?", re.ASCII)
_WHERE_IT_RAN = re.compile(r"^Job run at .*?\)(?: and |$)")
_DELETED_BY = re.compile(r"(?:terminated|deleted) by ([^@\s]+)")
_LONGEST_CAUSE = 200


def read_ending(job: Attributes) -> Ending:
    get = job.get
    cause = _WHERE_IT_RAN.sub("", get("comment", ""))[:_LONGEST_CAUSE]
    ending = Ending(state_word=intern(job["job_state"]))
    if cause not in ("finished", "failed", "Subjob finished", "Subjob failed"):
        ending.cause = cause
        ending.cancelled_by = match[1] if (match := _DELETED_BY.search(cause)) else ""
    if "depend" in job and "stime" not in job and get("substate") == _FINISHED_SUBSTATE:
        ending.cause = f"depend = {job['depend']}"[:_LONGEST_CAUSE]  # which can never be met
    if _STATUS.fullmatch(text := get("Exit_status") or get("exit_status", "")):
        if (status := int(text)) < 0:
            ending.failure_code = status
        elif status > _SIGNALLED:
            ending.signal = status - _SIGNALLED
        else:
            ending.exit_code, ending.signal = status, 0
        if status == _FIRST_HOST_LOST:
            ending.failed_node = get("exec_host", "").partition("/")[0]
    if not (ending.cause or ending.failure_code) and get("Stageout_status") == "0":
        ending.cause = "stage-out failed"
    if ("stime" in job or "start_time" in job) and "interactive" not in job:
        output, errors = _path(get("Output_Path", "")), _path(get("Error_Path", ""))
        joined = {"oe": output, "eo": errors}.get(get("Join_Path", ""))
        ending.output_path = joined or output
        ending.error_path = "" if joined or errors == output else errors
    if _KWH.fullmatch(energy := get("resources_used.energy", "")):
        ending.energy = round(float(energy) * _JOULES_PER_KWH) or None
    return ending


def _path(text: str) -> str:
    """Without the host to which PBS copies the file."""
    return text if text.startswith("/") else text.partition(":")[2]
