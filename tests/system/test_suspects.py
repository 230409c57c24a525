"""A real node that kills jobs is named, and the commands that drain one work."""

import shlex

import pytest

from hpc_collectors.oar.scheduler import Oar
from tests.support.program import eventually
from tests.system.slurm_lab import SlurmLab

USERS = ("alice", "bob", "carol.smith")
# It fails on a node that has a flag.
TASK_PROLOG = '#!/bin/sh\n[ ! -e "$(dirname "$0")/broken.$SLURMD_NODENAME" ]\n'


@pytest.fixture(scope="module")
def folder(open_folder):
    (prolog := open_folder() / "prolog").write_text(TASK_PROLOG)
    prolog.chmod(0o755)
    return prolog.parent


@pytest.fixture(scope="module")
def lab(folder):
    weights = {"a1": 2, "a2": 1, "a3": 1, "b1": 2, "b2": 1}  # the good nodes fill first
    nodes = (f"NodeName={name} CPUs=3 RealMemory=3000 Weight={n}" for name, n in weights.items())
    queues = ("PartitionName=a Nodes=a[1-3]", "PartitionName=b Nodes=b[1-2],a3")
    with SlurmLab(release="24.11", settings=[f"TaskProlog={folder}/prolog", *nodes, *queues]) as up:
        yield up


@pytest.fixture
def program(program_as, lab):
    program = program_as("root", lab.env)
    program.configure({"name": "lab", "scheduler": "slurm", "interval": "2s"})
    return program


def ended(lab, queue, *states):
    """The node of each run."""
    window = ("-S", "now-1hour", "-E", "now", "-s", ",".join(states))
    return lab.run("sacct", "-aXDnP", "-r", queue, *window, "-o", "NodeList").split()


def flood(lab, queue, gate):
    """Three users submit 24 jobs, of which the good nodes take 6, and the broken one the rest."""
    script = f"until [ -e {gate} ]; do sleep 0.3; done"
    lab.run("scontrol", "update", f"partition={queue}", "state=down")
    for user in USERS * 8:
        lab.submit(script, "-p", queue, "-J", "work", "--mem=100", user=user)
    lab.run("scontrol", "update", f"partition={queue}", "state=up")
    eventually(lambda: len(ended(lab, queue, "F", "RQ")) == 18, seconds=180, pause=0.5)
    gate.touch()
    eventually(lambda: len(ended(lab, queue, "CD")) == 6, pause=0.5)


def suspects(scrape):
    return set(scrape.by("hpc_node_suspect", "node"))


def after_two_polls(daemon):
    def judged_at():
        scrape = daemon.scrape()
        return scrape.total("hpc_collector_last_success_timestamp_seconds", collector="suspects")

    for _ in range(2):
        before = judged_at()
        eventually(lambda before=before: judged_at() > before)
    return suspects(daemon.scrape())


def test_a_task_prolog_that_fails_on_one_node(lab, folder, program):
    daemon = program.serve()
    (folder / "broken.a1").touch()
    flood(lab, "a", folder / "gate-a")
    assert set(ended(lab, "a", "F")) == {"a1"}
    assert after_two_polls(daemon) - {"b1"} == {"a1"}
    assert b"<b>a1</b> 18 of 18 jobs failed there, for 3 users" in daemon.get("/")[1]

    shown = program.run("nodes", "--queue", "a").stdout
    lab.run(*shlex.split(shown.partition("To drain it: ")[2].splitlines()[0]))
    assert "DRAIN" in lab.node_state("a1")

    (folder / "broken.a1").unlink()
    lab.run("scontrol", "update", "node=a1", "state=resume")
    for _ in range(5):
        lab.submit("true", "-p", "a", "-w", "a1", "--mem=100")
    eventually(lambda: ended(lab, "a", "CD").count("a1") == 5, pause=0.5)
    assert "a1" not in after_two_polls(daemon)


def test_launches_that_fail_and_are_requeued(lab, folder, program):
    daemon = program.serve()
    (spool := lab.folder / "spool" / "b1").rename(spool.with_name("b1.away"))
    spool.touch()
    flood(lab, "b", folder / "gate-b")
    assert set(ended(lab, "b", "RQ")) == {"b1"}
    assert not ended(lab, "b", "F") and "DRAIN" not in lab.node_state("b1")
    assert after_two_polls(daemon) == {"b1"}
    daemon.stop()

    program.env["XDG_STATE_HOME"] = str(program.folder / "fresh")
    assert "18 of 18 jobs failed to launch there" in program.run("nodes").stdout
    assert suspects(program.once()) == {"b1"}


def test_the_drain_command_of_oar(oar_lab):
    def nodes(drain):
        query = f"SELECT DISTINCT network_address FROM resources WHERE drain = '{drain}'"
        return {name for (name,) in oar_lab.sql(f"{query} AND type = 'default'")}

    before = nodes("YES")
    node = min(nodes("NO") - before)
    oar_lab.run(*Oar.drain_command(node), user="root")
    try:
        assert nodes("YES") == before | {node} and node not in nodes("NO")
    finally:
        oar_lab.run("oarnodesetting", "--drain", "off", "-h", node, user="root")
