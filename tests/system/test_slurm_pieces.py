"""Resized, requeued, heterogeneous, federated and scrontab jobs, against Slurm's own figures."""

import json
import subprocess
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support.program import eventually
from tests.system.slurm_lab import (
    NEWEST,
    SlurmLab,
    clock_seconds,
    on_all_releases,
    on_newest_release,
)

LAB = {"name": "lab", "scheduler": "slurm"}
MIB = 1 << 20
# Spends two CPU seconds however busy the machine is, and then idles until it is told to end.
WORK = """/usr/bin/python3 -c '
import os, time
job = os.environ["SLURM_JOB_ID"]
while time.process_time() < 2: pass
open("worked-" + job, "w")
while not os.path.exists("end-" + job): time.sleep(0.2)'"""
on_24_11 = pytest.mark.parametrize("slurm_release", ["24.11"], indirect=True)


@pytest.fixture(scope="module")
def lab(slurm_release):
    settings = ["JobAcctGatherFrequency=1", "ScronParameters=enable", "Licenses=matlab:1,ansys:2"]
    settings.append("PartitionName=cheap Nodes=n1 TRESBillingWeights=CPU=0.25")
    if slurm_release == NEWEST:  # which lowers the memory only of a job with an extern step
        settings.append("PrologFlags=Contain")
    with SlurmLab(release=slurm_release, settings=settings) as lab:
        yield lab


@pytest.fixture
def program(program_as, lab):
    program = program_as("root", lab.env)
    program.configure(LAB)
    return program


@contextmanager
def watching(program, job_id):
    """Gives a function that waits for a poll with these values."""
    log = program.folder / f"watch-{job_id}"
    argv = program.argv("watch", job_id, "--json", "--interval", "1")
    with log.open("w") as out, subprocess.Popen(argv, env=program.environment(), stdout=out) as run:

        def poll_with(**values):
            polls = map(json.loads, reversed(log.read_text().split("\n")[:-1]))
            return next((poll for poll in polls if values.items() <= poll.items()), None)

        try:
            yield lambda **values: eventually(lambda: poll_with(**values), seconds=90)
        finally:
            run.terminate()


def one_poll(program, job_id, **values):
    with watching(program, job_id) as poll_with:
        return poll_with(**values)


def has_worked(lab, job_id, origin=None):
    eventually(((origin or lab).folder / "out" / f"worked-{job_id}").exists, seconds=120)
    lab.let_run(job_id, 3)


def finish(lab, job_id, origin=None):
    ((origin or lab).folder / "out" / f"end-{job_id}").touch()
    eventually(lambda: records(lab, job_id, "State")[-1] == ["COMPLETED"])


def records(lab, job_id, fields):
    return lab.rows("sacct", "-aDXnP", "-j", job_id, "-o", fields)


def pieces(lab, job_id):
    """The seconds and CPUs of each record. That after a resize is submitted as it begins."""
    rows = records(lab, job_id, "Submit,Start,End,AllocCPUS")
    return [(int(end) - max(int(sub), int(start)), int(cpus)) for sub, start, end, cpus in rows]


def cpu_seconds(lab, job_id):
    steps = lab.rows("sacct", "-aDnP", "-j", job_id, "-o", "JobID,TotalCPU")
    return sum(clock_seconds(clock) for step, clock in steps if "." in step)


def usage(program, *args):
    (report,) = program.json(
        "usage", "-s", time.strftime("%F", time.gmtime(time.time() - 86400)), *args
    )
    return report["total"]


