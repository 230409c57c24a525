"""Reading history and outages from a real slurmdbd that refuses or hides some of them."""

import json
import os
import time
from unittest.mock import patch

import pytest

from hpc_collectors.records import Selection
from hpc_collectors.spans import Span
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.collection.run_reader import RunReader
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger.store import Ledger
from tests.support.program import eventually
from tests.system.slurm_lab import SlurmLab

LAB = {"name": "lab", "scheduler": "slurm"}
AS_BOB = ["setpriv", "--reuid=bob", "--regid=bob", "--clear-groups"]


@pytest.fixture(scope="module")
def lab(slurm_release):
    with SlurmLab(release=slurm_release, dbd_settings=["MaxQueryTimeRange=08:00:00"]) as lab:
        lab.submit("exit 1", "-a", "1-3")
        lab.submit("sleep 1", user="bob")
        eventually(lambda: lab.ended_jobs("-S", "now-1hour").total() == 4)
        yield lab


@pytest.fixture
def exporter(program_as, lab):
    program = program_as("bob", lab.env)
    program.configure(LAB | {"backfill": "3d"})

    def has_caught_up():
        scrape = program.once()
        assert scrape.total("hpc_history_unread_seconds") == 0
        counted = scrape.by("hpc_finished_jobs_total", "user", "state")
        assert counted == lab.ended_jobs("-S", "now-1hour")

    eventually(has_caught_up, pause=1)  # the records of such short jobs are stubs at first
    return program


def test_once_catches_up_and_both_ways_give_the_same_runs(exporter, lab, tmp_path):
    def runs(state, sacct, selection):
        settings = ClusterConfig("lab", "slurm", commands={"sacct": tuple(sacct)})
        with patch.dict(os.environ, lab.env):
            now = int(time.time())
            scheduler = Cluster(Config(), settings).scheduler()
            ledger = Ledger(state, converts=False)
            reader = RunReader("lab", scheduler, ledger, Span(now - 2 * 86400, now), selection)
            return sorted(reader, key=lambda job: job.run), reader.gaps

    for selection, count in ((Selection(), 4), (Selection(users=frozenset(["alice"])), 3)):
        from_sacct, gaps = runs(tmp_path, [*AS_BOB, str(lab.bin / "sacct")], selection)
        assert (len(from_sacct), gaps) == (count, [])
        stored = runs(exporter.state, ["false"], selection)[0]
        assert all(os.path.exists(job.ending.output_path) for job in stored)
        if lab.release == "22.05":  # whose sacct lacks what the controller told the daemon
            for job in stored:
                job.ending.output_path = ""
        assert stored == from_sacct
    (gap,) = runs(tmp_path, ["false"], Selection())[1]
    assert gap.end - gap.start >= 2 * 86400


@pytest.fixture(scope="module")
def private_lab(slurm_release):
    with SlurmLab(release=slurm_release, dbd_settings=["PrivateData=jobs,events"]) as lab:
        yield lab


def test_hidden_history_is_a_gap_until_the_right_is_given(private_lab, program_as):
    lab, bob = private_lab, program_as("bob", private_lab.env)
    bob.configure(LAB)
    for user in ("alice", "alice", "bob"):
        lab.submit("sleep 1", user=user)
    eventually(lambda: lab.ended_jobs("-S", "now-1hour").total() == 3)

    yesterday = time.strftime("%F", time.gmtime(time.time() - 86400))

    def usage():
        (report,) = json.loads(bob.run("usage", "--json", "--start", yesterday).stdout)
        return report["total"]["jobs"], [gap["cause"] for gap in report["gaps"]]

    why = "PrivateData in slurmdbd.conf hides other users' jobs from bob"
    eventually(lambda: bob.once().total("hpc_finished_jobs_total") == 1, pause=1)
    assert why in bob.run("once").stderr
    assert usage() == (1, [why])
    lab.run("sacctmgr", "-i", "modify", "user", "bob", "set", "adminlevel=operator")
    try:
        eventually(lambda: bob.once().total("hpc_finished_jobs_total") == 3, pause=1)
        assert usage() == (3, [])
    finally:
        lab.run("sacctmgr", "-i", "modify", "user", "bob", "set", "adminlevel=none")


def test_outages_agree_with_sacctmgr_whether_or_not_it_may_be_asked(private_lab, program_as):
    lab, root, bob = private_lab, *(program_as(user, private_lab.env) for user in ("root", "bob"))
    root.configure(LAB)
    bob.configure(LAB | {"interval": "1s"})
    bob.serve()
    since = int(time.time())

    def phases(program):
        stays = [stay for stay in program.outages(since).outages if stay[0].node == "n2"]
        return [[(p.start, p.end, p.state, p.reason, p.reason_by) for p in s] for s in stays]

    for reason in ("fan", "psu"):
        state = "drain" if reason == "fan" else "down"
        lab.run("scontrol", "update", "node=n2", f"state={state}", f"reason={reason}")
        later = time.time() + 2  # of two events in a second, Slurm keeps one
        eventually(lambda r=reason, t=later: r in str(phases(bob)) and time.time() > t)
    lab.run("scontrol", "update", "node=n2", "state=resume")

    def agree():
        query = ("show", "event", "node=n2", f"start=uts{since - 1}", "format=Start,End,Reason")
        first, second = sorted(lab.rows("sacctmgr", "-nP", *query))
        assert second[1].isdigit()
        logged = [
            (int(first[0]), int(first[1]), "drained", "fan", "root"),
            (int(second[0]), int(second[1]), "down", "psu", "root"),
        ]
        root.once()
        assert phases(root) == [logged]
        (seen,) = phases(bob)
        # A node that was down may not respond for a moment more, which Slurm does not log.
        assert [phase[3:] for phase in seen[:2]] == [phase[3:] for phase in logged]
        assert (seen[0][0], seen[1][1]) == pytest.approx((logged[0][0], logged[1][1]), abs=5)

    eventually(agree, seconds=30, pause=1)
