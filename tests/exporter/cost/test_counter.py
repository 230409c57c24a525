"""The cost counters on a real ledger, with a clock that the test moves. A VM has 2 CPUs."""

from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx

from hpc_collectors.azure.prices import Price
from hpc_collectors.records import Job
from hpc_exporter.config.azure import Azure, PartitionVm, Rate
from hpc_exporter.cost import counter
from hpc_exporter.cost.figures import COST, MEASURED, WASTED
from hpc_exporter.ledger import checkup, runs
from hpc_exporter.ledger.fleet import Fleet
from hpc_exporter.ledger.prices import Sighting, StoredPrices
from tests.support import history
from tests.support.azure import F2, F2_SPOT, comment
from tests.support.cost import prices_for

HOUR, DAY = 3600, 86400
FEBRUARY = 1_801_440_000  # 2027-02-01 UTC
T = FEBRUARY + 10 * DAY
OFFLINE = Azure(prices_url=None)


def running(elapsed, started=T, raw_id="1", **fields):
    usual = {"cpus": 2, "submitted": started - 60, "admin_comment": comment(), "state": "running"}
    owner = {"user": "ada", "account": "bio", "queue": "htc"}
    return Job(raw_id, raw_id, started=started, elapsed=elapsed, **owner | usual | fields)


def ended(elapsed, started=T, **fields):
    return running(elapsed, started, state="completed", ended=started + elapsed, **fields)


def at_rate(per_hour, **keys):
    return replace(OFFLINE, rates=(Rate(region=F2.region, sku=F2.sku, per_hour=per_hour),), **keys)


class Site(history.Site):
    """Each step is a cycle of a daemon that has just started."""

    def __init__(self, folder, azure):
        super().__init__(folder)
        self.azure = azure

    def see_price(self, now, per_hour, vm=F2):
        with self.ledger.transaction() as db:
            StoredPrices("c", "USD").add_sightings(db, [Sighting(vm, now, now, Price(per_hour))])

    def step(self, now, queue=(), finished=()):
        """Returns the cost counters' sum."""
        self.now, self.active = now, list(queue)
        self.jobs += finished
        self.restart(azure=self.azure)
        latest = self.poll()
        assert [health.last_error for health in latest.health.values() if not health.up] == []
        self.costs = latest.cost
        return self.total(COST)

    def total(self, total):
        return sum(self.costs.counters[total].values())

    @property
    def month_to_date(self):
        return sum(self.costs.month_to_date.values())


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, at_rate(6))


def test_a_whole_f2s_v2_for_an_hour(site):
    site.azure = OFFLINE
    site.see_price(T, 0.097)
    site.step(T + HOUR, finished=[ended(HOUR)])
    labels = ("westeurope", "Standard_F2s_v2", "false", "USD", "ada", "bio", "htc")
    assert site.costs.counters[COST] == {labels: approx(0.097)}


def test_cost_accrues_and_the_end_adds_only_the_rest(site):
    assert site.step(T + HOUR, [running(HOUR)]) == 6
    assert site.step(T + HOUR + 9, [running(HOUR)]) == 6
    assert site.step(T + 3 * HOUR, [running(3 * HOUR)]) == 18
    assert site.step(T + 4 * HOUR, finished=[ended(3 * HOUR + 600)]) == approx(19)


def test_a_listing_that_still_shows_a_settled_run_adds_nothing(site):
    assert site.step(T + HOUR, finished=[ended(HOUR)]) == 6
    for day in range(3):
        assert site.step(T + 2 * HOUR + day * DAY, [running(2 * HOUR + day * DAY)]) == 6


def test_the_counter_does_not_fall_when_the_end_is_backdated(site):
    site.step(T + HOUR, [running(HOUR)])
    assert site.step(T + 2 * HOUR, finished=[ended(HOUR - 60)]) == 6


def test_boot_time_is_not_charged(site):
    assert site.step(T + 600, [running(600, booting=True)]) == 0
    moved = {"started": T + 600, "submitted": T - 60}
    assert site.step(T + 1200, [running(600, **moved)]) == 1
    assert site.step(T + 1800, finished=[ended(1200, **moved)]) == 2