@on_all_releases
def test_a_job_that_gives_up_a_node_is_one_job(lab, program):
    job_id = lab.submit(WORK, "-p", "cpu", "-N2", "-c4", user="bob")
    has_worked(lab, job_id)
    lab.run("scontrol", "update", f"job={job_id}", "NumNodes=1")
    eventually(lambda: records(lab, job_id, "State") == [["RESIZING"], ["RUNNING"]])
    (before,) = records(lab, job_id, "ElapsedRaw")[0]
    lab.let_run(job_id, 2)

    def held_after(seconds):
        return 8 * int(before) + 4 * (seconds - int(before))

    # sstat gives whole seconds, and squeue and sacct are asked a moment apart.
    scrape = program.once()
    used = scrape.total("hpc_running_cpu_used_seconds", user="bob")
    measured = scrape.total("hpc_running_cpu_measured_seconds", user="bob")
    assert 1 <= used <= 3
    run_time = clock_seconds(lab.run("squeue", "-h", "-j", job_id, "-o%M"))
    assert held_after(int(before) + 2) <= measured <= held_after(run_time)
    assert scrape.by("hpc_finished_jobs_total", "state", user="bob") == {"unknown": 1}
    assert scrape.total("hpc_cpu_used_seconds_total", user="bob") is None
    poll = one_poll(program, job_id)
    assert (poll["state"], poll["tasks"]) == ("running", {"running": 1})
    assert poll["service_units"] * 3600 == pytest.approx(held_after(poll["elapsed_seconds"]))
    assert 0 < poll["cpu_efficiency"] <= 3 / held_after(poll["elapsed_seconds"])

    finish(lab, job_id)
    ran = sum(seconds for seconds, _ in pieces(lab, job_id))
    held = held_after(ran)  # by now, the newest release shows the last size in both records
    poll = one_poll(program, job_id, ended=True)
    assert (poll["state"], poll["tasks"]) == ("completed", {"completed": 1})
    assert poll["elapsed_seconds"] == ran
    assert poll["service_units"] * 3600 == pytest.approx(held)
    # Earlier releases record nothing of a step that goes on across the resize.
    ratio = (
        pytest.approx(cpu_seconds(lab, job_id) / held, abs=1e-4) if lab.release == NEWEST else None
    )
    assert poll["cpu_efficiency"] == ratio
    for which in ([job_id], ["--user", "bob"]):
        (job,) = program.json("efficiency", *which)[0]["jobs"]
        assert (job["elapsed_seconds"], job["cpus"], job["cpu_efficiency"]) == (ran, 8, ratio)

    def is_counted():
        scrape = program.once()
        states = scrape.by("hpc_finished_jobs_total", "state", user="bob")
        assert states == {"unknown": 1, "completed": 1}
        return scrape

    scrape = eventually(is_counted)
    assert scrape.total("hpc_cpu_allocated_seconds_total", user="bob") == held
    used = scrape.total("hpc_cpu_used_seconds_total", user="bob")
    assert (used and used / scrape.total("hpc_cpu_measured_seconds_total", user="bob")) == ratio
    for elsewhere in ((), ("--state-dir", program.folder / "no-ledger")):
        total = usage(program, "--user", "bob", *elsewhere)
        assert (total["jobs"], round(total["cpu_hours"] * 3600)) == (2, held)
        assert total["cpu_efficiency"] == ratio


@on_newest_release
def test_a_job_whose_memory_is_lowered_is_judged_by_what_it_asked_for(lab, program):
    job_id = lab.submit(WORK, "--mem=1000")
    has_worked(lab, job_id)
    for mebibytes in (500, 200):
        lab.run("scontrol", "update", f"job={job_id}", f"MinMemoryNode={mebibytes}")
        lab.let_run(job_id, 2)
    eventually(lambda: records(lab, job_id, "State") == [["RESIZING"], ["RESIZING"], ["RUNNING"]])
    (sluid,) = records(lab, job_id, "SLUID")[0]
    poll = one_poll(program, sluid)
    assert poll["memory_efficiency"] == poll["memory_used_bytes"] / (1000 * MIB)

    finish(lab, job_id)
    seconds = sum(seconds for seconds, _ in pieces(lab, job_id))
    peak = lab.run("sacct", "-nP", "--noconvert", "-j", f"{job_id}.batch", "-o", "MaxRSS").split()
    for name in (job_id, sluid):
        poll = one_poll(program, name, ended=True)
        assert (poll["state"], poll["elapsed_seconds"]) == ("completed", seconds)
        assert poll["cpu_efficiency"] == pytest.approx(cpu_seconds(lab, job_id) / seconds, abs=1e-3)
        assert poll["memory_efficiency"] == pytest.approx(int(peak[0]) / (1000 * MIB))


@on_all_releases
def test_an_unknown_sluid_is_an_unknown_job(program):
    done = program.run("watch", "s0BSMAZT2XEB00")
    assert (done.returncode, "knows no job s0BSMAZT2XEB00" in done.stderr) == (1, True)


@on_24_11
def test_requeued_and_heterogeneous_jobs_are_one_job_each(lab, program):
    requeued = lab.submit("sleep 600", "-c2", "--requeue")
    parts = lab.submit("sleep 2", "-n1", ":", "-n2", "-p", "gpu", "-t", "30")
    lab.wait_for(requeued, "RUNNING")
    lab.let_run(requeued, 2)
    lab.run_again(requeued)
    lab.wait_for(requeued, "RUNNING")
    lab.let_run(requeued, 2)
    lab.run("scancel", requeued)
    poll = one_poll(program, requeued, ended=True)
    (first, _), (second, _) = pieces(lab, requeued)
    assert (poll["tasks"], poll["earlier_runs"]) == ({"cancelled": 1}, {"requeued": 1})
    assert poll["elapsed_seconds"] == second
    assert poll["service_units"] * 3600 == pytest.approx(2 * (first + second))

    poll = one_poll(program, parts, ended=True)
    assert (poll["tasks"], poll["earlier_runs"]) == ({"completed": 2}, {})
    held = sum(seconds * cpus for seconds, cpus in pieces(lab, parts))
    assert poll["service_units"] * 3600 == pytest.approx(held)
    assert poll["suggestion"] is None  # one request cannot stand for its parts


