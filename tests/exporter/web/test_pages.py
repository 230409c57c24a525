"""`/me`, a job's page and the reports' pages. tests/system/test_pages.py looks at them."""

import dataclasses
import json
import re
import sys
import time
from collections import Counter
from html.parser import HTMLParser
from types import SimpleNamespace
from urllib.parse import urljoin

import pytest
from msgspec.structs import replace

from hpc_collectors.budgets import Budget, Budgets, Member
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Capacity, Ending, Job, Listing, Node, Usage
from hpc_exporter.collection.collected import Collected
from hpc_exporter.collection.run_reader import RunReader
from hpc_exporter.config.access import Access
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.render.layout import Paragraph, Table
from hpc_exporter.reports import catalog
from hpc_exporter.reports.query import Query, option
from hpc_exporter.reports.report import Document, Report
from hpc_exporter.view.asker import Asker
from hpc_exporter.view.view import View
from hpc_exporter.web import asking, questions, report_pages
from hpc_exporter.web.published import Published

HOUR, GIB, NOW = 3600, 1 << 30, int(time.time())
ODD_USER, ODD_NAME = '<b>o"&/?#=', "</td><script>1</script>\x1b[2J" + "x" * 40
ADMIN, ANN = Asker("root", True), Asker("ann")


def job(number, user="ann", state="completed", **fields):
    """It holds 16 CPUs for 4 hours, and keeps two busy."""
    made = Job(str(number), str(number), user, "bio", "batch", state, "sim", cpus=16, nodes=1)
    made.memory, made.time_limit, made.submitted = 64 * GIB, 8 * HOUR, NOW - 30 * HOUR
    made.elapsed = 0
    if state != "pending":
        made.started, made.elapsed, made.hosts = NOW - 4 * HOUR, 4 * HOUR, ("n1",)
    if state not in ("pending", "running"):
        made.ended = NOW - 2000 + number % 1000
        made.started, made.cpu_used, made.memory_used = made.ended - 4 * HOUR, 8.0 * HOUR, 16 * GIB
        made.ending = Ending(exit_code=3 * (state == "failed"))
    return replace(made, **fields)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    ledger, read = Ledger(tmp_path_factory.mktemp("state")), progress.Progress.at(NOW)
    read.kept_from = NOW - 100 * 24 * HOUR
    ended = [job(number) for number in range(10001, 10006)] + [job(10006, state="failed")]
    ended += [job(10007, ODD_USER, name=ODD_NAME), *(job(20000 + n, "bob") for n in range(300))]
    ended += [job(10010 + n, "cy", id=f"10010_{n}", array_id="10010") for n in range(3)]
    with ledger.transaction() as db:
        for name, jobs in (("alpha", ended), ("beta", ended[:1])):
            runs.add(db, name, jobs, Listing())
            progress.save(db, name, read)
    running = [job(30001, state="running", cpus=64), job(30002, ODD_USER, "running", name=ODD_NAME)]
    waiting = [job(40000 + n, state="pending", reason="Priority") for n in range(12)]
    waiting[0].count = 5
    budget = Budget(account="bio", resource="cpu", granted=9000 * HOUR, used=HOUR, committed=0)
    data = {
        "queue": Listing(running + waiting),
        "history": Listing(),
        "usage": Listing([Usage(each.run, 4 * HOUR, 32.0 * HOUR, 16 * GIB) for each in running]),
        "nodes": Listing([Node("n1", "mixed", queues=("batch",), cpus=Capacity(32, 32, 0))]),
        "budgets": Budgets([budget], members=[Member(user="ann", account="bio", used={})]),
    }
    alpha, beta = ClusterConfig("alpha", "slurm"), ClusterConfig("beta", "slurm")
    config = Config(clusters=(alpha, beta), access=Access(public=True))
    snapshots = [
        Collected(config, cluster, NOW, found, ages=dict.fromkeys(found, 1))
        for cluster, found in ((alpha, data), (beta, {"queue": Listing(), "nodes": data["nodes"]}))
    ]
    return Published(None, True, snapshots, ledger, config)


