"""A daemon that goes on from cycle to cycle, against arithmetic on what truly happened."""

import os
import random
from collections import Counter
from fractions import Fraction
from unittest.mock import patch

import pytest
from msgspec.structs import replace
from pytest import approx

from hpc_collectors.azure.prices import Price
from hpc_exporter.cost.figures import COST
from hpc_exporter.cost.meter import Meter
from hpc_exporter.ledger import totals
from hpc_exporter.ledger.prices import Sighting, StoredPrices
from tests.support.azure import F2, comment
from tests.support.history import DAY, HOUR, Site, azure_at, run

FEBRUARY = 1_801_440_000  # 2027-02-01 UTC
T = FEBRUARY + 10 * DAY
STEP = 600
F4 = azure_at(1).rates[0].vm


def running(raw_id, started, now, **fields):
    """On a VM of its own, which has 4 CPUs."""
    usual = {"submitted": started, "started": started, "hosts": (f"node{raw_id}",)}
    job = run(raw_id, now, elapsed=now - started, **usual | fields)
    return replace(job, state="running", ended=None)


def charged(site, now, *queue):
    site.now, site.active = now, list(queue)
    latest = site.poll()
    assert [health.last_error for health in latest.health.values() if not health.up] == []
    return sum(latest.cost.counters[COST].values())


@pytest.fixture
def site(tmp_path):
    """Job 1 burns 6 an hour since T, and the meter has charged its second hour."""
    site = Site(tmp_path)
    site.restart(azure=azure_at(6))
    for hours in (1, 2):
        assert charged(site, T + hours * HOUR, running(1, T, T + hours * HOUR)) == 6 * hours
    return site


def test_a_steady_job_is_neither_placed_nor_written_again(site):
    with patch("hpc_exporter.cost.placed_jobs.place") as place:
        assert charged(site, T + 3 * HOUR, running(1, T, T + 3 * HOUR)) == 18
    assert not place.called
    assert site.sql("SELECT amount, until FROM charges") == [(6, T + HOUR)]


def test_a_listing_whose_ages_differ_by_seconds_is_charged_to_the_earliest(site):
    for hours, late in ((3, 2), (4, 0), (5, 7)):
        now = T + hours * HOUR
        queue = running(1, T, now + late), running(2, T + 2 * HOUR, now)
        assert charged(site, now + late, *queue) == approx(6 * hours + 6 * (hours - 2))
    assert site.sql("SELECT until FROM charges") == [(T + HOUR,), (T + 3 * HOUR,)]


def test_a_list_price_that_changes_between_two_cycles(site):
    def poll(hours):
        on_f2 = running(2, T + 2 * HOUR, T + hours * HOUR, admin_comment=comment(F2), cpus=2)
        return charged(site, T + hours * HOUR, on_f2) - 12

    for seen, per_hour, hours, cost in ((2, 1, 3, 1), (2, 1, 4, 2), (4.5, 10, 5, 7.5)):
        moment = T + int(seen * HOUR)
        with site.ledger.transaction() as db:
            sighting = Sighting(F2, moment, moment, Price(per_hour))
            StoredPrices("c", "USD").add_sightings(db, [sighting])
        assert poll(hours) == approx(cost)
    assert (poll(6), poll(7)) == approx((17.5, 27.5))


def test_a_new_currency_begins_at_the_reading(site):
    site.reload(azure=azure_at(900, currency="JPY"))
    for hours in (3, 4):
        now = T + hours * HOUR
        assert charged(site, now, running(1, T, now)) == approx(12 + 900 * (hours - 2))


@pytest.mark.parametrize("off_by", [-45 * DAY, -HOUR, 45 * DAY])
def test_a_wrong_clock_moves_no_counter(site, off_by):
    wrong = T + 2 * HOUR + off_by
    assert charged(site, wrong, running(1, T, max(T, wrong))) == 12
    for hours in (3, 4):
        assert charged(site, T + hours * HOUR, running(1, T, T + hours * HOUR)) == approx(6 * hours)


def test_a_neighbour_that_oversubscribes_the_vm_takes_the_job_off_the_meter(site):
    for hours in (3, 4):
        now = T + hours * HOUR
        queue = running(1, T, now), running(2, T + 2 * HOUR, now, hosts=("node1",))
        assert charged(site, now, *queue) == approx(6 * hours)


def test_damage_to_the_meter_or_a_tab_on_it_charges_nothing_twice(site):
    whole = site.ledger.path.read_bytes()
    columns = ("amount", "seconds", "until", "per_hour", "currency")
    for damage in (
        *(f"UPDATE charges SET {column} = x'ff'" for column in columns),
        "UPDATE meters SET reading = '['",
        "UPDATE meters SET keeper = CAST(x'ff' AS TEXT)",
        "DELETE FROM meters",
        "UPDATE totals SET per_hour = 1e9",
    ):
        site.ledger.path.write_bytes(whole)
        site.sql(damage)
        site.restart()
        assert charged(site, T + 3 * HOUR, running(1, T, T + 3 * HOUR)) == approx(18), damage


def test_a_repair_beside_the_daemon_has_each_tab_written_anew(site):
    site.ledger.salvage()
    assert charged(site, T + 3 * HOUR, running(1, T, T + 3 * HOUR)) == approx(18)
    assert site.sql("SELECT amount, until FROM charges") == [(18, T + 3 * HOUR)]


