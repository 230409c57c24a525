"""Prints a World as the commands of OpenPBS do."""

import calendar
import re
import time
from collections.abc import Iterable, Iterator, Sequence

from hpc_collectors.errors import CollectionError
from hpc_collectors.pbs.values import clock_text
from hpc_collectors.records import Job, Node
from hpc_collectors.tools import Command
from hpc_exporter.demo.tools import SimulatedTools
from hpc_exporter.demo.world import HISTORY_SECONDS, QUEUES, SEATS_PER_NODE

CLOSED_QUEUE = "retired"

_VERSION = "23.06.06"
_DAY = 86400
_JOB_ID = re.compile(r"(\d+)(?:\[(\d*)\])?(?:\..+)?")
_ESCAPES = {code: f"^{chr(code + 64)}" for code in range(32)} | {9: "\t", 10: "\\n", 12: "\\f"}
# job_state, substate, Hold_Types and comment, by the reason for waiting
_WAITING = {
    "Priority": ("Q", 10, "n", "Not Running: Job would conflict with reservation or top job"),
    "Resources": ("Q", 10, "n", "Not Running: Insufficient amount of resource: ncpus"),
    "JobHeldUser": ("H", 20, "u", ""),
    "Dependency": ("H", 22, "s", ""),
}
# substate and Exit_status
_OUTCOMES = {
    "completed": (92, 0),
    "failed": (93, 1),
    "cancelled": (91, 271),
    "timeout": (93, -29),
    "out_of_memory": (93, -27),
    "node_fail": (93, -20),
}
_NODE_STATES = {"allocated": "job-busy", "down": "state-unknown,down", "drained": "offline"}


