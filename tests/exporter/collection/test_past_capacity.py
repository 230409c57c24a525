"""The cluster's past size by Slurm's log, in a command's report and in the daemon's."""

from datetime import date

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Capacity, Listing, Node
from hpc_collectors.slurm.past_capacity import parse_events
from hpc_collectors.slurm.scheduler import Slurm
from hpc_collectors.spans import Span
from hpc_exporter.ledger import capacity
from hpc_exporter.ledger.capacity import Resources
from hpc_exporter.reports.usage import REPORT, Query
from hpc_exporter.view.view import View
from tests.exporter.reports.test_usage import DECEMBER, Command, Page, job
from tests.support import history
from tests.support.history import DAY, HOUR, NOW, Site
from tests.support.slurm import MadeToOrder, config_text

TEN_DAYS = ("-s", "2026-12-01", "-e", "2026-12-10")
# 3,000 CPU hours and 480 GPU hours in those days, of which 120 and 24 were out.
EVENTS = f"""NodeName|TimeStart|TimeEnd|StateRaw|TRES
|{DECEMBER - 99 * DAY}|{DECEMBER + 180 * HOUR}|0|cpu=10,mem=1T,gres/gpu=2,gres/gpu:a100=2
|{DECEMBER + 180 * HOUR}|Unknown|0|cpu=20,gres/gpu=2
n1|{DECEMBER - HOUR}|{DECEMBER + 24 * HOUR}|514|cpu=4,gres/gpu=1
cloud1|{DECEMBER + 234 * HOUR}|Unknown|4226|cpu=4
"""
EXPECTED = {
    "watched_seconds": 10 * DAY,
    "cpu_allocated": 0.1,
    "cpu_unavailable": 0.04,
    "gpu_allocated": 0.125,
    "gpu_unavailable": 0.05,
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    def past_capacity(scheduler, start, end):
        site.asked.append((start, end))
        return parse_events(Span(start, end), [site.events.encode()])

    nodes = Listing([Node("n1", "idle", cpus=Capacity(0, 20, 0))])
    monkeypatch.setattr(history.Listed, "collectors", ("queue", "history", "nodes"))
    monkeypatch.setattr(history.Listed, "nodes", lambda _: nodes)
    monkeypatch.setattr(history.Listed, "past_capacity", past_capacity)
    site = Site(tmp_path)
    site.events, site.asked = EVENTS, []
    site.jobs = [job(1, DECEMBER, 60, cpus=5, gpus=(("", 1),))]
    return site


def test_the_log_goes_before_what_the_daemon_saw(site, capsys, tmp_path):
    command = Command(site, capsys)
    assert command.json(*TEN_DAYS, "--html", tmp_path / "page")["utilisation"] == EXPECTED
    assert "12 CPUs|on average then, and has|20" in "|".join(Page(tmp_path / "page").texts)
    with site.ledger.transaction() as db:
        capacity.add(db, "c", Span(DECEMBER, DECEMBER + HOUR), Resources(50, 0, 0, 0))
    assert command.json(*TEN_DAYS)["utilisation"] == EXPECTED

    site.events += "n2|soon|Unknown|1|cpu=4\n"
    assert command.json(*TEN_DAYS)["utilisation"]["watched_seconds"] == HOUR
    assert "size is not used: event 'n2|soon" in command.errors and command.code == 0


def test_time_whose_jobs_are_forgotten_is_left_out(site, capsys):
    site.kept = NOW - DECEMBER - 2 * DAY + 900
    found = Command(site, capsys).json(*TEN_DAYS)["utilisation"]
    assert (found["watched_seconds"], found["cpu_allocated"]) == (8 * DAY, round(60 / 2520, 6))


def test_the_daemon_stores_the_log_once_and_gives_the_same_answer(site):
    site.now = DECEMBER + 10 * DAY + HOUR
    site.restart(backfill=11 * DAY)
    for _ in range(3):
        site.once(after=60)
    assert len(site.asked) == 1
    with site.clock():
        view = View(site.poll(), site.ledger)
        usage = REPORT.document(view, Query(start=date(2026, 12, 1), end=date(2026, 12, 10)))
    assert {key: getattr(usage.utilisation, key) for key in EXPECTED} == EXPECTED
    site.once(after=HOUR)
    assert site.asked[1:] == [(DECEMBER + 10 * DAY, DECEMBER + 10 * DAY + 2 * HOUR)]


def test_output_without_the_table_is_no_cluster_without_a_size():
    with pytest.raises(CollectionError, match="lacks the table"):
        parse_events(Span(0, NOW), [b""])


def test_the_clusters_event_outlives_the_purge_of_its_nodes_events(site):
    config = config_text(PurgeEventAfter="40 days")
    answers = {"scontrol": config, "sacctmgr": config, "sacctmgr -P show event": EVENTS}
    with site.clock():
        slurm = Slurm(MadeToOrder(answers))
        assert slurm.past_capacity(DECEMBER, DECEMBER + DAY).records == []
        assert min(slurm.past_capacity(DECEMBER, NOW).records).start == NOW - 40 * DAY
