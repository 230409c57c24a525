"""The installed daemon on real Slurm, with Slurm's own answers as the expected values."""

import json
import re
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support.program import eventually
from tests.system.slurm_lab import NEWEST, SPARE_NODE, SlurmLab, clock_seconds

LAB = {"name": "lab", "scheduler": "slurm", "interval": "1s"}
MIB = 1 << 20
# The collectors that work for an ordinary user, who may not run sstat and so has no `usage`.
ALWAYS = ("info", "queue", "nodes", "controller", "queue_states", "licenses", "reservations")
WITH_SLURMDBD = ("history", "runs", "ledger", "suspects", "capacity", "outages")
WITH_SLURMDBD += ("fairshare", "limits", "account_shares", "account_tree")


@pytest.fixture
def slurm_lab(loaded_lab):
    """This file's tests run on each release."""
    return loaded_lab


@pytest.fixture
def exporter(program_as, slurm_lab):
    program = program_as("nobody", slurm_lab.env)
    program.configure(LAB)
    return program


def queue_totals(lab):
    """Jobs, CPUs and nodes by owner and state, from squeue with a line per array task."""
    jobs, cpus, nodes = Counter(), Counter(), Counter()
    fields = "UserName:|,Account:|,Partition:|,State:|,tres-alloc:|,NumCPUs:|,NumNodes:"
    for user, account, queues, state, held, *sizes in lab.rows("squeue", "-ahr", "-O", fields):
        if state == "COMPLETING":  # NumNodes shrinks as its nodes report back
            sizes = [re.search(rf"\b{name}=(\d+)", held)[1] for name in ("cpu", "node")]
        key = (user, account.replace("(null)", ""), queues.split(",")[0], state.lower())
        jobs[key] += 1
        cpus[key] += int(sizes[0])
        nodes[key] += int(sizes[1])
    return jobs, cpus, nodes


def ended_this_hour(lab):
    return lab.ended_jobs("-S", time.strftime("%H:00:00"))


def test_prometheus_agrees_with_slurm_through_an_outage(exporter, slurm_lab, prometheus):
    lab = slurm_lab
    hostile = {"SQUEUE_USERS": "root", "SQUEUE_STATES": "CD", "SQUEUE_ARRAY": "1"}
    hostile |= {"SINFO_PARTITION": "gpu", "SLURM_TIME_FORMAT": "relative", "LC_ALL": "tr_TR"}
    exporter.configure(LAB | {"timeout": "3s"})
    daemon = exporter.serve(env=hostile)
    server = prometheus(daemon.address)

    def jobs_agree():
        owner = ("user", "account", "queue", "state")
        jobs, cpus, nodes = queue_totals(lab)
        assert server.by("hpc_jobs", *owner) == jobs
        assert server.by("hpc_jobs_cpus", *owner) == cpus
        assert server.by("hpc_jobs_nodes", *owner) == nodes
        board = ended_this_hour(lab)
        for (user, _, _, state), count in jobs.items():
            if state != "completing":  # sacct already has its end
                board[user, state] += count
        assert server.by("hpc_leaderboard_jobs", "user", "state") == board

    def nodes_agree():
        allocated, idle, other, _ = map(int, lab.run("sinfo", "-ah", "-o%C").split("/"))
        expected = {"allocated": allocated, "idle": idle, "unavailable": other}
        assert server.by("hpc_nodes_cpus", "state") == expected
        for queue, cpus in lab.rows("sinfo", "-ah", "-o%R|%C"):
            shown = server.by(f'hpc_queue_cpus{{queue="{queue}"}}', "state")
            assert [shown.get(state) for state in expected] == list(map(int, cpus.split("/")[:3]))
        nodes = {n: rest for n, *rest in lab.rows("sinfo", "-ahN", "-O", _NODE_FIELDS)}
        assert server.by("hpc_nodes > 0", "state") == Counter(
            n[0].strip("*-") for n in nodes.values()
        )
        assert server.value("sum(hpc_nodes_memory_bytes)") == MIB * sum(
            int(node[1]) for node in nodes.values()
        )
        held = MIB * sum(int(node[2]) for node in nodes.values())
        assert server.value('hpc_nodes_memory_bytes{state="allocated"}') == held
        assert server.value('sum(hpc_jobs_memory_bytes{state=~"running|suspended"})') == held

    def the_rest_agrees():
        # What lab/slurm-lab's load asks for. Its shards are no whole GPU, but keep one from idling.
        running = {"a100": 2, "v100": 1, "1g.5gb": 1}
        assert (
            server.by('sum by (gpu_type) (hpc_jobs_gpus{state="running"})', "gpu_type") == running
        )
        in_use = running | {"1g.5gb": 2}
        assert server.by('hpc_nodes_gpus{state="allocated"}', "gpu_type") == in_use
        assert server.by('hpc_jobs_gpus{state="pending"}', "gpu_type") == {"a100": 2, "": 4}
        assert server.value('hpc_node_unavailable{node="broken1",reason="disk | failed"}') == 1
        reasons = Counter(lab.run("squeue", "-ahr", "-tPD", "-o%r").splitlines())
        shown = server.by("sum by (reason) (hpc_queue_pending_jobs)", "reason")
        assert sum(shown.values()) == reasons.total()
        for reason in ("JobHeldUser", "Dependency", "JobArrayTaskLimit"):
            assert shown[reason] == reasons[reason] > 0
        shares = lab.rows("sshare", "-anP", "-o", "User,Account,FairShare")
        factors = {(user, account.strip()): float(f) for user, account, f in shares if user}
        assert ("alice", "genomics") in factors
        assert server.by("hpc_user_fairshare_ratio", "user", "account") == factors
        left = Counter()
        for user, clock in lab.rows("squeue", "-ahr", "-o%u|%L"):
            # A job past its limit has INVALID left, until Slurm ends it.
            left[user] += 0 if clock == "INVALID" else clock_seconds(clock)
        assert server.by("hpc_user_reserved_seconds", "user") == pytest.approx(left, abs=30)
        since = min(map(int, lab.run("squeue", "-h", "-tPD", "-ngpu-pending", "-o%V").split()))
        oldest = server.value('hpc_queue_oldest_pending_seconds{queue="gpu"}')
        assert oldest == pytest.approx(time.time() - since, abs=8)
        submitted = int(re.search(r"Jobs submitted: *(\d+)", lab.run("sdiag"))[1])
        assert server.value("hpc_slurm_submitted_jobs") == submitted
        assert server.value("sum(hpc_collector_skipped_records)") == 0

    for check in (jobs_agree, nodes_agree, the_rest_agrees):
        eventually(check, pause=0.5)

    with lab.stopped("slurmctld"):
        eventually(lambda: server.value('hpc_collector_up{collector="queue"}') == 0)
        eventually(lambda: server.query("hpc_jobs or hpc_queue_jobs or hpc_nodes") == [])
        eventually(lambda: server.value('hpc_collector_errors_total{collector="queue"}') >= 2)
        eventually(lambda: server.value('hpc_collector_up{collector="history"}') == 1)
        assert server.value("sum(hpc_finished_jobs_total)") > 0
    eventually(lambda: server.value("min(hpc_collector_up)") == 1)
    eventually(jobs_agree, pause=0.5)
    # One line when an outage starts, and one when it ends. A busy machine can add a time-out.
    changes = re.findall(r"lab: queue (failed|works again)", daemon.log)
    assert (set(changes[::2]), set(changes[1::2])) == ({"failed"}, {"works again"})


