"""Reading history from a real slurmdbd that refuses wide ranges, as an ordinary user."""

import os
import time
from unittest.mock import patch

import pytest

from hpc_collectors.records import Selection
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config.schema import ClusterConfig, Config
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
            reader = Cluster(Config(state_dir=str(state)), settings).runs(
                now - 2 * 86400, now, selection
            )
            return sorted(reader, key=lambda job: job.run), reader.gaps

    for selection, count in ((Selection(), 4), (Selection(users=frozenset(["alice"])), 3)):
        from_sacct, gaps = runs(tmp_path, [*AS_BOB, str(lab.bin / "sacct")], selection)
        assert (len(from_sacct), gaps) == (count, [])
        assert runs(exporter.state, ["false"], selection)[0] == from_sacct
    (gap,) = runs(tmp_path, ["false"], Selection())[1]
    assert gap.end - gap.start >= 2 * 86400
