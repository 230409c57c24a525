"""The families for single nodes, queues, licences, reservations, limits and shares."""

import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors.policies import AccountShare, License, Limit, QueueState, Reservation
from hpc_collectors.records import Capacity, Listing, Node
from hpc_exporter.collection.board import Board
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.metrics.exposition import Exposition
from tests.support.jobs import GIB, running
from tests.support.scrape import Scrape

NODES = [
    Node(
        "g1",
        "mixed",
        ("gpu", "all"),
        cpus=Capacity(2, 6, 0),
        memory=Capacity(GIB, 3 * GIB, 0),
        gpus=(("a100", Capacity(1, 1, 0)), ("v100", Capacity(0, 2, 0))),
        load=1.5,
    ),
    Node("n1", "idle", ("all",), memory=Capacity(0, 8 * GIB, 0), unavailable_since=5),
    Node("n2", "drained", ("all",), cpus=Capacity(0, 0, 8), unavailable_since=1000),
    Node("n3", "down", ("all",)),
]


def board_of(config=None, **listings):
    board = Board(Config(**config or {}), ClusterConfig("c", "slurm"))
    for name, records in listings.items():
        board.put(name, Listing(records))
    return board


def scrape(board, exposition=None):
    return Scrape.of(board.snapshot(), exposition=exposition)


def test_a_node_has_series_for_what_is_known_of_it():
    shown = scrape(board_of(nodes=NODES))
    assert shown.by("hpc_node_state", "state", node="n2") == {"drained": 1}
    assert shown.by("hpc_node_queue_info", "queue", node="g1") == {"gpu": 1, "all": 1}
    assert shown.by("hpc_node_cpus", "node") == {"g1": 8, "n2": 8}
    assert shown.by("hpc_node_gpus", "gpu_type", state="idle") == {"a100": 1, "v100": 2}
    assert shown.by("hpc_node_load", "node") == {"g1": 1.5}
    assert shown.by("hpc_node_unavailable_since_timestamp_seconds", "node") == {"n2": 1000}
    idle = shown.by("hpc_queue_memory_bytes", "queue", state="idle")
    assert idle == {"gpu": 3 * GIB, "all": 11 * GIB}


@pytest.mark.parametrize(
    ("most", "kept"), [(4, {"g1", "n1", "n2", "n3"}), (3, {"n2", "n3"}), (1, {"n2", "n3"}), (0, ())]
)
def test_past_the_limit_only_nodes_in_trouble_keep_their_series(most, kept):
    shown = scrape(board_of({"max_node_series": most}, nodes=NODES))
    own = [s for s in shown.samples if "node" in s.labels and s.name != "hpc_node_unavailable"]
    assert {sample.labels["node"] for sample in own} == set(kept)
    assert shown.total("hpc_nodes") == 4


def test_a_job_is_a_candidate_in_each_of_its_queues_and_counts_once_in_the_totals():
    jobs = [
        running("1", state="pending", queue="a", candidate_queues=("a", "b"), count=3, qos="low"),
        running("2", state="pending", queue="b", kinds=("besteffort", "idempotent")),
        running("3", queue="a", qos="low", kinds=("besteffort",)),
    ]
    shown = scrape(board_of(queue=jobs, queue_states=[QueueState(name="off", state="inactive")]))
    assert shown.by("hpc_queue_candidate_jobs", "queue") == {"a": 3, "b": 4, "off": 0}
    assert shown.total("hpc_queue_jobs", state="pending") == 4
    assert shown.by("hpc_queue_state", "queue", "state") == {("off", "inactive"): 1}
    assert shown.by("hpc_qos_jobs", "qos", "state") == {
        ("low", "pending"): 3,
        ("low", "running"): 1,
    }
    assert shown.by("hpc_job_type_jobs", "job_type") == {"besteffort": 2, "idempotent": 1}


def test_demand_for_licences_is_that_of_pending_tasks_and_unknown_without_the_queue():
    licenses = [License(name=name, used=2, reserved=1, free=4) for name in ("matlab", "ansys")]
    wants = (("matlab", 2),)
    jobs = [running("1", licenses=wants), running("2", state="pending", count=3, licenses=wants)]
    shown = scrape(board_of(licenses=licenses, queue=jobs))
    assert shown.by("hpc_licenses", "state", license="ansys") == {
        "used": 2,
        "reserved": 1,
        "free": 4,
    }
    assert shown.by("hpc_licenses_wanted", "license") == {"matlab": 6, "ansys": 0}
    assert scrape(board_of(licenses=licenses)).total("hpc_licenses_wanted") is None


