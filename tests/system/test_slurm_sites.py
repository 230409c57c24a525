"""Slurm as sites set it up, on each release, against the answers of Slurm's own tools."""

import json
import re
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from hpc_collectors.errors import NotApplicable, TooMuch
from hpc_collectors.records import Selection
from hpc_collectors.units import parse_size
from tests.support.program import eventually
from tests.support.scrape import Scrape
from tests.system.slurm_lab import SlurmLab

MIB = 1 << 20
IDLE = "sleep 600"
HOG = "/usr/bin/python3 -c 'import time; x = b\"x\" * (200 << 20); time.sleep({})'"


def run(program, lab, *argv):
    cluster = {"name": "lab", "scheduler": "slurm", "commands": lab.commands()}
    program.configure(cluster)
    return program.run(*argv)


def cancel_all(lab):
    if ids := lab.run("squeue", "-ah", "-o%F").split():
        lab.run("scancel", "-Q", *set(ids))
    eventually(lambda: not lab.run("squeue", "-ah"), seconds=90, pause=0.3)


def start(lab, *options, script=IDLE):
    job_id = lab.submit(script, *options)
    lab.wait_for(job_id, "RUNNING")
    return job_id


def by_id(jobs):
    return {job.id: job for job in jobs}


def nodes_of(lab):
    return {node.name: node for node in lab.scheduler("alice").nodes().records}


def history_with(lab, job_ids, since):
    def whole():
        jobs = by_id(lab.scheduler().history(since, int(time.time()) + 1).records)
        return all(n in jobs and not jobs[n].provisional for n in job_ids) and jobs

    return eventually(whole, pause=0.5)


@contextmanager
def reservation(lab, name, *options):
    lab.run("scontrol", "create", "reservation", f"ReservationName={name}", "users=bob", *options)
    try:
        yield
    finally:
        lab.run("scontrol", "delete", f"ReservationName={name}")


@pytest.fixture
def lab(site_lab):
    yield site_lab
    cancel_all(site_lab)


@pytest.fixture(scope="module")
def strict_lab(slurm_release):
    """It records no steps, limits queries, and purges old jobs."""
    settings = ["AccountingStorageEnforce=associations,nosteps"]
    limits = ["MaxQueryTimeRange=1-00:00:00", "PurgeJobAfter=30days"]
    with SlurmLab(release=slurm_release, settings=settings, dbd_settings=limits) as lab:
        yield lab


def test_what_jobs_hold_of_hyper_threaded_nodes(lab):
    since = int(time.time())
    whole = ("-p", "cpu", "--exclusive", "--mem=0")
    # The options, then the CPUs that Slurm gives, those that it is judged by, and `whole_nodes`.
    cases = [
        (("-n1",), (2, 1, False)),
        (("-n3",), (4, 3, False)),
        (("-c4",), (4, None, False)),
        (("-n2", "--hint=nomultithread"), (4, 2, False)),
        (("-c3", "--threads-per-core=1"), (6, 3, False)),
        ((*whole, "-w", "n2"), (16, 8, True)),
        ((*whole, "-w", "spec1"), (6, 3, True)),
        (("-p", "cpu", "-w", "n1", "-n8"), (8, None, True)),
    ]
    wanted = {lab.submit(IDLE, *options): figures for options, figures in cases}
    lab.wait_for(",".join(wanted), "RUNNING")
    given = {row[0]: (int(row[1]), (row[2],)) for row in lab.rows("squeue", "-h", "-o%i|%C|%N")}

    def check(jobs):
        assert {n: (jobs[n].cpus, jobs[n].hosts) for n in wanted} == given
        assert {
            n: (jobs[n].cpus, jobs[n].usable_cpus, jobs[n].whole_nodes) for n in wanted
        } == wanted

    check(by_id(lab.scheduler().queue().records))
    follower = lab.scheduler()
    check({n: follower.job(n)[0] for n in wanted})
    cancel_all(lab)
    check(history_with(lab, wanted, since))