class World:
    """Jobs that start, end, pause, shrink and are requeued, and what they have truly cost."""

    def __init__(self, rng, now):
        self.rng, self.now, self.number = rng, now, 0
        self.listed, self.finished = {}, []
        self.resized_at = {}  # by raw id; the listing goes on showing the first start
        self.terms = [(0, 6, "cpus")]  # since when, the hourly rate, and `share`

    def go_on(self):
        rng, before = self.rng, self.now
        self.now += STEP
        for job in list(self.listed.values()):
            self.listed[job.raw_id] = self._later(
                job, before, rng.randrange(before + 30, self.now - 30)
            )
        for _ in range(rng.randrange(3) if self.listed else 6):
            self.number += 1
            size = {"cpus": rng.randint(1, 4), "memory": rng.randint(1, 8) << 30}
            started, user = (
                rng.randrange(before + 1, self.now - 60),
                rng.choice(("ada", "bo", "cy")),
            )
            described = comment(F4, 4, name=f"node{self.number}", memgb=8)
            job = running(
                self.number, started, self.now, user=user, admin_comment=described, **size
            )
            self.listed[job.raw_id] = job
        self.listed = {key: job for key, job in self.listed.items() if job}

    def _later(self, job, before, moment):
        """What becomes of a listed job, if anything, at that moment."""
        event, is_running = self.rng.randrange(24), job.state == "running"
        is_unbroken = is_running and job.started + job.elapsed == before
        then = replace(job, elapsed=job.elapsed + is_running * (moment - before))
        if event < 2:
            self.finished.append(replace(self._piece(then), ended=moment, state="completed"))
            return None
        if event == 2:
            self.finished.append(replace(self._piece(then), ended=moment, state="requeued"))
            self.resized_at.pop(job.raw_id, None)
            return replace(job, state="running", started=moment + 9, elapsed=self.now - moment - 9)
        if event == 3 and is_unbroken and job.cpus > 1:
            self.finished.append(replace(self._piece(then), ended=moment, state="unknown"))
            self.resized_at[job.raw_id], then = moment, replace(then, cpus=job.cpus - 1)
        elif event == 4 or (event < 12 and not is_running):
            then = replace(then, state="suspended" if is_running else "running")
        return replace(then, elapsed=then.elapsed + (then.state == "running") * (self.now - moment))

    def _piece(self, job):
        start = self.resized_at.get(job.raw_id, job.started)
        return replace(job, started=start, elapsed=job.started + job.elapsed - start)

    def cost(self, since):
        """By user."""
        costs, ends = Counter(), [*(term[0] for term in self.terms[1:]), self.now]
        for job in (*self.finished, *map(self._piece, self.listed.values())):
            for (start, per_hour, share), end in zip(self.terms, ends, strict=True):
                seconds = min(end, job.started + job.elapsed) - max(since, start, job.started)
                eighths = max(2 * job.cpus, job.memory >> 30 if share == "largest" else 0)
                costs[job.user] += Fraction(per_hour * eighths * max(0, seconds), 8 * 3600)
        return costs

    @property
    def paused(self):
        return {job.user for job in self.listed.values() if job.state == "suspended"}


def by_user(series):
    sums = Counter()
    for labels, amount in series.items():
        sums[labels[4]] += amount
    return sums


@pytest.mark.parametrize("seed", range(int(os.environ.get("METER_SEEDS", "1"))))
def test_the_counters_are_exact_whenever_a_process_dies_or_another_takes_a_turn(tmp_path, seed):
    rng = random.Random(seed)
    world = World(rng, FEBRUARY - 25 * STEP + rng.choice((0, 77)))
    first, second = sites = [Site(tmp_path), Site(tmp_path)]
    for site in sites:
        site.now = world.now
        site.restart(azure=azure_at(6), backfill=HOUR)
    shown, charged_at, spared_tabs = {}, None, 0
    for _ in range(50):
        world.go_on()
        event = rng.randrange(20)
        site = second if event < 2 else first
        site.now, site.jobs, site.active = world.now, world.finished, [*world.listed.values()]
        if event == 2:
            site.restart()
        elif event == 3 and charged_at:
            world.terms.append((charged_at, rng.randint(1, 9), rng.choice(("cpus", "largest"))))
            for each in sites:
                each.reload(azure=azure_at(world.terms[-1][1], share=world.terms[-1][2]))
        elif event in (4, 5):  # all is written, and nothing committed
            save = Meter.save
            with patch.object(Meter, "save", lambda *args, save=save: save(*args) or 1 / 0):
                assert not site.poll().health["cost"].up
            if event == 4:
                site.restart()
            continue
        costs, charged_at = site.poll().cost, world.now
        assert all(costs.counters[COST][labels] >= before for labels, before in shown.items())
        shown, month = costs.counters[COST], FEBRUARY if world.now >= FEBRUARY else 0
        with site.ledger.transaction(write=False) as db:  # to the last bit, or a restart might fall
            assert totals.read(db, "c", [COST])[COST] == shown
        for series, since in ((shown, 0), (costs.month_to_date, month)):
            for user, true in world.cost(since).items():
                if user in world.paused:  # its last seconds are charged when it goes on
                    assert by_user(series)[user] <= true + 1e-9
                else:
                    assert by_user(series)[user] == approx(float(true), rel=1e-11)
        query = "SELECT count(*) FROM charges WHERE per_hour AND until < ?"
        spared_tabs += site.sql(query, world.now)[0][0]
    assert spared_tabs > 20
