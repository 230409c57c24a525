"""The record of when nodes were out of service."""

import pytest

from hpc_collectors.errors import CollectionError, TimedOut
from hpc_collectors.records import Listing, Node, Outage, Selection
from hpc_collectors.spans import Span
from hpc_exporter.ledger import outages
from hpc_exporter.view.view import View
from tests.support import history
from tests.support.history import DAY, HOUR, NOW, Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(history.Listed, "collectors", ("nodes", "history"))
    monkeypatch.setattr(history.Listed, "nodes", lambda it: Listing([it.settings.node]))
    return Site(tmp_path)


def show(site, state, reason="", after=60, **more):
    site.node = Node("n1", state, reason=reason, **more)
    assert site.once(after).health["outages"].up


def recorded(site, start=NOW - 100 * DAY):
    """Each outage's phases, and the watched time, in seconds from NOW."""
    with site.ledger.transaction(write=False) as db:
        found = outages.load(db, "c").within(Span(start, NOW + 100 * DAY))
    phases = [
        [(p.start - NOW, p.end and p.end - NOW, p.state, p.reason) for p in outage]
        for outage in found.outages
    ]
    return phases, [(start - NOW, end - NOW) for start, end in found.watched]


def keep_log(site, *events, widest=1 << 40):
    def answer(start, end):
        if end - start > widest:
            raise TimedOut("too much")
        return Listing([e for e in site.log if e.start <= end and (e.end or end) >= start])

    site.outages = answer
    site.log = [
        Outage(node="n1", start=NOW + start, end=end and NOW + end, state=state, reason=reason)
        for start, end, state, reason in events
    ]


def test_without_a_log_the_polls_tell_and_saving_power_is_no_outage(site):
    for state in ("idle", "powered_down", "draining"):
        show(site, state)
    show(site, "drained", "fan", reason_by="root")
    show(site, "drained", "fan")
    show(site, "down", "off")
    show(site, "idle")
    show(site, "down", unavailable_since=NOW + 450)
    stays = [[(240, 360, "drained", "fan"), (360, 420, "down", "off")], [(450, None, "down", "")]]
    assert recorded(site) == (stays, [(60, 480)])
    assert recorded(site, NOW + 430) == (stays[1:], [(430, 480)])
    assert site.sql("SELECT reason_by FROM outages WHERE reason = 'fan'") == [("root",)]


def test_time_without_polls_is_not_watched_and_lengthens_no_outage_that_ended_in_it(site):
    show(site, "down", after=0, unavailable_since=NOW - DAY)
    show(site, "down", after=HOUR)
    show(site, "down")
    show(site, "idle", after=DAY)
    assert recorded(site) == ([[(-DAY, HOUR + 60, "down", "")]], [(HOUR, HOUR + 60)])


@pytest.mark.parametrize("error", [45 * DAY, -45 * DAY])
def test_a_wrong_clock_makes_no_outage_last_for_weeks(site, error):
    show(site, "down", after=0)
    site.clock_error = error
    show(site, "down")
    show(site, "idle")
    site.clock_error = 0
    show(site, "idle")
    ((phase,),), watched = recorded(site)
    assert phase[0] == 0 <= phase[1] <= 180
    assert all(0 <= start < end <= 180 for start, end in watched)


def test_the_log_gives_the_past_and_an_outage_that_it_split_is_one(site):
    split = [(-90 * DAY, -80 * DAY, "down", "psu"), (-80 * DAY, -70 * DAY, "down", "psu")]
    keep_log(site, *split, (-HOUR, None, "drained", "fan"), widest=20 * DAY)
    show(site, "drained", "fan", after=0)
    past = [(-90 * DAY, -70 * DAY, "down", "psu")]
    assert recorded(site) == ([past, [(-HOUR, None, "drained", "fan")]], [(-90 * DAY, 0)])
    site.log[-1].end = NOW + 20
    show(site, "idle")
    assert recorded(site) == ([past, [(-HOUR, 20, "drained", "fan")]], [(-90 * DAY, 60)])


def test_while_the_log_fails_the_polls_carry_on_from_it(site, caplog):
    caplog.set_level("INFO")
    keep_log(site, (-HOUR, None, "down", "psu"))
    show(site, "down", "psu", after=0)

    def refused(start, end):
        raise CollectionError("permission denied")

    site.outages = refused
    show(site, "down", "psu")
    show(site, "idle")
    assert recorded(site) == ([[(-HOUR, 120, "down", "psu")]], [(-HOUR, 120)])
    assert "the log of outages cannot be read: permission denied" in caplog.text


def test_a_damaged_row_costs_only_itself(site):
    for state in ("down", "idle", "down", "idle", "down"):
        show(site, state)
    site.sql("UPDATE outages SET until = 'x' WHERE since = ?", NOW + 60)
    site.sql("UPDATE outages SET reason = CAST(x'ff' AS TEXT) WHERE since = ?", NOW + 300)
    show(site, "down")
    assert recorded(site)[0] == [[(180, 240, "down", "")], [(360, None, "down", "")]]


def viewed(site, start, after=0):
    """What a command sees since `start`: each outage's start and end, and what it lacks."""
    site.now += after
    site.restart()
    with site.clock():
        view = View(site.cluster.on_demand(), site.ledger, site.cluster.scheduler())
        found = view.outages(Span(NOW + start, site.now))
        times = [(o[0].start - NOW, o[-1].end and o[-1].end - NOW) for o in found.outages]
        return times, [missing.kind for missing in view.missing(Selection())]


def test_without_a_ledger_the_log_is_followed_back_to_where_a_split_outage_began(site):
    site.node = Node("n1", "idle")
    keep_log(site, *((-n * DAY, (1 - n) * DAY, "down", "psu") for n in (9, 8, 7, 6)))
    assert viewed(site, -6 * DAY + HOUR) == ([(-9 * DAY, -5 * DAY)], [])
    assert viewed(site, -20 * DAY) == ([(-9 * DAY, -5 * DAY)], ["unwatched"])


def test_the_log_tells_what_came_after_the_daemon_stopped(site):
    keep_log(site, (-9 * DAY, -8 * DAY, "down", "psu"), (-HOUR, None, "down", "fan"))
    show(site, "down", "fan", after=0)
    keep_log(site, (-HOUR, HOUR, "down", "fan"), (5 * HOUR, None, "drained", "disk"))
    times = [(-9 * DAY, -8 * DAY), (-HOUR, HOUR), (5 * HOUR, None)]
    assert viewed(site, -9 * DAY, after=DAY) == (times, [])


def test_with_no_log_and_no_daemon_the_nodes_say_what_still_lasts(site):
    show(site, "down", after=0)
    show(site, "down")
    assert viewed(site, 0, after=DAY) == ([(0, None)], ["unwatched"])
    site.node = Node("n1", "down", unavailable_since=NOW + HOUR)
    assert viewed(site, 0)[0] == [(0, 60), (HOUR, None)]
    site.node = Node("n1", "idle")
    assert viewed(site, 0)[0] == [(0, 60)]
