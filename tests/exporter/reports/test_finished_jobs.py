"""`efficiency`, and what `waste` makes of finished jobs and filters."""

import csv
import getpass
import json
import time

import pytest
from rich.cells import cell_len

from hpc_collectors.errors import CollectionError
from hpc_collectors.registry import SCHEDULERS
from tests.support import nqstat
from tests.support.jobs import GIB, HOUR, just_ended, running, scheduler_with
from tests.support.smtp import MailServer

ME, DAY = getpass.getuser(), 24 * HOUR
PAST_RULES = ("past_low_cpu", "excess_time")
SERIAL = {"user": ME, "name": "ocean", "cpu_used": 2 * HOUR, "memory_used": 4 * GIB}


@pytest.fixture
def jobs():
    task = {"user": ME, "name": "air", "array_id": "7", "cpus": 2, "time_limit": 2 * HOUR}
    return [
        *(just_ended(str(n), (10 - n) * HOUR, **SERIAL) for n in (1, 2, 3)),
        just_ended("7_0", cpu_used=4 * HOUR, state="timeout", **task),
        just_ended("7_1", cpu_used=HOUR, elapsed=HOUR, **task),
        just_ended("8", 9 * DAY, **SERIAL),
        just_ended("9", user="ben", gpus=(("", 2),), gpu_used=HOUR, account="y22"),
        just_ended("10", user=ME, state="cancelled", started=None, elapsed=0),
        running("11", cpu_used=0),
        running("12", user="ben", cpus=64, cpu_used=0, queue="wide"),
    ]


@pytest.fixture
def scheduler(jobs, monkeypatch):
    monkeypatch.setitem(SCHEDULERS, "listed", scheduler_with(jobs))
    return SCHEDULERS["listed"]


@pytest.fixture
def run(scheduler, tmp_path, capsys):
    def command(*argv, **config):
        config["clusters"] = [{"name": "alpha", "scheduler": "listed"}]
        return nqstat.run(tmp_path, capsys, config, *argv)

    return command


def ids(run, *argv):
    return [job["job_id"] for job in json.loads(run("efficiency", "--json", *argv)[1])[0]["jobs"]]


def test_own_jobs_of_the_week_with_weighted_totals_and_suggestions(run):
    code, out, _ = run("efficiency")
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert code == 0 and "\x1b" not in out
    assert rows[1:7] == [
        "Job Name State Elapsed CPUs CPU Memory GPU Time",
        *(f"{n} ocean completed 02:00:00 16 6% 12% - 4%" for n in (1, 2, 3)),
        "7 x2 air mixed 02:00:00 2 83% - - 75%",
        "Total 5 jobs 11% 12% - 4%",  # 11 of 102 CPU hours, and 102 of 2,312 at the limits
    ]
    assert "1 job that never started" in out
    assert "1 run ran out of time.\n  Ask for a time limit of 04:00:00." in out
    assert "Ask for 1 CPU, 5 GiB of memory and a time limit of 02:30:00." in out
    assert "saved 90 CPU hours, 162 GiB hours" in out


def test_idle_gpus_do_not_stand_for_those_of_unknown_use(run, jobs):
    def ratios():
        (report,) = json.loads(run("efficiency", "--json")[1])
        return [part["gpu_efficiency"] for part in (*report["jobs"], report["total"])]

    held = {"user": ME, "gpus": (("", 1),)}
    jobs[:] = [just_ended("1", 3 * HOUR, gpu_idle_for=2 * HOUR, **held)]
    assert ratios() == [0, 0]
    jobs.append(just_ended("2", 2 * HOUR, **held))
    assert ratios() == [0, None, None]
    jobs.append(just_ended("3", HOUR, gpu_used=HOUR, **held))
    assert ratios() == [0, None, 0.5, 0.25]


def test_choosing_jobs(run):
    long_ago = time.strftime("%F", time.gmtime(time.time() - 9 * DAY))
    assert ids(run, "--user", "ben") == ids(run, "--account", "y22") == ["9"]
    assert ids(run, "--all-users") == ["1", "2", "3", "7", "9"]
    assert ids(run, "--queue", "other") == []
    assert ids(run, "--start", long_ago, "--top", "5")[-1] == "7"
    assert ids(run, "--end", long_ago) == ["8"]
    assert ids(run, "8,9", "7", "7_1") == ["8", "7", "9"]


def test_mistakes(run):
    code, out, err = run("efficiency", "1", "99")
    assert code == 1 and "ocean" in out and "there is no job 99" in err
    assert run("efficiency", "1", "-s", "2026-01-01")[0] == 2
    assert run("efficiency", "-e", "0001-01-01")[0] == 2


