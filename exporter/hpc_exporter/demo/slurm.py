"""Prints a World as Slurm 24.11's tools would."""

import time
from collections.abc import Iterable, Iterator, Sequence

from hpc_collectors.errors import CommandFailed
from hpc_collectors.records import Job, Node, Selection
from hpc_collectors.tools import Command
from hpc_exporter.demo import azure, slurm_capacity, slurm_policies
from hpc_exporter.demo.tools import SimulatedTools
from hpc_exporter.demo.world import HISTORY_SECONDS

Row = dict[str, object]

_CONFIG = """\
AccountingStorageTRES   = cpu,mem,node,billing,gres/gpu,gres/gpu:a100,gres/gpu:h100,\
gres/gpumem,gres/gpuutil
AccountingStorageType   = accounting_storage/slurmdbd
ClusterName             = {name}
GresTypes               = gpu
JobAcctGatherType       = jobacct_gather/cgroup
PrivateData             = none
PurgeJobAfter           = {kept_days} days
SlurmUser               = slurm(64030)
SLURM_VERSION           = 24.11.7
"""
_SDIAG = """\
Data since      {since_text} ({since})
Server thread count:  {threads}
Agent queue size:     0
Agent thread count:   0
DBD Agent queue size: 0

Jobs submitted: {jobs}
Jobs started:   {started}
Jobs completed: {completed}
Jobs canceled:  {cancelled}
Jobs failed:    0

Main schedule statistics (microseconds):
\tLast cycle:   {cycle}
\tMax cycle:    9100
\tTotal cycles: {minutes}
\tMean cycle:   2400
\tMean depth cycle:  {waiting}
\tLast queue length: {waiting}

Backfilling stats
\tTotal backfilled jobs (since last slurm start): {since_start}
\tTotal backfilled jobs (since last stats cycle start): {cancelled}
\tTotal backfilled heterogeneous job components: 0
\tTotal cycles: {minutes}
\tLast cycle: {backfill_cycle}
\tMax cycle:  364000
\tMean cycle: 96000
\tDepth Mean: {waiting}
\tLast queue length: {waiting}
"""
_SACCT_FIELDS = """Account AdminComment AllocCPUS AllocTRES Cluster Elapsed ElapsedRaw Eligible End
JobID JobIDRaw JobName MaxRSS NCPUS NNodes NodeList NTasks Partition QOS ReqCPUS ReqMem Reservation
Start State Submit TimelimitRaw TotalCPU TRESUsageInTot User
DerivedExitCode ExitCode FailedNode StdErr StdOut SubmitLine WorkDir"""
# By its death or else its state: the State and ExitCode of a job, and those of its script.
_ENDINGS = {
    "failed": ("FAILED", "1:0", "FAILED", "1:0"),
    "cancelled": ("CANCELLED by 1234", "0:0", "CANCELLED", "0:15"),
    "timeout": ("TIMEOUT", "0:0", "CANCELLED", "0:15"),
    "out_of_memory": ("OUT_OF_MEMORY", "0:125", "OUT_OF_MEMORY", "0:125"),
    "exit_code": ("FAILED", "127:0", "FAILED", "127:0"),
    "signal": ("FAILED", "0:11", "CANCELLED", "0:11"),
    "output_file": ("FAILED", "0:53", "CANCELLED", "0:53"),
    "launch_failed": ("CANCELLED by 0", "0:0", "CANCELLED", ""),
    "node_failure": ("NODE_FAIL", "1:0", "CANCELLED", ""),
    "preempted": ("PREEMPTED", "0:0", "CANCELLED", "0:15"),
    "requeued": ("REQUEUED", "0:0", "CANCELLED", "0:15"),
    "dependency": ("CANCELLED", "0:0", "", ""),
    "deadline": ("DEADLINE", "1:0", "", ""),
}
_UNUSED: Row = {"totalcpu": "00:00:00", "maxrss": 0, "tresusageintot": "cpu=00:00:00,mem=0"}
_RAW_STATES = {"down": 2049, "drained": 514}


