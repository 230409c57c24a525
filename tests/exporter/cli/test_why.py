"""`why` and `nodes` as commands, on the demo's clusters."""

import json
import time
from collections import Counter

import pytest

from hpc_collectors.errors import CollectionError, TimedOut
from hpc_collectors.records import WAITING_STATES, Job
from hpc_collectors.slurm.scheduler import Slurm
from hpc_exporter.cli import why
from hpc_exporter.cli.main import make_parser
from hpc_exporter.cli.session import Session
from hpc_exporter.demo import site


def parsed(*argv):
    args = make_parser(argv).parse_args([*argv, "--demo", "--demo.jobs", "400"])
    args.config_file = args.state_dir = None
    return args


def waiting_jobs(cluster):
    """One for each reason."""
    (chosen,) = Session(parsed("why", "1", "--cluster", cluster)).clusters()
    jobs = chosen.scheduler().queue().records
    return {job.reason: job for job in jobs if job.state in WAITING_STATES and job.count == 1}


@pytest.fixture
def ask(capsys, monkeypatch):
    now = time.time()
    for simulator in site.SIMULATORS.values():  # so that no job starts between two questions
        answer = simulator.answer
        monkeypatch.setattr(simulator, "answer", lambda s, c, _, a=answer: a(s, c, int(now)))

    def run(cluster, job, *options):
        assert why.run(parsed("why", job.id, "--cluster", cluster, *options)) == 0
        return capsys.readouterr().out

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


def test_a_failing_second_question_leaves_the_schedulers_words(ask, monkeypatch):
    def fail(*_):
        raise TimedOut("squeue: no answer")

    monkeypatch.setattr(Slurm, "explain", fail)
    text = ask("demo-slurm", waiting_jobs("demo-slurm")["Licenses"])
    assert "The scheduler says: Licenses" in text
    assert "squeue: no answer" in text


def test_a_job_that_has_no_queue_yet():
    job = Job(id="7", raw_id="7", user="ann", account="", queue="", state="pending")
    assert why._headline("7", "c", [job], Counter(pending=1), 0) == "Job 7 of ann on c waits."


def test_the_demo_names_a_job_to_try(ask, capsys):
    with pytest.raises(CollectionError, match="the demo has no job 1234; try: ") as refusal:
        why.run(parsed("why", "1234"))
    assert why.run(parsed(*str(refusal.value).partition("try: ")[2].split(), "--json")) == 0
    assert json.loads(capsys.readouterr().out)["waiting"]


def test_nodes_lists_every_cluster(program):
    done = program.run("nodes", "--demo", "--json")
    assert done.returncode == 0, done.stderr
    listed = json.loads(done.stdout)
    assert {node["cluster"] for node in listed} == {cluster.name for cluster in site.CLUSTERS}
    assert listed[0]["in_trouble"]
