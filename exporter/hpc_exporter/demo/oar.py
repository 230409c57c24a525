"""What oarstat and oarnodes of OAR 2.5.9 print for a simulated cluster."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import msgspec

from hpc_collectors.errors import CommandFailed
from hpc_collectors.records import Job
from hpc_collectors.tools import Command
from hpc_exporter.demo.tools import SimulatedTools
from hpc_exporter.demo.world import SEATS_PER_NODE, Host

Members = Iterable[tuple[int, dict[str, Any]]]

_TASK_STEP = 10**12  # OAR gives each task of an array an id of its own
_EXIT_CODES = {"completed": 0, "failed": 1 << 8, "out_of_memory": 137 << 8}
_FOREVER = 2147483647
_PROPERTIES = "(desktop_computing = 'NO') AND drain='NO'"


class SimulatedOar(SimulatedTools):
    seat_cpus = 2  # oarnodes prints a record for every core

    def answer(self, command: Command, now: int) -> Iterable[str]:
        match command.tool, *command.args:
            case "oarstat", "--version":
                return ["OAR version : 2.5.9 (Canicule)\n"]
            case "oarnodes", "--json":
                return _pretty(self._resources(now))
            case "oarnodes", "--sql", _, "--json":
                down = self._suspicions(now)
                return _pretty(pair for pair in self._resources(now) if pair[1]["host"] in down)
            case "oarnodes", "--events", *_:
                return ["{}\n"]
            case "oarstat", "--gantt", _, "--json":
                return _pretty([("dead_resources", self._state_log(now))])
            case "oarstat", "-f", "--json":
                return _pretty(self._entries(self.world.active(now)))
            case "oarstat", "-f", "-j", *others, "--json":
                return _pretty(self._named([int(word) for word in others[::2]], now))
            case "oarstat", "-f", "--sql", str(where), "--json":
                if (jobs := self._selected(where, now)) is not None:
                    return _pretty(self._entries(jobs))
        problem = f"the demo cannot answer {' '.join(command.args)}"
        raise CommandFailed(f"{command.tool}: {problem}", 1, problem)

    def _named(self, numbers: list[int], now: int) -> Members:
        for number in numbers:
            job = self.world.find(number % _TASK_STEP, now)
            yield from (pair for pair in self._entries([job] if job else []) if pair[0] == number)

    def _selected(self, where: str, now: int) -> Iterable[Job] | None:
        if span := re.search(r"stop_time BETWEEN (-?\d+) AND (\d+)", where):
            return self.world.ended(int(span[1]), int(span[2]), now)
        if since := re.search(r"stop_time >= (\d+)", where):
            ended = self.world.ended(int(since[1]), now, now, only_started=True)
            return (job for job in ended if job.started and job.started < int(since[1]))
        if "min(stop_time)" in where:
            return [self.world.oldest(now)]
        if "reservation = 'Scheduled'" in where:
            return filter(is_reservation, self.world.active(now))
        return [] if "notActive" in where else None  # no queue is stopped

    def _suspicions(self, now: int) -> dict[str, list[tuple[int, int, str]]]:
        found = defaultdict(list)
        for out in self.world.outages(now):
            if out.state == "down":
                found[out.node].append((out.start, out.end or 0, "Suspected"))
        return found

    def _state_log(self, now: int) -> dict[str, Any]:
        of_node = self._suspicions(now)
        return {
            str(core): of_node[host.name]
            for host in self.world.hosts
            if host.name in of_node
            for seat in range(SEATS_PER_NODE)
            for core in self._cores(host, seat)
        }

    @cached_property
    def _host_numbers(self) -> dict[str, int]:
        return {host.name: number for number, host in enumerate(self.world.hosts)}

    def _cores(self, host: Host, seat: int) -> range:
        """The resource ids of a seat."""
        size = self.world.seat_cpus
        first = (self._host_numbers[host.name] * SEATS_PER_NODE + seat) * size + 1
        return range(first, first + size)

    def _assigned(self, job: Job) -> list[int]:
        return list(self._cores(*self.world.seat_of(job))[: job.cpus]) if job.started else []

    def _entries(self, jobs: Iterable[Job]) -> Members:
        for job in jobs:
            for task in range(job.count):
                number = int(job.raw_id) + task * _TASK_STEP
                yield number, self._entry(job, number, task)

    def _entry(self, job: Job, number: int, task: int) -> dict[str, Any]:
        assert job.time_limit and job.submitted
        walltime = f"{job.time_limit // 3600}:{job.time_limit // 60 % 60}:{job.time_limit % 60}"
        levels = f"/host=1{'/gpu=1' if job.gpus else ''}/core={job.cpus}"
        planned = job.submitted + job.time_limit if job.reason == "Resources" else None
        return {
            "Job_Id": number,
            "array_id": int(job.raw_id),
            "array_index": task + 1,
            "name": job.name,
            "owner": job.user,
            "job_user": job.user,
            "project": job.account,
            "queue": job.queue,
            "state": _state(job),
            "message": _message(job, walltime),
            "wanted_resources": f"-l \"{{type = 'default'}}{levels},walltime={walltime}\" ",
            "walltime": job.time_limit if job.started or planned else None,
            "properties": f"(gpu > 0) AND {_PROPERTIES}" if job.gpus else _PROPERTIES,
            "assigned_resources": self._assigned(job),
            "assigned_network_address": [self.world.seat_of(job)[0].name] if job.started else [],
            "submissionTime": job.submitted,
            "scheduledStart": None if job.ended else job.started or planned,
            "startTime": job.started or (planned if is_reservation(job) else 0),
            "stopTime": job.ended if job.started and job.ended else 0,
            "exit_code": _EXIT_CODES.get(job.state),
            "events": _events(job, number),
            "dependencies": [number - 1] if job.reason == "Dependency" else [],
            "reservation": "Scheduled" if is_reservation(job) else "None",
            "jobType": "PASSIVE",
            "types": ["besteffort"] if job.queue == "short" else [],
            "command": "./run.sh",
            "launchingDirectory": f"/home/{job.user}",
            "stdout_file": f"OAR.{job.name}.{number}.stdout",
            "stderr_file": f"OAR.{job.name}.{number}.stderr",
            "initial_request": f"oarsub --array {job.count} ./run.sh" if job.count > 1 else "",
            "cpuset_name": f"{job.user}_{number}",
            "resubmit_job_id": 0,
        }

    def _resources(self, now: int) -> Members:
        users = {core: job.raw_id for job in self.world.active(now) for core in self._assigned(job)}
        for host in self.world.hosts:
            fault, _ = self.world.fault_of(host, now) or ("", "")
            for seat in range(SEATS_PER_NODE):
                socket = self._host_numbers[host.name] * SEATS_PER_NODE + seat + 1
                for core in self._cores(host, seat):
                    resource = {
                        "resource_id": core,
                        "type": "default",
                        "network_address": host.name,
                        "host": host.name,
                        "cpu": socket,
                        "core": core,
                        "gpu": socket if host.gpu_type else None,
                        "cpuset": str((core - 1) % (SEATS_PER_NODE * self.world.seat_cpus)),
                        "state": "Suspected" if fault == "down" else "Alive",
                        "state_num": 3 if fault == "down" else 1,
                        "next_state": "UnChanged",
                        "drain": "YES" if fault == "drained" else "NO",
                        "available_upto": _FOREVER,
                        "last_available_upto": 0,
                        "besteffort": "YES",
                        "deploy": "NO",
                        "desktop_computing": "NO",
                        "expiry_date": 0,
                        "finaud_decision": "NO",
                        "next_finaud_decision": "NO",
                        "last_job_date": 0,
                        "scheduler_priority": 0,
                        "suspended_jobs": "NO",
                    }
                    yield core, {**resource, "jobs": users[core]} if core in users else resource


def is_reservation(job: Job) -> bool:
    """Some of the jobs that wait for resources are shown as advance reservations."""
    is_array = job.count > 1 or job.array_id
    return job.reason == "Resources" and not is_array and int(job.raw_id) % 3 == 0


def _state(job: Job) -> str:
    if job.ended:
        return "Terminated" if job.state in _EXIT_CODES else "Error"
    return "Running" if job.started else "Hold" if job.reason == "JobHeldUser" else "Waiting"


def _message(job: Job, walltime: str) -> str:
    if job.ended and not job.started:
        return "Job killed by Leon directly"
    if job.reason == "Dependency":
        required = int(job.raw_id) - 1
        return f"Cannot determine scheduling time due to dependency with the job {required}"
    summary = f"R={job.cpus},W={walltime},J=B,N={job.name},Q={job.queue},P={job.account}"
    return summary if job.reason == "JobHeldUser" else f"{summary} (Karma={job.karma:.3f},quota_ok)"


def _events(job: Job, number: int) -> list[dict[str, Any]]:
    if not job.ended:
        return []
    if job.state in _EXIT_CODES:
        told = {"SWITCH_INTO_TERMINATE_STATE": f"[bipbip {number}] Ask to change the job state"}
    elif job.state == "node_fail":
        told = {
            "EXIT_VALUE_OAREXEC": f"[bipbip] error of oarexec, exit value = 255; the job {number}"
            f" is in Error and the node {job.hosts[0]} is Suspected"
        }
    else:
        user = "oar" if job.state == "timeout" else job.user
        told = {"FRAG_JOB_REQUEST": f"User {user} requested to frag the job {number}"}
    if job.state == "timeout":
        told["WALLTIME"] = (
            f"[sarko] Job [{number}] from {job.started} with {job.time_limit};"
            f" current time={job.ended} (Elapsed)"
        )
    common = {"job_id": number, "date": job.ended, "to_check": "NO"}
    return [
        {"event_id": 2 * number + index, "type": kind, "description": text, **common}
        for index, (kind, text) in enumerate(told.items())
    ]


def _pretty(members: Iterable[tuple[int | str, dict[str, Any]]]) -> Iterator[str]:
    """As Perl's JSON module lays it out; no members is no output at all."""
    before = "{\n"
    for key, member in members:
        # json's own `indent` is ten times slower, and msgspec's encoder refuses stray bytes.
        flat = json.dumps({key: member}, ensure_ascii=False).encode("utf-8", "surrogateescape")
        text = msgspec.json.format(flat, indent=3).decode("utf-8", "surrogateescape")
        yield before + text[2:-2].replace('": ', '" : ')
        before = ",\n"
    if before == ",\n":
        yield "\n}\n"
