"""How jobs ended, how far back the history reaches, and whose jobs are hidden."""

import re
import socket
import time

import pytest
from msgspec.structs import replace

from hpc_collectors.process import ProcessTools
from hpc_collectors.records import Ending
from tests.support.replay import FIXTURES

KINDS = (FIXTURES / "pbs" / "ended" / "kinds.txt").read_text()
CAPTURED_AT = 1798511225
ERRORS = FIXTURES / "pbs" / "errors"


@pytest.fixture
def keeping(pbs, replay, monkeypatch):
    """The cluster, whose history holds these jobs of the capture."""
    monkeypatch.setattr(time, "time", lambda: CAPTURED_AT)

    def make(numbers=r"\S+", text=KINDS):
        jobs = re.findall(rf"(?ms)^(Job Id: ((?:{numbers})\.srv)\n.*?\n\n)", text)
        replay.add("qselect", "".join(f"{job_id}\n" for _, job_id in jobs))
        replay.add("qselect", when="-tm.le.")
        replay.add("qstat", "".join(job for job, _ in jobs), when="-x")
        return pbs

    return make


def test_each_kind_of_ending(keeping):
    ends = {job.id: job.ending for job in keeping().history(0, CAPTURED_AT).records}
    said = {
        "0": {"exit_code": 0, "signal": 0},
        "1": {"exit_code": 3, "signal": 0},
        "2": {"failure_code": -29, "cause": "exceeded resource walltime"},
        "3": {"failure_code": -27, "cause": "exceeded resource mem"},
        "4[3]": {"exit_code": 1, "signal": 0},
        "8": {},
        "9": {"signal": 15, "cause": "terminated by dan@srv", "cancelled_by": "dan"},
        "11": {"cause": "depend = afterok:1.srv@srv"},
        "72": {"signal": 9},
        "92": {"failure_code": -2},
        "93": {"exit_code": 0, "signal": 0},
        "100": {"failure_code": -20, "failed_node": "srv"},
    }
    assert {key: replace(end, output_path="", error_path="") for key, end in ends.items()} == {
        f"{number}.srv": Ending(state_word="F", **fields) for number, fields in said.items()
    }
    assert ends["4[3].srv"].error_path == "/home/ann/arr.e4.3"
    assert ends["8.srv"].output_path == ends["93.srv"].output_path == ""  # unstarted; interactive


def test_joined_output_and_energy(keeping):
    text = KINDS.replace("Join_Path = n", "Join_Path = eo\n    resources_used.energy = 0.5")
    (job,) = keeping("1", text).runs_of("1")
    assert (job.ending.output_path, job.ending.error_path) == ("/home/ben/fail.e1", "")
    assert job.ending.energy == 1_800_000


def test_history_that_was_turned_on_late_begins_at_its_oldest_job(keeping):
    assert keeping("0|1|2|3").history_kept() is None  # a new server has lost nothing
    pbs = keeping("92|93|100")
    ends = re.findall(r"(?s)Job Id: (?:92|93|100)\..*?history_timestamp = (\d+)", KINDS)
    assert pbs.history_kept() == pytest.approx(CAPTURED_AT - min(map(int, ends)), abs=1)
    assert pbs.history_lifetime() == 14 * 86400


def test_history_that_is_off_holds_nothing(pbs, replay):
    replay.add("qstat", ERRORS / "server.history-off.txt", when="-Bf")
    assert pbs.history_kept() == 0


@pytest.mark.parametrize(
    ("user", "rights", "is_certain"),
    [
        ("ann", "operators = bo@*", True),
        ("ann", "operators = bo@*,ann@*", None),
        ("ann", f"managers = ann@{socket.gethostname()}", None),
        ("ann", "managers = ann@elsewhere", False),
        (None, "operators = ann@*", False),
    ],
)
def test_from_whom_jobs_are_hidden(pbs, replay, monkeypatch, user, rights, is_certain):
    assert pbs.hidden_jobs("queue") is pbs.privacy_setting() is None
    server = (ERRORS / "server.restricted.txt").read_text().rstrip()
    replay.add("qstat", f"{server}\n    {rights}\n\n", when="-Bf")
    replay.add("qstat", when="-fw -t")
    monkeypatch.setattr(ProcessTools, "runs_as", lambda *_: user)
    pbs.forget()
    hidden = pbs.hidden_jobs("history")
    assert (hidden and hidden.is_certain) == is_certain
    assert pbs.privacy_setting() == "query_other_jobs = False"


def test_an_unknown_account_that_is_shown_several_users_sees_all(pbs, replay):
    replay.add("qstat", ERRORS / "server.restricted.txt", when="-Bf")
    assert pbs.hidden_jobs("queue") is None
