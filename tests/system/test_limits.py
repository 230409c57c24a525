"""Limits, licences and shares on real Slurm, with a job that waits for each reason."""

import json
import re
import time
from contextlib import contextmanager

import pytest

from tests.support.program import eventually
from tests.system.slurm_lab import SPARE_NODE, SlurmLab

SETTINGS = (
    "Licenses=matlab:4,ansys:2",
    "AccountingStorageEnforce=associations,limits,qos,safe",
    "PriorityWeightQOS=2000",
    "PriorityWeightJobSize=100",
    "SchedulerParameters=defer,sched_interval=1,bf_interval=2",
    "PartitionName=late Nodes=n2",
    "PartitionName=faulty Nodes=broken1",
    f"PartitionName=licensed Nodes={SPARE_NODE}",
    f"PartitionName=small Nodes={SPARE_NODE} MaxTime=20",
    "PartitionName=draining Nodes=n2 State=DRAIN",
)
ACCOUNTING = """
add qos gpupart MaxTRESPerUser=gres/gpu=3
add qos wide MaxTRESPerUser=gres/gpu=1
add qos short Priority=10 MaxWall=30 MaxJobsPerUser=1
add qos grant Flags=NoDecay GrpTRESMins=cpu=100
add qos peracct MaxTRESPerAccount=cpu=1 MaxTRESPerJob=mem=1G
add account science Fairshare=60 GrpTRES=cpu=6
add account optics parent=science Fairshare=3
add account lasers parent=science MaxJobs=1
add account arts GrpTRESMins=cpu=30
add account music GrpTRESRunMins=cpu=100
add user alice account=optics,lasers,arts,music
modify user alice set qos=normal,short,grant,peracct,wide
add resource name=nastran server=flex servertype=flexlm count=50 type=license \
    cluster=lab percentallowed=50
"""
RUNNING = {
    "optics": "-A optics -c 4",
    "lasers": "-A lasers",
    "music": "-A music -t 60",
    "short": "-q short",
    "peracct": "-q peracct",
    "gpus": "-p gpu -q wide --gres gpu:2",
    "licensed": "-p licensed -L matlab:2,nastran@flex:5",
    "big": "-p debug -c 8",
}
# A job's options, and the reason that Slurm then gives.
WAITING = {
    "parent": ("-A optics -c 2", "AssocGrpCpuLimit"),
    "too-wide": ("-A optics -c 7", "AssocGrpCpuLimit"),
    "inherited": ("-A lasers", "AssocMaxJobsLimit"),
    "budget": ("-A arts -t 60", "AssocGrpCPUMinutesLimit"),
    "grant": ("-q grant -c 2 -t 60", "QOSGrpCPUMinutesLimit"),
    "run-minutes": ("-A music -t 60", "AssocGrpCPURunMinutesLimit"),
    "per-user": ("-q short", "QOSMaxJobsPerUserLimit"),
    "too-long": ("-q short -t 50", "QOSMaxJobsPerUserLimit"),
    "per-account": ("-q peracct", "MaxCpuPerAccount"),
    "per-job": ("-q peracct -A genomics --mem 2G", "QOSMaxMemoryPerJob"),
    "partition-qos": ("-p gpu -q wide --gres gpu:2", "QOSMaxGRESPerUser"),
    "licence": ("-p licensed -L matlab:2", "Licenses"),
    "maintenance": ("-p late -t 300", "ReqNodeNotAvail"),
    "first": ("-p debug -c 8", "Resources"),
    "second": ("-p debug -c 8", "Priority"),
    "held": ("-H", "JobHeldUser"),
    "deferred": ("--begin now+1hour", "BeginTime"),
    "closed": ("-p closed", "PartitionDown"),
    "partition-time": ("-p small", "PartitionTimeLimit"),
    "reserved": ("-p late --reservation course", "Reservation"),
    "broken": ("-p faulty", "Nodes required|ReqNodeNotAvail"),
}


