"""What every report gets from the View: each run of a job, and one account of what is missing."""

import json
import re
import sys
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import HiddenJobs
from hpc_collectors.registry import SCHEDULERS
from hpc_exporter import reports
from hpc_exporter.cli.main import COMMANDS
from hpc_exporter.reports.catalog import REPORTS
from tests.support import nqstat
from tests.support.jobs import HOUR, just_ended, running, scheduler_with
from tests.support.program import free_port

DAY = 24 * HOUR
TWO_DAYS_AGO = time.strftime("%F", time.gmtime(time.time() - 2 * DAY))
OF_ALL_JOBS = [
    "users",
    "leaderboard",
    "waste",
    "efficiency --all-users",
    f"usage -s {TWO_DAYS_AGO}",
]


@pytest.fixture
def jobs():
    return [just_ended("1", cpu_used=8 * HOUR), running("2", started=int(time.time()) - 2 * HOUR)]


@pytest.fixture
def scheduler(jobs, monkeypatch):
    monkeypatch.setitem(SCHEDULERS, "listed", scheduler_with(jobs))
    return SCHEDULERS["listed"]


@pytest.fixture
def run(scheduler, tmp_path, capsys):
    def command(line, cluster=None, **config):
        config["clusters"] = [{"name": "alpha", "scheduler": "listed", **(cluster or {})}]
        return nqstat.run(tmp_path, capsys, config, *line.split())

    return command


def runs_shown(run, job_id):
    code, out, err = run(f"efficiency {job_id} --json")
    return (
        code,
        [(j["state"], j["cpu_efficiency"]) for d in json.loads(out) for j in d["jobs"]],
        err,
    )


def test_a_job_that_the_scheduler_has_forgotten_comes_from_the_ledger(run, jobs):
    run("once")
    del jobs[0]
    assert runs_shown(run, 1) == (0, [("completed", 0.25)], "")
    assert "its state is completed" in run("why 1")[1]
    assert runs_shown(run, 3) == (1, [], "hpc-exporter: alpha: there is no job 3\n")


def test_a_requeued_job_has_each_run_once(run, jobs):
    submitted = int(time.time()) - DAY
    jobs[:] = [just_ended("1", 5 * HOUR, submitted=submitted, state="requeued", cpu_used=0)]
    run("once")
    jobs[:] = [just_ended("1", submitted=submitted, cpu_used=16 * HOUR)]
    both = (0, [("requeued", 0), ("completed", 0.5)], "")
    assert runs_shown(run, 1) == both
    run("once")
    assert runs_shown(run, 1) == both


def test_an_older_job_with_the_same_id_is_another_job(run, jobs):
    jobs[:] = [just_ended("1", 9 * HOUR, state="failed", cpu_used=0)]
    run("once")
    jobs[:] = [just_ended("1", cpu_used=16 * HOUR)]
    assert runs_shown(run, 1)[1] == [("completed", 0.5)]


def test_the_ledger_stands_in_for_a_scheduler_that_is_down_and_says_so(run, scheduler):
    def down(self, job_id):
        raise CollectionError("no answer")

    run("once")
    scheduler.job = down
    code, shown, err = runs_shown(run, 1)
    assert (code, shown) == (1, [("completed", 0.25)])
    assert "only the ledger's runs of job 1 are known: no answer" in err


def test_a_job_that_is_both_listed_and_finished_counts_once(run, jobs):
    ended = jobs[0]
    jobs[1] = running("1", submitted=ended.submitted, started=ended.started)
    (usage,) = json.loads(run(f"usage -s {TWO_DAYS_AGO} --json")[1])
    assert (usage["total"]["jobs"], usage["total"]["cpu_hours"]) == (1, 32)


def test_gpu_efficiency_is_one_figure(run, jobs):
    """One job kept its GPU half busy, and of the other it is only known that it never used it."""
    gpu = {"gpus": (("", 1),)}
    jobs[:] = [just_ended("1", gpu_used=HOUR, **gpu), just_ended("2", gpu_idle_for=2 * HOUR, **gpu)]
    for line in OF_ALL_JOBS[-2:]:
        assert json.loads(run(f"{line} --json")[1])[0]["total"]["gpu_efficiency"] == 0.25