_NODE_FIELDS = "NodeList:|,StateLong:|,Memory:|,AllocMem:"


@pytest.fixture
def newest_lab():
    settings = ["AccountingStorageEnforce=associations,limits", "Licenses=matlab:4"]
    with SlurmLab(release=NEWEST, settings=settings) as lab:
        lab.control("load")
        yield lab


def test_every_collector_and_command_agrees_with_the_newest_tools(program_as, newest_lab):
    lab, program = newest_lab, program_as("root", newest_lab.env)
    lab.submit("sleep 600", "-L", "matlab:3")
    program.configure(LAB)
    reserve = ("ReservationName=course", "StartTime=now+1day", "Duration=60", "Nodes=n[1-2]")
    lab.run("scontrol", "create", "reservation", *reserve, "Users=bob")
    lab.run("sacctmgr", "-i", "modify", "account", "biology", "set", "GrpJobs=100")
    today = ("-s", time.strftime("%F", time.gmtime(time.time() - 86400)))

    def named(name):
        return lab.run("sacct", "-aXnP", "-S", "now-1day", "--name", name, "-o", "JobID").strip()

    def collectors_agree():
        scrape = program.once()
        up = scrape.by("hpc_collector_up", "collector")
        assert set(up.values()) == {1}
        assert up.keys() >= {*ALWAYS, *WITH_SLURMDBD, "usage"}
        assert scrape.total("hpc_collector_skipped_records") == 0
        version = lab.run("sinfo", "--version").split()[1]
        assert scrape.total("hpc_cluster_info", version=version) == 1
        owner = ("user", "account", "queue", "state")
        shown = [scrape.by(f"hpc_jobs{what}", *owner) for what in ("", "_cpus", "_nodes")]
        assert shown == list(queue_totals(lab))
        allocated, idle, other, _ = map(int, lab.run("sinfo", "-ah", "-o%C").split("/"))
        cpus = {"allocated": allocated, "idle": idle, "unavailable": other}
        assert scrape.by("hpc_nodes_cpus", "state") == cpus
        shares = lab.rows("sshare", "-anP", "-o", "User,Account,FairShare")
        factors = {(user, account.strip()): float(f) for user, account, f in shares if user}
        assert scrape.by("hpc_user_fairshare_ratio", "user", "account") == factors
        submitted = int(re.search(r"Jobs submitted: *(\d+)", lab.run("sdiag"))[1])
        assert scrape.total("hpc_slurm_submitted_jobs") == submitted
        assert scrape.by("hpc_licenses", "state") == {"used": 3, "reserved": 0, "free": 1}
        ended = lab.ended_jobs("-S", "now-1day")
        assert scrape.by("hpc_finished_jobs_total", "user", "state") == ended
        states = dict.fromkeys(map(tuple, lab.rows("sinfo", "-ah", "-o%R|%a")), 1)
        assert scrape.by("hpc_queue_state", "queue", "state") == states
        start = re.search(r"StartTime=(\d+)", lab.run("scontrol", "show", "reservation"))[1]
        assert scrape.total("hpc_reservation_start_timestamp_seconds") == int(start)
        assert scrape.by("hpc_reservation_nodes", "reservation") == {"course": 2}
        started = lab.run("squeue", "-ahr", "-tR,S", "-A", "biology,genomics", "-o%i").split()
        limit = scrape.total("hpc_limit_used_ratio", account="biology", limit="GrpJobs")
        assert limit == pytest.approx(len(started) / 100)
        assert scrape.total("hpc_account_info", account="genomics", parent="biology") == 1
        assert scrape.total("hpc_running_memory_used_bytes", account="biology", user="bob") > (
            300 * MIB
        )
        assert [outage[0].node for outage in program.outages(0).outages] == ["broken1"]

    def reports_agree():
        running = Counter(lab.run("squeue", "-ahr", "-tR", "-o%u").split())
        users = {u["user"]: u["queues"].values() for u in program.json("users")}
        assert {user: sum(q["running"] for q in qs) for user, qs in users.items()} == running
        board = Counter(lab.run("squeue", "-ahr", "-tPD,R,S", "-o%u").split())
        for (user, _), count in ended_this_hour(lab).items():
            board[user] += count
        assert {row["user"]: row["total"] for row in program.json("leaderboard")} == board
        held = {
            node: int(cpus.split("/")[0]) for node, cpus in lab.rows("sinfo", "-ahN", "-o%N|%C")
        }
        assert {node["node"]: node["cpus"]["allocated"] for node in program.json("nodes")} == held

    def a_finished_job_agrees():
        job_id = named("busy-done")
        ((elapsed, clock), *_) = lab.rows("sacct", "-nP", "-j", job_id, "-o", "ElapsedRaw,TotalCPU")
        assert clock_seconds(clock) > 0  # sacct has no CPU time until the job ends
        ratio = pytest.approx(clock_seconds(clock) / 2 / int(elapsed), abs=1e-3)
        assert program.json("efficiency", job_id)[0]["total"]["cpu_efficiency"] == ratio
        assert program.json("watch", job_id)["cpu_efficiency"] == ratio

    def usage_agrees():
        def held():
            options = ("-aXDnP", "-S", "now-1day", "-u", "carol.smith", "-o", "CPUTimeRAW")
            return sum(map(int, lab.run("sacct", *options).split()))

        least, (report,) = held(), program.json("usage", *today, "--user", "carol.smith")
        assert least - 10 <= report["total"]["cpu_hours"] * 3600 <= held() + 10

    for check in (collectors_agree, reports_agree, a_finished_job_agrees, usage_agrees):
        eventually(check, seconds=120, pause=0.5)
    for name in ("dependency", "held"):
        job_id, reason = lab.run("squeue", "-h", "-n", name, "-o%i %r").split()
        assert [wait["reason"] for wait in program.json("why", job_id)["waiting"]] == [reason]
    assert [cluster["missing"] for cluster in program.json("waste")] == [[]]
    assert program.run("check").returncode == 0


