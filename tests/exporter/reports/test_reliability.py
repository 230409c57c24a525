"""`reliability` and the metrics of outages, on a cluster whose past is set by each test."""

import pytest

from hpc_collectors.records import Ending, Listing, Node, Outage
from hpc_exporter.config.values import Pattern
from hpc_exporter.render.terminal import print_layout
from hpc_exporter.reports.reliability import REPORT
from hpc_exporter.view.view import View
from tests.support import history
from tests.support.history import DAY, HOUR, NOW, Site, run


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Ten nodes; `log` is the scheduler's, and `out` has the nodes' present states."""

    def nodes(scheduler):
        out = scheduler.settings.out
        return Listing([Node(f"n{n}", out.get(f"n{n}", "idle")) for n in range(10)])

    monkeypatch.setattr(history.Listed, "collectors", ("nodes", "history"))
    monkeypatch.setattr(history.Listed, "nodes", nodes)
    site = Site(tmp_path)
    site.out = {}
    site.restart(planned_reasons=(Pattern("^maint"),))
    return site


def keep_log(site, *events):
    """Each is a node, and its start and end in hours from NOW; then perhaps a reason and state."""

    def outage(node, start, end, reason="psu", state="down"):
        end = None if end is None else NOW + int(end * HOUR)
        return Outage(node=node, start=NOW + int(start * HOUR), end=end, state=state, reason=reason)

    log = [outage(*event) for event in events]
    site.outages = lambda a, b: Listing([e for e in log if e.start <= b and (e.end or b) >= a])


def report(site, **query):
    site.restart()
    with site.clock():
        view = View(site.cluster.on_demand(), site.ledger, site.cluster.scheduler())
        return REPORT.document(view, REPORT.query(**query))


def lost(number, hours, *hosts, state="node_fail", **fields):
    """It ended so many hours from NOW, after an hour on 4 CPUs."""
    ended = NOW + int(hours * HOUR)
    return run(
        number, ended, started=ended - HOUR, elapsed=HOUR, hosts=hosts, state=state, **fields
    )


PAST = (
    ("n1", -700, -662),  # 10 hours of it lie within the 28 days
    ("n2", -100, -99, "fan"),
    ("n2", -99, -98, "maintenance: new fan", "drained"),
    ("n2", -50, -46, "fan again"),
    ("n3", -30, -27, "MAINT", "drained"),
    ("n3", -27, -26, "Not responding"),
    ("n4", -20, -19, "", "maintenance"),
    ("n5", -12, None),
)


def test_the_figures_of_each_node_and_of_all(site):
    keep_log(site, *PAST)
    found = report(site)
    assert [
        (n.node, n.outages, n.out_seconds / HOUR, n.mean_repair_seconds, n.last_reason, n.is_out)
        for n in found.nodes
    ] == [
        ("n2", 2, 6, 3 * HOUR, "fan again", False),
        ("n5", 1, 12, None, "psu", True),
        ("n1", 1, 10, 38 * HOUR, "psu", False),
        ("n3", 0, 0, None, "Not responding", False),
        ("n4", 0, 0, None, None, False),
    ]
    total = found.total
    assert (total.outages, total.out_seconds, total.node_days) == (4, 28 * HOUR, 280)
    assert total.mean_repair_seconds == (2 + 4 + 38) * HOUR / 3
    assert total.failures_per_1000_node_days == pytest.approx(3 / 0.28)
    assert (total.planned_outages, total.planned_out_seconds) == (2, 5 * HOUR)
    assert not found.missing
    top = report(site, top=1)
    assert ([n.node for n in top.nodes], top.total) == (["n2"], total)


def test_a_killed_run_is_charged_to_the_node_that_failed(site):
    keep_log(site, ("n1", -10, -9), ("n2", -10, -9), ("n3", -5, -4, "fan", "drained"))
    site.jobs = [
        lost(1, -10, "n0", "n1"),
        lost(2, -10, "n1", "n2", gpus=(("", 2),)),
        lost(3, -20, "n7", "n8", ending=Ending(failed_node="n8")),
        lost(4, -20, "n7", "n8"),  # nobody knows which
        lost(5, -9.5, "n2", state="cancelled"),
        # These are not the nodes' doing.
        lost(6, -10.01, "n1", state="cancelled"),
        lost(7, -9.5, "n1", state="completed"),
        lost(8, -4.5, "n3", state="cancelled"),
        lost(9, -8, "n1", state="cancelled"),
        lost(10, -29 * 24, "n1"),
    ]
    found = report(site)
    killed = {n.node: (n.killed_jobs, n.lost_cpu_hours, n.lost_gpu_hours) for n in found.nodes}
    assert killed == {"n1": (2, 6, 1), "n2": (2, 6, 1), "n8": (1, 4, 0), "n3": (0, 0, 0)}
    assert (found.total.killed_jobs, found.total.lost_cpu_hours) == (5, 20)
    hours = {each.reason: (each.runs, each.cpu_hours) for each in found.hours}
    assert hours == {"completed": (1, 4), "cancelled": (4, 16), "node_failure": (4, 16)}


def test_a_launch_that_oar_dates_ahead_is_charged_to_the_node_that_failed(site):
    keep_log(site, ("n1", -10, -9))
    ahead = NOW - 10 * HOUR + 2
    site.jobs = [run(1, ahead, started=ahead, elapsed=0, hosts=("n0", "n1"), state="node_fail")]
    assert [(n.node, n.killed_jobs) for n in report(site).nodes] == [("n1", 1)]


def test_a_killed_run_whose_start_is_not_recorded_has_unknown_hours(site):
    ending = Ending(failed_node="n1", failure_code=19)
    site.jobs = [run(1, NOW - HOUR, started=None, elapsed=0, state="node_fail", ending=ending)]
    (node,) = report(site).nodes
    assert (node.node, node.killed_jobs, node.lost_cpu_hours) == ("n1", 1, None)


def test_what_nobody_watched_is_unknown_and_not_zero(site, capsys):
    site.jobs = [lost(1, -5, "n1")]
    found = report(site)
    assert (found.total.outages, found.nodes[0].outages, found.total.killed_jobs) == (None, None, 1)
    assert [missing.kind for missing in found.missing] == ["unwatched"]
    print_layout(REPORT.layout(found, REPORT.query()))
    assert "No outage is known" in capsys.readouterr().out


def test_a_reason_stays_text_in_the_terminal(site, capsys):
    keep_log(site, ("n1", -5, -4, "[red]a\n\x1b[2J"))
    print_layout(REPORT.layout(report(site), REPORT.query()))
    assert r"[red]a\n\x1b[2J" in capsys.readouterr().out


def counted(site, after=60):
    """After a restart: faults and planned outages, and repairs with their minutes."""
    assert site.once(after).health["outages"].up
    scrape = site.scrape()
    begun = scrape.by("hpc_node_outages_total", "planned")
    repairs, seconds = (
        scrape.total(f"hpc_node_repair_seconds_{part}") for part in ("count", "sum")
    )
    return begun["false"], begun["true"], repairs, seconds / 60


def test_the_metrics_agree_with_the_report_and_count_each_outage_once(site):
    keep_log(site, *PAST)
    site.out = {"n5": "down"}
    assert counted(site) == counted(site) == (4, 2, 3, 44 * 60)
    scrape = site.scrape()
    recent = {node.node: node.outages for node in report(site).nodes if node.outages}
    assert scrape.by("hpc_node_recent_outages", "node") == recent
    buckets = scrape.by("hpc_node_repair_seconds_bucket", "le")
    assert [buckets[le] for le in ("3600.0", "14400.0", "86400.0", "+Inf")] == [0, 2, 2, 3]
    site.poll(DAY)
    assert site.scrape().by("hpc_node_recent_outages", "node") == {"n2": 2, "n5": 1}


def test_the_log_adds_what_the_polls_missed_and_nothing_that_they_saw(site):
    keep_log(site, ("n9", -999, -998))
    site.poll()
    for out in ({"n1": "down"}, {"n1": "down", "n2": "maintenance"}, {"n2": "maintenance"}):
        site.out = out
        site.poll(60)
    assert site.scrape().by("hpc_node_outages_total", "planned") == {"false": 1, "true": 1}
    keep_log(site, ("n1", 10 / HOUR, 20 / HOUR), ("n1", 50 / HOUR, 170 / HOUR))
    assert counted(site) == counted(site) == (2, 1, 2, 130 / 60)
    site.out = {}
    counted(site)
    site.out = {"n2": "maintenance"}
    site.poll(60)
    assert site.scrape().by("hpc_node_outages_total", "planned") == {"false": 2, "true": 2}


@pytest.mark.parametrize("text", ["(", "", 5, "a{99999999999}"])
def test_a_planned_reason_must_be_a_regular_expression(text):
    with pytest.raises(ValueError, match="regular expression"):
        Pattern.parse(text)