def test_an_incomplete_history_gives_no_suggestion_and_no_mail(run, scheduler, jobs):
    jobs[:] = [just_ended(str(n), 5 * DAY, **SERIAL) for n in range(3)]
    scheduler.outage = CollectionError("the database is down")
    code, out, err = run("efficiency")
    assert code == 1 and "the database is down" in err and "Ask for" not in out
    with MailServer() as server:
        mail = server.config | {"rules": ["excess_time"], "digest_to": "admins@example.org"}
        assert "the database is down" in " ".join(run("waste", "--send", mail=mail)[1].split())
    assert not server.letters


def test_csv_keeps_names_as_text_and_unknowns_empty(run, jobs):
    jobs[6].name = "=1+1,\n"
    (row,) = csv.DictReader(run("efficiency", "--csv", "9")[1].splitlines())
    assert (row["name"], row["cpu_efficiency"], row["gpu_efficiency"]) == ("'=1+1,\\n", "", "0.25")


@pytest.mark.parametrize("argv", [("efficiency", "--all-users"), ("waste",)])
def test_reports_fit_80_columns(run, jobs, argv):
    for job in jobs:
        job.name, job.user = "long\x1b[2J" * 20, job.user * 9
        job.id += "2345678[1000].server"
    jobs[0].name = "海洋" * 20 * (argv[0] == "efficiency")
    out = run(*argv, mail={"from": "hpc@example.org", "help": "word " * 40})[1]
    assert "12345678[1000].server" in out and "\x1b" not in out
    assert max(map(cell_len, out.splitlines())) <= 80


def test_waste_has_findings_about_finished_jobs_and_filters(run):
    def found(*argv):
        rows = csv.DictReader(run("waste", "--csv", *argv)[1].splitlines())
        return [(row["scope"], row["job_id"], row["rule"]) for row in rows]

    running_ones = [("running", "11", "low_cpu"), ("running", "12", "low_cpu")]
    assert found() == [*running_ones, *(("finished", "3", rule) for rule in PAST_RULES)]
    assert found("--running") == running_ones
    assert found("--queue", "wide") == found("--top", "1") == running_ones[1:]
    (report,) = json.loads(run("waste", "--json", "--user", ME)[1])
    assert (report["findings"], report["running_jobs"]) == ([], 0)
    assert [(f["name"], f["jobs"]) for f in report["finished_findings"]] == [("ocean", 3)] * 2


def test_send_reads_the_history_only_if_its_mail_needs_it(run, scheduler):
    with MailServer() as server:
        run("waste", "--send", "--user", "ben", mail=server.config)
        assert server.recipients == ["ben@example.org"] and not scheduler.asked
        mail = server.config | {"rules": ["excess_time"], "digest_to": "admins@example.org"}
        out = run("waste", mail=mail)[1]
        assert "would send 2 messages" in out and "`mail.rules` lacks them: low_cpu" in out
        for _ in range(2):
            assert run("waste", "--send", mail=mail)[0] == 0
    assert server.recipients[1:] == [f"{ME}@example.org", "admins@example.org"]


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["--state", "TIMEOUT"], ["7_0"]),
        (["--name", "oc*n,nothing"], ["1", "2", "3"]),
        (["--name", "air", "--tasks"], ["7_0", "7_1"]),
        (["--name", "run[#]"], ["20"]),
        (["7", "--tasks", "--state", "completed"], ["7_1"]),
    ],
)
def test_efficiency_by_state_name_and_task(run, jobs, argv, expected):
    jobs.append(just_ended("20", user=ME, name="run[15]"))
    assert ids(run, *argv) == expected


def test_a_state_that_there_is_not_is_refused_with_those_that_there_are(run, capsys):
    with pytest.raises(SystemExit):
        run("efficiency", "--state", "oom")
    assert "out_of_memory" in capsys.readouterr().err


def test_names_that_differ_in_their_numbers_get_one_suggestion(run, jobs):
    for job in jobs[:3]:
        job.name = f"train-{job.id}"
    jobs[0].memory_used, jobs[0].state = 16 * GIB, "failed"
    for argv, name in (([], "train-#"), (["--state", "completed"], "train-#"), (["3"], "train-3")):
        (report,) = json.loads(run("efficiency", "--json", *argv)[1])
        found = {s["name"]: s["memory_bytes"] for s in report["suggestions"] if s["name"] != "air"}
        assert found == {name: 20 * GIB}
