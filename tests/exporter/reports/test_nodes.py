import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors.records import Capacity, Listing, Node
from hpc_collectors.registry import SCHEDULERS
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_exporter.analysis.nodes import folded
from hpc_exporter.view.suspects import drain_command
from tests.support import nqstat
from tests.support.jobs import GIB, just_ended, scheduler_with, view_of

NOON = 1798200000


def node(name, state="idle", used=0, gpus=None, **fields):
    usable = state not in ("down", "drained")
    return Node(
        name,
        state,
        ("gpu" if gpus else "cpu",),
        cpus=Capacity.of(8, used, usable),
        memory=Capacity.of(32 * GIB, used * 3 * GIB // 2, usable),
        gpus=(("a100", Capacity.of(*gpus, usable)),) if gpus else (),
        **fields,
    )


SITE = [
    *(node(f"n{number:02}") for number in (1, 2, 3, 9, 10)),
    node("n04", "mixed", used=3),
    node("n05", "drained", reason="fan", reason_by="ann", unavailable_since=NOON),
    node("n06", "drained", reason="fan", reason_by="ann", unavailable_since=NOON + 1),
    node("g1", "mixed", used=2, gpus=(4, 1)),
    node("g2", "allocated", used=8, gpus=(4, 4)),
    node("g3", "down", gpus=(4, 0), reason="no reply", unavailable_since=NOON - 86400),
]


@pytest.fixture
def report(monkeypatch, capsys, tmp_path, utc):
    def run(records, *argv, code=0):
        listed = scheduler_with(run.jobs)
        listed.drain_command = SCHEDULERS["slurm"].drain_command
        listed.nodes = lambda _: Listing(records)
        monkeypatch.setitem(SCHEDULERS, "listed", listed)
        config = {"clusters": [{"name": "c", "scheduler": "listed"}]}
        done, out, err = nqstat.run(tmp_path, capsys, config, "nodes", *argv)
        assert done == code
        return err if code else out

    run.jobs = []
    return run


@pytest.fixture
def utc(monkeypatch):
    monkeypatch.setattr(time, "localtime", time.gmtime)


def test_a_state_stays_one_word_in_a_narrow_table(report):
    long = node("spare-with-a-long-name-01", gpus=(4, 0))
    long.gpus = (("nvidia_a100_80gb_pcie_1g.10gb", long.gpus[0][1]),)
    long.queues = ("interactive", "preemptible")
    lines = report([long, node("cloud1", "powered_down")]).splitlines()
    assert any(" powered_down " in line for line in lines)
    assert max(map(len, lines)) <= 80


def test_trouble_comes_first_and_like_nodes_share_a_line(report):
    assert report(SITE).splitlines() == [
        "c: 3 of 11 nodes in trouble",
        "nodes     state    since             by   reason",
        "g3        down     2026-12-24 12:00  -    no reply",
        "n[05-06]  drained  2026-12-25 12:00  ann  fan",
        "",
        "c: free/all on each node",
        "nodes           count  state      queues  CPUs    GiB  GPUs",
        "n[01-03,09-10]      5  idle       cpu      8/8  32/32  -",
        "g1                  1  mixed      gpu      6/8  29/32  a100:3/4",
        "n04                 1  mixed      cpu      5/8  27/32  -",
        "g2                  1  allocated  gpu      0/8  20/32  a100:0/4",
        "",
    ]


def test_gpus_shows_where_they_are_free(report):
    text = report(SITE, "--gpus")
    assert [name for name in ("g1", "g2", "g3", "n04") if name in text] == ["g1", "g3"]
    assert "Free GPUs: 3 of 12 a100" in text
    assert report(SITE[:5], "--gpus").strip() == "c: no GPU nodes"


def test_json_has_each_node_in_the_same_order(report):
    listed = json.loads(report(SITE, "--json", "--queue", "gpu"))
    assert [each["node"] for each in listed] == ["g3", "g1", "g2"]
    assert listed[0]["unavailable_since"] == NOON - 86400
    assert listed[1]["gpus"] == {"a100": {"allocated": 1, "idle": 3, "unavailable": 0}}
    assert len(json.loads(report(SITE, "--json", "--top", "1"))) == 1 + 5


def test_csv_has_a_row_for_each_node(report):
    assert report(SITE, "--csv", "--gpus").splitlines() == [
        "cluster,node,state,reason,reason_by,unavailable_since,queues,load,"
        "free_cpus,cpus,free_memory_bytes,memory_bytes,free_gpus,gpus,gpu_types,suspect",
        f"c,g3,down,no reply,,{NOON - 86400},gpu,,0,8,0,{32 * GIB},0,4,a100,False",
        f"c,g1,mixed,,,,gpu,,6,8,{29 * GIB},{32 * GIB},3,4,a100,False",
    ]
    assert report([Node("n", "idle", ())], "--csv").splitlines()[1] == f"c,n,idle{',' * 13}False"


def test_a_mistyped_queue_is_no_empty_cluster(report):
    assert "did you mean `gpu`" in report(SITE, "--queue", "gpus", code=2)
    assert "does not say which queues" in report([Node("n", "idle", ())], "--queue", "gpu", code=2)


def test_long_cells_run_on_within_80_columns_and_steer_no_terminal(report):
    reason = "\x1b[2J" + "the second fan from the left rattles " * 4
    scattered = [node(f"a-rack-with-a-long-name-{n}", gpus=(8, 0)) for n in range(0, 400, 2)]
    text = report([*scattered, node("x" * 90, "down", reason=reason, unavailable_since=NOON)])
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert text.count("rattles") == 4
    assert "2026-12-25 12:00" in text
    names = "".join(line.split()[0] for line in text.split("GPUs\n")[1].strip().splitlines())
    assert list(parse_hosts(names)) == [each.name for each in scattered]


@given(st.sets(st.from_regex(r"(n|r1n)[019]{1,3}(-ib|\.site2\.org)?|login", fullmatch=True)))
def test_folded_names_unfold_to_the_same(names):
    assert sorted(parse_hosts(folded(names))) == sorted(names)


def test_folding():
    assert folded(["n10", "n9", "n8", "gpu1", "n12", "login"]) == "gpu1,login,n[8-10,12]"


@pytest.fixture
def killing(report):
    """Three users' jobs work on n01, and fail on n02 and on n05, which is drained."""
    plan = (("n02", "failed", 4, 5000), ("n05", "failed", 4, 90), ("n01", "completed", 30, 9000))
    for host, state, each, ago in plan:
        for number, user in enumerate(("ann", "bob", "cy") * each):
            job_id = f"{host}-{number}"
            report.jobs.append(just_ended(job_id, ago, user=user, state=state, hosts=(host,)))
    return report


def test_a_node_that_kills_jobs_comes_first_with_the_command_that_drains_it(killing):
    first, second, tables = killing(SITE).split("\n\n", 2)
    since = time.strftime("%F %H:%M", time.gmtime(killing.jobs[0].ended))
    assert first.splitlines() == [
        f"c: n02 seems to kill jobs, since {since}",
        "  12 of 12 jobs failed there, for 3 users; on other nodes, 12 of their 102 jobs",
        "  failed.",
        "  To drain it: scontrol update NodeName=n02 State=DRAIN 'Reason=kills jobs'",
    ]
    assert second.startswith("c: n05 seems") and "To drain" not in second
    assert tables.startswith("c: 3 of 11 nodes in trouble")
    assert "kill" not in killing(SITE, "--queue", "gpu")
    rows = json.loads(killing(SITE, "--json"))
    assert {row["node"] for row in rows if row["suspect"]} == {"n02", "n05"}


@pytest.mark.parametrize(
    ("scheduler", "command"),
    [
        ("slurm", "scontrol update 'NodeName=n1;id' State=DRAIN 'Reason=kills jobs'"),
        ("pbs", "pbsnodes -o 'n1;id'"),
        ("oar", "oarnodesetting --drain on -h 'n1;id'"),
        ("gridengine", "qmod -d '*@n1;id'"),
    ],
)
def test_the_drain_command_is_quoted(scheduler, command):
    assert drain_command(view_of(scheduler=scheduler), "n1;id") == command
