"""Parses `qstat -j IDS -xml`, for the few facts that the listing lacks.

That output holds each job's environment. It is passed over as it streams, and never quoted.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from hpc_collectors import streams
from hpc_collectors.errors import Unreadable
from hpc_collectors.gridengine import markup, values
from hpc_collectors.gridengine.client import Client

_WANTED = re.compile(
    rb"<(JB_job_number|JB_owner|JB_ar|JB_type|JB_submission_time|JB_execution_time"
    rb"|JAT_task_number|UA_name|UA_value|QIM_message|MES_message)>([^<]*)"
    rb"|<(/?JAT_scaled_usage_list|SME_global_message_list|/detailed_job_info|/unknown_jobs)>"
)
_JOBS_PER_CALL = 200
_SESSION_TYPES = 0x1E  # the bits of JB_type for qsh, qlogin, and qrsh with and without a command


@dataclass
class Details:
    owner: str = ""
    submitted: int | None = None
    not_before: int | None = None
    reservation: str = ""
    interactive: bool = False
    # By task number, which is 1 for a job that is no array; then by Grid Engine's name for it.
    usage: dict[str, dict[str, float]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    # The scheduler's words are printed once after all jobs, so they are good for one job only.
    messages: list[str] = field(default_factory=list)
    general_messages: list[str] = field(default_factory=list)


def read_details(client: Client, numbers: Iterable[str]) -> dict[str, Details]:
    """By job number; a job that has gone is left out."""
    wanted = list(dict.fromkeys(numbers))
    found: dict[str, Details] = {}
    for first in range(0, len(wanted), _JOBS_PER_CALL):
        ids = ",".join(wanted[first : first + _JOBS_PER_CALL])
        found |= client.run("qstat", ["-xml", "-j", ids], parse_details)
    return found


def parse_details(chunks: Iterable[bytes]) -> dict[str, Details]:
    found: dict[str, Details] = {}
    job, section, task, measure = Details(), "", "", ""
    is_whole = False
    for block in streams.blocks(chunks, b"</element>"):
        for match in _WANTED.finditer(block):
            if match[3]:
                section = match[3].decode()
                is_whole = section in ("/detailed_job_info", "/unknown_jobs")
                continue
            tag, text = match[1].decode(), markup.unescape(streams.decode(match[2]))
            if tag == "JB_job_number":
                job = found[text] = Details()
            elif tag == "JAT_task_number":
                task = text
            elif tag == "UA_name":
                measure = text
            elif tag == "UA_value":
                if section == "JAT_scaled_usage_list" and (value := values.finite(text)):
                    job.usage.setdefault(task, {})[measure] = value
            elif tag == "MES_message" and section == "SME_global_message_list":
                job.general_messages.append(text)
            else:
                _note(job, tag, text)
    if not is_whole:
        raise Unreadable("-j gave no whole document of Grid Engine's")
    return found


def _note(job: Details, tag: str, text: str) -> None:
    if tag == "JB_owner":
        job.owner = text
    elif tag == "JB_ar":
        job.reservation = "" if text == "0" else text
    elif tag == "JB_type":
        job.interactive = text.isdecimal() and bool(int(text) & _SESSION_TYPES)
    elif tag == "QIM_message":
        job.errors.append(text)
    elif tag == "MES_message":
        job.messages.append(text)
    else:
        with suppress(ValueError):
            if tag == "JB_submission_time":
                job.submitted = values.epoch_in(text) or None
            else:
                job.not_before = values.epoch_in(text) or None