def test_each_run_of_a_requeued_job_is_charged(site):
    site.step(T + HOUR, [running(HOUR)])
    assert site.step(T + 3 * HOUR, [running(HOUR, T + 2 * HOUR)], [ended(HOUR)]) == 12


@pytest.mark.parametrize("first_run_is_in_history", [False, True])
def test_two_runs_with_one_submit_time_are_both_charged(site, first_run_is_in_history):
    """PBS keeps the submit time when it reruns a job, and its history has only the last run."""
    again = {"started": T + 11 * HOUR, "submitted": T - 60}
    site.step(T + 10 * HOUR, [running(10 * HOUR)])
    first = [ended(10 * HOUR)] if first_run_is_in_history else []
    assert site.step(T + 13 * HOUR, [running(2 * HOUR, **again)], first) == 6 * 12
    assert site.step(T + 17 * HOUR, finished=[ended(5 * HOUR, **again)]) == 6 * 15


def test_what_a_resized_job_was_charged_ahead_goes_to_its_next_size(site):
    site.step(T + HOUR + 600, [running(HOUR + 600)])
    assert site.step(T + HOUR + 600, [running(HOUR + 600)], [ended(HOUR)]) == 7
    assert site.step(T + 3 * HOUR, finished=[ended(2 * HOUR, T + HOUR)]) == 18


def test_a_resized_job_is_charged_at_its_new_size_while_it_runs(site):
    first = replace(ended(HOUR, cpus=4), state="unknown")
    assert site.step(T + 2 * HOUR, [running(2 * HOUR)], [first]) == 12 + 6
    assert site.step(T + 3 * HOUR, [running(3 * HOUR)]) == 12 + 12
    assert site.step(T + 4 * HOUR, finished=[ended(3 * HOUR, T + HOUR)]) == 12 + 18


def test_a_resized_job_pays_for_each_size_once(site):
    first, second = ended(HOUR, cpus=4), ended(2 * HOUR, T + HOUR)
    assert site.step(T + 3 * HOUR, finished=[first, second]) == 12 + 2 * 6


def test_a_run_waits_for_its_price_and_never_costs_nothing(site):
    site.azure = OFFLINE
    site.step(T + HOUR, finished=[ended(HOUR)])
    assert (site.costs.counters[COST], site.costs.unpriced) == ({}, {"no_price": 1})
    site.see_price(T + 3 * DAY, 5)
    assert (site.step(T + 3 * DAY), site.costs.unpriced) == (5, {"no_price": 0})


def test_reasons_for_no_price(site):
    finished = [
        ended(HOUR, admin_comment=""),
        ended(HOUR, raw_id="2", admin_comment="null"),
        ended(HOUR, raw_id="3", cpus=None),
        replace(ended(0, admin_comment=""), started=None),
    ]
    assert site.step(T + HOUR, finished=finished) == 0
    assert site.costs.unpriced == {
        "no_comment": 1,
        "bad_comment": 1,
        "no_allocation": 1,
        "no_price": 0,
    }


def test_the_partitions_vm_stands_in_but_gives_the_comment_time_to_come(site):
    site.azure = at_rate(6, partitions={"htc": PartitionVm(region=F2.region, sku=F2.sku, cpus=4)})
    site.see_price(T, 0.6, F2_SPOT)
    assert site.step(T + 1, [running(1, admin_comment="")]) == 0
    queue = [running(HOUR, admin_comment=comment(F2_SPOT)), running(HOUR, T, "2", admin_comment="")]
    assert site.step(T + HOUR, queue) == approx(0.6 + 3)


def test_each_hour_is_charged_at_its_own_list_price(site):
    site.azure = replace(OFFLINE, discount=0.25)
    site.see_price(T, 4)
    site.see_price(T + HOUR, 8)
    assert site.step(T + 3 * HOUR, finished=[ended(3 * HOUR)]) == (4 + 8 + 8) * 0.75


