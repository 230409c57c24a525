"""When Azure is asked, and which price then holds at which time."""

import pytest
from msgspec.structs import replace

from hpc_exporter.config.azure import Azure, Rate
from tests.support import history
from tests.support.azure import F2, F2_SPOT, HB, comment, row
from tests.support.cost import prices_for

T, HOUR, DAY = 1_800_000_000, 3600, 86400


class Site(history.Site):
    def __init__(self, azure, folder):
        super().__init__(folder)
        self.azure = azure
        unsettled = {"cost": False, "history": False}
        self.restart(azure=Azure(prices_url=azure.prices_url), collectors=unsettled)

    def refresh(self, now, price=None, wanted=(F2,)):
        """A cycle in which jobs run on these VMs. Returns what the prices collector failed at."""
        self.now = now
        if price:
            self.azure.rows = [row(F2, price)]
        listed = (history.run(n, now, admin_comment=comment(vm)) for n, vm in enumerate(wanted))
        self.active = [replace(job, state="running", ended=None) for job in listed]
        self.latest = self.poll().prices
        return self.latest.failures

    def charge(self, start, hours=1):
        offline = replace(self.settings.azure, prices_url=None)
        timeline = prices_for(offline, self.ledger).tariff.rates[F2]
        charge = timeline.charge(start, start + hours * HOUR)
        return charge.cost, charge.price.per_hour, charge.backdated


@pytest.fixture
def site(azure, tmp_path):
    return Site(azure, tmp_path)


def test_a_size_is_asked_for_once_in_six_hours_even_across_a_restart(site, azure):
    site.refresh(T, wanted=[F2, F2_SPOT])
    site.restart()
    site.refresh(T + 5 * HOUR)
    assert len(azure.requests) == 1
    site.refresh(T + 6 * HOUR)
    assert len(azure.requests) == 2


def test_the_last_good_price_stays_and_ages(site, azure):
    site.refresh(T, 2)
    azure.rows, azure.faults = [], [(500, "")]
    assert "Standard_F2s_v2 in westeurope" in site.refresh(T + 7 * HOUR)[0]
    assert site.refresh(T + 8 * HOUR) == site.refresh(T + 8 * HOUR + 60) == []
    assert len(azure.requests) == 3
    assert site.charge(T + 8 * HOUR) == (2, 2, False)
    assert [sighting.seen for sighting in site.latest.records] == [T]


def test_one_sizes_failure_does_not_stop_the_others_but_a_429_does(site, azure):
    azure.faults = [(500, "")]
    assert len(site.refresh(T, wanted=[HB, F2])) == 1
    assert {sighting.vm for sighting in site.latest.records} == {F2, F2_SPOT}
    azure.faults = [(429, "")]
    assert len(site.refresh(T + DAY, wanted=[HB, F2])) == 1
    assert len(azure.requests) == 3


def test_prices_over_time(site):
    for now, price in ((T, 2), (T + 6 * HOUR, 4), (T + 10 * DAY, 8)):
        site.refresh(now, price)
    site.restart()
    assert site.charge(T - 5 * DAY) == (2, 2, True)
    assert site.charge(T + HOUR) == (2, 2, False)
    assert site.charge(T + 5 * HOUR, hours=2) == (6, 3, False)
    assert site.charge(T + 5 * DAY) == (8, 8, True)  # nobody was watching
    assert site.charge(T + 11 * DAY) == (8, 8, False)


def test_a_configured_rate_wins_undiscounted_and_is_not_asked_for(site, azure):
    site.refresh(T, 2)
    rate = Rate(region="West Europe", sku="standard_f2s_v2", per_hour=7)
    site.restart(azure=replace(site.settings.azure, rates=(rate,), discount=0.5))
    site.refresh(T + DAY)
    assert (site.charge(T), len(azure.requests)) == ((7, 7, False), 1)
