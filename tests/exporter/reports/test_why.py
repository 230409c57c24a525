"""`why` and `nodes` as commands, on the demo's clusters."""

import json
import time

import pytest
from msgspec.structs import replace

from hpc_collectors.errors import TimedOut
from hpc_collectors.records import WAITING_STATES, Job
from hpc_collectors.registry import SCHEDULERS
from hpc_collectors.slurm.scheduler import Slurm
from hpc_exporter.demo import site
from tests.support import nqstat
from tests.support.jobs import scheduler_with

ENDS_WITH_AN_ARRAY = 1_798_706_820  # a moment at which the demo's last waiting job is one


def listed_jobs(cluster):
    (chosen,) = (each for each in site.CLUSTERS if each.name == cluster)
    return SCHEDULERS[chosen.scheduler](site.tool_maker(400)(chosen, 30)).queue().records


def waiting_jobs(cluster):
    """One for each reason."""
    jobs = listed_jobs(cluster)
    return {job.reason: job for job in jobs if job.state in WAITING_STATES and job.count == 1}


@pytest.fixture
def why(tmp_path, capsys):
    return lambda *argv: nqstat.run(
        tmp_path, capsys, {}, "why", *argv, "--demo", "--demo.jobs", "400"
    )


@pytest.fixture
def ask(why, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: ENDS_WITH_AN_ARRAY)

    def run(cluster, job, *options):
        code, out, err = why(job.id, "--cluster", cluster, *options)
        assert code == 0, err
        return out

    return run


@pytest.mark.parametrize("cluster", [cluster.name for cluster in site.CLUSTERS])
def test_every_scheduler_answers_within_80_columns(ask, cluster):
    jobs = waiting_jobs(cluster)
    assert jobs
    for reason, job in jobs.items():
        text = ask(cluster, job)
        assert max(map(len, text.splitlines())) <= 80
        assert "Could not" not in text
        (answer,) = json.loads(ask(cluster, job, "--json"))["waiting"]
        assert answer["reason"] == reason
        assert answer["cause"] in " ".join(text.split())


def test_the_demo_has_a_job_for_each_kind_of_answer(ask):
    jobs = waiting_jobs("demo-slurm")
    for reason, words in {
        "AssocGrpCPUMinutesLimit": "GrpTRESMins on account chem",
        "Licenses": "0 free",
        "Dependency": "that job is running",
        "ReservedForMaintenance": "maintenance firmware",
        "Priority": "fair share",
    }.items():
        assert words in " ".join(ask("demo-slurm", jobs[reason]).split())


@pytest.mark.parametrize("cluster", ["demo-slurm", "demo-gridengine"])
def test_the_listed_id_of_waiting_tasks_stands_for_their_array(ask, cluster):
    tasks = next(job for job in listed_jobs(cluster) if job.count > 1)
    whole = ask(cluster, replace(tasks, id=tasks.array_id), "--json")
    assert json.loads(whole)["waiting"]
    assert ask(cluster, tasks, "--json") == whole
    assert ask(cluster, replace(tasks, id=tasks.id[:-1]), "--json") == whole


def test_a_failing_second_question_leaves_the_schedulers_words(ask, monkeypatch):
    def fail(*_):
        raise TimedOut("squeue: no answer")

    monkeypatch.setattr(Slurm, "explain", fail)
    text = ask("demo-slurm", waiting_jobs("demo-slurm")["Licenses"])
    assert "The scheduler says: Licenses" in text
    assert "squeue: no answer" in text


def test_a_job_that_has_no_queue_yet(tmp_path, capsys, monkeypatch):
    job = Job(id="7", raw_id="7", user="ann", account="", queue="", state="pending")
    monkeypatch.setitem(SCHEDULERS, "listed", scheduler_with([job]))
    config = {"clusters": [{"name": "c", "scheduler": "listed"}]}
    assert nqstat.run(tmp_path, capsys, config, "why", "7")[1].startswith(
        "Job 7 of ann on c waits."
    )


@pytest.mark.parametrize("moment", [ENDS_WITH_AN_ARRAY, ENDS_WITH_AN_ARRAY + 3600])
def test_the_demo_names_a_job_to_try(why, moment, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: moment)
    code, _, err = why("1234")
    assert code == 1 and "the demo has no job 1234; try: why " in err
    code, out, _ = why(*err.partition("try: why ")[2].split(), "--json")
    assert code == 0 and json.loads(out)["waiting"]


def test_nodes_lists_every_cluster(program):
    done = program.run("nodes", "--demo", "--json")
    assert done.returncode == 0, done.stderr
    listed = json.loads(done.stdout)
    assert {node["cluster"] for node in listed} == {cluster.name for cluster in site.CLUSTERS}
    assert listed[0]["in_trouble"]