def test_a_reservation_shows_its_use_only_while_it_is_active(monkeypatch):
    course = Reservation(name="course", kind="use", start=100, end=200, hosts=("n1",), cpus=40)
    endless = Reservation(name="repair", kind="maintenance", start=150, end=None)
    jobs = [running("1", reservation="course"), running("2", state="pending", reservation="course")]
    board, exposition = board_of(reservations=[course, endless], queue=jobs), Exposition()
    for now, cpus in ((99, {}), (100, {"allocated": 16, "idle": 24}), (200, {})):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        shown = scrape(board, exposition)
        assert shown.by("hpc_reservation_cpus", "state") == cpus
    starts = shown.by("hpc_reservation_start_timestamp_seconds", "kind")
    assert starts == {"use": 100, "maintenance": 150}
    assert shown.by("hpc_reservation_end_timestamp_seconds", "reservation") == {"course": 200}
    monkeypatch.setattr(time, "time", lambda: 100)
    assert scrape(board_of(reservations=[course])).total("hpc_reservation_cpus") is None


def budget(used, **holder):
    return Limit(name="GrpTRESMins", resource="cpu", value=100, used=used, is_budget=True, **holder)


@pytest.mark.parametrize(
    ("dropped", "spent"),
    [((), {10, 20, 30, 40, 50}), (["user"], {10, 40}), (["account"], {40, 50})],
)
def test_dropping_a_label_leaves_the_limits_that_do_not_have_it(dropped, spent):
    limits = [
        budget(10, account="bio"),
        budget(20, account="bio", user="ada"),
        budget(30, account="bio", user="ada", queue="gpu"),
        budget(40, qos="long"),
        budget(50, qos="long", user="ada"),
    ]
    shown = scrape(board_of({"drop_labels": frozenset(dropped)}, limits=limits))
    assert {sample.value for sample in shown.select("hpc_budget_used_seconds")} == spent
    assert {sample.value for sample in shown.select("hpc_budget_seconds")} == {100}
    assert {s.value for s in shown.select("hpc_limit_used_ratio")} == {n / 100 for n in spent}
    assert not any(label in sample.labels for sample in shown.samples for label in dropped)


@pytest.mark.parametrize(("dropped", "hidden"), [("user", "carol.smith"), ("account", "genomics")])
def test_a_dropped_name_comes_through_no_other_label(monkeypatch, dropped, hidden):
    monkeypatch.setattr(time, "time", lambda: 100)
    owner, qos = {"user": "carol.smith", "account": "genomics"}, f"long_{hidden.upper()}-2"
    jobs = [
        running("1", qos=qos, kinds=(hidden,), reservation=f"{hidden}_2", **owner),
        running("2", qos="normal", kinds=("besteffort",)),
    ]
    booked = [
        Reservation(name=name, kind="use", start=60, end=200, hosts=("n1",), cpus=40)
        for name in (f"{hidden}_2", "zelda_1")
    ]
    limits = [budget(10, qos=qos), budget(20, qos="normal")]
    config = {"drop_labels": frozenset([dropped])}
    shown = scrape(board_of(config, queue=jobs, reservations=booked, limits=limits))
    assert hidden not in shown.text.lower() and "zelda" not in shown.text
    assert shown.by("hpc_qos_jobs", "qos") == {"(withheld)": 1, "normal": 1}
    assert shown.by("hpc_budget_used_seconds", "qos") == {"normal": 20}
    idle = shown.by("hpc_reservation_cpus", "reservation", state="idle")
    assert idle == {"1970-01-01T00:01:00Z": 24, "1970-01-01T00:01:00Z#2": 40}
    assert shown.by("hpc_reservation_nodes", "reservation") == dict.fromkeys(idle, 1)


_NAMES = st.sampled_from(["", "a", "b"])


@given(
    st.lists(st.builds(budget, st.integers(0, 100), account=_NAMES, user=_NAMES, qos=_NAMES)),
    st.frozensets(st.sampled_from(["user", "account"])),
)
def test_ratios_are_never_added_up(limits, dropped):
    shown = scrape(board_of({"drop_labels": dropped}, limits=limits))
    ratios = {sample.value for sample in shown.select("hpc_limit_used_ratio")}
    assert ratios <= {limit.used / 100 for limit in limits}


def test_a_limit_of_0_is_used_up_and_is_no_budget():
    shown = scrape(board_of(limits=[Limit(name="GrpJobs", account="gone", value=0, used=0)]))
    assert shown.total("hpc_limit_used_ratio", limit="GrpJobs", user="", resource="") == 1
    assert shown.total("hpc_budget_seconds") is None


def test_shares_of_accounts():
    shares = [
        AccountShare(account="bio", parent="root", shares=0.2, usage=0, level_factor=math.inf)
    ]
    shown = scrape(board_of({"drop_labels": frozenset(["user"])}, account_shares=shares))
    assert shown.by("hpc_account_shares_ratio", "account") == {"bio": 0.2}
    assert shown.by("hpc_account_usage_ratio", "account") == {"bio": 0}
    assert shown.by("hpc_account_level_fairshare", "account") == {"bio": math.inf}
    assert shown.by("hpc_account_info", "parent") == {"root": 1}
    assert shown.total("hpc_account_fairshare_ratio") is None
    hidden = scrape(board_of({"drop_labels": frozenset(["account"])}, account_shares=shares))
    assert "hpc_account_" not in hidden.text
