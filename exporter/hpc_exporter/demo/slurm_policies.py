"""The demo Slurm's partitions, licences, reservations, limits and shares, as its tools print them.

Some waiting jobs are given a reason that fits: `fluent` is used up, the account `chem` has spent
its budget, and a maintenance of the partition `long` is always one or two days away.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from hpc_collectors.records import Job, Node
from hpc_collectors.tools import Command
from hpc_exporter.demo.accounts import DEPARTMENTS, PARENTS
from hpc_exporter.demo.world import QUEUES, SEATS_PER_NODE, World

SETTINGS = """\
AccountingStorageEnforce = associations,limits,qos,safe
PriorityDecayHalfLife   = 7-00:00:00
PriorityType            = priority/multifactor
"""

_DAY = 86400
_COURSE_HOURS = 12
_SPENT_ACCOUNT = "chem"
_CALLS_A_MINUTE = {
    "REQUEST_JOB_INFO": 40,
    "REQUEST_NODE_INFO": 12,
    "REQUEST_SUBMIT_BATCH_JOB": 3,
    "MESSAGE_EPILOG_COMPLETE": 2,
}


def answer(command: Command, world: World, now: int) -> Iterable[str] | None:
    """None if the command is about something else."""
    args = command.args
    if command.tool == "sprio":
        return _priority_parts(world.find(int(args[args.index("-j") + 1]), now))
    if command.tool == "scontrol" and "job" in args and (job := world.find(int(args[-1]), now)):
        return [f"JobId={job.raw_id} NumNodes={job.nodes}-{job.nodes}\n"]
    if command.tool == "sshare" and "-a" not in args:
        return _account_shares(world, now)
    if command.tool == "sacctmgr" and "withdeleted" in args:
        parents = dict.fromkeys(DEPARTMENTS, "root") | PARENTS
        return ["Account|ParentName\nroot|\n", *(f"{a}|{p}\n" for a, p in parents.items())]
    if command.tool == "sacctmgr" and "format=Name,Flags,UsageFactor" in args:
        return ["normal||1.000000\nhigh||1.000000\n"]
    if command.tool == "sacctmgr" and "qos" in args:
        return ["normal|||1.000000\nhigh|||1.000000\n"]
    for subject, printer in (
        ("partition", _partitions),
        ("licenses", _licenses),
        ("reservation", _reservations),
        ("assoc_mgr", _limits),
    ):
        if command.tool == "scontrol" and subject in args:
            return printer(world, now)
    return None


def selected(args: Sequence[str], jobs: Iterable[Job]) -> Iterable[Job]:
    """What squeue lists of these jobs, if it is asked for those that wait in one partition."""
    queue = next((arg.partition("=")[2] for arg in args if arg.startswith("--partition=")), None)
    return (j for j in jobs if j.state == "pending" and queue in _queues(j)) if queue else jobs


def queue_columns(job: Job, world: World, now: int) -> dict[str, object]:
    """The columns of squeue that follow from this module's rules."""
    number = int(job.raw_id)
    columns: dict[str, object] = {"prioritylong": sum(_priority(job)), "reqnodes": ""}
    if job.name.startswith("cfd"):
        columns["licenses"] = "fluent:1"
    if job.state != "pending":
        in_course = job.queue == "short" and number % 2
        return columns | {"reservation": "course"} if in_course else columns
    columns["partition"] = ",".join(_queues(job))
    maintenance = _maintenance_start(now)
    if job.reason == "Dependency":
        columns["dependency"] = f"afterok:{_a_running_job(world, now)}(unfulfilled)"
    elif job.eligible is None:
        columns["prioritylong"] = 0
    elif job.account == _SPENT_ACCOUNT:
        columns["reason"] = "AssocGrpCPUMinutesLimit"
    elif "licenses" in columns:
        columns["reason"] = "Licenses"
    elif job.queue == "long" and now + (job.time_limit or 0) > maintenance:
        columns["reason"] = "ReqNodeNotAvail, Reserved for maintenance"
        columns["starttime"] = maintenance + _DAY // 3
    else:
        columns["starttime"] = now - now % 600 + 600 * (2 + number % 30)
    return columns


