"""The daemon's View gives what a command's gives, and spares the scheduler."""

import threading
import time
from dataclasses import replace

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import HiddenJobs, Selection
from hpc_collectors.slurm.scheduler import Slurm
from hpc_exporter import limits
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config.access import Access
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.demo import site
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.view.view import View

NOW, INTERVAL = 1_801_440_000, 15
OPEN = Config(access=Access(public=True))
SIMULATED = site.tool_maker(60)


class Site:
    """A simulated cluster that notes each call of a tool, at a time that stands still."""

    def __init__(self, folder, kind="slurm", config=OPEN, **keys):
        self.calls, self.on_call = [], lambda command: None
        self.ledger = Ledger(folder)
        self.cluster = Cluster(config, ClusterConfig("c", kind, **keys), self._tools)

    def _tools(self, cluster, timeout):
        def start(command):
            self.calls.append(command)
            self.on_call(command)
            return type(tools).start(tools, command)

        tools = SIMULATED(cluster, timeout)
        tools.start = start
        return tools

    def of_daemon(self, *collectors):
        view = View(self.cluster.collect_once(collectors), self.ledger)
        view.explainer = self.cluster.explainer.explain
        self.calls.clear()
        return view

    def of_command(self):
        return View(self.cluster.on_demand(), self.ledger, self.cluster.scheduler())


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    moment = [0]
    monkeypatch.setattr(time, "time", lambda: NOW)
    monkeypatch.setattr(time, "monotonic", lambda: moment[0])
    return moment


def waiting(view):
    return [job for job in view.now.queue.records if job.state == "pending"]


@pytest.mark.parametrize("kind", site.SIMULATORS)
def test_a_job_and_why_it_waits_are_those_of_a_command(tmp_path, kind):
    here = Site(tmp_path, kind)
    daemon, command = here.of_daemon("queue", "history"), here.of_command()
    some = [*daemon.now.queue.records[::12], *daemon.now.history.records[:2], waiting(daemon)[0]]
    ids = [job.array_id if job.count > 1 else job.id for job in some]
    found = [daemon.job(job_id) for job_id in ids]
    assert not here.calls
    for job_id, jobs in zip(ids, found, strict=True):
        ours, theirs = (
            sorted((j.id, j.state, j.count, j.started, j.cpus) for j in each)
            for each in (jobs, command.job(job_id))
        )
        assert ours == theirs
    ours, theirs = (
        view.explain(next(job for job in view.job(ids[-1]) if job.state == "pending"))
        for view in (daemon, command)
    )
    assert ours == theirs


def test_an_explanation_holds_for_an_interval(tmp_path, clock):
    here = Site(tmp_path, interval=INTERVAL)
    view = here.of_daemon("queue")
    first, calls = view.explain(waiting(view)[0]), len(here.calls)
    clock[0] = INTERVAL - 1
    assert view.explain(waiting(view)[0]) == first
    assert len(here.calls) == calls > 0
    clock[0] = INTERVAL
    view.explain(waiting(view)[0])
    assert len(here.calls) == 2 * calls


def test_past_its_calls_for_a_minute_why_answers_from_the_listing(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(limits, "WHY_CALLS_A_MINUTE", 24)
    here = Site(tmp_path)
    view = here.of_daemon("queue")
    *_, last = map(view.explain, jobs := waiting(view))
    assert 0 < len(here.calls) <= 24
    assert last.cause == f"The scheduler says: {jobs[-1].reason_text}"
    assert "times a minute" in last.details[0]
    clock[0] = 60
    assert "times a minute" not in str(view.explain(jobs[-1]))


def test_the_scheduler_is_asked_about_one_job_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WHY_WAIT_SECONDS", 0)
    here = Site(tmp_path)
    view, is_asked, may_answer = here.of_daemon("queue"), threading.Event(), threading.Event()
    here.on_call = lambda command: (is_asked.set(), may_answer.wait(60))
    first = threading.Thread(target=view.explain, args=waiting(view)[:1])
    first.start()
    assert is_asked.wait(60)
    second = view.explain(waiting(view)[1])
    assert len(here.calls) == 1
    may_answer.set()
    first.join()
    assert "about another job" in second.details[0]


def test_budgets_are_collected_only_where_questions_are_answered(tmp_path):
    here = Site(tmp_path)
    found = here.of_daemon("limits", "budgets").budgets()
    assert not here.calls
    assert found.records == here.of_command().budgets().records != []
    assert "budgets" not in Site(tmp_path, config=Config()).cluster.collectors


def test_an_answer_lacks_only_what_it_read(tmp_path):
    def fail(command):
        if command.tool in ("sinfo", "sdiag"):
            raise CollectionError("it is down")

    def lacking(view_of):
        here = Site(tmp_path, collectors={"licenses": False})
        here.on_call, view = fail, view_of(here)
        assert view.now.nodes is view.now.licenses is None
        return view.missing(Selection())

    def of_daemon(here):
        here.on_call = fail
        return here.of_daemon("nodes", "controller")

    assert lacking(of_daemon) == lacking(Site.of_command)
    assert [each.kind for each in lacking(of_daemon)] == ["failed", "off"]


def test_it_says_that_jobs_are_hidden_from_the_daemon(tmp_path, monkeypatch):
    monkeypatch.setattr(Slurm, "hidden_jobs", lambda self, part: HiddenJobs("it is private", "me"))
    view = Site(tmp_path).of_daemon("queue")
    assert waiting(view)
    (missing,) = view.missing(Selection())
    assert missing.text == "other users' active jobs may be missing: it is private"


def test_it_says_that_the_budgets_failed(tmp_path):
    view = Site(tmp_path).of_daemon("limits", "budgets")
    failed = replace(view.now.health["budgets"], up=False, last_error="it is down")
    view = View(replace(view.now, data={}, health={"budgets": failed}), view.ledger)
    assert not view.budgets().records
    assert [each.text for each in view.missing(Selection())] == [
        "the scheduler's own budgets are unknown: it is down"
    ]
