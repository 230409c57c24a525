"""Questions take turns, within limits. The routes here are stand-ins that read the ledger."""

import json
import threading
import time

import pytest

from hpc_collectors.records import Selection
from hpc_exporter import limits
from hpc_exporter.collection.collected import Collected
from hpc_exporter.config.access import Access
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger import people, runs
from hpc_exporter.ledger.paced import PacedLedger
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.view.asker import Asker
from hpc_exporter.web import floor, questions
from hpc_exporter.web.request import Refusal, Reply
from tests.support.program import eventually


class Work:
    """A report that reads until it is told to stop."""

    def __init__(self):
        self.steps, self.ended, self.may_end, self.held = 0, [], threading.Event(), []

    def read(self, request):
        (view,) = request.views()
        try:
            while request.one("long") and not self.may_end.wait(0.001):
                list(runs.overlapping(view.ledger, "c", 0, 1, Selection(), 0))
                self.steps += len(floor._HEAVY._askers)
                if request.one("greedy"):
                    self.held.append(b"x" * (1 << 20))
        finally:
            self.ended.append(request.one("long"))

    def report(self, request):
        self.read(request)
        return Reply(b"x" * int(request.one("size") or 1), {})

    def stream(self, request):
        def pieces():
            yield b"first"
            self.read(request)
            yield b"last"

        return Reply(pieces(), {})


@pytest.fixture
def work(site, monkeypatch):
    work, ledger, cluster = Work(), Ledger(site.folder), ClusterConfig("c", "slurm")
    ledger.prepare()
    config = Config(clusters=(cluster,), access=Access(public=True))
    snapshots = [Collected(config, cluster, time.time(), {})]
    site.published = site.published._replace(snapshots=snapshots, ledger=ledger, config=config)
    monkeypatch.setattr(questions, "ROUTES", {"/api/report": "report", "/api/stream": "stream"})
    monkeypatch.setattr(questions, "resolve_name", lambda name: getattr(work, name))
    monkeypatch.setattr(limits, "LIGHT_CPU_SECONDS", 0)
    monkeypatch.setattr(floor, "_POLL_SECONDS", 0.01)
    site.start()
    yield work
    work.may_end.set()
    site.close()
    eventually(lambda: not floor._OPEN._askers, pause=0.01)


def begin(site, work, route="report"):
    client = site.client()
    client.request("GET", f"/api/{route}?long=1")
    eventually(lambda: work.steps, pause=0.01)
    return client


def refusal(reply):
    return reply.status, json.loads(reply.body)["error"]


def test_pages_scrapes_and_writers_go_on_beside_a_heavy_report(site, work):
    heavy = begin(site, work)
    assert site.ask("/api/report").body == b"x"
    assert site.ask("/api/stream").body == b"firstlast"
    assert site.ask("/metrics").status == 200
    with site.published.ledger.transaction() as db:
        db.execute("INSERT INTO marks VALUES ('a', 'b')")
    assert "1" not in work.ended
    work.may_end.set()
    assert heavy.getresponse().read() == b"x"


def test_a_second_heavy_report_waits_for_the_first(site, work):
    first, second = begin(site, work), site.client()
    second.request("GET", "/api/report?long=2")
    eventually(lambda: len(floor._HEAVY._askers) == 2, pause=0.01)
    work.may_end.set()
    assert (first.getresponse().status, second.getresponse().status) == (200, 200)
    assert work.ended == ["1", "2"]


@pytest.mark.parametrize("route", ["report", "stream"])
def test_one_that_has_waited_too_long_is_told_to_come_back(site, work, monkeypatch, route):
    begin(site, work)
    monkeypatch.setattr(limits, "HEAVY_WAIT_SECONDS", 0)
    reply = site.ask(f"/api/{route}?long=2")
    assert (reply.status, reply.headers["Retry-After"]) == (429, "30")
    assert "another heavy report" in refusal(reply)[1]


@pytest.mark.parametrize("route", ["report", "stream"])
def test_a_client_that_leaves_stops_its_work(site, work, route):
    begin(site, work, route).close()
    eventually(lambda: work.ended and not floor._HEAVY._askers, pause=0.01)


def test_a_report_is_ended_past_its_time(site, work, monkeypatch):
    monkeypatch.setattr(limits, "HEAVY_SECONDS", 0)
    status, text = refusal(site.ask("/api/report?long=1"))
    assert (status, text.partition(";")[0]) == (503, "the report takes longer than 0 minutes")


def test_a_report_is_ended_past_its_memory(site, work, monkeypatch):
    monkeypatch.setattr(limits, "HEAVY_BYTES", 2 << 20)
    status, text = refusal(site.ask("/api/report?long=1&greedy=1"))
    assert (status, text.partition(";")[0]) == (503, "the report needs over 2 MiB of memory")


def test_an_answer_that_is_too_large_is_refused(site, work, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ANSWER_BYTES", 1 << 20)
    assert site.ask(f"/api/report?size={1 << 20}").status == 200
    status, text = refusal(site.ask(f"/api/report?size={(1 << 20) + 1}"))
    assert (status, text.partition(";")[0]) == (503, "the answer is larger than 1 MiB")


def test_a_look_up_never_waits_for_a_turn_since_its_caller_may_hold_a_lock(tmp_path):
    Ledger(tmp_path).prepare()
    paced = PacedLedger(Ledger(tmp_path), lambda: pytest.fail("it paused"))
    assert (people.users(paced), runs.of_job(paced, "c", "1")) == (set(), [])


def test_a_line_has_room_for_so_many_and_for_fewer_of_one_asker():
    line = floor._Line("things", 3, 2)
    with line.place("ann") as first, line.place("ann") as second:
        assert (first.is_set(), second.is_set()) == (True, False)
        with pytest.raises(Refusal, match="you already have 2 things"), line.place("ann"):
            pass
        with line.place("bob"), pytest.raises(Refusal, match="has 3 things"), line.place("cy"):
            pass


@pytest.mark.parametrize(("done", "is_refused"), [(0.01, True), (0.02, False)])
def test_what_cannot_be_done_in_time_is_refused_early(monkeypatch, done, is_refused):
    turn, cpu = floor.Turn(Asker(None, True), lambda: False), iter([0, 0, 10, 10])
    monkeypatch.setattr(time, "thread_time", lambda: next(cpu))
    turn.note_progress(0)
    try:
        turn.note_progress(done)  # the rest takes 990 s, or 490
    except Refusal:
        assert is_refused
    else:
        assert not is_refused
