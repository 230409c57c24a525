"""Shares, mixed sizes, crowded and idle VMs: in the metrics, and in the reports on their ledger."""

import json

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Capacity, Listing, Node
from hpc_exporter.config.azure import Azure, PartitionVm, Rate
from hpc_exporter.config.values import Size
from hpc_exporter.cost.advice import cost_advice
from hpc_exporter.cost.on_demand import OnDemand
from tests.support import history
from tests.support.azure import comment
from tests.support.cost import jobs_csv, prices_for
from tests.support.history import HOUR, NOW, run

GIB = 1 << 30
SMALL, LARGE, GPU, UNLISTED = (Vm("r", sku, False) for sku in ("F4", "E8", "NC48", "X"))
RATES = {SMALL: 1, LARGE: 10, GPU: 3}
CONFIG = Azure(
    prices_url=None, rates=tuple(Rate(**vm._asdict(), per_hour=n) for vm, n in RATES.items())
)
ON_GPU = comment(GPU, 48, name="a", gpu_count=2, memgb=400)
BOTH_GPUS = {"admin_comment": ON_GPU, "cpus": 2, "gpus": (("a100", 2),)}


def size(vm, cpus, **keys):
    return PartitionVm(**vm._asdict(), cpus=cpus, **keys)


def job(raw_id, start, stop, *, ended=True, **fields):
    """From and to so many hours after NOW; by default all of node `a`, which is SMALL."""
    started, elapsed = NOW + int(start * HOUR), int((stop - start) * HOUR)
    usual = {"hosts": ("a",), "admin_comment": comment(SMALL, 4, name="a")}
    usual |= {"submitted": started, "started": started, "elapsed": elapsed}
    finished = run(raw_id, started + elapsed, **usual | fields)
    return finished if ended else replace(finished, ended=None, state="running")


def node(name, state="idle", allocated=0, cpus=4, queues=("cpu",), **fields):
    return Node(name, state, queues, Capacity.of(cpus, allocated, True), **fields)


def reported(jobs, config=CONFIG, ledger=None, nodes=()):
    """The cost of each row of jobs.csv, in order."""
    tariff = prices_for(config, ledger).tariff
    rows, _ = jobs_csv([(job, []) for job in jobs], [], (0, 2 * NOW), tariff, nodes=nodes)
    return [float(row["cost"]) for row in rows]


class Site(history.Site):
    def configure(self, **keys):
        self.restart(azure=replace(CONFIG, **keys), collectors={"nodes": True})

    def at(self, hours, name="cost_total", **labels):
        self.now = NOW + int(hours * HOUR)
        assert [h.last_error for h in self.poll().health.values() if not h.up] == []
        return self.metric(name, **labels)

    def metric(self, name, **labels):
        return self.scrape().total(f"hpc_azure_{name}", **labels)

    def run_costs(self):
        tariff = OnDemand(self.settings, self.ledger).tariff
        return [getattr(tariff.cost(job, (0, 2 * NOW)), "amount", None) for job in self.jobs]


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path, new_series_delay=0)
    site.nodes = []
    monkeypatch.setattr(history.Listed, "collectors", ("queue", "nodes", "history"))
    monkeypatch.setattr(history.Listed, "nodes", lambda _: Listing(site.nodes))
    site.configure()
    return site


@pytest.mark.parametrize(
    ("fields", "by_cpus", "by_largest"),
    [
        (BOTH_GPUS, 1.25, 30),
        (BOTH_GPUS | {"admin_comment": ""}, 1.25, 30),
        (BOTH_GPUS | {"hosts": ("a", "b"), "cpus": 4}, 2.5, 30),
        (BOTH_GPUS | {"gpus": (), "memory": 100 * GIB}, 1.25, 7.5),
        (BOTH_GPUS | {"gpus": (), "memory": 300 * GIB, "admin_comment": ""}, 1.25, 22.5),
        (BOTH_GPUS | {"gpus": (), "memory": 999 * GIB}, 1.25, 30),
        (BOTH_GPUS | {"gpus": (("", 1),), "cpus": 36}, 22.5, 22.5),
        (BOTH_GPUS | {"admin_comment": comment(GPU, 48, name="a", gpu_count=0)}, 1.25, 1.25),
    ],
)
def test_ten_hours_on_a_gpu_vm(fields, by_cpus, by_largest):
    config = replace(CONFIG, partitions={"cpu": size(GPU, 48, gpus=2, memory=Size(400 * GIB))})
    for share, cost in (("cpus", by_cpus), ("largest", by_largest)):
        jobs = [job(1, 0, 10, **fields)]
        assert reported(jobs, replace(config, share=share)) == [approx(cost)]