def node_columns(node: Node, now: int) -> dict[str, object]:
    """The columns of sinfo on a node's load, and on who took it out."""
    if node.reason:
        by, days_ago = ("slurm", 1) if node.state == "down" else ("root", 3)
        return {"timestamp": (now // _DAY - days_ago) * _DAY + 9 * 3600, "user": by}
    return {"cpusload": f"{node.cpus.allocated * 0.8:.2f}" if node.cpus else None}


def sdiag_sections(world: World, now: int) -> Iterator[str]:
    """What sdiag prints after its figures on backfill."""
    cycles, minutes = now % _DAY // 60 + 1, now // 60 % 1_000_000
    yield f"\tLast cycle when: Thu Jan  1 00:00:00 1970 ({now - now % 30})\n"
    yield f"\tLast depth cycle: {len(world.hosts) * 6}\n\tLast table size: {len(world.hosts)}\n\n"
    for title, limit in (
        ("Main scheduler exit:", "max_rpc_cnt"),
        ("Backfill exit", "bf_max_job_test"),
    ):
        yield f"{title}\n\tEnd of job queue:{cycles - cycles // 9}\n\tHit {limit}:{cycles // 9}\n\n"
    by_user = {user: 30 // place + 1 for place, user in enumerate(world.users[:200], 1)}
    for subject, rates in (("message type", _CALLS_A_MINUTE), ("user", by_user)):
        yield f"Remote Procedure Call statistics by {subject}\n"
        for code, (name, rate) in enumerate(rates.items(), 1001):
            count = rate * minutes
            yield f"\t{name:<16}({code:8}) count:{count} ave_time:900 total_time:{count * 900}\n"


def _queues(job: Job) -> tuple[str, ...]:
    return ("batch", "short") if job.queue == "batch" and job.raw_id[-1] == "5" else (job.queue,)


def _priority(job: Job) -> tuple[int, int, int]:
    """Its parts for fair share, job size and QOS."""
    return (1600 - int((job.karma or 0) * 1000), job.cpus or 0, 2000 * (job.qos == "high"))


def _priority_parts(job: Job | None) -> Iterator[str]:
    if job and job.state == "pending":
        share, size, qos = parts = _priority(job)
        for queue in _queues(job):
            yield f"{job.raw_id}|{queue}|{sum(parts)}|0|0|0|{share}|{size}|0|{qos}|0|\n"


@lru_cache(maxsize=1)
def _a_running_job(world: World, now: int) -> str:
    long_runs = (job for job in world.active(now) if job.started and (job.time_limit or 0) > 3600)
    return next((job.id for job in long_runs), "1")


def _maintenance_start(now: int) -> int:
    return (now // _DAY + 2) * _DAY


def _partitions(world: World, now: int) -> Iterator[str]:
    for name, state in (*((queue, "UP") for queue in QUEUES), ("retired", "INACTIVE")):
        yield (
            f"PartitionName={name} QoS=N/A MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0"
            f" State={state}\n"
        )


def _licenses(world: World, now: int) -> Iterator[str]:
    total = len(world.hosts) // 2
    used = 10 + now // 300 * 7 % 25
    yield f"LicenseName=fluent Total={total} Used={total} Free=0 Reserved=0 Remote=no\n"
    yield f"LicenseName=matlab@flex Total=50 Used=0 Free={50 - used} Reserved=5 Remote=yes\n"


def _reservations(world: World, now: int) -> Iterator[str]:
    course = now - now % (_COURSE_HOURS * 3600)
    for name, queue, start, hours, flags in (
        ("course", "short", course, _COURSE_HOURS, "DAILY,MAGNETIC"),
        ("firmware", "long", _maintenance_start(now), 8, "MAINT"),
    ):
        hosts = [host.name for host in world.hosts if host.queue == queue]
        cpus = len(hosts) * SEATS_PER_NODE * world.seat_cpus
        yield (
            f"ReservationName={name} StartTime={start} EndTime={start + hours * 3600}"
            f" Duration={hours:02}:00:00 Nodes={','.join(hosts)} NodeCnt={len(hosts)}"
            f" Flags={flags} TRES=cpu={cpus} Users=root"
            f" State={'ACTIVE' if start <= now else 'INACTIVE'}\n"
        )


def _members(world: World) -> dict[str, list[str]]:
    members = defaultdict(list)
    for number, user in enumerate(world.users):
        for account in world.accounts_of(number):
            members[account].append(user)
    return dict(sorted(members.items()))


def _account_shares(world: World, now: int) -> Iterator[str]:
    members = _members(world)
    use = {name: 3 + (place * 5 + now // 3600) % 7 for place, name in enumerate(members)}
    yield "Account|User|NormShares|EffectvUsage|FairShare|LevelFS\nroot||0.000000|1.000000||\n"
    for name, users in members.items():
        shares = len(users) / sum(map(len, members.values()))
        usage = use[name] / sum(use.values())
        # A real Slurm has one of the last two, by its algorithm; the demo shows both.
        factor, level = 2 ** (-usage / shares), shares / usage
        yield f" {name}||{shares:.6f}|{usage:.6f}|{factor:.6f}|{level:.6f}\n"


def _limits(world: World, now: int) -> Iterator[str]:
    cpus: Counter[str] = Counter()
    high_jobs: Counter[str] = Counter()
    committed: Counter[str] = Counter()
    for job in world.active(now):
        if job.started:
            cpus[job.account] += job.cpus or 0
            committed[job.account] += (job.cpus or 0) * ((job.time_limit or 0) - (job.elapsed or 0))
            high_jobs[job.user] += job.qos == "high"
    all_cpus = len(world.hosts) * SEATS_PER_NODE * world.seat_cpus
    budget = all_cpus * 10_000

    def association(account: str, parent: str, limits: str, user: str = "") -> str:
        return (
            f"ClusterName=demo Account={account} UserName={user} Partition= ID=1"
            f" ParentAccount={parent} Lineage=/ DefAssoc=No GrpJobs=N(0) {limits} MinPrioThresh=\n"
        )

    yield "Current Association Manager state\nAssociation Records\n"
    yield association("root", "", "GrpSubmitJobs=N(1)")
    yield from (association(name, "root(1)", "") for name in sorted(set(PARENTS.values())))
    for place, (name, members) in enumerate(_members(world).items()):
        days = (now / _DAY + place * 6) % 30
        spent = budget - 1 if name == _SPENT_ACCOUNT else int(budget * days / 36)
        most = max(all_cpus // 2, cpus[name])
        limits = f"GrpTRES=cpu={most}({cpus[name]}) GrpTRESMins=cpu={budget}({spent})"
        limits += f" GrpTRESRunMins=cpu=N({committed[name] // 60})"
        yield association(name, f"{PARENTS.get(name, 'root')}(1)", limits)
        each = f"GrpTRESMins=cpu=N({spent // len(members)})"
        yield from (association(name, "", each, f"{user}(1)") for user in members)
    most = max(3, max(high_jobs.values(), default=0))
    users = " ".join(f"{user}(1)={{MaxJobsPU={most}({n})}}" for user, n in high_jobs.items())
    yield f"QOS Records\nQOS=high(2) UsageRaw=0 MaxWallPJ= Account Limits= User Limits= {users}\n"
