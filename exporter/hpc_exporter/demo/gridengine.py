"""Prints a World as the commands and the accounting file of Son of Grid Engine do."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from hpc_collectors.errors import CollectionError
from hpc_collectors.log_files import MARK
from hpc_collectors.records import Job, Node
from hpc_collectors.tools import Command
from hpc_exporter.demo.tools import SimulatedTools
from hpc_exporter.demo.world import HISTORY_SECONDS, QUEUES

_RESOURCES = "gpu gpu INT <= YES JOB 0 0\nh_vmem h_vmem MEMORY <= YES YES 0 0\n"
_ENVIRONMENT = "pe_name smp\nallocation_rule $pe_slots\ncontrol_slaves FALSE\n"
_HELD = ("JobHeldUser", "Dependency")
# Its heading in the summary, and its message for one job.
_MESSAGES = {
    "Resources": (
        "Jobs can not run because available slots combined under PE are not in range of job",
        'cannot run in PE "smp" because it only offers 0 slots',
    ),
    "Priority": ("Job Filter: this job got ignored in the last scheduling run",) * 2,
}
# failed and exit_status
_OUTCOMES = {
    "completed": "0:0",
    "failed": "0:1",
    "cancelled": "100:137",
    "timeout": "37:137",
    "out_of_memory": "37:137",
    "node_fail": "19:0",
}
_QUEUE_LETTERS = {"down": "au", "drained": "d"}
# The accounting file is never made. An offset in it stands for a time, at this rate.
_BYTES_PER_SECOND = 1024
_FILE_BEGINS = 1_735_689_600
_SAMPLE_SECONDS = 60


class SimulatedGridEngine(SimulatedTools):
    def answer(self, command: Command, now: int) -> Iterable[str]:
        tool, args = command.tool, list(command.args)
        if tool == "qstat":
            return self._qstat(args, now)
        if tool == "qconf":
            return self._qconf(args, now)
        if tool == "qhost":
            return ["<qhost>\n", *map(_host, self.world.nodes(now)), "</qhost>\n"]
        if tool == "qquota":
            return self._quotas(now)
        if tool == "qrstat":
            return ["<qrstat>\n</qrstat>\n"]
        if tool == "sh":
            return self._files(args[2], args[3:], now)
        raise CollectionError(f"{tool} is not simulated")

    def _qconf(self, args: Sequence[str], now: int) -> Iterable[str]:
        if args[0] == "-se":
            return (_capacities(node) for node in self.world.nodes(now) if node.name in args)
        answers = {
            "-sc": _RESOURCES,
            "-spl": "smp\n",
            "-sp": _ENVIRONMENT,
            "-sq": "".join(f"qname {queue}\nh_rt INFINITY\n" for queue in QUEUES),
            "-sconf": "reporting_params accounting=true\n",
            "-srqs": "",
            "-ssconf": "schedd_job_info true\n",
        }
        return [answers[args[0]]]

    def _qstat(self, args: Sequence[str], now: int) -> Iterable[str]:
        if args == ["-help"]:
            return ["SGE 8.1.9\nusage: qstat [options]\n"]
        if args == ["-j"]:
            return self._summary(now)
        if "-j" in args:
            return self._details(args[-1].split(","), now)
        states, user = (args[args.index(option) + 1] for option in ("-s", "-u"))
        if "-f" in args:
            return self._listing(states, user, now)
        return ["<job_info>\n</job_info>\n"]  # no job has a start time or an operator's hold

    def _listing(self, states: str, user: str, now: int) -> Iterator[str]:
        started: dict[str, list[Job]] = defaultdict(list)
        waiting: list[Job] = []
        for job in self.world.active(now):
            if user in ("*", job.user):
                (started[self.world.seat_of(job)[0].name] if job.started else waiting).append(job)
        yield "<job_info>\n<queue_info>\n"
        for host in self.world.hosts:
            yield f"<Queue-List>\n<name>{host.queue}@{host.name}</name>\n"
            yield from map(_job, started[host.name])
            yield "</Queue-List>\n"
        yield "</queue_info>\n<job_info>\n"
        yield from map(_job, waiting if "p" in states else ())
        yield "</job_info>\n</job_info>\n"

    def _summary(self, now: int) -> Iterator[str]:
        numbers = defaultdict(list)
        for job in self.world.active(now):
            numbers[job.reason].append(job.id)
        for reason, (heading, _) in _MESSAGES.items():
            yield f"{heading}\n"
            yield from (f"\t{number},\n" for number in numbers[reason])

    def _details(self, numbers: Sequence[str], now: int) -> Iterator[str]:
        yield "<detailed_job_info>\n"
        for number in numbers:
            if (job := self.world.find(int(number), now)) and not job.ended:
                yield (
                    f"<element>\n<JB_job_number>{job.id}</JB_job_number>\n"
                    f"<JB_submission_time>{job.submitted}</JB_submission_time>\n"
                    f"<JB_owner>{job.user}</JB_owner>\n"
                )
                if job.started:
                    yield (
                        "<JAT_task_number>1</JAT_task_number>\n<JAT_scaled_usage_list>\n"
                        f"<UA_name>cpu</UA_name><UA_value>{job.cpu_used}</UA_value>\n"
                        f"<UA_name>maxvmem</UA_name><UA_value>{job.memory_used}</UA_value>\n"
                        "</JAT_scaled_usage_list>\n"
                    )
                if job.reason in _MESSAGES:
                    yield f"<MES_message>{_MESSAGES[job.reason][1]}</MES_message>\n"
                yield "</element>\n"
        yield "</detailed_job_info>\n"

    def _quotas(self, now: int) -> Iterator[str]:
        slots: dict[str, int] = defaultdict(int)
        for job in self.world.active(now):
            if job.started:
                slots[job.user] += job.cpus or 0
        most = len(self.world.hosts) * self.seat_cpus * 3
        yield "<qquota_result>\n"
        for user, used in slots.items():
            yield (
                f"<qquota_rule name='per_user/1'>\n<users>{user}</users>\n"
                f"<limit resource='slots' limit='{most}' value='{used}'/>\n</qquota_rule>\n"
            )
        yield "</qquota_result>\n"

    def _files(self, script: str, args: Sequence[str], now: int) -> Iterator[str]:
        mark, path = MARK.decode(), "/opt/sge/default/common/accounting"
        if script == "name":
            yield f"{mark}{self.name}\n"
        elif script == "list":
            yield f"{mark}{path}\n1 {(now + 1 - _FILE_BEGINS) * _BYTES_PER_SECOND} {now} {path}\n"
        else:
            size = int(args[1])
            for offset in map(int, args[2:]):
                start, end = (
                    _FILE_BEGINS + n // _BYTES_PER_SECOND for n in (offset, offset + size)
                )
                yield f"{mark}\n"
                if end - start < _SAMPLE_SECONDS:
                    # A search wants only to learn the time, and so few jobs end in a few seconds.
                    at = max(start, now - HISTORY_SECONDS)
                    yield f"q:h:g:u:n:{at}:sge:0:{at}:{at}:{at}:\n"
                elif end > now - HISTORY_SECONDS:
                    ended = self.world.ended(start, end - 1, now, only_started=True)
                    yield from map(self._record, sorted(ended, key=lambda job: job.ended or 0))

    def _record(self, job: Job) -> str:
        requests = _requests(job)
        if job.state == "timeout":
            requests["h_rt"] = job.elapsed or 0
        return (
            f"{job.queue}:{self.world.seat_of(job)[0].name}:users:{job.user}:{_name(job)}:{job.id}"
            f":sge:0:{job.submitted}:{job.started}:{job.ended}:{_OUTCOMES[job.state]}:{job.elapsed}"
            f":{job.cpu_used}:0.0{':0' * 15}:{job.account}:defaultdepartment:smp:{job.cpus}:0"
            f":{job.cpu_used}:0.0:0.0:-l {','.join(f'{k}={v}' for k, v in requests.items())}"
            f" -pe smp {job.cpus}:0.0:NONE:{job.memory_used}.0:0:0\n"
        )


def _name(job: Job) -> str:
    return re.sub(r"[^!-~]", "_", job.name)  # qsub refuses other characters


def _requests(job: Job) -> dict[str, int]:
    assert job.memory and job.cpus and job.time_limit
    requests = {"h_rt": job.time_limit, "h_vmem": job.memory // job.cpus}
    return requests | ({"gpu": job.gpus[0][1]} if job.gpus else {})


def _job(job: Job) -> str:
    if job.started:
        state = f"<state>r</state>\n<JAT_start_time>{_date(job.started)}</JAT_start_time>\n"
        state += f"<cpu_usage>{job.cpu_used}</cpu_usage>\n"
    else:
        state = f"<state>{'hqw' if job.reason in _HELD else 'qw'}</state>\n"
        state += f"<JB_submission_time>{_date(job.submitted or 0)}</JB_submission_time>\n"
    requests = (f'<hard_request name="{k}">{v}</hard_request>\n' for k, v in _requests(job).items())
    before = f"<predecessor_jobs>{int(job.id) - 1}</predecessor_jobs>\n"
    return (
        f'<job_list state="{"running" if job.started else "pending"}">\n'
        f"<JB_job_number>{job.id}</JB_job_number>\n<JB_name>{_name(job)}</JB_name>\n"
        f"<JB_owner>{job.user}</JB_owner>\n<JB_project>{job.account}</JB_project>\n{state}"
        f"<slots>{job.cpus}</slots>\n"
        + (f"<tasks>1-{job.count}:1</tasks>\n" if job.count > 1 else "")
        + f"<full_job_name>{_name(job)}</full_job_name>\n"
        f'<requested_pe name="smp">{job.cpus}</requested_pe>\n{"".join(requests)}'
        f"<hard_req_queue>{job.queue}</hard_req_queue>\n"
        + (before if job.reason == "Dependency" else "")
        + "</job_list>\n"
    )


def _host(node: Node) -> str:
    assert node.cpus
    load = "-" if node.state == "down" else f"{node.cpus.allocated * 0.8:.2f}"
    return (
        f"<host name='{node.name}'>\n<hostvalue name='num_proc'>{sum(node.cpus)}</hostvalue>\n"
        f"<hostvalue name='load_avg'>{load}</hostvalue>\n<queue name='{node.queues[0]}'>\n"
        f"<queuevalue name='slots_used'>{node.cpus.allocated}</queuevalue>\n"
        f"<queuevalue name='slots'>{sum(node.cpus)}</queuevalue>\n"
        f"<queuevalue name='state_string'>{_QUEUE_LETTERS.get(node.state, '')}</queuevalue>\n"
        "</queue>\n</host>\n"
    )


def _capacities(node: Node) -> str:
    assert node.memory
    gpus = "".join(f",gpu={sum(capacity)}" for _, capacity in node.gpus)
    return f"hostname {node.name}\ncomplex_values h_vmem={sum(node.memory)}{gpus}\n"


def _date(moment: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment))