def test_a_new_config_changes_only_what_follows(site):
    site.step(T + HOUR, [running(HOUR)])
    site.azure = at_rate(1)
    assert site.step(T + 2 * HOUR, finished=[ended(2 * HOUR), ended(HOUR, raw_id="2")]) == 7 + 6


def test_a_new_currency_charges_no_second_again(site):
    site.step(T + HOUR, [running(HOUR)])
    site.azure = at_rate(900, currency="JPY")
    assert site.step(T + 2 * HOUR, [running(2 * HOUR)]) == 6 + 900
    by_currency = {labels[3]: amount for labels, amount in site.costs.month_to_date.items()}
    assert by_currency == {"JPY": approx(2 * 900)}  # a budget sees the whole month


def test_a_clock_that_is_set_back_charges_nothing_twice(site):
    site.step(T + 2 * HOUR, [running(2 * HOUR)])
    assert site.step(T + HOUR, [running(HOUR)]) == 12
    assert site.step(T + 3 * HOUR, finished=[ended(3 * HOUR)]) == 18


@pytest.mark.parametrize("off_by", [-400 * DAY, -3 * DAY, 3 * DAY, 45 * DAY, 800 * DAY])
def test_one_poll_with_a_wrong_clock_changes_no_charge(site, off_by):
    """squeue takes a job's age from the same clock. Jobs 1 and 2 share a VM, and 3 has no price."""

    def pair(elapsed):
        return [running(elapsed, T, job, hosts=("c1-htc-1",)) for job in "12"]

    unpriced = ended(HOUR, raw_id="3", admin_comment=comment(F2_SPOT))
    assert site.step(T + HOUR, pair(HOUR), [unpriced]) == approx(6)
    assert site.step(T + HOUR + off_by, pair(max(0, HOUR + off_by))) == approx(6)
    site.azure = at_rate(2)
    site.see_price(T, 100, F2_SPOT)
    assert site.step(T + 2 * HOUR, pair(2 * HOUR)) == approx(6 + 2 + 100)
    both = [replace(job, state="completed", ended=T + 2 * HOUR) for job in pair(2 * HOUR)]
    alone = ended(HOUR, T + 2 * HOUR, raw_id="4", hosts=("c1-htc-1",))
    assert site.step(T + 3 * HOUR, finished=[*both, alone]) == approx(108 + 2)
    assert site.month_to_date == approx(110)


@pytest.mark.parametrize("witness", [[], [running(0, T + 3 * DAY, "2")]])
def test_after_a_long_stop_running_jobs_are_charged_once_the_clock_is_confirmed(site, witness):
    site.step(T + HOUR, [running(HOUR)])
    assert site.step(T + 3 * DAY, [running(3 * DAY), *witness]) == (6 * 72 if witness else 6)
    assert site.step(T + 3 * DAY + HOUR, [running(3 * DAY + HOUR)]) == 6 * 73


@pytest.mark.parametrize(
    ("table", "columns", "lost"),
    [
        ("charges", "amount seconds currency until settled updated", 0),
        ("list_prices", "vm seen per_hour meter", 0),
        ("charged_rates", "vm until per_hour backdated", 0),
        ("node_sizes", "sizes", 0),
        ("overloads", "start load", -4.5),  # 45 minutes of sharing are forgotten
        ("share_rules", "until rule", 0),
        ("idle_marks", "counted", 0),
        ("waiting_runs", "vm run", 100),
    ],
)
def test_a_damaged_row_costs_only_itself(tmp_path, table, columns, lost):
    def pair(elapsed):
        return [running(elapsed, T, job, hosts=("c1-htc-1",)) for job in "12"]

    site = Site(tmp_path, at_rate(6))
    site.see_price(T, 7)
    site.step(T + HOUR, pair(HOUR), [ended(HOUR, raw_id="3", admin_comment=comment(F2_SPOT))])
    site.see_price(T, 100, F2_SPOT)
    with site.ledger.transaction() as db:
        Fleet("c").note_look(db, T + HOUR)
    whole = site.ledger.path.read_bytes()
    for column, damage in zip(columns.split(), cycle(["CAST(x'ff5b' AS TEXT)", "'['", "x'00'"])):
        site.ledger.path.write_bytes(whole)
        with site.ledger.transaction() as db:
            which = "WHERE per_hour = 7" if table == "list_prices" else ""
            assert db.execute(f"UPDATE {table} SET {column} = {damage} {which}").rowcount
        assert site.step(T + 2 * HOUR, pair(2 * HOUR)) == approx(112 - lost), column