class SimulatedPbs(SimulatedTools):
    _required: Job  # the job that the dependent ones wait for

    def answer(self, command: Command, now: int) -> Iterable[str]:
        args = list(command.args)
        if command.tool == "pbsnodes":
            return map(_node, self.world.nodes(now))
        if command.tool == "qselect":
            return self._select(args, now)
        if command.tool == "pbs_rstat":
            return self._reservations(now)
        if command.tool != "qstat":
            raise CollectionError(f"{command.tool} is not simulated")
        if args == ["--version"]:
            return [f"pbs_version = {_VERSION}\n"]
        if args == ["-Bf"]:
            half = len(self.world.hosts) * SEATS_PER_NODE * self.world.seat_cpus // 2
            return [
                f"Server: {self.name}\n    server_state = Active\n    scheduling = True\n"
                f"    query_other_jobs = True\n    max_run_res.ncpus = [u:PBS_GENERIC={half}]\n"
                f"    pbs_version = {_VERSION}\n    job_history_enable = True\n"
                f"    job_history_duration = {clock_text(HISTORY_SECONDS)}\n\n"
            ]
        if args == ["-Qf"]:
            return self._queues()
        self._required = next(self.world.active(now))
        if ids := [arg for arg in args if not arg.startswith("-")]:
            return self._named(ids, "-t" in args, now)
        return (text for job in self.world.active(now) for text in self._records(job))

    def _queues(self) -> Iterator[str]:
        for queue in QUEUES:
            seats = sum(SEATS_PER_NODE for host in self.world.hosts if host.queue == queue)
            yield (
                f"Queue: {queue}\n    queue_type = Execution\n    hasnodes = True\n"
                f"    max_run = [o:PBS_ALL={seats}]\n    enabled = True\n    started = True\n\n"
            )
        yield (
            f"Queue: {CLOSED_QUEUE}\n    queue_type = Execution\n"
            "    enabled = False\n    started = False\n\n"
        )

    def _reservations(self, now: int) -> Iterator[str]:
        """A course on one node tomorrow, and maintenance of all nodes in three days."""
        midnight, cpus = now - now % _DAY, SEATS_PER_NODE * self.world.seat_cpus
        for name, day, hosts in (("R7", 1, self.world.hosts[:1]), ("M8", 3, self.world.hosts)):
            start = midnight + day * _DAY + 8 * 3600
            nodes = "+".join(f"({host.name}:ncpus={cpus})" for host in hosts)
            yield (
                f"Resv ID: {name}.{self.name}\nReserve_Name = NULL\nReserve_Owner = root@login1\n"
                "reserve_state = RESV_CONFIRMED\nreserve_substate = 2\n"
                f"reserve_start = {_date(start)}\nreserve_end = {_date(start + 4 * 3600)}\n"
                f"reserve_duration = 14400\nqueue = {name}\n"
                f"Resource_List.ncpus = {cpus * len(hosts)}\nresv_nodes = {nodes}\n\n"
            )

    def _select(self, args: Sequence[str], now: int) -> Iterator[str]:
        if "R" in args:
            yield from (f"{job.id}.{self.name}\n" for job in self.world.active(now) if job.started)
            return
        times = {
            arg[:7]: calendar.timegm(time.strptime(arg[7:], "%Y%m%d%H%M.%S"))
            for arg in args
            if arg.startswith("-t")
        }
        if "-tm.ge." not in times:  # a question about the oldest jobs
            yield f"{self.world.oldest(now).raw_id}.{self.name}\n"
            return
        for job in self.world.between(times["-tm.ge."], times["-tc.le."], now):
            if job.ended and job.ended >= times["-tm.ge."]:
                yield from (f"{job.raw_id}{index}.{self.name}\n" for index in _indices(job))

    def _named(self, ids: Sequence[str], subjobs: bool, now: int) -> Iterator[str]:
        """An unknown id prints nothing, and its exit code is one that the caller accepts."""
        for job_id in ids:
            match = _JOB_ID.fullmatch(job_id)
            job = self.world.find(int(match[1]), now) if match else None
            if match and job:
                index = "" if match[2] is None else f"[{match[2]}]"
                if index in _indices(job):
                    yield self._record(job, index)
                elif index == "[]" and job.count > 1:
                    yield from self._records(job) if subjobs else [self._record(job, index)]

    def _records(self, job: Job) -> Iterator[str]:
        if job.count > 1:
            yield self._record(job, "[]")
        for index in _indices(job):
            yield self._record(job, index)

    def _record(self, job: Job, index: str) -> str:
        assert job.submitted and job.memory and job.time_limit
        server, home = self.name, f"/home/{job.user}"
        name = job.name.translate(_ESCAPES)
        submitted = _date(job.submitted)
        suffix = f"{job.raw_id}.^array_index^" if index else job.raw_id
        gpus = sum(count for _, count in job.gpus)
        select = f"ncpus={job.cpus}:mem={job.memory >> 20}mb" + (f":ngpus={gpus}" if gpus else "")
        letter, substate, holds, comment = _WAITING.get(job.reason, ("R", 42, "n", ""))
        used = placed = started = end = ""
        if job.started:
            host, seat = self.world.seat_of(job)
            used = (
                f"    resources_used.cput = {clock_text(int(job.cpu_used or 0))}\n"
                f"    resources_used.mem = {(job.memory_used or 0) >> 10}kb\n"
                f"    resources_used.ncpus = {job.cpus}\n"
                f"    resources_used.walltime = {clock_text(job.elapsed or 0)}\n"
            )
            placed = (
                f"    exec_host = {host.name}/{seat}*{job.cpus}\n"
                f"    exec_vnode = ({host.name}:{select})\n"
            )
            started = f"    stime = {_date(job.started)}\n"
            comment = f"Job run at {_date(job.started)[:16]} on ({host.name}:{select})"
        if job.ended:
            letter, (substate, status) = "F", _OUTCOMES[job.state]
            end = f"    Exit_status = {status}\n" if job.started else ""
        if job.reason == "Dependency":
            placed = f"    depend = afterany:{self._required.id}.{server}@{server}\n"
        project = ""
        if index in ("", "[]"):  # a subjob that never ran is a partial copy of its parent
            end += f"    history_timestamp = {job.ended}\n" if job.ended else ""
            if job.reason == "Resources":
                end += f"    estimated.start_time = {_date(job.submitted + job.time_limit)}\n"
            project = f"    project = {job.account}\n    Submit_Host = login1\n"
        return (
            f"Job Id: {job.raw_id}{index}.{server}\n    Job_Name = {name}\n"
            f"    Job_Owner = {job.user}@login1\n{used}    job_state = {letter}\n"
            f"    queue = {job.queue}\n    server = {server}\n    Checkpoint = u\n"
            f"    ctime = {submitted}\n    Error_Path = login1:{home}/{name}.e{suffix}\n{placed}"
            f"    Hold_Types = {holds}\n    Join_Path = n\n    Keep_Files = n\n"
            f"    Mail_Points = a\n    mtime = {_date(job.ended or job.started or job.submitted)}\n"
            f"    Output_Path = login1:{home}/{name}.o{suffix}\n    Priority = 0\n"
            f"    qtime = {submitted}\n    Rerunable = True\n"
            f"    Resource_List.mem = {job.memory >> 20}mb\n    Resource_List.ncpus = {job.cpus}\n"
            + (f"    Resource_List.ngpus = {gpus}\n" if gpus else "")
            + f"    Resource_List.nodect = {job.nodes}\n    Resource_List.place = free\n"
            f"    Resource_List.select = 1:{select}\n"
            f"    Resource_List.walltime = {clock_text(job.time_limit)}\n{started}"
            f"    substate = {substate}\n"
            f"    Variable_List = PBS_O_HOME={home},PBS_O_LANG=C.UTF-8,PBS_O_LOGNAME={job.user},"
            f"PBS_O_PATH=/opt/pbs/bin:/usr/bin:/bin,PBS_O_SHELL=/bin/bash,PBS_O_WORKDIR={home},"
            f"PBS_O_SYSTEM=Linux,PBS_O_QUEUE={job.queue},PBS_O_HOST=login1\n"
            + (f"    comment = {comment}\n" if comment else "")
            + (f"    etime = {_date(job.eligible)}\n" if job.eligible else "")
            + f"{end}    Submit_arguments = -N {name} -l select=1:{select} job.sh\n"
            f"{project}\n"
        )


def _indices(job: Job) -> list[str]:
    return [f"[{number + 1}]" for number in range(job.count)] if job.count > 1 else [""]


def _node(node: Node) -> str:
    assert node.cpus and node.memory
    amounts = [("mem", node.memory, 10, "kb"), ("ncpus", node.cpus, 0, "")]
    amounts += [("ngpus", gpus, 0, "") for _, gpus in node.gpus]
    lines = [
        f"Mom = {node.name}",
        "Port = 15002",
        f"pbs_version = {_VERSION}",
        "ntype = PBS",
        f"state = {_NODE_STATES.get(node.state, 'free')}",
        "resources_available.arch = linux",
        f"resources_available.host = {node.name}",
        *(f"resources_available.{k} = {sum(c) >> shift}{unit}" for k, c, shift, unit in amounts),
        f"resources_available.vnode = {node.name}",
        *(f"resources_assigned.{k} = {c[0] >> shift}{unit}" for k, c, shift, unit in amounts),
        f"queue = {node.queues[0]}",
        *([f"comment = {node.reason}"] if node.reason else []),
        "resv_enable = True",
        "sharing = default_shared",
    ]
    return "\n     ".join([node.name, *lines]) + "\n\n"


def _date(moment: int) -> str:
    return time.asctime(time.gmtime(moment))
