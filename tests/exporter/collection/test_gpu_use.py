"""Means and idle times from polls and from Prometheus, and how they reach the ledger."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import msgspec
import pytest
from msgspec.structs import replace

from hpc_collectors.http_client import Reply, Web
from hpc_collectors.records import Listing, Selection, Usage
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config.gpu_metrics import GpuMetrics
from hpc_exporter.ledger import finished, runs
from hpc_exporter.view.snapshot import Snapshot
from tests.support import history
from tests.support.history import DAY, HOUR, NOW, Site, run

POLL = 300


class GpuSite(Site):
    """One job on two GPUs, which started `age` seconds ago."""

    def __init__(self, folder, monkeypatch, age=0):
        monkeypatch.setattr(history.Listed, "collectors", ("queue", "history", "usage"))
        monkeypatch.setattr(history.Listed, "usage", lambda _, jobs, age: self._usage(jobs))
        monkeypatch.setattr(Web, "get", lambda web, url: self._answer(web, url))
        super().__init__(folder)
        self.job = run(7, NOW, started=NOW - age, gpus=(("", 2),), time_limit=9 * DAY)
        self.busy, self.queries, self.status = None, [], 200
        self.percent_at, self.gpus_seen = lambda moment: 50, 2

    def _usage(self, jobs):
        sample = {
            "gpu_busy": self.busy,
            "gpu_is_idle": None if self.busy is None else not self.busy,
        }
        return Listing([Usage(job.run, job.elapsed, 1, 1, **sample) for job in jobs])

    def _answer(self, web, url):
        self.web = web
        asked = {key: values[0] for key, values in parse_qs(urlsplit(url).query).items()}
        self.queries.append(asked["query"])
        start, end, step = (int(asked[key]) for key in ("start", "end", "step"))
        start, end = start // step * step, end // step * step  # as Thanos does
        value = self.percent_at if asked["query"].startswith("avg") else lambda _: self.gpus_seen
        values = [[moment, str(value(moment))] for moment in range(start, end + 1, step)]
        result = [{"metric": {"hpc_job": "7"}, "values": values}]
        return Reply("p", self.status, {}, json.dumps({"data": {"result": result}}).encode())

    def running(self, *samples, after=POLL):
        """The job after a poll for each sample."""
        for self.busy in samples or [None]:
            elapsed = self.now + after - self.job.started
            self.active = [replace(self.job, state="running", ended=None, elapsed=elapsed)]
            self.snapshot = self.poll(after)
        return self.snapshot.running[0]

    def stored(self, **fields):
        """Ends the job now; returns its record in the ledger."""
        times = {"ended": self.now, "elapsed": self.now - self.job.started}
        self.active, self.jobs = [], [replace(self.job, **times, **fields)]
        self.poll(60)
        (job,) = runs.overlapping(self.ledger, "c", 0, self.now, Selection(), 99)
        return job


@pytest.fixture
def site(tmp_path, monkeypatch):
    def make(age=0, **keys):
        site = GpuSite(tmp_path, monkeypatch, age)
        if keys:
            site.restart(gpu_metrics=GpuMetrics("http://p", **keys))
        return site

    return make


def test_the_mean_of_polls_survives_a_restart_and_is_stored_with_the_run(site):
    site = site()
    assert site.running(1, 0.5).gpu_used is None
    site.restart()
    assert site.running(0, 0.1).gpu_used == pytest.approx(0.4 * 2 * 4 * POLL)
    site.now += 100
    assert site.stored().gpu_used == pytest.approx(0.4 * 2 * 1300)
    assert list(site.totals(finished.GPU_USED).values()) == [pytest.approx(1040)]
    assert runs.of_job(site.ledger, "c", site.jobs[0].id)[0].gpu_used == pytest.approx(1040)
    with site.ledger.transaction() as db:
        assert not db.execute("SELECT * FROM gpu_tallies").fetchall()


def test_a_command_that_stores_nothing_starts_from_the_daemons_polls(site):
    site = site()
    site.running(0.5, 0.5, 0.5)
    before = site.ledger.path.read_bytes()
    with site.clock():
        once = Cluster(site.config, site.settings, lambda *_: None).collect_once(["queue", "usage"])
    assert Snapshot.of(once).running[0].gpu_used == 900
    assert site.ledger.path.read_bytes() == before


def test_the_sstat_budget_goes_to_the_jobs_that_cost_most(site):
    site = site()
    job = replace(site.job, state="running", ended=None, elapsed=HOUR)
    sizes = {"1": (32, 32, ()), "2": (2, 42, job.gpus), "3": (64, 8, ())}
    site.active = [
        replace(job, id=n, raw_id=n, cpus=cpus, billing=billing, gpus=gpus)
        for n, (cpus, billing, gpus) in sizes.items()
    ]
    asked = [usage.run for usage in site.poll(POLL).usage.records]
    assert asked == [site.active[n].run for n in (1, 0, 2)]


def test_the_end_of_a_run_does_not_stand_for_all_of_it(site):
    site = site(age=DAY)
    job = site.running(*[0] * 14)
    assert (job.gpu_used, job.gpu_idle_for) == (None, 13 * POLL)
    assert [finding.rule for finding in site.snapshot.findings] == ["idle_gpu"]
    assert site.stored().gpu_used is None


@pytest.mark.parametrize(
    ("before", "idle_polls", "idle_for"),
    [([0.9] * 5, 2, 0), ([0.9] * 5, 3, 2 * POLL), ([0, 0, 0, 0, 0.9] * 2, 14, 0)],
    ids=["two instants", "stopped", "works in bursts"],
)
def test_idleness_takes_more_polls_than_chance_explains(site, before, idle_polls, idle_for):
    assert site().running(*before, *[0] * idle_polls).gpu_idle_for == idle_for


def test_what_was_not_seen_is_not_idle(site):
    site = site()
    assert site.running(0.9, 0.9, 0, 0, 0, 0).gpu_idle_for == 3 * POLL
    assert site.running(0, after=HOUR).gpu_idle_for == 0
    assert site.running(None).gpu_idle_for is None


def test_a_run_waits_for_a_summary_that_comes_after_its_end(site):
    site = site()
    site.jobs = [replace(site.job, raw_id="6", gpu_used=5.0), replace(site.job, started=NOW - 50)]
    assert site.count(after=2) == 1
    site.jobs[1] = replace(site.jobs[1], gpu_used=30.0)
    site.jobs.append(replace(site.job, raw_id="8"))  # for which none ever comes
    assert site.count(after=60) == 3
    assert list(site.totals(finished.GPU_USED).values()) == [35]


def test_prometheus_is_asked_for_a_jobs_past_once(site):
    site = site(age=3 * DAY - POLL, exporter="dcgm", labels={"site": 'a"b'})
    site.percent_at = lambda moment: 60 if moment <= NOW + POLL - 2 * HOUR else 0
    job = site.running(1)  # its means come before the scheduler's samples
    assert (job.gpu_used, job.gpu_idle_for) == (pytest.approx(0.6 * 2 * 70 * HOUR), 2 * HOUR)
    assert len(site.queries) == 4
    site.restart()
    assert site.running().gpu_idle_for == 2 * HOUR + POLL
    assert [query.split()[0] for query in site.queries[4:]] == ["avg", "count"]
    assert r'{__name__="DCGM_FI_DEV_GPU_UTIL",hpc_job!="",site="a\"b"}[300s]' in site.queries[4]
    assert site.stored().gpu_used == pytest.approx(0.6 * 2 * 70 * HOUR)


def test_a_job_that_prometheus_never_saw_busy_is_told_so(site):
    site = site(age=2 * HOUR + 7, exporter="dcgm")
    site.percent_at = lambda moment: 0
    job = site.running()
    assert (job.gpu_used, job.gpu_idle_for) == (0, job.elapsed)
    site.gpus_seen = 0
    job = site.running()
    assert (job.gpu_used, job.gpu_idle_for) == (None, None)


def test_a_prolog_may_leave_out_a_pbs_servers_name_but_not_a_tasks_number(site):
    site = site(exporter="dcgm")
    site.job = replace(site.job, id="7.3", raw_id="7.3")
    assert site.running().gpu_used is None
    site.job = replace(site.job, id="7.head", raw_id="7.head")
    site.restart()
    assert site.running().gpu_used == 2 * POLL


@pytest.mark.parametrize(("percent", "gpus"), [(0, 1), ("NaN", 2), (2147483632, 2), ("x", 2)])
def test_figures_that_are_unsound_or_lack_a_gpu_are_unknown(site, percent, gpus):
    site = site(age=2 * HOUR, exporter="dcgm")
    site.percent_at, site.gpus_seen = lambda moment: percent, gpus
    job = site.running()
    assert (job.gpu_used, job.gpu_idle_for) == (None, None)
    assert "`hpc_job`" in site.snapshot.health["gpu_metrics"].first_problem


def test_an_outage_of_prometheus_is_reported_and_made_up_for(site):
    site = site(exporter="dcgm")
    site.running()
    site.status = 401
    site.running(after=HOUR)
    assert "refuses access" in site.snapshot.health["gpu_metrics"].last_error
    site.status = 200
    assert site.running().gpu_used == pytest.approx(HOUR + 2 * POLL)


@pytest.mark.parametrize("text", ["s3cret", "s3cret\n", "\ufeffs3cret\r\n", " s3cret \n\n"])
def test_secrets_are_read_however_the_file_was_saved(site, tmp_path, text):
    (path := tmp_path / "secret").write_bytes(text.encode())
    site = site(exporter="dcgm", username="ada", password_file=str(path))
    site.running()
    assert site.web.login == ("ada", "s3cret")
    site.restart(gpu_metrics=GpuMetrics("http://p", "dcgm", token_file=str(path)))
    site.running()
    assert (site.web.login, site.web.token) == (None, "s3cret")
    assert "s3cret" not in repr(site.web)


@pytest.mark.parametrize(
    "data", [None, b"", b"s3cret\nmore", b"Bearer s3cret", b"s3cret\xff", "s3cret".encode("utf-16")]
)
def test_a_bad_token_file_is_named_and_never_quoted(site, tmp_path, data):
    if data is not None:
        (tmp_path / "token").write_bytes(data)
    site = site(exporter="dcgm", token_file=str(tmp_path / "token"))
    site.running()
    error = site.snapshot.health["gpu_metrics"].last_error
    assert f"`token_file` {tmp_path}/token" in error and "s3cret" not in error


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"url": "http://ada:s3cret@p"}, "no login"),
        ({"url": "p:9090"}, "must be a URL"),
        ({"exporter": None}, "either `exporter`"),
        ({"query": "up"}, "either `exporter`"),
        ({"exporter": None, "query": "up"}, "needs `job_label`"),
        ({"job_label": "a) or (b"}, "not the name"),
        ({"username": "ada"}, "go together"),
        ({"username": "ada", "password_file": "a", "token_file": "b"}, "exclude"),
    ],
)
def test_a_wrong_section_is_refused(keys, problem):
    with pytest.raises(msgspec.ValidationError, match=re.escape(problem)) as refusal:
        msgspec.convert({"url": "http://p", "exporter": "dcgm"} | keys, GpuMetrics)
    assert "s3cret" not in str(refusal.value)
