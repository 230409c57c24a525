import pytest

from hpc_collectors.errors import CollectionError, NotApplicable, TooMuch, UnknownJob
from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.process import ProcessTools
from tests.support.replay import FIXTURES

PBS = FIXTURES / "pbs"
ENDED, ERRORS = PBS / "ended", PBS / "errors"
SIX = 1798178400  # date -ud "2026-12-25 06:00" +%s
SEVEN = SIX + 3600
TORQUE_JOBS = "".join(
    f"Job Id: {number}.srv\n    Job_Name = x\n    Job_Owner = ann@h\n    job_state = {state}\n"
    "    queue = batch\n    mtime = Fri Dec 25 06:30:00 2026\n\n"
    for number, state in ((1, "C"), (2, "Q"))
)


def states(jobs):
    return {job.id.removesuffix(".pbs01"): job.state for job in jobs}


def server_down(replay):
    for tool, when in (("qstat", "-f"), ("qstat", "-Bf"), ("qselect", ""), ("pbsnodes", "")):
        replay.add(tool, stderr=ERRORS / "server-down.stderr", code=255, when=when)


def test_queue_is_one_listing(pbs, replay):
    listing = pbs.queue()
    assert (len(listing.records), listing.queues) == (22, {"workq", "normal", "gpu", "stopped"})
    pbs.queue()
    assert replay.calls("qstat") == ["--version", "-Qf", "-fw -t", "-Qf", "-fw -t"]


def test_tools_run_in_utc(pbs, replay, monkeypatch):
    monkeypatch.setenv("TZ", "Australia/Sydney")
    replay.script("qstat", f'[ "$TZ" = UTC ] && cat {ENDED}/finished.txt', when="-x")
    assert pbs.job("1")[0].started == SIX + 43 * 60 + 1


def test_dead_server_is_not_an_empty_cluster(pbs, replay):
    server_down(replay)
    for ask in (pbs.info, pbs.queue, pbs.nodes, lambda: pbs.history(0, 1), lambda: pbs.job("5")):
        with pytest.raises(CollectionError, match="cannot connect to server pbs01") as caught:
            ask()
        assert not isinstance(caught.value, UnknownJob)


def test_frozen_server(pbs, replay, tmp_path, monkeypatch):
    replay.script("qstat", "sleep 30", when="f")
    (tmp_path / "pbs.conf").write_text("PBS_EXEC=/opt/pbs\nPBS_SERVER=head.example.org\n")
    monkeypatch.setenv("PBS_CONF_FILE", str(tmp_path / "pbs.conf"))
    frozen = Pbs(replay.tools(timeout=0.5))
    with pytest.raises(TooMuch, match="timed out"):
        frozen.queue()
    assert frozen.detect() == "head"


def test_qstat_without_wide_output(pbs, replay):
    replay.add("qstat", stderr=ERRORS / "bad-option.stderr", code=2, when="-fw")
    replay.add("qstat", PBS / "mixed" / "qstat-f-t.txt", when="-f -t")
    assert len(pbs.queue().records) == len(pbs.queue().records) == 22
    assert replay.calls("qstat").count("-fw -t") == 1


def test_nodes(pbs, replay):
    assert len(pbs.nodes().records) == 3
    replay.add("pbsnodes", stderr=ERRORS / "no-nodes.stderr", code=1)
    assert pbs.nodes().records == []


def test_name_with_the_server_up_and_down(pbs, replay):
    assert (pbs.detect(), pbs.info().name, pbs.info().version) == ("pbs01", "pbs01", "23.06.06")
    server_down(replay)
    assert pbs.detect() == "pbs01"


@pytest.mark.parametrize(
    ("stdout", "code"),
    [
        ('SGE 8.1.9\nusage: qstat [options]\nerror: unknown option "--version"\n', 1),
        ("Unknown option: version\nUsage:\n    qstat [-f] [-a|-i|-r] [-n [-1]]\n", 2),
        ("slurm 23.02.7\n", 0),
    ],
    ids=["grid engine", "slurm's wrapper", "another wrapper"],
)
def test_another_qstat_is_not_pbs(replay, stdout, code):
    replay.add("qstat", stdout, code=code)
    assert Pbs(replay.tools()).detect() is None
    assert replay.calls("qstat") == ["--version"]


def test_no_qstat(tmp_path):
    assert Pbs(ProcessTools(5, commands={"qstat": str(tmp_path / "none")})).detect() is None


@pytest.mark.parametrize(
    ("file", "word"),
    [("server.restricted.txt", "query_other_jobs"), ("server.history-off.txt", "job_history")],
)
def test_advice(pbs, replay, file, word):
    assert pbs.advice() == []
    replay.add("qstat", ERRORS / file, when="-Bf")
    (advice,) = pbs.advice()
    assert word in advice.cure


def test_history(pbs, replay):
    replay.add("qstat", ENDED / "qstat.txt", when="-fw -x -E")
    jobs = {job.id.removesuffix(".pbs01"): job for job in pbs.history(SIX, SEVEN).records}
    assert states(jobs.values()) == {
        **dict.fromkeys(["1", "5[1]", "5[2]", "10[1]"], "completed"),
        **dict.fromkeys(["2", "10[2]"], "failed"),
        "4": "timeout",
        **dict.fromkeys(["3", "8", "9", "6[1]", "6[2]", "6[3]", "6[4]"], "cancelled"),
        **dict.fromkeys(["7[1]", "7[2]", "7[3]"], "cancelled"),
    }
    assert (jobs["1"].ended, jobs["1"].elapsed, jobs["1"].cpu_used) == (1798180987, 5, 5)
    never_ran = jobs["6[2]"]
    assert (never_ran.started, never_ran.account) == (None, "_pbs_project_default")
    assert (jobs["8"].started, jobs["8"].lost_runs) == (None, 1)  # requeued, and then deleted
    assert replay.calls("qselect") == ["-x -T -s FX -tm.ge.202612250600.00 -tc.le.202612250700.00"]


