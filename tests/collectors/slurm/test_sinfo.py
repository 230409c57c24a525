import pytest

from hpc_collectors.slurm import sinfo
from hpc_collectors.slurm.resources import parse_gres
from tests.support.replay import SHARED_SAMPLES, needs_shared_samples
from tests.support.slurm import CAPTURES, printed, table_of

USUAL = {"NodeList": "n1", "PartitionName": "cpu", "StateLong": "idle", "CPUsState": "0/8/0/8"}
USUAL |= {"Memory": 1000, "AllocMem": 0, "Gres": "(null)", "GresUsed": "gpu:0", "Reason": "none"}


def parse(data):
    return sinfo.nodes_of(sinfo.parse_rows(table_of(sinfo), [data]), {}, list)


def node(**fields):
    return parse(printed(sinfo, USUAL, fields)).records[0]


def test_the_lab_capture_gives_what_sinfo_summed():
    listing = parse((CAPTURES / "sinfo.txt").read_bytes())
    nodes = {record.name: record for record in listing.records}
    assert [sum(n.cpus[place] for n in listing.records) for place in range(3)] == [13, 11, 8]
    assert set(nodes["n1"].queues) == {"cpu", "debug"}
    assert (nodes["broken1"].state, nodes["broken1"].reason) == ("down", "disk | failed")


@pytest.mark.parametrize(
    ("word", "state"),
    [
        *[("idle~", "powered_down"), ("idle%", "powered_down"), ("idle#", "idle")],
        *[("drained~", "drained"), ("down*", "down"), ("mixed-", "mixed"), ("inval", "drained")],
        *[("allocated+", "allocated"), ("maint", "maintenance"), ("planned", "idle")],
        *[("completing", "idle"), ("future", "unknown"), ("", "unknown")],
        *[("idle*", "down"), ("mixed*", "down"), ("maint*", "maintenance")],
        *[("down$", "maintenance"), ("mixed$", "mixed"), ("reserved", "reserved")],
    ],
)
def test_states(word, state):
    assert node(StateLong=word).state == state


@pytest.mark.parametrize("word", ["fail", "inval", "drained"])
def test_a_node_is_draining_until_its_jobs_are_gone(word):
    assert node(StateLong=word, CPUsState="2/0/6/8").state == "draining"
    assert node(StateLong=word, StateComplete="idle+completing+fail").state == "draining"
    assert node(StateLong=word, CPUsState="0/0/8/8").state == "drained"


@pytest.mark.parametrize(
    ("gres", "used", "gpus"),
    [
        ("gpu:a100:4(S:0-1)", "gpu:a100:2(IDX:0,3)", {"a100": (2, 2, 0)}),
        ("gpu:4", "gpu:(null):3(IDX:0-2)", {"": (3, 1, 0)}),
        ("gpu:a:2,gpu:b:2", "gpu:3", {"a": (2, 0, 0), "b": (1, 1, 0)}),
        ("gpu:1g.5gb:7,shard:20", "gpu:1g.5gb:0(IDX:N/A),shard:8(-/5,3/5)", {"1g.5gb": (1, 6, 0)}),
        ("gpu:a:2,shard:a:8", "gpu:a:1(IDX:0),shard:a:1(IDX:1)", {"a": (2, 0, 0)}),
        (
            "gpu:3,mps:300",
            "gpu:(null):0(IDX:N/A),mps:(null):70(50/100,0/100,20/100)",
            {"": (2, 1, 0)},
        ),
        ("gpu:4,shard:16", "gpu:0,shard:5", {"": (2, 2, 0)}),
        ("gpu:a:2,shard:a:8", "gpu:a:0(IDX:N/A),shard:a:0(0/4,0/4)", {"a": (0, 2, 0)}),
        ("(null)", "gpu:0", {}),
    ],
)
def test_gpus(gres, used, gpus):
    assert dict(node(Gres=gres, GresUsed=used).gpus) == gpus


def test_what_a_draining_node_has_free_is_unavailable():
    draining = node(StateLong="draining", CPUsState="2/0/6/8", AllocMem=100, Gres="gpu:2")
    assert draining.memory == (100 << 20, 0, 900 << 20)
    assert dict(draining.gpus) == {"": (0, 0, 2)}


@pytest.mark.parametrize(
    ("word", "flags"),
    [
        *[("maint", ""), ("mixed$", ""), ("reboot^", ""), ("idle*", ""), ("completing*", "")],
        *[("reserved", ""), ("mixed", "mixed+reserved"), ("blocked", ""), ("fail", "")],
    ],
)
def test_what_no_job_can_have_is_unavailable(word, flags):
    closed = node(StateLong=word, StateComplete=flags, Gres="gpu:2")
    assert (closed.cpus, closed.memory) == ((0, 0, 8), (0, 0, 1000 << 20))
    assert dict(closed.gpus) == {"": (0, 0, 2)}


def test_a_silent_node_says_so_and_has_no_load():
    silent = node(StateLong="idle*", CPUsLoad="0.00")
    assert (silent.reason, silent.load, node(CPUsLoad="2.35").load) == (
        "Not responding",
        None,
        2.35,
    )


@needs_shared_samples
def test_the_gpus_of_a_slurm_25_11_site():
    sample = SHARED_SAMPLES / "slurm/public/gpl/sckyzo/25.11.1-1/sinfo_gres.txt"
    rows = [line.split() for line in sample.read_text().splitlines()]
    totals = [sum(int(row[0]) * n for row in rows for _, n in parse_gres(row[c])) for c in (1, 2)]
    assert totals == [4 + 3 + 3 + 6 + 28 + 4 + 21 + 32, 2 + 2 + 3 + 6 + 28 + 4 + 0 + 32]
