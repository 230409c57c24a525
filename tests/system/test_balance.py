"""`balance` against what a real Slurm counts, and against the jobs that it then starts."""

import csv
import io
from contextlib import contextmanager
from datetime import date, timedelta

import pytest
from pytest import approx

from tests.support.program import eventually
from tests.support.smtp import MailServer
from tests.system.slurm_lab import SlurmLab

SETTINGS = (
    "AccountingStorageEnforce=associations,limits,qos,safe",
    "PriorityDecayHalfLife=0",
    "PriorityUsageResetPeriod=YEARLY",
)
ACCOUNTING = """
add account science GrpTRESMins=cpu=600,gres/gpu=120
add account optics parent=science
add account arts GrpTRESMins=cpu=600
add account music GrpTRESMins=cpu=60
add qos grant Flags=NoDecay UsageFactor=10 GrpTRESMins=billing=6000
add qos others GrpTRESMins=cpu=60
add user alice account=optics,music
add user bob account=optics,arts
modify user alice set qos=normal,grant
modify user alice where account=optics set GrpTRESMins=mem=61440000
"""


@pytest.fixture(scope="module")
def lab():
    with SlurmLab(release="24.11", settings=SETTINGS) as lab:
        for line in ACCOUNTING.strip().splitlines():
            lab.run("sacctmgr", "-i", *line.split())
        eventually(lambda: "mem=61440000" in lab.run("scontrol", "show", "assoc_mgr"))
        jobs = [
            lab.submit("sleep 4", "-A", "optics", "-c", "30", "-t", "1", *more, user=user)
            for user, more in (("alice", ["-q", "grant"]), ("bob", []))
        ]
        for job_id in jobs:
            lab.wait_for(job_id, "COMPLETED")
        eventually(lambda: sum(lab.ended_jobs("-S", "now-1hour").values()) == 2)
        yield lab


@pytest.fixture
def balance(lab, program_as):
    """Gives the rows by holder and resource. There is no config."""

    def rows(*args, user="alice"):
        (document,) = program_as(user, lab.env_without_others).json("balance", *args)
        found = {
            (r["qos"] or r["user"] or r["account"], r["resource"]): r for r in document["rows"]
        }
        return found | {"missing": [each["text"] for each in document["missing"]]}

    return rows


def minutes(lab, account, field, user=""):
    """Of CPUs, by sshare."""
    rows = lab.rows("sshare", "-anP", "-o", f"Account,User,{field}")
    (text,) = (row[2] for row in rows if [row[0].strip(), row[1]] == [account, user])
    return int(dict(each.split("=") for each in text.split(","))["cpu"])


def is_blocked(lab, *options):
    job_id = lab.submit("sleep 300", "-t", "1", *options)

    def outcome():
        shown = lab.run("squeue", "-hj", job_id, "-o", "%T %r")
        return shown if "RUNNING" in shown or "Minutes" in shown else ""

    shown = eventually(outcome)
    lab.run("scancel", job_id)
    lab.wait_for(job_id, "CANCELLED")
    return "AssocGrpCPUMinutesLimit" in shown


@contextmanager
def restarted_with(lab, *lines):
    before = lab.conf.read_text()
    with lab.stopped("slurmctld"):
        lab.conf.write_text("\n".join([before, *lines, ""]))
    try:
        yield
    finally:
        lab.conf.write_text(before)


def test_a_user_is_shown_what_binds_them_as_slurm_counts_it(lab, balance):
    rows = balance()
    assert rows.pop("missing") == []
    assert {key: row["granted"] for key, row in rows.items()} == {
        ("science", "cpu_hours"): 10,
        ("science", "gpu_hours"): 2,
        ("music", "cpu_hours"): 1,
        ("alice", "memory_gib_hours"): 1000,
        ("grant", "service_units"): 100,
    }
    science, grant = rows["science", "cpu_hours"], rows["grant", "service_units"]
    assert science["used"] * 60 == approx(minutes(lab, "science", "GrpTRESRaw"), abs=0.001)
    assert science["used"] * 60 >= 22  # 30 CPUs for 4 s, once at tenfold
    assert {(row["from"][5:], row["until"][5:]) for row in (science, grant)} == {("01-01", "12-31")}
    assert (science["outlook"], science["runs_out"]) == ("too_early", None)
    listed = balance("--account", "science", user="bob")["science", "cpu_hours"]["users"]
    by_sshare = {user: minutes(lab, "optics", "GrpTRESRaw", user) for user in ("alice", "bob")}
    assert {part["user"]: part["used"] * 60 for part in listed} == approx(by_sshare, abs=0.001)