def test_history_fetches_an_ended_job_once(pbs, replay):
    replay.add("qstat", ENDED / "qstat.txt", when="-fw -x -E")
    first = pbs.history(SIX, SEVEN).records
    replay.add("qstat", when="-fw -x -E")
    assert pbs.history(SIX, SEVEN).records == first
    # This subjob was deleted from an array that is still alive.
    assert replay.calls("qstat")[-1] == "-fw -x -E 5[5].pbs01 5[].pbs01"
    assert states(pbs.history(1798180987, 1798180987).records).keys() == {"1", "4", "5[1]"}


def test_history_of_very_many_jobs_some_purged_meanwhile(pbs, replay):
    ids = [f"{number}[1].pbs01.{'domain.' * 10}org" for number in range(3000)]
    replay.add("qselect", "Welcome\n" + "\n".join(ids) + "\n")
    replay.add("qstat", stderr=ERRORS / "unknown-job.stderr", code=153, when="-fw -x")
    replay.add("qstat", ENDED / "finished.txt", when=" 2999[1]")
    assert len(pbs.history(SIX, SEVEN).records) == 1
    calls = replay.calls("qstat")
    assert [word for call in calls for word in call.split() if "[1]" in word] == ids
    assert max(len(call) + 2 * call.count(" ") for call in calls) < 128 << 10  # quoted for ssh


def test_history_off(pbs, replay):
    replay.add("qselect", stderr=ERRORS / "history-off.qselect.stderr")
    with pytest.raises(NotApplicable, match="job_history_enable = True"):
        pbs.history(SIX, SEVEN)


def test_finished_job_by_its_short_id(pbs, replay):
    replay.add("qstat", ENDED / "finished.txt", when="-fw -x 1")
    assert states(pbs.job("1")) == {"1": "completed"}


@pytest.mark.parametrize("given", ["5", "5[]", "5.pbs01"])
def test_array(pbs, replay, given):
    replay.add("qstat", stderr=ERRORS / "unknown-job.stderr", code=153, when="-fw -x 5")
    replay.add("qstat", ENDED / "array.txt", when="-fw -x -t 5[]")
    found = list(states(pbs.job(given)).values())
    assert found == ["completed", "completed", "running", "pending", "unknown"]


def test_subjob(pbs, replay):
    replay.add("qstat", ENDED / "subjob.txt", when="-fw -x -E 5[4] 5[]")
    (job,) = pbs.job("5[4]")
    assert (job.id, job.state, job.account) == ("5[4].pbs01", "pending", "_pbs_project_default")


def test_held_job_with_history_off(pbs, replay):
    held = (PBS / "odd" / "forged.txt").read_bytes().partition(b"Job Id: 12")[0]
    replay.add("qstat", stderr=ERRORS / "history-off.qstat.stderr", when="-x")
    replay.add("qstat", held, when="-fw 11")
    assert [(job.state, job.reason) for job in pbs.job("11")] == [("held", "JobHeldUser")]


@pytest.mark.parametrize(
    ("stderr", "code"),
    [(ERRORS / "unknown-job.stderr", 153), (ERRORS / "bad-server.stderr", 1), (b"", 0)],
    ids=["unknown", "unknown server", "hidden"],
)
def test_unknown_job(pbs, replay, stderr, code):
    replay.add("qstat", stderr=stderr, code=code, when="-fw")
    with pytest.raises(UnknownJob, match="9999"):
        pbs.job("9999")


@pytest.mark.parametrize("given", ["", "-Q", "workq", "@srv", "1,2", "1 2", "1\n", "١"])
def test_what_is_no_id_never_reaches_qstat(pbs, replay, given):
    with pytest.raises(UnknownJob, match="not a PBS job id"):
        pbs.job(given)
    assert replay.calls("qstat") == []


def test_torque(replay):
    replay.add("qstat", stderr="Version: 6.1.3\nCommit: abc\n", when="--version")
    replay.add("qstat", "Server: srv.example.org\n    server_state = Active\n\n", when="-Bf")
    replay.add("qstat", "Queue: batch\n    queue_type = Execution\n\n", when="-Qf")
    replay.add("qstat", TORQUE_JOBS, when="-f -1 -t")
    replay.add("pbsnodes", "n1\n     state = free\n     np = 8\n\n")
    torque = Pbs(replay.tools())
    assert (torque.detect(), torque.info().version) == ("srv", "6.1.3")
    assert states(torque.queue().records) == {"2.srv": "pending"}
    assert states(torque.history(SIX, SEVEN).records) == {"1.srv": "cancelled"}
    assert torque.nodes().records[0].queues == ("batch",)
    assert replay.calls("pbsnodes") == ["-a"]
    assert len(torque.advice()) == 2

    replay.add("qstat", when="-f -1 -t")
    with pytest.raises(NotApplicable, match="keep_completed"):
        torque.history(SIX, SEVEN)
    replay.add("qstat", "Queue: batch\n    keep_completed = 300\n\n", when="-Qf")
    assert torque.history(SIX, SEVEN).records == []
