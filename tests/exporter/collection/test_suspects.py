"""The daemon, `once` and a command come to the same verdicts."""

import shutil

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import HiddenJobs, Selection
from hpc_exporter.analysis.suspects import Verdicts
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.reports import status
from hpc_exporter.view.suspects import verdicts
from hpc_exporter.view.view import View
from tests.support.history import DAY, HOUR, NOW, Site, run


def runs_on(node, state, ended):
    users = enumerate(("ann", "bob", "cy") * 4)
    return [run(f"{ended}{n}", ended - n, user=u, state=state, hosts=(node,)) for n, u in users]


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "state")
    site.jobs = runs_on("good", "completed", NOW - HOUR) + runs_on("<bad>", "failed", NOW - 60)
    return site


def accused(site):
    return set(site.scrape().by("hpc_node_suspect", "node"))


def of_command(site, ledger):
    with site.clock():
        view = View(site.cluster.on_demand(), ledger, site.cluster.scheduler())
        return verdicts(view), view.missing(Selection())


def test_all_agree_as_a_node_goes_bad_and_is_mended(site, tmp_path):
    def agreed(after):
        latest = site.poll(after)
        (fresh := Site(tmp_path / str(site.now))).jobs, fresh.now = site.jobs, site.now
        for ledger in (site.ledger, fresh.ledger):
            assert of_command(site, ledger) == (latest.suspects, [])
        assert fresh.once().suspects == latest.suspects == verdicts(View(latest, site.ledger))
        return accused(site)

    assert agreed(0) == {"<bad>"}
    site.jobs += runs_on("<bad>", "completed", NOW + 100) + runs_on("next", "failed", NOW + HOUR)
    assert agreed(120) == set()
    site.jobs += runs_on("good", "completed", NOW + 3 * HOUR)
    assert agreed(3 * HOUR) == {"next"}
    assert agreed(DAY - HOUR) == set()


def test_a_ledger_that_is_replaced_is_read_anew(site, tmp_path):
    site.poll()
    site.poll(HOUR)
    other = Site(tmp_path / "other")
    other.jobs = runs_on("good", "completed", NOW - 2 * HOUR) + runs_on("n2", "failed", NOW - 90)
    other.once()
    site.jobs = other.jobs
    shutil.copy(other.ledger.path, site.ledger.path)
    site.poll(60)
    assert accused(site) == {"n2"}


def test_a_clock_that_was_ahead_loses_no_evidence(site):
    site.poll()
    site.clock_error = 2 * DAY
    assert site.poll(60).suspects == Verdicts()
    site.clock_error = 0
    site.poll(60)
    assert accused(site) == {"<bad>"}


def test_the_page_shows_a_suspect(site):
    page = status.page([View(site.poll(), site.ledger)], is_ready=True)
    assert "<b>&lt;bad&gt;</b> 12 of 12 jobs failed there, for 3 users" in page


def test_a_command_says_what_it_could_not_see_and_does_not_fail(site, tmp_path):
    def broken(start, end):
        raise CollectionError("no database")

    site.hidden = HiddenJobs("jobs are private", "ann")
    found, (hidden,) = of_command(site, Ledger(tmp_path / "none"))
    assert not found.suspects and hidden.text.endswith("may go unseen: jobs are private")
    site.history = broken
    _, (failed,) = of_command(site, Ledger(tmp_path / "none"))
    assert "no database" in failed.text and not failed.is_failure
