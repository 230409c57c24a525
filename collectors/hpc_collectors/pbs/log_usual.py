"""A short cut for the usual run: a first one, which nobody deleted, with nothing odd in its record.

Few requests make up most of a site's jobs. So such a run is a copy of an earlier one that asked
for and held the same, with its own owner, times and use.
"""

import re
from functools import lru_cache
from sys import intern

from msgspec.structs import replace

from hpc_collectors.pbs import ending, log_records, log_runs, states, values
from hpc_collectors.pbs.jobs import JOB_ID, JobReader, parent_of
from hpc_collectors.pbs.log_day import End, Story
from hpc_collectors.pbs.settings import PbsSettings
from hpc_collectors.records import Ending, Job

_FRONT = re.compile(
    r'user=([^ ]+) group=[^=]*((?: account=(?:"[^"]*"|[^ "]*))?(?: project=[^ "]*)?)'
    r" jobname=([^ ]*) queue=([^ ]+) ctime=([1-7]\d{9}) qtime=\d+ etime=([1-7]\d{9})"
    r"(?: start_count=1)? start=([1-7]\d{9})(?: depend=[^ ]*)?( owner=)?(?(8)[^ ]*)"
    r" exec_host=([^ ]+)(?(8)| exec_vnode=([^ ]+))( Resource_.*)",
    re.ASCII | re.DOTALL,
)
_BACK = re.compile(
    r"\d+(?: total_execution_slots=(\d+) unique_node_count=\d+)?(?: alt_id=[^ ]*)?"
    r" end=([1-7]\d{9}) Exit_status=(\d{1,9})"
    r"(?=.*\.cput=([\d:]{1,14})\b)(?=.*\.mem=(\d{1,15})kb).*\.walltime=([\d:]{1,14})\b",
    re.ASCII | re.DOTALL,
)
_MOST_KEPT = 8000
_number = lru_cache(maxsize=1024)(int)  # `int` takes twice as long


class UsualRuns:
    def __init__(self, settings: PbsSettings) -> None:
        self.reader = JobReader(settings, 0)
        self._gpu_use = settings.gpu_resource and f".{settings.gpu_resource}="
        self._alike: dict[tuple[str, str, object], Job] = {}

    def run_of(self, job_id: str, before: Story, text: str) -> Job | None:
        """Of an E record, after a story with its S. None unless it is the usual kind."""
        if not (0 < len(before) < 3 and before[-1][0] == "S" and before[0][0] in "QS"):
            return None
        head, _, tail = text.rpartition(" session=")
        if not ((front := _FRONT.match(head)) and (back := _BACK.match(tail))):
            return None
        user, charged, name, queue, ctime, etime, start, torque, hosts, vnodes, request = (
            front.groups()
        )
        slots, end, status, cput, memory, walltime = back.groups()
        if (
            text.find(" jobname=", front.end(3)) > 0
            or (not tail.endswith(" run_count=1") and log_runs.RERUN.search(tail))
            or (".energy=" in tail or (self._gpu_use and self._gpu_use in tail))
            or (status != "0" and ".cput=" in request)
            or not (JOB_ID.fullmatch(job_id) and (slots or vnodes))
        ):
            return None
        held = log_records.assigned(before[-1][1])
        try:
            if not (alike := self._alike.get(key := (request, held, slots or "[" in vnodes))):
                story = [*before, ("E", text)]
                (job,) = log_runs.runs_of(End(job_id, story, int(end)), None, self.reader)
                if len(self._alike) >= _MOST_KEPT:
                    self._alike.clear()
                self._alike[key] = replace(job)
                return job
            elapsed, cpu_used = _seconds(walltime), _seconds(cput)
        except ValueError:
            return None
        job = replace(alike)  # a copy and assignments take half as long as keywords
        job.id = job.raw_id = job_id
        job.array_id = intern(parent_of(job_id) or "") if "[" in job_id or "-" in job_id else ""
        account, project = log_records.charged_to(charged)
        job.user, job.account, job.name = user, project or account, name
        job.queue = values.queue_name(queue)
        job.state, job.ending = _outcome(status, torque, 0 < (alike.time_limit or 0) <= elapsed)
        job.submitted, job.started, job.ended = int(ctime), int(start), int(end)
        job.eligible = job.submitted if etime == ctime else int(etime)
        if "+" in hosts:
            job.hosts = tuple({intern(chunk.partition("/")[0]): None for chunk in hosts.split("+")})
        else:
            job.hosts = (hosts.partition("/")[0],)
        job.nodes, job.elapsed = len(job.hosts), elapsed
        job.cpu_used, job.memory_used = float(cpu_used), int(memory) << 10 or None
        return job


def _seconds(text: str) -> int:
    if ":" not in text:
        return int(text)
    hours, minutes, seconds = text.split(":")
    return _number(hours) * 3600 + _number(minutes) * 60 + _number(seconds)


@lru_cache(maxsize=512)
def _outcome(status: str, torque: str | None, is_out_of_time: bool) -> tuple[str, Ending]:
    job = {"job_state": "C" if torque else "F", "Exit_status": status, "exit_status": status}
    job |= {"Resource_List.walltime": "1", "resources_used.walltime": str(int(is_out_of_time))}
    return states.outcome(job), ending.read_ending(job)