def test_serves_with_no_config(program_as, slurm_lab):
    scrape = program_as("nobody", slurm_lab.env_without_others).serve().scrape()
    version = slurm_lab.run("sinfo", "--version").split()[1]
    assert version.startswith(slurm_lab.release)
    assert scrape.total("hpc_cluster_info", cluster="lab", version=version) == 1
    assert scrape.by("hpc_collector_up", "collector") == dict.fromkeys(ALWAYS + WITH_SLURMDBD, 1)


def test_leaderboard_is_ranked_and_covers_all_users(exporter, slurm_lab):
    def agrees():
        expected = Counter(slurm_lab.run("squeue", "-ahr", "-tPD,R,S", "-o%u").split())
        for (user, _), count in ended_this_hour(slurm_lab).items():
            expected[user] += count
        shown = json.loads(exporter.run("leaderboard", "--json").stdout)
        assert {row["user"]: row["total"] for row in shown} == expected
        assert [row["total"] for row in shown] == sorted(expected.values(), reverse=True)

    eventually(agrees)


def test_a_drained_node_with_a_long_name(exporter, slurm_lab):
    reason = 'fan | "3" \\ failed'
    update = ("scontrol", "update", f"node={SPARE_NODE}")

    # Just after a restart of slurmctld, a drain does not always hold; so it is repeated.
    def shows_as_draining():
        slurm_lab.run(*update, "state=drain", f"reason={reason}")
        scrape = exporter.once()
        shown = scrape.by("hpc_node_unavailable", "state", "reason", node=SPARE_NODE)
        assert shown == {("draining", reason): 1}
        assert scrape.total("hpc_queue_cpus", queue="spare", state="idle") == 0
        # Jobs still run on both of its GPUs: one is held whole, and the other is shared out.
        assert scrape.total("hpc_nodes_gpus", gpu_type="1g.5gb", state="allocated") == 2
        assert scrape.total("hpc_nodes_gpus", gpu_type="1g.5gb", state="unavailable") == 0

    def is_back():
        if "drain" in slurm_lab.run("sinfo", "-h", "-n", SPARE_NODE, "-o%T"):
            slurm_lab.run(*update, "state=resume")
        assert "drain" not in slurm_lab.run("sinfo", "-h", "-n", SPARE_NODE, "-o%T")

    try:
        eventually(shows_as_draining)
    finally:
        eventually(is_back)