def test_the_daemon_agrees_with_sacct_and_mails_a_lead_once(lab, program_as):
    held = lab.run("sacct", "-aXnP", "-S", "now-1hour", "-A", "optics", "-o", "CPUTimeRAW")
    hours, today = sum(map(int, held.split())) / 3600, date.today()
    first, last = (str(today + timedelta(days=days)) for days in (-3, 3))
    allocation = {"cpu_hours": hours / 0.8, "from": first, "until": last}
    accounts = {"science": {"leads": ["bob"], "allocations": [allocation]}}
    cluster = {"name": "lab", "scheduler": "slurm", "interval": "1s", "accounts": accounts}
    program = program_as("root", lab.env)
    with MailServer() as server:
        program.configure(cluster, mail=server.config | {"allocations": True})
        daemon = program.serve()
        eventually(lambda: server.letters)
        assert daemon.scrape().total("hpc_allocation_used_ratio") == approx(0.8, abs=1e-4)
        daemon.stop()
        accounts["science"]["leads"].append("carol.smith")  # whose mail comes after bob's would
        program.configure(cluster, mail=server.config | {"allocations": True})
        program.serve()
        eventually(lambda: server.letters[1:])
        assert server.recipients == ["bob@example.org", "carol.smith@example.org"]
    rows = csv.DictReader(io.StringIO(program.run("balance", "--csv").stdout))
    (used,) = (float(row["used"]) for row in rows if row["source"] == "config")
    assert used == approx(hours, abs=1e-6)


def test_jobs_wait_exactly_when_nothing_is_left(lab, balance):
    filler = lab.submit("sleep 3000", "-A", "music", "-c", "2", "-t", "30")
    lab.wait_for(filler, "RUNNING")
    music = balance()["music", "cpu_hours"]
    assert music["committed"] * 60 == approx(minutes(lab, "music", "TRESRunMins"), abs=1.001)
    assert music["left"] <= 1.001 / 60  # Slurm may have rounded both used and committed down
    assert is_blocked(lab, "-A", "music", "-c", "2")
    with restarted_with(lab, "AccountingStorageEnforce=associations,limits,qos"):
        assert balance()["music", "cpu_hours"]["left"] > 0.5
        assert not is_blocked(lab, "-A", "music", "-c", "2")
        lab.run("scancel", filler)
        spent = f"GrpTRESMins=cpu={minutes(lab, 'science', 'GrpTRESRaw')}"
        lab.run("sacctmgr", "-i", "modify", "account", "science", "set", spent)
        eventually(lambda: balance()["science", "cpu_hours"]["left"] == 0)
        assert is_blocked(lab, "-A", "optics")


def test_use_decays_except_in_a_qos_with_nodecay_and_all_is_reset(lab, balance):
    def used():
        rows = balance()
        return rows["science", "cpu_hours"]["used"], rows["grant", "service_units"]["used"]

    account, qos = used()
    # slurmctld applies decay as it starts, for the time since it last did.
    with restarted_with(lab, "PriorityDecayHalfLife=1"):
        eventually(lambda: used()[0] < account)
        assert used() == (approx(minutes(lab, "science", "GrpTRESRaw") / 60, abs=1e-5), qos)
        assert balance()["science", "cpu_hours"]["pace"] is None
    with restarted_with(lab, "PriorityUsageResetPeriod=NOW"):
        eventually(lambda: used() == (0, 0))
    assert qos > 0


def test_what_slurm_hides_or_does_not_count_is_not_shown_as_nothing(lab, balance):
    with restarted_with(lab, "PrivateData=usage", "AccountingStorageEnforce=associations"):
        rows = balance("--account", "optics")
        assert "PrivateData" in rows.pop("missing")[0]
        assert set(rows) == {("alice", "memory_gib_hours"), ("grant", "service_units")}
        assert balance(user="root")["arts", "cpu_hours"]["used"] is None