def missing(run, line, **keywords):
    """By kind; it checks that stderr says the same."""
    code, out, err = run(f"{line} --json", **keywords)
    found = json.loads(out)[0]["missing"]
    assert err.splitlines() == [f"hpc-exporter: alpha: {each['text']}" for each in found]
    return code, {each["kind"]: each["text"] for each in found}


@pytest.mark.parametrize("line", OF_ALL_JOBS)
def test_hidden_jobs_are_named_unless_only_ones_own_are_asked_for(run, scheduler, line):
    scheduler.hidden_jobs = lambda self, part: HiddenJobs(why="PrivateData=jobs", seen_user="ann")
    code, lacks = missing(run, line)
    assert code == 0 and "PrivateData=jobs" in lacks["hidden"]
    assert "hidden" not in missing(run, f"{line} --user ann")[1]


def test_usage_does_not_say_that_no_jobs_ran_when_they_are_hidden(run, scheduler, jobs):
    jobs.clear()
    assert "No jobs ran." in run(OF_ALL_JOBS[-1])[1]
    scheduler.hidden_jobs = lambda self, part: HiddenJobs(why="PrivateData=jobs", seen_user="ann")
    assert "No jobs could be found." in run(OF_ALL_JOBS[-1])[1]


@pytest.mark.parametrize("line", OF_ALL_JOBS[2:])
def test_a_short_history_is_not_taken_for_the_whole_range(run, scheduler, line):
    assert "forgotten" not in missing(run, line)[1]
    scheduler.history_kept = lambda self: DAY
    assert "may be missing" in missing(run, line)[1]["forgotten"]


def test_usage_says_why_it_has_no_cost_utilisation_or_gpu_use(run, jobs):
    jobs.append(just_ended("3", gpus=(("", 1),)))
    code, lacks = missing(run, OF_ALL_JOBS[-1])
    assert code == 0 and lacks.keys() == {"unpriced", "unwatched", "unmeasured"}
    assert "`gpu_metrics`" in lacks["unmeasured"] and "price_per_service_unit" in lacks["unpriced"]


@pytest.mark.parametrize("line", ["waste --running", "efficiency 2"])
def test_a_prometheus_that_is_down_is_named(run, jobs, line):
    jobs[1].gpus = (("", 1),)
    prometheus = {"url": f"http://127.0.0.1:{free_port()}", "exporter": "dcgm"}
    _, out, err = run(f"{line} --json", cluster={"gpu_metrics": prometheus})
    assert "alpha: gpu_metrics failed" in err
    assert any("gpu_metrics failed" in each["text"] for each in json.loads(out)[0]["missing"])


def test_report_timezone_is_the_default_of_the_flag(run):
    def start(flags="", **config):
        return json.loads(run(f"{OF_ALL_JOBS[-1]} --json {flags}", **config)[1])[0]["start"]

    tokyo = datetime.fromisoformat(TWO_DAYS_AGO).replace(tzinfo=ZoneInfo("Asia/Tokyo"))
    assert start() == f"{TWO_DAYS_AGO}T00:00:00+00:00"
    assert start(report_timezone="Asia/Tokyo") == tokyo.isoformat()
    assert start("--timezone UTC", report_timezone="Asia/Tokyo") == start()


def test_a_report_runs_only_the_collectors_that_it_reads_and_stores_nothing(
    run, scheduler, tmp_path
):
    def never(self):
        raise AssertionError("asked")

    scheduler.nodes = scheduler.info = never
    assert run("users", state_dir=str(tmp_path / "state"))[::2] == (0, "")
    assert not scheduler.asked and not (tmp_path / "state").exists()


def test_the_manuals_example_of_a_new_report(run, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "development.md").read_text()
    code = re.search(r"(?s)## Adding a report.*?```python\n(.*?)```", manual)[1]
    (tmp_path / "longest.py").write_text(code)
    monkeypatch.setattr(reports, "__path__", [*reports.__path__, str(tmp_path)])
    for listing in (REPORTS, COMMANDS):
        monkeypatch.setitem(listing, "longest", "the runs that took longest")
    assert run("longest --top 1 --csv")[1] == "cluster,job_id,user,hours\nalpha,1,ann,2.0\n"
    assert json.loads(run("longest --user ben --json")[1])[0]["rows"] == []
    assert re.search(r"1 +ann +2.0", run("longest")[1])
    del sys.modules["hpc_exporter.reports.longest"]