class Scene:
    """A lab in which alice's jobs run and wait as the tables above say."""

    def __init__(self, lab):
        self.lab = lab
        for line in ACCOUNTING.strip().splitlines():
            lab.run("sacctmgr", "-i", *line.split())
        for line in (
            "update partition=gpu qos=gpupart",
            "update node=broken1 state=drain reason=fan",
            "create reservation=repair start=now+2hours duration=60 nodes=n2 users=root"
            " flags=maint",
            "create reservation=course start=now+9hours duration=60 nodes=n2 users=alice",
            "create reservation=seat start=now duration=60 licenses=matlab:1 users=bob"
            " flags=license_only",
        ):
            lab.run("scontrol", *line.replace("reservation=", "reservationname=").split())
        self.ids = {name: self.submit(options) for name, options in RUNNING.items()}
        for job_id in self.ids.values():
            lab.wait_for(job_id, "RUNNING")
        self.ids |= {name: self.submit(options) for name, (options, _) in WAITING.items()}
        for name, (_, reason) in WAITING.items():
            self.wait_for_reason(self.ids[name], reason)

    def submit(self, options):
        return self.lab.submit("sleep 3000", *options.split())

    def field(self, job_id, name):
        return re.search(rf"\b{name}=(\S+)", self.lab.run("scontrol", "show", "job", job_id))[1]

    def wait_for_reason(self, job_id, reason):
        def is_given():
            assert re.match(reason, self.lab.run("squeue", "-h", "-j", job_id, "-o", "%r")), job_id

        eventually(is_given, pause=0.3)

    @contextmanager
    def reconfigured(self, *lines):
        before = self.lab.conf.read_text()
        with self.lab.stopped("slurmctld"):
            self.lab.conf.write_text("\n".join([before, *lines, ""]))
        try:
            yield
        finally:
            with self.lab.stopped("slurmctld"):
                self.lab.conf.write_text(before)


@pytest.fixture(scope="module")
def scene(slurm_release):
    with SlurmLab(release=slurm_release, settings=SETTINGS) as lab:
        yield Scene(lab)


@pytest.fixture
def program(program_as, scene):
    """As a user whom Slurm's accounting does not know."""
    program = program_as("nobody", scene.lab.env)
    program.configure({"name": "lab", "scheduler": "slurm"})
    return program


@pytest.fixture
def why(program_as, scene):
    """The answer that alice gets, with its sentences joined under `text`."""
    program = program_as("alice", scene.lab.env)
    program.configure({"name": "lab", "scheduler": "slurm"})

    def ask(job):
        done = program.run("why", scene.ids.get(job, job), "--json")
        assert done.returncode == 0, done.stderr
        (answer,) = json.loads(done.stdout)["waiting"]
        return answer | {"text": " ".join([answer["cause"], *answer["details"]])}

    return ask


@pytest.mark.parametrize(
    ("job", "figures", "never"),
    [
        ("parent", "GrpTRES on account science is 6 CPUs, with 5 CPUs in use", False),
        ("too-wide", "science is 6 CPUs, with 5 CPUs in use. The job asks for 7 CPUs", True),
        ("inherited", "MaxJobs on account lasers for each user is 1 job, with 1 job in", False),
        ("budget", "account arts is 30 CPU minutes, with 0 CPU minutes spent", True),
        ("grant", "QOS grant is 100 CPU minutes.* asks for 120 CPU minutes", True),
        ("run-minutes", r"account music is 100 CPU minutes, with [56]\d CPU minutes in", False),
        ("per-user", "MaxJobsPU on QOS short for each user is 1 job, with 1 job in use", False),
        ("too-long", "MaxWallPJ on QOS short is 00:30:00. The job asks for 00:50:00", True),
        ("per-account", "MaxTRESPA on QOS peracct for each account is 1 CPU, with 1 CPU", False),
        ("per-job", "QOS peracct is 1 GiB of memory. The job asks for 2 GiB", True),
        ("partition-qos", "QOS gpupart for each user is 3 GPUs, with 2 GPUs in use", False),
        ("licence", "2 of matlab. Of 4 in all, 1 free, 2 in use and 1 reserved", False),
        ("held", "It is held", False),
        ("closed", "Partition closed is down", False),
        ("partition-time", "MaxTime of partition small is 00:20:00", True),
        ("reserved", "reservation course, which begins at", False),
        ("broken", "broken1 is drained since .*: fan", False),
    ],
)
def test_why_gives_the_figures(why, job, figures, never):
    answer = why(job)
    assert re.search(figures, answer["text"])
    assert answer["never_starts"] == never
    assert "Could not" not in answer["text"]
    assert ("Also:" in answer["text"]) == (job == "too-long")