def test_a_jobs_other_facts_are_the_same_in_the_queue_and_the_history(lab):
    since = int(time.time())
    with reservation(lab, "class", "starttime=now", "duration=60", "nodes=n1"):
        # In 22.05's sacct, a job that starts in its reservation's first second has none.
        created = int(time.time())
        eventually(lambda: time.time() >= created + 1)
        options = ("-p", "cpu", "--reservation=class", "-L", "matlab:2", "-a", "4", "-c2")
        array = lab.submit(IDLE, *options, user="bob")
        lab.wait_for(array, "RUNNING")
        shard = start(lab, "-p", "shard", "--gres=shard:1")
        waiting = lab.submit(IDLE, "-H", "-p", "cpu,gpu", "-L", "ansys")
        said = lab.run("bash", "-c", "salloc -p spare -t 30 --no-shell 2>&1", user="alice")
        session = re.search(r"Granted job allocation (\d+)", said)[1]
        lab.run("srun", f"--jobid={session}", "true", user="alice")
        queue = by_id(lab.scheduler().queue().records)
        assert queue[waiting].licenses == (("ansys", 1),)
        assert nodes_of(lab)["shard1"].gpus == (("a100", (1, 1, 0)),)
        (billing,) = re.findall(r"billing=(\d+)", lab.run("scontrol", "show", "job", array))[-1:]
        # 22.05 records only one partition of a job that ends before slurmdbd has heard of it.
        eventually(lambda: "," in lab.run("sacct", "-aXnP", "-j", waiting, "-o", "Partition"))
        cancel_all(lab)
    task = f"{array}_4"
    for jobs in queue, history_with(lab, [task, shard, waiting, session], since):
        job = jobs[task]
        assert (job.qos, job.reservation, job.array_id) == ("normal", "class", array)
        assert (job.billing, job.licenses) == (int(billing), (("matlab", 2),))
        assert (jobs[shard].shares_gpu, jobs[shard].gpus, job.shares_gpu) == (True, (), False)
        assert (jobs[session].interactive, job.interactive) == (True, False)
        assert set(jobs[waiting].candidate_queues) == {"cpu", "gpu"}


def test_steps_add_up_only_where_they_ran_side_by_side(lab):
    since = int(time.time())
    step = f"srun --exact -n1 -c2 --mem=300M {HOG}"
    options = ("-n2", "-c2", "--mem=700M")
    together = lab.submit(f"{step.format(600)} & {step.format(600)} & wait", *options)
    in_turn = lab.submit(f"{step.format(7)}; {step.format(7)}", *options)

    def peak_so_far():
        (job,) = lab.scheduler().job(together)
        return (job.memory_used or 0) > 400 * MIB and job.memory_used

    assert eventually(peak_so_far, seconds=90, pause=1) < 500 * MIB
    lab.wait_for(in_turn, "COMPLETED")
    cancel_all(lab)

    def recorded_peaks(job_id):
        rows = lab.rows("sacct", "-nP", "--noconvert", "-j", job_id, "-o", "JobID,MaxRSS")
        peaks = {name.partition(".")[2]: parse_size(peak) for name, peak in rows if peak}
        return {"batch", "0", "1"} <= peaks.keys() and peaks

    both, each = (eventually(lambda n=n: recorded_peaks(n)) for n in (together, in_turn))
    jobs = history_with(lab, [together, in_turn], since)
    assert jobs[together].memory_used == both["batch"] + both["0"] + both["1"]
    assert jobs[in_turn].memory_used == each["batch"] + max(each["0"], each["1"])


def test_what_no_job_can_have_is_unavailable(lab, program):
    start(lab, "-p", "cpu", "-w", "n1", "-c2", "--mem=1000M")
    now = ("starttime=now", "duration=60")
    floating = ("starttime=now+5hours", "duration=60", "flags=time_float")
    with (
        reservation(lab, "whole", *now, "nodes=n1,gpu1", "flags=ignore_jobs"),
        reservation(lab, "some cores", *now, "nodes=n2", "corecnt=3"),
        reservation(lab, "later", *floating, "nodes=shard1"),
    ):
        eventually(lambda: "RESERVED" in lab.node_state("gpu1") & lab.node_state("n2"))
        nodes = nodes_of(lab)
        booked = {r.name: r for r in lab.scheduler("alice").reservations().records}
        shown = lab.run("scontrol", "-o", "show", "reservation", "whole")
    assert {name: (nodes[name].state, nodes[name].cpus) for name in nodes if len(name) < 7} == {
        "n1": ("mixed", (2, 0, 6)),
        "n2": ("reserved", (0, 10, 6)),
        "gpu1": ("reserved", (0, 0, 16)),
        "spec1": ("idle", (0, 6, 2)),
        "maint1": ("maintenance", (0, 0, 8)),
        "shard1": ("idle", (0, 8, 0)),
        "cloud1": ("powered_down", (0, 4, 0)),
        "cloud2": ("powered_down", (0, 4, 0)),
        "cloud3": ("powered_down", (0, 8, 0)),
    }
    assert nodes["spec1"].memory == (0, 7000 * MIB, 1000 * MIB)
    assert nodes["gpu1"].gpus == (("", (0, 0, 2)),)
    assert (nodes["cloud1"].load, nodes["n1"].load >= 0) == (None, True)
    assert {name: (r.kind, r.cpus) for name, r in booked.items()} == {
        "maintenance": ("maintenance", 8),
        "whole": ("use", 24),
        "some cores": ("use", 6),
        "later": ("use", 8),
    }
    whole = booked["whole"]
    assert f"StartTime={whole.start} EndTime={whole.end} " in shown
    assert set(whole.hosts) == {"n1", "gpu1"}
    metrics = Scrape(run(program, lab, "once").stdout)
    assert metrics.total("hpc_nodes_powered_down_cpus") == 16
    assert not metrics.select("hpc_node_unavailable")


