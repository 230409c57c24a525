"""What an ended job's entry tells of its end."""

import posixpath
import re
from sys import intern

from hpc_collectors.oar.entry import Entry
from hpc_collectors.records import Ending, Job

_ROUTINE_EVENTS = frozenset(("SWITCH_INTO_TERMINATE_STATE", "SEND_KILL_JOB"))
_DELETED_BY = re.compile(r"User (\S+) requested to frag")
_SUSPECTED = re.compile(
    r"(?:suspects nodes for the job \d+ :|is in Error and the node|hashtable transfer on) (\S+)"
)


def read_ending(entry: Entry, job: Job) -> Ending:
    ending = Ending(state_word=intern(entry.state))
    if (status := entry.exit_code) is not None and 0 <= status <= 0xFFFF:  # as wait(2) gives it
        ending.signal = status & 0x7F
        ending.exit_code = None if ending.signal else status >> 8
    events = [event for event in entry.events if event.type not in _ROUTINE_EVENTS]
    ending.cause = " ".join(dict.fromkeys(event.type for event in events))
    for text in filter(None, (event.description for event in events)):
        # OAR's own kills are deletion requests too.
        if job.state == "cancelled" and (match := _DELETED_BY.match(text)):
            ending.cancelled_by = match[1]
        elif match := _SUSPECTED.search(text):
            ending.failed_node = match[1]
    if job.started and not job.interactive:
        directory = entry.launchingDirectory or entry.launching_directory or ""
        output, errors = (
            posixpath.join(directory, str(name).replace("%jobid%", job.id)) if name else ""
            for name in (entry.stdout_file, entry.stderr_file)
        )
        ending.output_path, ending.error_path = output, "" if errors == output else errors
    return ending