def test_place_priority_and_expected_start_are_slurms_own(scene, why):
    def agrees():
        answer, job_id = why("second"), scene.ids["second"]
        assert "number 2 of 2 in partition debug" in answer["text"]
        (priority, share), *_ = scene.lab.rows("sprio", "-h", "-j", job_id, "-o", "%Y|%F")
        parts = re.search(rf"is {priority}: fair share (\d+), job size (\d+)\.", answer["text"])
        assert parts and int(parts[1]) + int(parts[2]) == int(priority)
        assert abs(int(parts[1]) - int(share)) <= 1
        assert str(answer["expected_start"]) == scene.field(job_id, "StartTime")

    eventually(agrees)
    assert "1 node, 8 CPUs and 800 MiB of memory" in why("first")["text"]
    assert str(why("deferred")["expected_start"]) == scene.field(scene.ids["deferred"], "StartTime")


def test_a_maintenance_is_named_with_the_time_that_is_left(scene, why):
    shown = scene.lab.run("scontrol", "show", "reservation", "repair")
    start, end = (int(re.search(rf"{key}=(\d+)", shown)[1]) for key in ("StartTime", "EndTime"))
    before, answer, after = time.time(), why("maintenance"), time.time()
    assert answer["cause"] == "Its time limit, 05:00:00, runs into the maintenance repair."
    hours, minutes = map(int, re.search(r"leaves (\d+):(\d+):00", answer["text"]).groups())
    assert start - after - 60 <= hours * 3600 + minutes * 60 <= start - before + 1
    assert (answer["expected_start"] or end) >= end


def test_dependencies_with_their_states(scene, why):
    failed = scene.lab.submit("exit 3")
    doomed = scene.submit(f"-d afterok:{failed}")
    patient = scene.submit(f"-d afterany:{scene.ids['big']},afterok:{scene.ids['held']}")
    scene.wait_for_reason(doomed, "DependencyNeverSatisfied")
    eventually(lambda: "the state failed" in why(doomed)["text"])
    assert why(doomed)["never_starts"]
    answer = why(patient)
    assert f"job {scene.ids['big']} to end (afterany); that job is running" in answer["text"]
    assert "(afterok); that job is pending (JobHeldUser)" in answer["text"]
    assert not answer["never_starts"]
    scene.lab.run("scancel", doomed, patient)


def test_a_job_that_runs_or_is_unknown(scene, program):
    done = program.run("why", scene.ids["big"])
    assert (done.returncode, "does not wait; its state is running" in done.stdout) == (0, True)
    done = program.run("why", "999999")
    assert (done.returncode, done.stderr) == (1, "hpc-exporter: lab: Slurm knows no job 999999\n")


def test_nodes_names_who_took_a_node_out_and_where_gpus_are_free(scene, program):
    shown = scene.lab.run("scontrol", "-o", "show", "node", "broken1")
    reason, who, since = re.search(r"Reason=(\w+) \[(\w+)@(\d+)\]", shown).groups()
    first = json.loads(program.run("nodes", "--json").stdout)[0]
    assert first["node"] == "broken1"
    assert (first["reason"], first["reason_by"]) == (reason, who)
    assert first["unavailable_since"] == int(since)
    text = program.run("nodes", "--gpus", "--queue", "gpu").stdout
    assert sum(map(int, re.findall(r"[av]100:(\d)/2", text))) == 4 - 2


