from collections import Counter

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.pbs.nodes import parse_nodes
from hpc_collectors.pbs.queues import Placement, parse_queues
from tests.support.replay import FIXTURES, SHARED_SAMPLES, needs_shared_samples

GIB = 1 << 30


def read(output, queues=b""):
    listing = parse_nodes([output], Placement(parse_queues([queues])))
    assert not listing.skipped
    return {node.name: node for node in listing.records}


def captured(folder):
    files = (FIXTURES / "pbs" / folder / name for name in ("pbsnodes-av.txt", "queues.txt"))
    return read(*(file.read_bytes() for file in files))


def vnode(state, assigned=0, name="n1", cpus=8, more=""):
    return (
        f"{name}\n     state = {state}\n     resources_available.host = n1\n{more}"
        f"     resources_available.ncpus = {cpus}\n     resources_assigned.ncpus = {assigned}\n\n"
    ).encode()


def test_a_host_is_one_node():
    nodes = captured("mixed")
    assert list(nodes) == ["pbs01", "node02", "node03"]
    host = nodes["pbs01"]
    assert (host.state, host.cpus, host.gpus) == ("mixed", (36, 12, 0), (("", (2, 2, 0)),))
    assigned = 90368 << 20  # the server's resources_assigned.mem
    assert host.memory == (assigned, 192 * GIB - assigned, 0)


def test_down_node():
    node = captured("mixed")["node03"]
    assert (node.state, node.cpus) == ("down", (0, 0, 48))
    assert node.reason == 'DIMM "B2" failed, ticket 0042'


def test_queues_of_nodes():
    assert captured("mixed")["pbs01"].queues == ("workq", "normal", "gpu", "stopped")
    tied = {name: node.queues for name, node in captured("tied").items()}
    assert tied == {"pbs01": ("workq",), "node02": ("workq", "big"), "node03": ("stopped",)}


@pytest.mark.parametrize(
    ("words", "assigned", "state", "cpus"),
    [
        ("free", 0, "idle", (0, 8, 0)),
        ("free", -2, "idle", (0, 8, 0)),
        ("job-busy", 8, "allocated", (8, 0, 0)),
        ("job-exclusive", 2, "allocated", (8, 0, 0)),
        ("offline", 0, "drained", (0, 0, 8)),
        ("offline,job-busy", 8, "draining", (8, 0, 0)),
        ("resv-exclusive", 0, "reserved", (0, 0, 8)),
        ("Stale", 0, "down", (0, 0, 8)),
        ("sleep", 0, "powered_down", (0, 0, 8)),
        ("provisioning", 0, "maintenance", (0, 0, 8)),
        ("novel", 0, "unknown", (0, 0, 8)),
    ],
)
def test_states(words, assigned, state, cpus):
    node = read(vnode(words, assigned))["n1"]
    assert (node.state, node.cpus, node.memory) == (state, cpus, None)


def test_full_host_is_allocated_though_its_parent_vnode_is_free():
    parent = vnode("free", cpus=0, more="     resources_available.mem = 4gb\n")
    child = vnode("job-busy", 8, "n1[0]", more="     resources_available.mem = @n1\n")
    node = read(parent + child)["n1"]
    assert (node.state, sum(node.memory)) == ("allocated", 4 * GIB)


def test_banner_bad_record_and_cut_off_output():
    assert read(b"Welcome\n\nto us\n" + vnode("free")) == read(vnode("free"))
    listing = parse_nodes([vnode("free", cpus="<various>"), vnode("free")], Placement({}))
    assert (len(listing.records), listing.skipped) == (1, {"malformed": 1})
    with pytest.raises(CollectionError, match="cut off"):
        read(vnode("free")[:-1])


def test_torque_node():
    node = (
        b"n1\n     state = free\n     np = 16\n     properties = fat,ib\n"
        b"     jobs = 0-3,8/12.srv,4/13[2].srv\n     status = state=down\n\n"
    )
    queues = b"".join(
        b"Queue: %s\n    queue_type = Execution\n    resources_default.neednodes = %s\n\n" % pair
        for pair in ((b"big", b"fat"), (b"small", b"thin"))
    )
    node = read(node, queues)["n1"]
    assert (node.state, node.cpus, node.queues) == ("mixed", (6, 10, 0), ("big",))


@needs_shared_samples
def test_public_torque_sample():
    nodes = read((SHARED_SAMPLES / "pbs/public/torque/pbsnodes-a.txt").read_bytes())
    states = Counter(node.state for node in nodes.values())
    assert (len(nodes), states["allocated"], states["down"]) == (13, 3, 4)
    assert nodes["lcg0835.gridpp.rl.ac.uk"].cpus == (8, 0, 0)