def test_a_change_of_share_changes_only_what_follows(site):
    site.active = [job(1, -4, 0, ended=False, **BOTH_GPUS)]
    assert site.at(0) == approx(4 * 3 / 24)
    site.configure(share="largest")
    site.active = [job(1, -4, 1, ended=False, **BOTH_GPUS)]
    assert (site.at(1), site.metric("cost_per_hour")) == approx((0.5 + 3, 3))
    site.configure(share="cpus")
    site.active, site.jobs = [], [job(1, -4, 9, **BOTH_GPUS)]
    assert site.at(10) == approx(0.5 + 3 + 1)
    site.configure(share="largest")
    assert site.run_costs() == [approx(4.5)]
    assert reported(site.jobs, site.settings.azure, site.ledger) == [approx(4.5)]


def test_what_a_release_without_share_charged_stays_by_cpus(site):
    site.jobs = [job(1, -11, -1, **BOTH_GPUS)]
    site.at(0)
    with site.ledger.transaction() as db:
        db.execute("DELETE FROM share_rules")
    site.configure(share="largest")
    assert site.run_costs() == [approx(1.25)]
    site.at(1)
    assert site.run_costs() == [approx(1.25)]


@pytest.mark.parametrize("part", [{"id": "7+1"}, {"id": "7_1", "array_id": "7"}])
def test_the_comment_of_another_part_does_not_price_a_job(part):
    own, other = (replace(job(1, 0, 1, hosts=(host,), cpus=4), **part) for host in "ab")
    assert reported([own, other]) == [1]
    config = replace(CONFIG, partitions={"cpu": size(LARGE, 8)})
    assert reported([own, other], config) == [1, 5]


def test_jobs_outside_only_partitions_are_not_azures(site):
    site.configure(only_partitions=("cpu",), budgets={"bio": 2000})
    site.jobs = [
        job(1, -2, -1),
        job(2, -3, -2, queue="own"),
        job(3, -2, -1, queue="own", admin_comment=""),
    ]
    site.active = [job(4, -1, 0, ended=False, queue="own", admin_comment="")]
    site.nodes = [node("a", queues=("own",))]
    assert (site.at(0), site.metric("unpriced_jobs"), site.metric("vm_cost_per_hour")) == (
        1,
        0,
        None,
    )
    assert site.run_costs() == [1, None, None]
    assert site.metric("budget", account="bio", currency="USD") == 2000


MIXED = job(2, -2, -1, hosts=("a", "b", "c"), cpus=16)


def test_a_nodes_size_is_known_from_an_earlier_job(site):
    earlier = job(1, -4, -3, hosts=("b",), cpus=8, admin_comment=comment(LARGE, 8, name="b"))
    site.jobs = [MIXED, earlier]
    assert (site.at(0, sku="F4"), site.metric("cost_total", sku="E8")) == (2, 10 + 10)
    assert site.run_costs() == [12, 10]
    assert reported(site.jobs) == [2, 10, 10]


def test_a_nodes_size_is_known_from_its_partition_or_from_a_comment_on_all_nodes():
    config = replace(CONFIG, partitions={"cpu": size(SMALL, 4), "big": size(LARGE, 8)})
    nodes = [node("b", cpus=8, queues=("cpu", "big"))]
    assert reported([MIXED], config, nodes=nodes) == [2, 10]
    entries = json.loads(MIXED.admin_comment) + json.loads(comment(LARGE, 8, name="b"))
    assert reported([replace(MIXED, admin_comment=json.dumps(entries))]) == [2, 10]


def test_a_size_that_the_site_has_replaced_is_not_charged():
    old = [
        job(h, -4, -3, hosts=(h,), cpus=8, admin_comment=comment(LARGE, 8, name=h)) for h in "ab"
    ]
    assert reported([*old, job(3, -2, -1, hosts=("a", "b"), cpus=8)]) == [10, 10, 2]


def test_a_run_waits_until_each_of_its_sizes_has_a_price(site):
    site.configure(partitions={"new": size(UNLISTED, 8)})
    site.nodes, site.jobs = [node("b", cpus=8, queues=("new",))], [MIXED]
    assert (site.at(0), site.metric("unpriced_jobs", reason="no_price")) == (None, 1)
    site.configure(rates=(*CONFIG.rates, Rate(**UNLISTED._asdict(), per_hour=100)))
    assert site.at(0.1) == 102


def test_jobs_that_oversubscribe_a_vm_share_its_cost(site):
    site.active = [job(1, -2, 0, ended=False), job(2, -1, 0, ended=False)]
    assert (site.at(0), site.metric("cost_per_hour")) == approx((2, 1))
    site.jobs = [job(2, -1, 1), job(3, 0.25, 0.75, cpus=2)]
    site.active = [job(1, -2, 2, ended=False), job(2, -1, 0.9, ended=False)]  # 2 is listed late
    assert site.at(2) == approx(4)
    site.jobs.append(job(1, -2, 3))
    site.active = []
    assert site.at(3) == approx(5)
    shared = 1.5 / 2 + 0.5 / 2.5
    assert site.run_costs() == approx([shared, 0.5 * 0.5 / 2.5, 3 + shared])
    assert reported(site.jobs) == approx(site.run_costs())