def test_a_repair_charges_no_running_job_again(site):
    assert site.step(T + HOUR, [running(HOUR)]) == 6
    site.sql("UPDATE charges SET amount = 'no number'")
    checkup.repair(site.ledger)
    assert site.step(T + 2 * HOUR, [running(2 * HOUR)]) == 12


def test_a_stored_size_of_no_cpus_stalls_nothing(site):
    site.step(T + HOUR, [running(HOUR, hosts=("c1-htc-1",), admin_comment=comment(F2_SPOT))])
    assert site.rows("node_sizes") == 1
    site.sql("UPDATE node_sizes SET sizes = replace(sizes, '],2,', '],0,')")
    on_two = {"hosts": ("c1-htc-1", "b"), "admin_comment": comment(name="b"), "cpus": 4}
    assert site.step(T + 2 * HOUR, [running(HOUR, T + HOUR, "2", **on_two)]) == 12


def test_a_runs_bill_outlives_the_config_that_sized_it(site):
    def sized(cpus):
        return at_rate(6, partitions={"htc": PartitionVm(region=F2.region, sku=F2.sku, cpus=cpus)})

    site.azure = sized(2)
    assert site.step(T + HOUR, finished=[ended(HOUR, admin_comment="")]) == 6
    (stored,) = runs.of_job(site.ledger, "c", "1")
    tariff = prices_for(sized(8), site.ledger).tariff
    assert tariff.cost(stored, (T, T + DAY)).amount == 6
    assert tariff.cost(stored, (T, T + HOUR // 3)).amount == approx(2)
    assert tariff.cost(replace(stored, bill=b""), (T, T + DAY)).amount == 1.5


@pytest.mark.parametrize("watched_in_january", [False, True])
def test_month_to_date_holds_only_this_months_seconds(site, watched_in_january):
    start = FEBRUARY - 2 * HOUR
    if watched_in_january:
        site.step(start + HOUR, [running(HOUR, start)])
        assert site.month_to_date == 6
    assert (site.step(T, finished=[ended(3 * HOUR, start)]), site.month_to_date) == (18, 6)


def test_waste_counts_only_jobs_whose_use_is_known(site):
    uses = (0.5 * HOUR, 5 * HOUR, None)  # of 2 CPU hours each
    finished = [ended(HOUR, raw_id=str(n), cpu_used=use) for n, use in enumerate(uses)]
    assert site.step(T + HOUR, finished=finished) == 18
    assert (site.total(MEASURED), site.total(WASTED)) == (12, 4.5)


def test_a_backlog_is_settled_in_several_transactions(site, monkeypatch):
    monkeypatch.setattr(counter, "WAITING_RUNS_PER_TRANSACTION", 2)
    finished = [ended(HOUR, raw_id=str(n)) for n in range(4)]
    site.azure = OFFLINE
    assert site.step(T + HOUR, finished=finished) == 0
    site.azure = at_rate(6)
    assert site.step(T + 2 * HOUR, [running(2 * HOUR, raw_id="3")]) == 24


@settings(max_examples=10)
@given(st.lists(st.integers(0, HOUR), max_size=4))
def test_any_listings_in_any_order_come_to_the_same_cost(tmp_path_factory, listed):
    site = Site(tmp_path_factory.mktemp("state"), at_rate(6))
    totals = [site.step(T + seconds, [running(seconds)]) for seconds in listed]
    assert totals == sorted(totals)
    assert site.step(T + HOUR, finished=[ended(HOUR)]) == approx(6)
