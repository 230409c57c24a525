"""The daemon's record of how large a cluster was."""

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Capacity, Listing, Node
from hpc_collectors.spans import Span
from hpc_exporter.ledger import capacity
from tests.support import history
from tests.support.history import DAY, HOUR, NOW, Site

NODES = [
    Node("n1", "mixed", cpus=Capacity(3, 5, 0), gpus=(("a100", Capacity(1, 1, 0)),)),
    Node("n2", "down", cpus=Capacity(0, 0, 4), gpus=(("", Capacity(0, 0, 1)),)),
    Node("n3", "unknown"),
]


@pytest.fixture
def site(tmp_path, monkeypatch):
    def nodes(scheduler):
        if scheduler.settings.nodes is None:
            raise CollectionError("no answer")
        return Listing(scheduler.settings.nodes)

    monkeypatch.setattr(history.Listed, "collectors", ("nodes", "history"))
    monkeypatch.setattr(history.Listed, "nodes", nodes)
    site = Site(tmp_path, keep_runs=2 * DAY)
    site.nodes = NODES
    site.poll()
    return site


def watched(site):
    with site.ledger.transaction(write=False) as db:
        rows = capacity.within(db, "c", Span(0, 2 * NOW))
    return [(span.start - NOW, span.end - NOW, *seconds) for span, seconds in rows]


def test_polls_share_a_row_for_each_quarter_of_an_hour(site):
    for _ in range(7):
        site.poll(after=140)
    site.nodes = NODES[:1]
    site.poll(after=20)
    assert watched(site) == [
        (0, 900, 12 * 900, 3 * 900, 4 * 900, 900),
        (900, 1000, 12 * 80 + 8 * 20, 3 * 80 + 2 * 20, 4 * 80, 80),
    ]


def test_a_failing_node_listing_is_not_watched_time_and_raises_one_alarm(site):
    site.poll(after=60)
    site.nodes = None
    health = site.poll(after=60).health
    assert [name for name in health if not health[name].up] == ["nodes"]
    site.nodes = NODES
    site.poll(after=60)
    site.poll(after=60)
    assert [row[:2] for row in watched(site)] == [(0, 60), (180, 240)]


def test_a_restart_and_a_leap_of_the_clock_are_not_watched_time(site):
    site.poll(after=60)
    site.restart()
    for step in (60, 60, HOUR, 60, -90, 60, 60):
        site.poll(after=step)
    assert [row[:3] for row in watched(site)] == [(0, 60, 720), (120, 180, 720), (3780, 3870, 1080)]


def test_it_is_kept_for_as_long_as_runs_are(site):
    for step in (60, DAY - 60) * 12:
        site.poll(after=step)
    assert [row[0] for row in watched(site)] == [9 * DAY, 10 * DAY, 11 * DAY]


def test_a_site_without_history_needs_no_state_folder(site):
    site.restart(collectors={"history": False})
    site.poll(after=60)
    assert list(site.poll(after=60).health) == ["nodes"]
    assert watched(site) == []
