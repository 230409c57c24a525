"""What the page of `usage --html` says of its range, and of the figures that it lacks."""

import pytest

from tests.exporter.reports.test_usage import DECEMBER, EUROS, JANUARY, Command, Page, job
from tests.support.history import DAY, NOW, Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def page(site, capsys, tmp_path):
    def texts(*argv):
        Command(site, capsys).text("--html", tmp_path / "page.html", *argv)
        return "|".join(Page(tmp_path / "page.html").texts)

    return texts


def test_it_says_why_there_is_no_utilisation_or_cost(site, page):
    site.jobs = [job(1, DECEMBER, 1)]
    assert "There is no utilisation: no ledger has the cluster's size then." in (text := page())
    assert "There is no cost: the config has neither `price_per_service_unit` nor `azure`." in text
    site.reload(price_per_service_unit=EUROS)
    assert "no cost" not in page()


def test_a_gap_ends_where_the_range_does(site, page):
    site.kept = NOW - JANUARY - 5 * DAY
    text = page("-s", "2026-10-01", "-e", "2026-10-31")
    assert (
        "October 2026|2026-10-01 to 2026-10-31 (UTC).|What these figures leave out|Jobs that ended"
        " from 2026-10-01 00:00 to 2026-11-01 00:00, or still ran then, may be missing: the sched"
    ) in text
    assert "No jobs could be found." in text and text.count("may be missing") == 1


def test_days_before_the_schedulers_history_are_named_and_shaded(site, page, tmp_path):
    site.kept, site.jobs = NOW - DECEMBER - 10 * DAY, [job(1, DECEMBER + 20 * DAY, 1)]
    assert "Jobs that ended from 2026-12-01 00:00 to 2026-12-11 00:00 may be missing" in page()
    assert (tmp_path / "page.html").read_text().count('class="lacking"') == 10


def test_one_day_is_named_once(page):
    assert "|2026-12-15 (UTC).|" in page("-s", "2026-12-15", "-e", "2026-12-15")
