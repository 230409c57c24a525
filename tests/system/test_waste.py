"""`efficiency`, findings about arrays and finished jobs, and their mail, on real Slurm."""

import json
import signal
import uuid

import pytest

from tests.support.program import eventually
from tests.support.smtp import MailServer
from tests.support.terminal import Terminal
from tests.system.slurm_lab import clock_seconds

LAB = {"name": "lab", "scheduler": "slurm", "interval": "1s"}
MIB = 1 << 20
# Holds 200 MiB for longer than the lab's samples are apart.
WORK = "/usr/bin/python3 -c 'import time; held = b\"x\" * (200 << 20); time.sleep(6)'"


@pytest.fixture
def lab(gpu_lab):
    yield gpu_lab
    gpu_lab.run("scancel", "-p", "spare")
    eventually(lambda: not gpu_lab.run("squeue", "-h", "-p", "spare"))


@pytest.fixture
def name():
    """Without digits, so that no other test's jobs are taken for runs of the same program."""
    return uuid.uuid4().hex[:10].translate(str.maketrans("0123456789", "ghijklmnop"))


def wait_for_accounting(lab, job, count):
    """Until that many batch steps have completed."""

    def ended():
        rows = lab.rows("sacct", "-nP", "-j", job, "-o", "JobName,State")
        return rows.count(["batch", "COMPLETED"]) == count and len({s for _, s in rows}) == 1

    eventually(lambda: ended(), seconds=120, pause=0.5)


def test_efficiency_agrees_with_sacct_and_slurm_takes_its_suggestion(lab, program_as, name):
    request = ("-J", name, "-c8", "--mem=2G", "-t", "10:00:00")
    job, array = lab.submit(WORK, *request), lab.submit(WORK, *request, "-a", "1-2")
    others = lab.submit("true", "-J", name, user="bob")
    wait_for_accounting(lab, f"{job},{array},{others}", 4)
    alice = program_as("alice", lab.env_without_others)

    (report,) = json.loads(alice.run("efficiency", "--json").stdout)
    lines = {line["job_id"]: line for line in report["jobs"] if line["name"] == name}
    assert {job_id: line["jobs"] for job_id, line in lines.items()} == {job: 1, array: 2}
    rows = lab.rows("sacct", "-nP", "--noconvert", "-j", job, "-o", "ElapsedRaw,TotalCPU,MaxRSS")
    elapsed, cpu_time = int(rows[0][0]), clock_seconds(rows[0][1])
    peak = max(int(row[2] or 0) for row in rows)
    assert peak > 200 * MIB
    assert lines[job]["cpu_efficiency"] == pytest.approx(cpu_time / elapsed / 8, abs=0.001)
    assert lines[job]["memory_efficiency"] == pytest.approx(peak / (2048 * MIB), abs=0.005)
    assert lines[job]["time_efficiency"] == pytest.approx(elapsed / 36_000)

    (suggestion,) = (s for s in report["suggestions"] if s["name"] == name)
    assert (suggestion["jobs"], suggestion["cpus"], suggestion["time_limit_seconds"]) == (3, 1, 600)
    assert peak * 1.2 < suggestion["memory_bytes"] <= 384 * MIB
    again = lab.submit(WORK, "-J", name, *suggestion["edit"]["add"].split()[1:])
    wait_for_accounting(lab, again, 1)
    asked = lab.rows("sacct", "-XnP", "--noconvert", "-j", again, "-o", "ReqCPUS,ReqMem,Timelimit")
    assert asked == [["1", f"{suggestion['memory_bytes'] // MIB}M", "00:10:00"]]

    with Terminal(alice.argv("efficiency", job), alice.environment(), columns=80) as terminal:
        code, screen = terminal.finish()
        assert code == 0 and screen.splitlines()[2].split()[:3] == [job, name, "completed"]
        assert "red" in {cell.fg for cell in terminal.screen.buffer[2].values()}


def test_the_daemon_mails_about_an_array_and_finished_jobs(lab, program_as, name, tmp_path):
    short = lab.submit("sleep 1", "-J", name, "-c16", "-t", "2-0", "-a", "1-3", user="carol.smith")
    wait_for_accounting(lab, short, 3)
    # One task wastes 96 service units at its limit, so only the three together are a finding.
    array = lab.submit("sleep 600", "-c4", "-t", "1-0", "-a", "1-3", user="bob")
    lab.wait_for(array, "RUNNING")
    (tmp_path / "excess_time.j2").write_text("Too long, {{ user }}: {{ finding.options }}")
    exporter = program_as("root", lab.env)
    with MailServer() as server:
        mail = server.config | {
            "send_every": "500ms",
            "rules": ["low_cpu", "excess_time"],
            "subject": "Jobs of {user}",
            "templates": str(tmp_path),
            "digest_to": "admins@example.org",
        }
        exporter.configure(LAB, waste={"grace": "3s"}, mail=mail)
        daemon = exporter.serve()

        def bodies(user):
            sent = (x for x in server.letters if x.recipients == [f"{user}@example.org"])
            return "".join(letter.body for letter in sent)

        eventually(
            lambda: "idle CPUs" in bodies("bob") and bodies("carol.smith") and bodies("admins")
        )
        assert daemon.scrape().by("hpc_wasteful_jobs", "user", "rule")["bob", "low_cpu"] == 1

        (tmp_path / "excess_time.j2").write_text("{{ finding.option }}")
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: "did you mean `options`" in daemon.log)
        assert daemon.stop() == 0
        check = exporter.run("check")
        assert check.returncode == 2 and "excess_time.j2" in check.stderr + check.stdout

        (tmp_path / "excess_time.j2").unlink()
        assert "Sent 0 messages" in exporter.run("waste", "--send").stdout

    assert bodies("bob").count(f"Array {array} ") == 1 and "each of 3 tasks" in bodies("bob")
    assert "Too long, carol.smith: --time=" in bodies("carol.smith")
    assert "Jobs of bob" in [letter.message["Subject"] for letter in server.letters]
    assert server.recipients.count("admins@example.org") == 1
