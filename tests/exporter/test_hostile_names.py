"""Names full of control characters, sent through every output."""

import logging
import socket
import time
from datetime import date, timedelta

import pytest

from hpc_collectors.slurm import sacct, squeue
from hpc_exporter.cli import streams
from tests.support.program import eventually
from tests.support.scrape import Scrape
from tests.support.slurm import add_table, replay_lab
from tests.support.smtp import MailServer

# C0, DEL, C1, a bidi override, and a line and a paragraph separator.
HOSTILE = "evil\x1b[2J\x07\x7f\x85\x9b\u202e\u2028\u2029"
SPELT = r"evil\x1b[2J\x07\x7f\x85\x9b\u202e\u2028\u2029"


def assert_spelt_out(text, spelling=SPELT):
    assert text.replace("\n", "").isprintable()
    assert spelling in text


@pytest.fixture
def mail_server():
    with MailServer() as server:
        yield server


@pytest.fixture
def carbon():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


@pytest.fixture
def site(program, replay, mail_server, carbon):
    """Two users, one of whom is called as the other is spelt; each has a job and a run."""
    cluster, now = replay_lab(replay) | {"name": HOSTILE}, int(time.time())
    named = dict.fromkeys(("Account", "Partition", "QOS", "Name", "JobName"), HOSTILE)
    tres = "billing=64,cpu=64,mem=1000M,node=1"
    active = {"State": "RUNNING", "tres-alloc": tres, "TimeUsed": "9:00:00", "NodeList": "n1"}
    active |= {"SubmitTime": now - 40000, "StartTime": now - 32400, "TimeLimit": "1-00:00:00"}
    ended = {"State": "FAILED", "Submit": now - 40000, "Start": now - 36060, "End": now - 60}
    ended |= {"ElapsedRaw": 36000, "AllocTRES": tres, "TotalCPU": "01:00:00", "NodeList": "n1"}
    step = {"TRESUsageInTot": "cpu=01:00:00,mem=900000000", "NTasks": 1}
    jobs, runs = [], []
    for n, user in enumerate((HOSTILE, SPELT), 1):
        jobs.append(named | active | {"JobID": n, "JobArrayID": n, "UserName": user})
        run = named | ended | {"JobID": f"1{n}", "JobIDRaw": f"1{n}", "User": user}
        runs += [run, run | step | dict.fromkeys(("JobID", "JobIDRaw"), f"1{n}.batch")]
    add_table(replay, "squeue", squeue, jobs)
    add_table(replay, "sacct", sacct, runs)
    replay.add("sdiag", stderr=HOSTILE, code=1)
    mail = {"to": "desk@example.org", "subject": "For {user}", "rules": ["repeated_failures"]}
    program.configure(
        cluster,
        mail=mail_server.config | mail,
        waste={"rules": {"repeated_failures": {"min_jobs": 1}}},
        graphite={"address": f"127.0.0.1:{carbon.getsockname()[1]}", "interval": "200ms"},
    )
    return program


def test_the_daemons_metrics_page_push_and_log(site, carbon):
    daemon = site.serve()
    users = eventually(lambda: daemon.scrape().by("hpc_jobs", "user"))
    assert users == {SPELT: 1, SPELT.replace("\\", r"\x5c"): 1}
    assert_spelt_out(daemon.scrape().text, SPELT.replace("\\", "\\\\"))
    assert_spelt_out(daemon.get("/")[1].decode())
    assert_spelt_out(daemon.log)

    def pushed():
        with carbon.accept()[0] as connection, connection.makefile() as lines:
            return [line for line in lines if ".jobs.account." in line]

    lines = eventually(lambda: pushed())
    assert [line.split()[1] for line in lines] == ["1.0", "1.0"]
    assert_spelt_out(lines[0], "evil_x1b_2J_x07")


@pytest.mark.slow
def test_files_reports_and_mail(site, mail_server):
    site.run("once", "--output", "hpc.prom")
    written = (site.folder / "hpc.prom").read_text()
    assert_spelt_out(written, SPELT.replace("\\", "\\\\"))
    assert len(Scrape(written).by("hpc_finished_jobs_total", "user")) == 2
    usage = f"usage --start {date.today() - timedelta(2)} --csv --html page.html"
    for command in ("check", "users", "leaderboard --csv", "efficiency 11", usage, "waste --send"):
        done = site.run(*command.split())
        assert_spelt_out(done.stdout + done.stderr, "evil\\x1b")
    assert_spelt_out((site.folder / "page.html").read_text())
    assert len(mail_server.letters) == 2
    for letter in mail_server.letters:
        assert_spelt_out(letter.message["Subject"])
        assert_spelt_out(letter.body, "evil\\x1b")


def test_a_traceback_in_the_log(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    streams.start_logging(logging.getLevelName(logging.root.level))
    logging.error("failed", exc_info=ValueError(f"{HOSTILE}\nforged"))
    assert_spelt_out(capsys.readouterr().err, f"ValueError: {SPELT}\\nforged")