@pytest.mark.parametrize(
    ("recorded", "listed"),
    [
        ([], [job(2, -1, 0.1, ended=False)]),
        ([job(1, -1, 0.1)], []),
        ([job(1, -1, 0.1)], [job(1, -1, 0, ended=False), job(2, -1, 0, ended=False)]),
        ([job(1, -1, 0.1)], [replace(job(2, -1, 0.1, ended=False), state="completing")]),
    ],
    ids=["no record yet", "one record first", "an older listing", "completing"],
)
def test_no_job_pays_for_a_neighbour_whose_record_is_late(site, recorded, listed):
    site.active = [job(1, -1, 0, ended=False), job(2, -1, 0, ended=False)]
    assert site.at(0) == approx(1)
    site.jobs, site.active = recorded, listed
    site.at(0.1)
    site.at(0.11)
    site.jobs, site.active = [job(1, -1, 0.1), job(2, -1, 0.1)], []
    assert site.at(0.12) == approx(1.1)


def test_a_record_that_never_comes_holds_up_only_its_node_and_not_for_long(site):
    def running(until):
        on_b = {"hosts": ("b",), "admin_comment": comment(SMALL, 4, name="b")}
        return [job(2, -1, until, ended=False), job(3, 0, until, ended=False, **on_b)]

    site.active = [job(1, -1, 0, ended=False), *running(0)]
    assert site.at(0) == approx(1)
    site.active = running(0.2)
    assert site.at(0.2) == approx(1 + 0.2)
    site.active = running(0.3)
    assert site.at(0.3) == approx(1 + 0.3 + 0.3)


@settings(max_examples=25, phases=[Phase.generate])
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 4), st.integers(1, 4)), max_size=6))
def test_a_vm_costs_what_its_jobs_hold_and_never_more_than_all_of_it(runs):
    jobs = [job(n, start, start + hours, cpus=cpus) for n, (start, hours, cpus) in enumerate(runs)]
    held = [
        sum(c for start, hours, c in runs if start <= hour < start + hours) for hour in range(9)
    ]
    costs = reported(jobs)
    assert sum(costs) == approx(sum(min(1, cpus / 4) for cpus in held))


def test_jobs_that_only_seem_to_share_a_vm_pay_in_full():
    suspended = replace(job(1, 0, 3), ended=NOW + 4 * HOUR)
    assert reported([suspended, job(2, 1, 2)]) == [3, 1]
    three_and_one = job(1, 0, 1, hosts=("b", "a"), admin_comment=comment(SMALL, 4, name="b"))
    assert reported([three_and_one, job(2, 0, 1, cpus=3)]) == [1, 0.75]


def test_whole_vms_and_their_idle_part(site):
    site.active = [
        job(1, -1, 0, ended=False, cpus=1),
        job(2, 0, 0, ended=False, hosts=("b",), booting=True),
    ]
    site.nodes = [
        node("a", "mixed", 1),  # the others have no comment yet, but are its twins
        node("b", "allocated", 4),
        node("c", "drained", load=0),
        node("off", "powered_down"),
        node("failed-and-off", "down"),
        node("of-unknown-size", cpus=64),
    ]
    assert site.at(0, "idle_cost_total") == 0
    assert (site.metric("vm_cost_per_hour"), site.metric("idle_cost_per_hour")) == (3, 2.75)
    site.configure()
    site.active, site.nodes = [], [node("a")]
    assert site.at(0.5, "idle_cost_total") == 0.5
    assert site.at(9, "idle_cost_total") == 0.5  # nobody knows what happened meanwhile
    assert site.at(9.25, "idle_cost_total") == 0.75


def test_a_vm_whose_gpus_are_all_held_is_not_idle_by_the_largest_share(site):
    site.active = [job(1, -1, 0, ended=False, **BOTH_GPUS)]
    site.nodes = [node("a", "mixed", 2, cpus=48)]
    assert site.at(0, "idle_cost_per_hour") == approx(3 * 46 / 48)
    site.configure(share="largest")
    assert site.at(0, "idle_cost_per_hour") == 0


@pytest.mark.parametrize(
    ("keys", "fields", "advice"),
    [
        ({}, {"queue": "own", "admin_comment": ""}, 'only_partitions: ["cpu"]'),
        ({}, {"admin_comment": ""}, None),  # the prolog failed once
        ({}, {"queue": "new", "admin_comment": "", "ended": False, "elapsed": 5}, None),
        ({"only_partitions": ("cpu",)}, {"queue": "own", "admin_comment": ""}, None),
        ({"only_partitions": ("cpu", "CPU")}, {}, "has CPU,"),
        ({}, BOTH_GPUS, "share: largest"),
        ({"partitions": {"gpu": size(GPU, 48, gpus=2)}}, {}, "share: largest"),
        ({"share": "largest"}, BOTH_GPUS, None),
        ({"only_partitions": ("cpu",)}, BOTH_GPUS | {"queue": "own"}, None),
    ],
)
def test_advice(keys, fields, advice):
    jobs = [job(1, 0, 1), job(2, 0, 1, **fields)]
    given = cost_advice(replace(CONFIG, **keys), jobs, Listing(queues={"cpu", "own"}))
    assert [advice in " ".join(texts) for texts in given] == ([True] if advice else [])