@pytest.mark.parametrize(("server", "collector"), [("slurmctld", "queue"), ("slurmdbd", "history")])
def test_a_frozen_server_fails_its_own_collectors_only(exporter, slurm_lab, server, collector):
    exporter.configure(LAB | {"timeout": "2s"})
    daemon = exporter.serve()
    (other,) = {"queue", "history"} - {collector}

    def up():
        return daemon.scrape().by("hpc_collector_up", "collector")

    with slurm_lab.frozen(server):
        eventually(lambda: re.search(f"lab: {collector} failed: .*timed out after 2 s", daemon.log))
        eventually(lambda: (state := up())[collector] == 0 and state[other] == 1)
    eventually(lambda: set(up().values()) == {1})


def test_settings_reach_a_tool_behind_sudo(program_as, slurm_lab):
    program = program_as("root", slurm_lab.env)
    squeue = ["sudo", "-n", "--preserve-env=SLURM_CONF", "-u", "nobody", f"{slurm_lab.bin}/squeue"]
    program.configure(LAB | {"commands": {"squeue": squeue}})
    eventually(lambda: program.once().total("hpc_jobs") == queue_totals(slurm_lab)[0].total())


@contextmanager
def submitted(lab, *jobs):
    ids = [lab.submit("sleep 600", *options, user=user) for user, *options in jobs]
    try:
        yield ids
    finally:
        lab.run("scancel", *ids)


def test_a_cluster_without_slurmdbd(program_as, slurm_release):
    jobs = (
        ("alice", "-pgpu", "--gres=gpu:a100:2"),
        ("bob", "-pgpu", "--gpus=1"),
        ("bob", "-pgpu", "-H", "--gpus-per-task=v100:1", "-n2"),
    )
    with SlurmLab(accounting=False, release=slurm_release) as lab, submitted(lab, *jobs) as ids:
        lab.wait_for(ids[1], "RUNNING")
        program = program_as("nobody", lab.env)
        program.configure(LAB)
        daemon = program.serve()
        first = daemon.scrape().total("hpc_collector_last_success_timestamp_seconds")
        eventually(
            lambda: (
                daemon.scrape().total("hpc_collector_last_success_timestamp_seconds") > first + 9
            )
        )
        scrape = daemon.scrape()
        assert scrape.by("hpc_collector_up", "collector") == dict.fromkeys(ALWAYS, 1)
        assert daemon.log.count("history is off") == 1
        assert "ERROR" not in daemon.log
        assert scrape.by("hpc_jobs_gpus", "user", "state", "gpu_type") == {
            ("alice", "running", "a100"): 2,
            ("bob", "running", ""): 1,
            ("bob", "pending", "v100"): 2,
        }
        assert scrape.by("hpc_leaderboard_jobs", "user") == {"alice": 1, "bob": 2}
        checked = program.run("check")
        assert checked.returncode == 0
        assert "AccountingStorageTRES lacks gres/gpu" in checked.stdout
        assert "PrivateData" not in checked.stdout

        lab.conf.write_text(lab.conf.read_text() + "PrivateData=jobs\n")
        with lab.stopped("slurmctld"):
            pass
        said = program.run("check").stdout
        assert "PrivateData in slurm.conf hides other users' jobs" in said
        assert "anyone who can reach 127.0.0.1:10342" in said