@on_24_11  # Debian 12 has no scrontab, and the newest root cannot get a user's environment
def test_each_run_of_a_scrontab_job_ends_as_its_script_did(lab, program):
    options = f"#SCRON -p spare -t 5 -o /dev/null -D {lab.folder}"
    table = lab.folder / "out" / "scrontab"
    table.write_text(f"{options} -J bad\n* * * * * exit 7\n{options} -J good\n* * * * * true\n")
    lab.run("scrontab", table, user="carol.smith")
    bad = lab.run("squeue", "-h", "-n", "bad", "-o%i").strip()

    def is_counted():
        rows = lab.rows("sacct", "-aDXnP", "-u", "carol.smith", "-o", "State,ExitCode")
        codes = Counter(code for state, code in rows if state == "REQUEUED")
        assert codes.keys() == {"7:0", "0:0"}
        states = program.once().by("hpc_finished_jobs_total", "state", user="carol.smith")
        assert states == {"failed": codes["7:0"], "completed": codes["0:0"]}

    try:
        eventually(is_counted, seconds=180, pause=1)
        assert one_poll(program, bad, state="pending")["earlier_runs"].keys() == {"failed"}
    finally:
        lab.run("scrontab", "-r", user="carol.smith")


@on_newest_release
def test_lists_of_qos_reservations_and_licences(lab, program):
    lab.run("sacctmgr", "-i", "add", "qos", "big")
    lab.run("sacctmgr", "-i", "modify", "user", "alice", "set", "qos+=big")
    options = ("-H", "--qos=big,normal", "-L", "matlab:1|ansys:2")
    job_id = eventually(lambda: lab.submit("true", *options), pause=0.5)
    try:
        assert lab.run("squeue", "-h", "-j", job_id, "-o%q").strip() == "big,normal"
        scrape = program.once()
        assert scrape.by("hpc_qos_jobs", "qos", state="pending") == {"big": 1}
        assert scrape.by("hpc_licenses_wanted", "license") == {"matlab": 1, "ansys": 2}
    finally:
        lab.run("scancel", job_id)


@on_24_11
def test_a_job_billed_at_0_is_free_and_its_failing_node_is_draining(lab, program):
    jobs = [lab.submit("sleep 600", "-p", "cheap", f"-c{cpus}") for cpus in (2, 4)]
    for job_id in jobs:
        lab.wait_for(job_id, "RUNNING")
    lab.let_run(jobs[1], 2)
    lab.run("scontrol", "update", "node=n1", "state=fail", "reason=fan")

    def states():
        return program.once().by("hpc_node_unavailable", "state", node="n1")

    try:
        assert states() == {"draining": 1}
        lab.run("scancel", *jobs)
        eventually(lambda: states() == {"drained": 1})
    finally:
        lab.run("scontrol", "update", "node=n1", "state=resume")

    def is_billed():
        free, billed = records(lab, ",".join(jobs), "AllocTRES,ElapsedRaw")
        assert "billing" not in free[0]
        assert "billing=1," in billed[0]
        total = usage(program, "--queue", "cheap")
        assert (total["jobs"], round(total["service_units"] * 3600)) == (2, int(billed[1]))

    eventually(is_billed)


def test_a_federations_job_counts_once_and_is_followed(program_as):
    with SlurmLab(release="24.11") as lab, lab.sibling() as two:
        both, origin = program_as("root"), program_as("root", lab.env)
        origin.configure(LAB)
        both.configure(
            *(
                LAB | {"name": name, "commands": each.commands()}
                for name, each in (("lab", lab), ("two", two))
            )
        )

        def counts(metric):
            return both.once().by(metric, "cluster", "state")

        lab.run("sacctmgr", "-i", "modify", "cluster", "two", "set", "features=far")
        for each in (lab, two):
            each.run("scontrol", "update", "partition=spare", "state=down")
        moving = lab.submit(WORK)
        # Its origin may not run this one, and so lists it as REVOKED.
        far = eventually(lambda: lab.submit("true", "-p", "closed", "--cluster-constraint=far"))
        eventually(lambda: set(two.run("squeue", "--local", "-ho%i").split()) == {moving, far})
        assert counts("hpc_jobs") == {("lab", "pending"): 2}
        lab.run("scancel", far)

        with watching(both, moving) as on_both, watching(origin, moving) as on_origin:
            for poll_with in (on_both, on_origin):
                poll_with(state="pending", cluster="lab")
            two.run("scontrol", "update", "partition=spare", "state=up")
            has_worked(two, moving, lab)
            for poll_with in (on_both, on_origin):
                poll_with(state="running", cluster="two")
            eventually(lambda: on_both(state="running")["cpu_efficiency"])
            assert counts("hpc_jobs") == {("two", "running"): 1}
            assert both.json("why", moving)["states"] == {"running": 1}
            finish(two, moving, lab)
            ((seconds, _),) = pieces(two, moving)
            for poll_with in (on_both, on_origin):
                end = poll_with(ended=True)
                assert (end["state"], end["elapsed_seconds"]) == ("completed", seconds)
                ratio = cpu_seconds(two, moving) / seconds
                assert end["cpu_efficiency"] == pytest.approx(ratio, abs=1e-3)
            (shown,) = both.json("efficiency", moving)
            assert (shown["cluster"], shown["total"]["jobs"]) == ("two", 1)
        ended = {("lab", "cancelled"): 1, ("two", "completed"): 1}
        eventually(lambda: counts("hpc_finished_jobs_total") == ended)