def test_metrics_agree_with_scontrol_sshare_and_sdiag(scene, program):
    lab = scene.lab

    def agrees():
        shown = program.once()
        assert shown.total("hpc_collector_skipped_records") == 0
        ratios = shown.by("hpc_limit_used_ratio", "account", "user", "qos", "limit", "resource")
        assert ratios["science", "", "", "GrpTRES", "cpu"] == 5 / 6
        assert ratios["lasers", "alice", "", "MaxJobs", ""] == 1
        assert ratios["", "alice", "gpupart", "MaxTRESPU", "gres/gpu"] == 2 / 3
        listed = lab.run("scontrol", "-o", "show", "assoc_mgr", "flags=assoc,qos")
        listed = re.sub(r"(UserName= .*) MaxJobs=\S*", r"\1", listed)  # only a default for users
        pairs = re.findall(r"=(\d+)\((\d+)\)", re.sub(r" Priority=.*? DefAssoc", "", listed))
        assert sorted(ratios.values()) == sorted(int(used) / int(value) for value, used in pairs)
        return shown

    shown = eventually(agrees)
    budgets = shown.by("hpc_budget_seconds", "account", "qos")
    assert budgets == {("arts", ""): 30 * 60, ("", "grant"): 100 * 60}
    licenses = re.findall(r"Name=(\S+) Total=(\d+)", lab.run("scontrol", "-o", "show", "licenses"))
    assert shown.by("hpc_licenses", "license") == {name: int(total) for name, total in licenses}
    assert shown.by("hpc_licenses", "state", license="nastran@flex")["used"] == 5
    assert shown.by("hpc_licenses_wanted", "license")["matlab"] == 2
    states = dict(lab.rows("sinfo", "-ah", "-o", "%R|%a"))
    assert set(shown.by("hpc_queue_state", "queue", "state")) == {
        (queue, state.replace("drain", "draining")) for queue, state in states.items()
    }
    rows = lab.rows("sshare", "-nP", "-o", "Account,User,NormShares")[1:]
    shares = {account.strip(): float(share) for account, user, share in rows if not user}
    assert shown.by("hpc_account_shares_ratio", "account") == shares
    assert shown.by("hpc_account_info", "parent", account="optics") == {"science": 1}
    assert shown.total("hpc_account_fairshare_ratio") is None
    report = lab.run("sdiag")
    submitted = int(re.search(r"REQUEST_SUBMIT_BATCH_JOB .* count:(\d+)", report)[1])
    assert shown.total("hpc_slurm_rpc_calls_total", type="REQUEST_SUBMIT_BATCH_JOB") == submitted
    alices = int(re.search(r"\talice .* count:(\d+)", report)[1])
    assert shown.total("hpc_slurm_rpc_user_calls_total", user="alice") == alices
    assert bool(shown.total("hpc_slurm_schedule_exits")) == ("Main scheduler exit" in report)


def test_private_data_withdraws_series_until_the_cure_is_taken(scene, program, program_as, why):
    own = ("reservations", "limits", "account_shares")
    with scene.reconfigured(
        "PrivateData=jobs,usage,users,reservations", "PriorityFlags=NO_FAIR_TREE"
    ):
        for user in ("bob", "nobody"):  # with and without an association
            checker = program_as(user, scene.lab.env)
            checker.configure({"name": "lab", "scheduler": "slurm"})
            items = {
                item["name"]: item for item in json.loads(checker.run("check", "--json").stdout)
            }
            assert [items[name]["status"] for name in own] == ["off"] * 3, items
        assert not re.search("hpc_(limit|budget|account|reservation)_", program.run("once").stdout)
        scene.wait_for_reason(scene.ids["parent"], "AssocGrpCpuLimit")
        assert "does not show you the limits of accounts" in why("parent")["text"]
        assert "number" not in why("second")["text"]
        cure = items["limits"]["detail"].rpartition(": ")[2].replace("USER", "nobody")
        scene.lab.run("sacctmgr", "-i", *cure.split()[1:])
        shown = eventually(lambda: (s := program.once()).total("hpc_budget_seconds") and s)
        assert shown.total("hpc_reservation_nodes", reservation="repair") == 1
        rows = scene.lab.rows("sshare", "-nP", "-o", "Account,User,FairShare")[1:]
        assert shown.by("hpc_account_fairshare_ratio", "account").keys() == {
            account.strip() for account, user, _ in rows if not user
        }
        scene.lab.run("sacctmgr", "-i", "delete", "user", "nobody")


def test_an_unnamed_reservation_gives_away_no_dropped_name(scene, program):
    request = ("Users=bob", "StartTime=now+400days", "Duration=5", "NodeCnt=1", "Flags=OVERLAP")
    name = scene.lab.run("scontrol", "create", "reservation", *request).split()[-1]
    try:
        assert name.startswith("bob_") and name in program.run("once").stdout
        program.config_file.write_text(program.config_file.read_text() + "drop_labels: [user]\n")
        shown = program.once()
        assert "bob" not in shown.text and shown.total("hpc_reservation_nodes")
    finally:
        scene.lab.run("scontrol", "delete", f"ReservationName={name}")


def test_without_accounting_there_is_nothing_to_fail(program_as, slurm_release):
    with SlurmLab(accounting=False, release=slurm_release) as lab:
        program = program_as("nobody", lab.env)
        program.configure({"name": "lab", "scheduler": "slurm"})
        items = {item["name"]: item for item in json.loads(program.run("check", "--json").stdout)}
        for name in ("limits", "account_shares"):
            assert (items[name]["status"], "accounting" in items[name]["detail"]) == ("off", True)
        assert items["licenses"]["status"] == "ok"
        done = program.run("why", lab.submit("true", "-p", "closed"))
        assert (done.returncode, "Could not" in done.stdout) == (0, False)