def test_since_when_a_node_is_out_and_by_whom(lab):
    lab.run("scontrol", "update", "node=n2", "state=drain", "reason=fan | noisy")
    try:
        node = nodes_of(lab)["n2"]
        shown = lab.run("scontrol", "show", "node", "n2")
    finally:
        lab.run("scontrol", "update", "node=n2", "state=resume")
    assert f"Reason={node.reason} [{node.reason_by}@{node.unavailable_since}]" in shown


def test_every_kind_of_hold_and_an_array_with_two_reasons(lab, request):
    special, requeued = start(lab), start(lab)
    lab.run("scontrol", "requeuehold", "State=SpecialExit", special)
    lab.run("scontrol", "requeuehold", requeued)
    ends_soon = ("ReservationName=gone", "users=bob", "starttime=now", "endtime=now+5")
    lab.run("scontrol", "create", "reservation", *ends_soon, "nodes=n1")
    orphan = lab.submit(IDLE, "-p", "cpu", "--reservation=gone", "-b", "now+1hour", user="bob")
    soon = ("ReservationName=soon", "users=root", "starttime=now+20minutes", "duration=60")
    lab.run("scontrol", "create", "reservation", *soon, "nodes=shard1", "flags=maint")
    request.addfinalizer(lambda: lab.run("scontrol", "delete", "ReservationName=soon"))
    blocked = lab.submit(IDLE, "-p", "shard", "-t", "60")
    lab.run("scontrol", "update", "partition=gpu", "state=down")
    request.addfinalizer(lambda: lab.run("scontrol", "update", "partition=gpu", "state=up"))
    array = lab.submit(IDLE, "-p", "gpu", "-a", "1-50")
    lab.run("bash", "-c", f"scontrol hold '{array}_[6-50]' || true")  # 22.05 holds, yet complains

    def settled():
        text = lab.run("squeue", "-h", "-o%F|%T|%r")
        awaited = ("for maintenance", "PartitionDown", "was deleted")
        assert "COMPLETING" not in text and all(words in text for words in awaited), text

    eventually(settled, seconds=75, pause=0.5)
    assert "," in lab.run("squeue", "-h", "-j", array, "-o%r")
    records = lab.scheduler().queue().records
    jobs = by_id(records)
    held = [jobs[n] for n in (special, requeued, orphan)]
    assert {(job.state, job.eligible) for job in held} == {("pending", None)}
    assert jobs[special].reason in ("JobHeldUser", "JobHeldAdmin")  # by release
    assert (jobs[requeued].reason, jobs[orphan].reason) == ("JobHeldUser", "ReservationDeleted")
    assert jobs[blocked].reason == "ReservedForMaintenance"
    told = Counter(lab.run("squeue", "-hr", "-j", array, "-o%r").split())
    assert told["JobHeldAdmin"] == 45
    for tasks in [job for job in records if job.array_id == array], lab.scheduler().job(array):
        counts = Counter()
        for job in tasks:
            counts[job.reason] += job.count
        assert counts == told
        assert sum(job.count for job in tasks if job.eligible) == 5