class SimulatedSlurm(SimulatedTools):
    def answer(self, command: Command, now: int) -> Iterable[str]:
        args = command.args
        if (printed := slurm_policies.answer(command, self.world, now)) is not None:
            return printed
        match command.tool:
            case "squeue":
                jobs = slurm_policies.selected(args, self._queued(args, now))
                return _formatted(args, (self._queue_row(job, now) for job in jobs))
            case "sinfo":
                return _formatted(args, (_node_row(node, now) for node in self.world.nodes(now)))
            case "sacct":
                return [_SACCT_FIELDS, "\n"] if "-e" in args else self._sacct(command, now)
            case "sstat":
                return map(self._live_step, (job for job in self._named(args, now) if job.cpu_used))
            case "sshare":
                return self._sshare(now)
            case "sacctmgr" if "event" in args and any(arg.endswith("TRES") for arg in args):
                return slurm_capacity.events(self.world, now)
            case "sacctmgr" if "event" in args:
                return self._events(now)
            case "sdiag":
                return [self._sdiag(now), *slurm_policies.sdiag_sections(self.world, now)]
        config = _CONFIG.format(name=self.name, kept_days=HISTORY_SECONDS // 86400)
        return [config, slurm_policies.SETTINGS] if "config" in args else []

    def _named(self, args: Sequence[str], now: int) -> list[Job]:
        numbers = (int(word.partition("_")[0].partition("+")[0]) for word in _ids(args))
        return [job for number in numbers if (job := self.world.find(number, now))]

    def _queued(self, args: Sequence[str], now: int) -> Iterable[Job]:
        if not _ids(args):
            return self.world.active(now)
        if jobs := [job for job in self._named(args, now) if not job.ended]:
            return jobs
        stderr = "slurm_load_jobs error: Invalid job id specified"
        raise CommandFailed(f"squeue failed with exit code 1: {stderr}", 1, stderr)

    def _queue_row(self, job: Job, now: int) -> Row:
        return {
            "jobid": job.raw_id,
            "jobarrayid": _shown_id(job),
            "username": job.user,
            "account": job.account,
            "partition": job.queue,
            "state": job.state.upper(),
            "tres-alloc": _tres(job),
            "submittime": job.submitted,
            "eligibletime": job.eligible,
            "starttime": job.started,
            "timeused": _clock(job.elapsed or 0),
            "timelimit": _clock(job.time_limit or 0),
            "tres-per-node": ",".join(f"gres/gpu:{kind}:{n}" for kind, n in job.gpus) or None,
            "numtasks": job.cpus,
            "sockets": "*",
            "reason": job.reason or "None",
            "admin_comment": self._comment(job) or "(null)",
            "name": job.name,
            "nodelist": ",".join(job.hosts),
            "qos": job.qos,
            "batchflag": int(not job.interactive),
            "cpus-per-task": 1,
            **slurm_policies.queue_columns(job, self.world, now),
        }

    def _live_step(self, job: Job) -> str:
        now, peak = (_usage(job) + self._gpu_figures(job, peak) for peak in (False, True))
        return "" if job.ended else f"{job.raw_id}.batch|1|{job.memory_used}|{now}|{peak}\n"

    def _gpu_figures(self, job: Job, peak: bool) -> str:
        """What a site that measures its GPUs adds to a step's usage."""
        return ""

    def _comment(self, job: Job) -> str:
        return azure.admin_comment(self.world, job) if job.started else ""

    def _sacct(self, command: Command, now: int) -> Iterator[str]:
        args = command.args
        if _ids(args):
            jobs: Iterable[Job] = self._named(args, now)
        else:
            start, end = (int(_value(args, flag).removeprefix("uts")) for flag in ("-S", "-E"))
            is_ending = _value(args, "-s") not in ("", "R")
            jobs = (self.world.ended if is_ending else self.world.between)(start, end, now)
            selection = Selection(*(frozenset(_list(args, flag)) for flag in ("-u", "-A", "-r")))
            jobs = filter(selection.matches, jobs)
        fields = _value(args, "-o").split(",")
        keys = [field.lower() for field in fields]
        separator = next(arg.partition("=")[2] for arg in args if arg.startswith("--delimiter"))
        yield separator.join(fields) + separator + "\n"
        for job in jobs:
            death = self.world.death_of(job)
            usual = (job.state.upper(), "0:0") * 2
            state, code, *of_script = _ENDINGS.get(death or "") or _ENDINGS.get(job.state, usual)
            rows = [self._run_row(job) | {"state": state, "exitcode": code}]
            if death == "node_failure":
                rows[0]["failednode"] = job.hosts[0]
            if death == "step_failed":
                rows[0]["derivedexitcode"] = "3:0"
            if job.started and "-X" not in args:
                rows.append(rows[0] | _step_row(job, "batch", *of_script))
                if death == "step_failed":
                    rows.append(rows[0] | _step_row(job, "0", "FAILED", "3:0") | _UNUSED)
            for row in rows:
                yield separator.join(str(row.get(key, "")) for key in keys) + separator + "\n"

    def _run_row(self, job: Job) -> Row:
        used = job.cpu_used if job.ended else None
        return {
            "jobid": _shown_id(job),
            "jobidraw": job.raw_id,
            "user": job.user,
            "account": job.account,
            "cluster": self.name,
            "partition": job.queue,
            "submit": job.submitted,
            "eligible": job.eligible or "Unknown",
            "start": job.started or ("None" if job.ended else "Unknown"),
            "end": job.ended or "Unknown",
            "elapsed": _clock(job.elapsed or 0),
            "elapsedraw": job.elapsed,
            "timelimitraw": (job.time_limit or 0) // 60,
            "alloctres": _tres(job) if job.started else "",
            "alloccpus": job.cpus,
            "ncpus": job.cpus,
            "nnodes": job.nodes,
            "reqmem": f"{(job.memory or 0) >> 20}M",
            "totalcpu": _clock(int(used or 0)),
            "admincomment": self._comment(job) if job.ended else "",
            "jobname": job.name,
            "nodelist": ",".join(job.hosts) or "None assigned",
            "qos": job.qos,
            "reqcpus": job.cpus,
            "submitline": "sbatch job.sh",
            "derivedexitcode": "0:0",
            "workdir": f"/home/{job.user}",
            "stdout": f"/home/{job.user}/slurm-%j.out",
        }

    def _events(self, now: int) -> Iterator[str]:
        yield "NodeName|TimeStart|TimeEnd|StateRaw|User|Reason\n"
        for out in self.world.outages(now):
            times = f"{out.start}|{out.end or 'Unknown'}"
            yield f"{out.node}|{times}|{_RAW_STATES[out.state]}|root(0)|{out.reason}\n"

    def _sshare(self, now: int) -> Iterator[str]:
        yield "Account|User|Partition|FairShare\nroot|||\n"
        for number, user in enumerate(self.world.users):
            for account in self.world.accounts_of(number):
                factor = (number * 37 + len(account) * 11 + now // 3600) % 100 / 100
                yield f"  {account}|{user}||{factor:.6f}\n"

    def _sdiag(self, now: int) -> str:
        minutes, size = now % 86400 // 60 + 1, len(self.world.hosts)
        jobs = minutes * size // 20
        since = now - now % 86400
        cycle = 1500 + now * 7919 % 2000
        return _SDIAG.format(
            since=since,
            since_text=time.asctime(time.gmtime(since)),
            threads=2 + now // 60 % 4,
            jobs=jobs,
            started=jobs * 9 // 10,
            completed=jobs * 7 // 10,
            cancelled=jobs // 10,
            since_start=now // 600 % 100_000,
            minutes=minutes,
            cycle=cycle,
            backfill_cycle=cycle * 40,
            waiting=size * 6,
        )


def _value(args: Sequence[str], flag: str) -> str:
    return args[args.index(flag) + 1] if flag in args else ""


def _list(args: Sequence[str], flag: str) -> list[str]:
    return list(filter(None, _value(args, flag).split(",")))


def _ids(args: Sequence[str]) -> list[str]:
    return _list(args, "-j")


def _formatted(args: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    """The output of `-O Field:SUFFIX,...`."""
    fields = [part.partition(":") for part in _value(args, "-O").split(",")]
    yield "".join(name.upper() + suffix for name, _, suffix in fields) + "\n"
    columns = [(name.lower(), suffix) for name, _, suffix in fields]
    for row in rows:
        cells = ((row.get(name), suffix) for name, suffix in columns)
        yield "".join(f"{'N/A' if cell is None else cell}{suffix}" for cell, suffix in cells) + "\n"


def _shown_id(job: Job) -> str:
    return f"{job.id}_[1-{job.count}]" if job.count > 1 else job.id


def _tres(job: Job) -> str:
    gpus = "".join(f",gres/gpu={n},gres/gpu:{kind}={n}" for kind, n in job.gpus)
    return (
        f"cpu={job.cpus},mem={(job.memory or 0) >> 20}M,node={job.nodes},billing={job.cpus}{gpus}"
    )


def _clock(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def _usage(job: Job) -> str:
    return f"cpu={_clock(int(job.cpu_used or 0))},energy=0,mem={job.memory_used},pages=0"


def _step_row(job: Job, name: str, state: str, code: str) -> Row:
    step: Row = {"jobid": f"{job.id}.{name}", "jobidraw": f"{job.raw_id}.{name}", "ntasks": 1}
    step |= dict.fromkeys(("user", "partition", "timelimitraw", "reqmem", "admincomment"), "")
    if job.ended:
        step |= {"maxrss": job.memory_used, "tresusageintot": _usage(job)}
    return step | {"jobname": name, "state": state, "exitcode": code}


def _node_row(node: Node, now: int) -> Row:
    assert node.cpus and node.memory
    return {
        "nodelist": node.name,
        "partitionname": node.queues[0],
        "statelong": "down*" if node.state == "down" else node.state,
        "cpusstate": "/".join(map(str, (*node.cpus, sum(node.cpus)))),
        "memory": sum(node.memory) >> 20,
        "allocmem": node.memory.allocated >> 20,
        "gres": ",".join(f"gpu:{kind}:{sum(gpus)}(S:0-1)" for kind, gpus in node.gpus) or "(null)",
        "gresused": ",".join(f"gpu:{kind}:{gpus.allocated}" for kind, gpus in node.gpus) or "gpu:0",
        "reason": node.reason or "none",
        **slurm_policies.node_columns(node, now),
    }
