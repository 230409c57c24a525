"""`usage` against sreport, after Slurm's own records are moved back and stretched over days."""

import json
import subprocess
import time
from datetime import datetime, timezone

import pytest

from hpc_collectors.spans import Span
from hpc_exporter.ledger import capacity
from hpc_exporter.ledger.store import Ledger
from tests.support.program import eventually
from tests.system.slurm_lab import SlurmLab, on_one_release

pytestmark = on_one_release

DAY = 86400
PARENTS = {"astro": "physics", "stars": "astro", "gone": "astro"}


def sql(lab, query):
    argv = ["mariadb", "--no-defaults", "-S", lab.folder / "db/sock", "slurm_acct_db", "-Ne", query]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def events(lab, *which):
    return lab.rows("sacctmgr", "-nP", "show", "event", *which, "format=NodeName,End")


def next_second():
    moment = int(time.time()) + 1
    eventually(lambda: time.time() > moment, pause=0.05)


def live_through(lab):
    """Jobs in three levels of accounts, outages, a cloud node's waking and a cluster that grows."""
    for account, parent in PARENTS.items():
        lab.run("sacctmgr", "-i", "add", "account", account, f"parent={parent}")
        lab.run("sacctmgr", "-i", "add", "user", "alice,bob", f"account={account}")
    wanted = [
        ("alice", "-A physics -c 2"),
        ("bob", "-A astro -c 4"),
        ("alice", "-A stars -c 6"),
        ("bob", "-A stars -p gpu --gres gpu:1"),
        ("alice", "-A gone -c 8"),
        ("alice", "-A genomics -p cpu -N 2"),
        ("root", "-A root -c 10"),
    ]
    jobs = [
        eventually(lambda u=user, o=options: lab.submit("sleep 600", *o.split(), user=u))
        for user, options in wanted
    ]
    for job in jobs:
        lab.wait_for(job, "RUNNING")
    lab.run("scontrol", "update", "node=shard1", "state=drain", "reason=fan")
    lab.power_up("cloud1")
    for job in jobs:
        next_second()
        lab.run("scancel", job)
        if job == jobs[2]:
            lab.run("scontrol", "update", "node=shard1", "state=resume")
            lab.run("scontrol", "create", "NodeName=new CPUs=32 RealMemory=1000 State=CLOUD")
    lab.run("scontrol", "update", "node=spec1", "state=drain", "reason=disk")
    eventually(lambda: lab.ended_jobs("-S", "now-1hour").total() == len(jobs))
    eventually(lambda: events(lab, "event=cluster")[1:] and events(lab, "node=spec1"))
    eventually(lambda: lab.run("sacctmgr", "-i", "delete", "account", "gone"))
    next_second()


@pytest.fixture(scope="module")
def past(slurm_release):
    """The lab, and three whole days in which all that happened, but for the cluster's start."""
    with SlurmLab(release=slurm_release, profile="site", settings=["MaxNodeCount=20"]) as lab:
        live_through(lab)
        lab.control("down", "slurmctld")
        first, now = int(sql(lab, "SELECT min(time_start) FROM lab_event_table")), int(time.time())
        days = Span((now // DAY - 4) * DAY, (now // DAY - 1) * DAY)
        stretch = 3 * DAY // (now - first)
        for table, columns in (("event", "start end"), ("job", "submit eligible start end")):
            for time_of in (f"time_{column}" for column in columns.split()):
                moved = f"{days.start - 1000} + ({time_of} - {first}) * {stretch}"
                sql(lab, f"UPDATE lab_{table}_table SET {time_of} = {moved} WHERE {time_of}")
        lab.control("up")
        lab.run("sacctmgr", "-i", "rollup", f"uts{days.start - DAY}", f"uts{days.end + DAY}")
        yield lab, days


def sreport(lab, span, *report):
    times = (f"start=uts{span.start}", f"end=uts{span.end}")
    return lab.rows("sreport", "-nP", "-t", "seconds", "-T", "cpu,gres/gpu", *report, *times)


def usage(program, span, *args):
    first, last = (
        datetime.fromtimestamp(t, timezone.utc).date() for t in (span.start, span.end - 1)
    )
    done = program.run("usage", "--json", "-s", first, "-e", last, *args)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)[0]


@pytest.fixture
def program(program_as, past):
    program = program_as("nobody", past[0].env)
    program.configure({"name": "lab", "scheduler": "slurm", "backfill": "6d"})
    return program


def test_each_row_of_the_tree_equals_account_utilization_by_user(program, past):
    lab, days = past
    report = ("cluster", "AccountUtilizationByUser", "format=Account,Login,TresName,Used")
    expected = {(*key,): int(used) for *key, used in sreport(lab, days, *report) if int(used)}
    assert expected["physics", "", "cpu"] > expected["astro", "", "cpu"] > 0
    assert expected["gone", "alice", "cpu"] and expected["physics", "", "gres/gpu"]

    def seconds(*args):
        return {
            (row.get("account") or row["department"], row.get("user", ""), name): round(
                hours * 3600
            )
            for row in usage(program, days, *args)["rows"]
            for name, hours in (("cpu", row["cpu_hours"]), ("gres/gpu", row["gpu_hours"]))
            if hours
        }

    def of(*accounts):
        return {key: used for key, used in expected.items() if key[0] in accounts and not key[1]}

    assert seconds("--tree", "--by", "user") == expected
    assert seconds("--tree", "--department", "astro") == of("astro", "stars", "gone")
    assert seconds("--by", "department", "--user", "alice,bob") == of("physics", "biology")
    assert "(astro, gone, stars)" in str(usage(program, days, "--account", "physics")["missing"])


def parts_by_sreport(lab, span):
    """Of CPUs and GPUs, the parts allocated and down; and the seconds in all and down."""
    columns = "format=Allocated,Down,PlannedDown,Reported"
    parts, wholes = [], []
    for row in sreport(lab, span, "cluster", "utilization", columns):
        held, down, planned_down, whole = map(int, row)
        parts += (held / whole, (down + planned_down) / whole)
        wholes += (whole, down + planned_down)
    return parts, wholes


def test_utilisation_equals_cluster_utilization_with_and_without_a_ledger(program, past):
    lab, days = past
    parts, wholes = parts_by_sreport(lab, days)
    assert all(parts) and 142 * 3 * DAY < wholes[0] < 174 * 3 * DAY
    keys = [f"{of}_{part}" for of in ("cpu", "gpu") for part in ("allocated", "unavailable")]
    for span in (days, Span(days.start + 2 * DAY, days.end)):
        found = usage(program, span)["utilisation"]
        assert found["watched_seconds"] == span.end - span.start
        assert [found[key] for key in keys] == pytest.approx(
            parts_by_sreport(lab, span)[0], abs=1e-6
        )

    def is_stored():  # which is all that the daemon's own reports have
        program.once()
        with Ledger(program.state, converts=False).transaction(write=False) as db:
            rows = [row.seconds for row in capacity.within(db, "lab", days)]
        assert rows  # the first `once` may look before its runs are stored
        cpus, gpus, cpus_out, gpus_out = map(sum, zip(*rows, strict=True))
        assert [cpus, cpus_out, gpus, gpus_out] == wholes

    eventually(is_stored, pause=1)
    found = usage(program, days)["utilisation"]
    assert [found[key] for key in keys] == pytest.approx(parts, abs=1e-6)