class Page(HTMLParser):
    def __init__(self, target, reply):
        super().__init__()
        self.target, self.status, self.headers = target, reply.status, reply.headers
        self.tags, self.links, self.inputs, self._text = Counter(), {}, {}, []
        self._href, self.content = None, reply.content.decode()
        self.feed("".join(self.content.partition("<main")[1:]))
        self.text = " ".join("".join(self._text).split())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self._href = dict(attributes).get("href")
        self._text.append(" " * (tag not in ("a", "span", "b", "bdi")))
        if tag == "input":
            self.inputs[dict(attributes)["name"]] = dict(attributes)

    def handle_data(self, data):
        self._text.append(data)
        if self._href:
            address = urljoin(f"http://portal/hpc{self.target}", self._href)
            assert address.startswith("http://portal/hpc/")
            self.links[data], self._href = address.removeprefix("http://portal/hpc"), None


@pytest.fixture
def get(published, monkeypatch):
    def explain(view, job):
        get.explained.append(job.id)
        return Explanation(cause="Others " * 20 + "go first.", remedies=("To hurry, run: a  -b",))

    def get(target, asker=ADMIN):
        reply = questions.answer(target, asker, get.published, lambda: False)
        if not isinstance(reply.content, bytes):
            reply = reply._replace(content=b"".join(reply.content))
        return Page(target, reply)

    monkeypatch.setattr(View, "explain", explain)
    get.explained = []
    get.published = published._replace(
        snapshots=list(map(dataclasses.replace, published.snapshots))
    )
    return get


def test_me_has_what_the_reports_say_and_asks_for_no_explanation(get):
    page = get("/me?cluster=alpha", ANN)
    assert "Running 1 Waiting 16 Ran in 7 days 6 384 service units" in page.text
    assert "30001 sim batch Time 50% CPU 12% Memory 25%" in page.text
    assert "40000 sim 5 tasks, batch pending: Priority" in page.text
    assert re.search(r"10006 sim batch failed \d+ min ago It exited with code 3", page.text)
    assert "8,999 left of 9,000" in page.text
    (finding, *_), (suggestion,) = (
        json.loads(get(f"/api/v1/{question}&cluster=alpha", ANN).content)[0][key]
        for question, key in (("waste?running=1", "findings"), ("efficiency?", "suggestions"))
    )
    assert all(said in page.text for said in (finding["advice"], *suggestion["advice"]))
    assert get.explained == []
    assert "40011" not in page.links
    assert "40011" in get(page.links["Next"], ANN).links


def test_me_reads_nobody_elses_runs(get, monkeypatch):
    read, each = set(), RunReader.__iter__
    monkeypatch.setattr(RunReader, "__iter__", lambda r: (read.add(j.user) or j for j in each(r)))
    assert "Jobs of ann" in get("/me?user=ann").text
    assert read == {"ann"}


def test_me_asks_whom_it_is_about_where_nobody_is_known(get):
    assert list(get("/me", Asker(None, True)).inputs) == ["user"]


def test_a_page_is_kept_for_its_asker_alone_and_until_there_is_new_data(get):
    target = "/jobs/alpha/40000"
    assert [get(target, who).status for who in (ANN, ANN, Asker("bob"))] == [200, 200, 404]
    assert get.explained == ["40000"]
    get.published.snapshots[0] = dataclasses.replace(get.published.snapshots[0])
    get(target, ANN)
    assert get.explained == ["40000"] * 2


@pytest.mark.parametrize(
    ("job_id", "said"),
    [
        (
            "10006",
            ["It exited with code 3", "CPU 12% 2.0 of 16 CPUs", "units 64 56 of them wasted"],
        ),
        ("30001", ["running", "peak 16 GiB of 64 GiB", "so far CPU hours 256", "#SBATCH"]),
        ("10010", ["completed ×3", "CPU hours 192", "10010_2 completed n1"]),
        (
            "40001",
            ["Job 40001 sim pending", "Others " * 20 + "go first.", "16 CPUs, 64 GiB, 1 node"],
        ),
    ],
)
def test_a_jobs_page(get, job_id, said):
    text = get(f"/jobs/alpha/{job_id}").text
    assert [each for each in said if each not in text] == [], text


def test_what_a_terminal_wraps_is_one_paragraph_and_a_command_stands_apart(get):
    page = get("/reports/why?job_id=40001")
    assert f">{'Others ' * 20}go first.</p>" in page.content
    assert re.sub("</?span.*?>", "", re.search("<code>(.*)</code>", page.content)[1]) == "a  -b"


def test_a_job_is_found_on_any_cluster(get):
    assert get("/jobs/?id=+10002").headers["Location"] == "../jobs/alpha/10002"
    assert get("/jobs/?id=10002_[1-9%252]").headers["Location"] == "../jobs/alpha/10002"
    assert list(get("/jobs/?id=10001").links.values()) == ["/jobs/alpha/10001", "/jobs/beta/10001"]
    theirs, nobodys = (get(f"/jobs/?id={number}", ANN) for number in (20001, 90001))
    assert (theirs.status, theirs.text.replace("20001", "90001")) == (404, nobodys.text)