def test_memory_that_is_not_scheduled_is_unknown(no_memory_lab):
    lab, since = no_memory_lab, int(time.time())
    try:
        running = start(lab, "-p", "unsized", script=HOG.format(600))
        waiting = lab.submit(IDLE, "-H")
        queue = by_id(lab.scheduler().queue().records)
        eventually(lambda: (lab.scheduler().job(running)[0].memory_used or 0) > 200 * MIB, pause=1)
        assert lab.scheduler().job(running)[0].memory is None
    finally:
        cancel_all(lab)
    for jobs in queue, history_with(lab, [running, waiting], since):
        assert (jobs[running].memory, jobs[waiting].memory) == (None, None)
    assert any("does not schedule memory" in problem for problem, _ in lab.scheduler().advice())


def test_without_steps_use_is_unknown_and_check_says_why(strict_lab, program):
    job_id = start(strict_lab, script=f"srun {IDLE}")
    eventually(
        lambda: "cpu=" in strict_lab.run("sstat", "-anP", "-j", job_id, "-o", "TRESUsageInTot")
    )
    slurm = strict_lab.scheduler()
    (job,) = slurm.job(job_id)
    assert (job.state, job.cpu_used, job.memory_used) == ("running", None, None)
    with pytest.raises(NotApplicable, match="nosteps"):
        slurm.usage([job], 0)
    assert "take nosteps" in run(program, strict_lab, "check").stdout
    cancel_all(strict_lab)


def test_history_by_selection_and_within_slurmdbds_limits(strict_lab):
    lab, since = strict_lab, int(time.time())
    ours = lab.submit("sleep 3", "-A", "genomics")
    theirs = lab.submit("true", "-p", "debug", user="bob")
    job = history_with(lab, [ours, theirs], since)[ours]
    slurm, now = lab.scheduler("carol.smith"), int(time.time())

    def found(**names):
        selection = Selection(**{key: frozenset(value.split()) for key, value in names.items()})
        return by_id(slurm.history_of(since, now, selection).records).keys() & {ours, theirs}

    assert found(users="bob") == found(queues="debug") == found(users="bob stranger") == {theirs}
    assert found(accounts="genomics") == {ours}
    assert found(users="stranger") == found(accounts="nothing") == set()
    moments = (job.started, job.started + 1, job.ended, job.ended + 1)
    across = [ours in by_id(slurm.history_across(m, Selection()).records) for m in moments]
    assert across == [False, True, True, False]
    assert slurm.history_kept() == 30 * 86400
    with pytest.raises(TooMuch, match="Too wide"):
        slurm.history(now - 2 * 86400, now)


def test_each_association_has_its_fair_share(strict_lab, program):
    strict_lab.run("sacctmgr", "-i", "add", "user", "bob", "account=physics", "partition=gpu")

    def shares():
        rows = strict_lab.rows("sshare", "-amnP", "-o", "User,Account,Partition,FairShare")
        return {
            (user, account.strip(), queue): float(f) for user, account, queue, f in rows if user
        }

    eventually(lambda: ("bob", "physics", "gpu") in shares())
    metrics = Scrape(run(program, strict_lab, "once").stdout)
    assert metrics.by("hpc_association_fairshare_ratio", "user", "account", "queue") == shares()


def test_watch_on_a_runaway_job_and_a_reused_id(slurm_release, program):
    with SlurmLab(release=slurm_release) as lab:
        saved = lab.folder / "state" / "job_state"
        with lab.stopped("slurmctld"):
            no_jobs_yet = saved.read_bytes()
        old = lab.submit("true", "-a", "1-4", user="bob")
        lab.wait_for(old, "COMPLETED")
        lost = start(lab)
        recorded = ["COMPLETED"] * 4 + ["RUNNING"]
        eventually(lambda: sorted(lab.run("sacct", "-aXnP", "-o", "State").split()) == recorded)
        with lab.stopped("slurmctld"):  # it loses its jobs, and counts from 1 again
            saved.write_bytes(no_jobs_yet)
        unfixed = lab.run("bash", "-c", "echo N | sacctmgr -nP show runawayjobs format=ID")
        assert lost in unfixed.splitlines()
        view = json.loads(run(program, lab, "watch", lost, "--json").stdout)
        assert (view["runaway"], view["ended"]) == (True, True)
        assert lab.submit("true", "-a", "7-8") == old
        lines = run(program, lab, "watch", old, "--json", "--interval", "1").stdout.splitlines()
        views = list(map(json.loads, lines))
        assert {(view["user"], sum(view["tasks"].values())) for view in views} == {("alice", 2)}
        assert views[-1]["tasks"] == {"completed": 2}
