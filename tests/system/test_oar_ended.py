"""Causes deaths on real OAR, asks `why` as the job's owner, and follows its advice."""

import re

import pytest

from tests.system.bereaved import Bereaved
from tests.system.oar_lab import change
from tests.system.test_oar_sites import FINAL, NAP, RUNNING, lab, wait_for  # noqa: F401

THERE = "{host = 'extra'}/core=1,walltime=0:10"


@pytest.fixture
def submit(lab):  # noqa: F811
    """To a node of the test's own."""
    change("""INSERT INTO resources (network_address, host, core, cpuset, state_num, drain)
        SELECT 'extra', 'extra', 100 + i, i, 1, 'NO' FROM generate_series(0, 7) i""")
    return lambda *args: lab.submit("-l", THERE, *args)


@pytest.fixture
def owner(program_as):
    return Bereaved(program_as("oaruser1"), "oar")


def test_the_deaths_of_the_workload(oar_lab, owner):
    for name, (reason, fault, words) in {
        "ended": ("completed", None, "It completed."),
        "failed": ("exit_code", "job", r"code 3\..*went to: .*stderr"),
        "bad-directory": ("launch_failed", "job", "its working directory"),
        "late": ("time_limit", "job", "time limit of 00:00:02"),
        "deleted": ("cancelled", "nobody", "by root before it started"),
    }.items():
        (ended,) = owner.hears(oar_lab.job_id(name), words)
        assert (ended["reason"], ended["fault"]) == (reason, fault)


def test_deaths_on_one_node_and_its_failed_tasks_run_again(oar_lab, submit, owner):
    jobs = {
        ("signal", "job", "SIGSEGV"): submit("kill -SEGV $$"),
        ("exit_code", "job", "was not found"): submit("nosuchcommand"),
        ("output_file", "job", "/no/such/o"): submit("-O", "/no/such/o", "true"),
    }
    mended = oar_lab.folder / "work/mended"
    array = submit("--array", "3", f"[ -e {mended} -o $OAR_ARRAY_INDEX = 2 ]")
    wait_for(oar_lab, f"job_id >= {min(map(int, jobs.values()))}", FINAL)
    for (reason, fault, words), job_id in jobs.items():
        (ended,) = owner.hears(job_id, words)
        assert (ended["reason"], ended["fault"]) == (reason, fault)
    failed, completed = owner.hears(array)
    assert (failed["task_ids"], completed["tasks"]) == (f"{array},{int(array) + 2}", 1)
    mended.touch()
    said = oar_lab.run("sh", "-c", failed["remedies"][-1].partition("run: ")[2])
    again = re.findall(r"OAR_JOB_ID=(\d+)", said)
    assert [owner.hears(job_id)[0]["reason"] for job_id in again] == ["completed"] * 2


def test_a_preempted_job_and_a_node_that_is_lost(oar_lab, submit, owner):
    modest = submit("-t", "besteffort", NAP)
    wait_for(oar_lab, f"job_id = {modest}", RUNNING)
    whole = oar_lab.submit("-l", THERE.replace("core=1", "core=8"), NAP)
    assert owner.hears(modest)[0]["reason"] == "preempted"
    wait_for(oar_lab, f"job_id = {whole}", RUNNING)
    oar_lab.run("oardel", whole)
    assert owner.hears(whole, "by its owner, oaruser1")[0]["reason"] == "cancelled"
    lost = submit("--hold", NAP)
    with oar_lab.unreachable("extra"):
        oar_lab.run("oarresume", lost)
        (ended,) = owner.hears(lost, "node extra failed.*extra went down")
    assert (ended["reason"], ended["fault"]) == ("node_failure", "cluster")
