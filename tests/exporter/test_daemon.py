"""The real daemon, on stand-ins that print the Slurm lab's captures."""

import signal
import subprocess
import sys

import pytest

from tests.support.program import eventually, is_running
from tests.support.slurm import CAPTURES, replay_lab, replay_table

JOBS = 107
QUEUE = CAPTURES / "squeue.txt"


@pytest.fixture
def lab(replay):
    return replay_lab(replay) | {"interval": "300ms", "stale_after": "1s"}


def queue_up(daemon):
    return daemon.scrape().total("hpc_collector_up", collector="queue")


def test_scrapes_start_no_process(program, replay, lab):
    program.configure(lab | {"interval": "1h"})
    daemon = program.serve()
    assert [daemon.scrape().total("hpc_jobs") for _ in range(5)] == [JOBS] * 5
    assert len(replay.calls("squeue")) == len(replay.calls("sinfo")) == 1


def test_a_hung_collector_delays_no_other_and_dies_with_the_daemon(program, replay, lab, tmp_path):
    replay.script("sinfo", f"trap '' TERM; sleep 600 & echo $$ $! >{tmp_path}/pids; wait")
    program.configure(lab)
    daemon = program.serve(ready=False)
    eventually(
        lambda: len(replay.calls("squeue")) >= 3 and daemon.scrape().total("hpc_jobs") == JOBS
    )
    assert len(replay.calls("sinfo")) == 1
    assert (daemon.get("/-/healthy")[0], daemon.get("/-/ready")[0]) == (200, 503)
    assert daemon.stop() == 0
    eventually(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())), seconds=5)
    assert "ERROR" not in daemon.log


FAULTS = {
    "timed out": lambda replay: replay.script("squeue", "trap '' TERM; sleep 600"),
    "exit code 1: down": lambda replay: replay.add("squeue", stderr="down\n", code=1),
    "no record ends": lambda replay: replay.script("squeue", "yes"),
    "cut off": lambda replay: replay_table(replay, "squeue", QUEUE, after="| head -c 1000"),
    "does not exist": lambda replay: (replay.folder / "squeue").unlink(),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_shows_at_once_is_logged_once_and_heals(program, replay, lab, fault):
    timer = {"timeout": "1s" if fault == "timed out" else "30s"}
    program.configure(lab | {"collectors": {"usage": False, "queue": timer}})
    daemon = program.serve()
    eventually(lambda: queue_up(daemon) == 1)
    FAULTS[fault](replay)
    eventually(lambda: daemon.scrape().total("hpc_collector_errors_total", collector="queue") >= 2)
    eventually(lambda: daemon.scrape().total("hpc_queue_jobs") is None)
    assert queue_up(daemon) == 0
    assert daemon.log.count(fault) == 1
    replay_table(replay, "squeue", QUEUE)
    eventually(lambda: daemon.scrape().total("hpc_jobs") == JOBS)
    assert "queue works again" in daemon.log


def test_the_last_good_data_is_served_until_it_is_stale(program, replay, lab):
    program.configure(lab | {"stale_after": "1h"})
    daemon = program.serve()
    replay.add("squeue", code=1)
    eventually(lambda: queue_up(daemon) == 0)
    assert daemon.scrape().total("hpc_jobs") == JOBS


def test_banners_warnings_and_a_lingering_grandchild_change_nothing(program, replay, lab):
    noise = "echo 'Welcome | to HPC'; echo 'squeue: warning: old config' >&2; sleep 600 &"
    replay_table(replay, "squeue", QUEUE, before=noise)
    program.configure(lab)
    shown = program.serve(env={"TZ": "CET-1CEST,M3.5.0,M10.5.0/3", "LC_ALL": "C"}).scrape()
    assert (shown.total("hpc_jobs"), shown.total("hpc_collector_skipped_records")) == (JOBS, 0)


def test_sighup_takes_a_good_config_and_keeps_the_old_one_for_a_bad(program, lab):
    program.configure(lab)
    daemon = program.serve()
    program.configure(lab, lab | {"name": "second"})
    daemon.process.send_signal(signal.SIGHUP)
    both = {"lab": JOBS, "second": JOBS}
    eventually(lambda: daemon.scrape().by("hpc_jobs", "cluster") == both)
    program.configure(lab | {"interval": 5})
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: "kept the old config" in daemon.log)
    eventually(lambda: daemon.scrape().total("hpc_exporter_config_last_reload_successful") == 0)
    eventually(lambda: daemon.scrape().by("hpc_jobs", "cluster") == both)


def test_reloads_let_a_slow_squeue_finish(program, replay, lab, tmp_path):
    gate = tmp_path / "gate"
    replay_table(replay, "squeue", QUEUE, before=f"until [ -e {gate} ]; do sleep 0.05; done")
    lab |= {"interval": "1h", "timeout": "5m"}
    program.configure(lab)
    daemon = program.serve(ready=False)
    eventually(lambda: replay.calls("squeue"))
    for reloads in range(3):
        program.configure(lab, max_job_series=reloads)
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda done=reloads: daemon.log.count("reloaded the config") > done)
    assert len(replay.calls("squeue")) == 1
    gate.touch()
    eventually(lambda: daemon.scrape().total("hpc_jobs") == JOBS)


@pytest.mark.parametrize("threads", [0, 2, 5])
def test_serve_exits_when_it_is_granted_no_more_threads(program, lab, threads):
    program.configure(lab)
    code = f"""
import sys, threading
from hpc_exporter.cli.main import main
start, left = threading.Thread.start, iter(range({threads}))
def limited(thread):
    if next(left, None) is None:
        raise RuntimeError("can't start new thread")
    start(thread)
threading.Thread.start = limited
sys.exit(main(sys.argv[1:]))
"""
    args = program.argv("serve", "--web.listen-address", "127.0.0.1:0")[1:]
    done = subprocess.run([sys.executable, "-c", code, *args], capture_output=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.endswith(b"hpc-exporter: cannot go on: can't start new thread\n")