@pytest.mark.parametrize("name", catalog.SERVED)
def test_each_report_has_its_filters_and_downloads(get, name):
    report, asked = asking.served(name), "job_id=10006" if name == "why" else "cluster=beta"
    page = get(f"/reports/{name}?{asked}")
    assert (page.status, len(page.inputs)) == (200, len(list(report.query.options())))
    for form in report.formats:
        assert page.links[form.upper()] == f"/api/v1/{name}?{asked}&format={form}"


def test_a_new_report_gets_a_page(get, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Asked(Query):
        shout: bool = option(False, "louder")

    def layout(document, query):
        yield Paragraph(f"Loud: {query.shout}")
        yield Table("", ["job", "user", "node"], [("7_1 x3", "ann", "n[1-2]")], left=range(3))

    report = Report(Asked, lambda view, query: Document(), layout)
    monkeypatch.setitem(sys.modules, "hpc_exporter.reports.new", SimpleNamespace(REPORT=report))
    monkeypatch.setitem(catalog.REPORTS, "new", "something new")
    for module in (asking, report_pages):
        monkeypatch.setattr(module, "SERVED", ("new",))
    page = get("/reports/new?shout=true&cluster=beta")
    assert "Loud: True" in page.text
    assert "checked" in page.inputs["shout"]
    assert [page.links[name] for name in ("7_1", "ann", "n[1-2]")] == [
        "/jobs/beta/7_1",
        "/me?user=ann&cluster=beta",
        "/reports/runs?cluster=beta&node=n%5B1-2%5D",
    ]


@pytest.mark.parametrize("name", ["runs", "efficiency"])
def test_the_pages_of_a_long_list_have_each_row_once(get, name):
    seen, target, sums = [], f"/reports/{name}?user=bob&name=sim&page=4", []
    while target:
        page = get(target)
        seen += [text for text in page.links if text.isdecimal()]
        sums.append("300 runs, 19,200 CPU hours" in page.text or "Total 300 jobs" in page.text)
        target = page.links.get("Next")
    assert seen == [str(number) for number in range(20150, 20300)]
    assert sums == [name == "efficiency"] * 2 + [True]  # a sum of a part would mislead


def test_a_page_of_runs_does_not_read_them_all(get, monkeypatch):
    read, each = [], RunReader.__iter__
    monkeypatch.setattr(RunReader, "__iter__", lambda r: (read.append(j) or j for j in each(r)))
    assert get("/reports/runs?cluster=alpha").tags["tr"] == 51
    assert 50 < len(read) < 300


@pytest.mark.parametrize(
    "target", ["/jobs/alpha/10007", "/jobs/alpha/30002", "/reports/efficiency?job_id=10007"]
)
def test_users_text_stays_text_also_in_links(get, target):
    page = get(target)
    theirs = get(page.links[ODD_USER])
    assert f"Jobs of {ODD_USER}" in theirs.text
    assert get(theirs.links["All runs of the last week"]).inputs["user"]["value"] == ODD_USER
    for each in (page, theirs):
        assert ODD_NAME.replace("\x1b", r"\x1b") in each.text
        assert not each.tags["script"]


def test_made_up_names_are_no_links(get):
    page = get("/reports/runs?user=cy&anonymous=true")
    assert page.tags["tr"] == 4
    assert not [link for link in page.links.values() if link.startswith(("/me", "/jobs"))]


@pytest.mark.parametrize(
    ("target", "status", "said"),
    [
        ("/reports/runs?start=%22%3E", 400, "start: expected a date"),
        ("/reports/runs?page=0", 400, "page: expected a number"),
        ("/reports/runs?user=cy&page=9", 200, "This page is past the end."),
        ("/reports/why", 200, "job id"),
        ("/reports/why?job_id=5", 404, "knows no job 5"),
        ("/reports/watch", 404, "watch"),
        ("/jobs/gamma/1", 404, "gamma"),
        ("/jobs/alpha/%3Cscript%3E", 404, "knows no job <script>"),
        ("/me?usr=ann", 400, "usr"),
    ],
)
def test_a_mistake_gets_a_page_that_names_it(get, target, status, said):
    page = get(target)
    assert (page.status, page.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
    assert said in page.text
    if "start" in target:
        assert page.inputs["start"]["value"] == '">'
