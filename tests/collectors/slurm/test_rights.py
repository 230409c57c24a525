"""What PrivateData hides, in setups that the lab does not have."""

import pytest

from hpc_collectors.errors import CommandFailed
from hpc_collectors.process import ProcessTools
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.slurm import MadeToOrder, config_text

DENIED = CommandFailed("failed", 1, "sacctmgr: error: Access/permission denied")


def cluster(user, controller="jobs", dbd="none", shown=(), problems="", **settings):
    config = config_text(PrivateData=controller, SlurmUser="slurm(64030)", **settings)
    jobs = [
        {"JobID": n, "JobArrayID": n, "State": "RUNNING", "UserName": name}
        for n, name in enumerate(shown)
    ]
    answers = {"scontrol show config": config, "squeue": jobs, "sacct": [], "sacct -e": ""}
    answers |= {"sacctmgr": "", "sacctmgr show config": config_text(PrivateData=dbd)}
    return Slurm(MadeToOrder(answers | {"sacctmgr -P show problem": problems}, user))


def test_each_file_hides_its_own_part():
    for settings, hidden in (({}, "queue"), ({"controller": "none", "dbd": "jobs"}, "history")):
        slurm = cluster("ann", **settings)
        assert [part for part in ("queue", "history") if slurm.hidden_jobs(part)] == [hidden]
    assert slurm.hidden_jobs("history").why == (
        "PrivateData in slurmdbd.conf hides other users' jobs from ann"
    )


@pytest.mark.parametrize(("user", "is_hidden"), [("slurm", False), ("root", False), ("ann", True)])
def test_without_slurmdbd_only_slurms_own_users_see_all(user, is_hidden):
    slurm = cluster(user, AccountingStorageType="accounting_storage/none")
    assert bool(slurm.hidden_jobs("queue")) == is_hidden
    assert not [call for call in slurm.tools.calls if call.startswith("sacctmgr")]


@pytest.mark.parametrize(
    ("shown", "problems", "is_certain"),
    [
        (["ann"], "", False),
        (["ann", "bo"], "", None),
        (["ann"], DENIED, True),
        (["ann", "bo"], DENIED, False),
        ([], "Cluster|Account|User|Problem\n", None),
    ],
    ids=["no sign", "several users", "no operator", "a coordinator", "an operator"],
)
def test_an_account_behind_a_wrapper(shown, problems, is_certain):
    hidden = cluster(None, shown=shown, problems=problems).hidden_jobs("queue")
    assert (hidden and hidden.is_certain) == is_certain


def test_a_reload_reads_the_setting_again():
    slurm = cluster("ann", controller="none")
    assert slurm.hidden_jobs("queue") is slurm.privacy_setting() is None
    slurm.tools.answers["scontrol show config"] = config_text(PrivateData="usage")
    slurm.forget()
    assert slurm.privacy_setting() == "PrivateData in slurm.conf"
    assert slurm.hidden_jobs("queue") is None


@pytest.mark.parametrize(
    ("command", "user"),
    [
        ("sudo -n /usr/bin/sacct", "root"),
        ("/usr/bin/sudo -n -u slurm -- sacct", "slurm"),
        ("sudo -nu slurm sacct", "slurm"),
        ("sudo --user=ann.b sacct", "ann.b"),
        ("sudo -n runuser -u ann sacct", None),
        ("sudo -g staff sacct", None),
        ("/opt/bin/sacct", None),
    ],
)
def test_whom_sudo_runs_a_tool_as(command, user):
    for ssh in (None, "login"):
        assert ProcessTools(1, ssh, {"sacct": command.split()}).runs_as("sacct") == user
