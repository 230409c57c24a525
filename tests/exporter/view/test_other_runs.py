"""The owner's other runs, for which advice must do too."""

import pytest

from hpc_collectors.records import Selection
from hpc_exporter.view.other_runs import recent_runs
from hpc_exporter.view.view import View
from tests.support.history import DAY, HOUR, NOW, Site, run


@pytest.mark.parametrize(("days", "found", "notes"), [(1, ["1"], 1), (8, ["2", "1"], 0)])
def test_a_daemon_that_lacks_a_part_of_the_week_says_that_advice_may_be_low(
    tmp_path, days, found, notes
):
    site = Site(tmp_path)
    site.jobs = [run(1, NOW - HOUR), run(2, NOW - 3 * DAY)]
    site.restart(backfill=days * DAY)
    view = View(site.once(), site.ledger)
    with site.clock():
        assert [job.id for job in recent_runs(view, site.jobs)] == found
    said = [each.text for each in view.missing(Selection())]
    assert sum("the advice may be too low" in text for text in said) == notes
