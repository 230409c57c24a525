import io
import json
import time
from pathlib import Path

import pytest
import yaml
from rich.console import Console

from hpc_collectors.errors import CollectionError, UnknownJob
from hpc_collectors.policies import Explanation
from hpc_exporter.config import load
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.reports.watch import Query
from hpc_exporter.reports.watch.bars import as_bars
from hpc_exporter.reports.watch.display import as_json, as_line
from hpc_exporter.reports.watch.watcher import Watcher
from hpc_exporter.view.view import View
from tests.support import nqstat
from tests.support.jobs import GIB, HOUR, running, snapshot_of
from tests.support.program import Program
from tests.support.terminal import Terminal

QUEUED = "71 Q ann x11 sea 100:00:00 32GB 16"
RUNNING = "71 R ann x11 sea 25 50:00:00 100:00:00 9GB 8GB 32GB 16"
MEASURED = {"cpu_used": 8 * HOUR, "memory_used": 8 * GIB}


class Answers:
    """A scheduler that gives these answers in turn."""

    tools, collectors = None, ()

    def __init__(self, answers):
        self._answers = iter(answers)
        self.explained = []

    def runs_of(self, job_id):
        if isinstance(answer := next(self._answers), Exception):
            raise answer
        return answer

    def explain(self, job):
        self.explained.append(job.reason)
        if job.reason == "Licenses":
            raise CollectionError("scontrol failed")
        return Explanation(cause=f"Look {len(self.explained)}.", remedies=("Ask for less.",))


def watching(scheduler):
    view = View(snapshot_of(scheduler="slurm"), Ledger(Path("/nowhere")), scheduler)
    return Watcher([view], Query(job_id="1"))


def after(*answers):
    watcher = watching(Answers(answers))
    for _ in answers:
        watcher.poll()
    return watcher.latest


def drawn(view, width=100, encoding="utf-8"):
    console = Console(file=io.TextIOWrapper(io.BytesIO(), encoding), width=width)
    with console.capture() as capture:
        console.print(as_bars(view, console))
    return capture.get()


@pytest.fixture
def watch(tmp_path, capsys):
    def command(clusters, *argv):
        config = {"clusters": clusters}
        return nqstat.run(tmp_path, capsys, config, "watch", "--interval", "0.01", *argv)

    return command


def in_turn(replay, *tables, when=""):
    """None is an outage."""
    cases = (
        f"{turn}) " + ("echo down >&2; exit 1" if rows is None else f"printf %s '{rows}'") + ";;"
        for turn, rows in enumerate(tables, 1)
    )
    counter = replay.folder / f"turns{when}"
    script = f"echo >>{counter}; case $(wc -l <{counter}) in {' '.join(cases)} esac"
    replay.script("nqstat", script, when=when)


def test_piped_it_prints_a_line_per_poll(watch, replay):
    queued, started, empty = nqstat.table(QUEUED), nqstat.table(RUNNING), nqstat.table()
    in_turn(replay, None, queued, started, None, empty)
    code, out, _ = watch([nqstat.cluster(replay)], "71")
    unseen, waiting, live, outage, summary = out.splitlines()
    figures = (
        "CPU 25% (4.0 of 16 CPUs busy on average) | Memory 25% (peak 8 GiB of 32 GiB)"
        " | Time 50% (2d 02:00:00 of 4d 04:00:00)"
    )
    assert code == 0 and "not seen yet | No answer" in unseen
    assert "pending" in waiting and "Asks for 16 CPUs, 32 GiB, 4d 04:00:00." in waiting
    assert live.endswith(f"Job 71 (sea) of ann in normal on alpha: running | {figures}")
    assert figures in outage and " s old" in outage and outage.endswith("down")
    assert "ended; the scheduler no longer lists it" in summary and figures in summary
    assert summary.endswith("Service units: 800.00, of which 600.00 wasted.")


def test_it_finds_the_cluster_and_then_asks_no_other(watch, replay):
    replay.add("nqstat", nqstat.table(), when="alpha")
    in_turn(replay, nqstat.table(RUNNING), nqstat.table(), when="beta")
    code, out, _ = watch([nqstat.cluster(replay), nqstat.cluster(replay, "beta")], "71", "--json")
    polls = [json.loads(line) for line in out.splitlines()]
    assert code == 0 and [(p["cluster"], p["ended"], p["cpu_efficiency"]) for p in polls] == [
        ("beta", False, 0.25),
        ("beta", True, 0.25),
    ]
    assert sorted(replay.calls("nqstat")) == ["-P alpha", "-P beta", "-P beta"]


def test_what_it_cannot_watch_ends_at_once(watch, replay):
    replay.add("nqstat", nqstat.table(RUNNING))
    replay.add("nqstat", stderr="down", code=1, when="dead")
    alpha, beta, dead = (nqstat.cluster(replay, name) for name in ("alpha", "beta", "dead"))
    for clusters, job_id, expected, problem in (
        ([alpha], "99", 1, "no job 99"),
        ([alpha, dead], "99", 1, "to wait for a cluster that is down"),
        ([alpha, beta], "71", 2, "alpha and beta each have a job 71; add --cluster"),
        ([alpha | {"commands": {"nqstat": "/missing"}}], "71", 1, "/missing does not exist"),
    ):
        code, out, err = watch(clusters, job_id)
        assert (code, out) == (expected, "") and problem in err


@pytest.mark.parametrize("interval", ["0", "nan", "soon", ""])
def test_bad_interval(watch, capsys, interval):
    with pytest.raises(SystemExit, match="2"):
        watch([], "1", "--interval", interval)
    assert "expected a time above zero" in capsys.readouterr().err


def test_sudo_in_the_sites_config_is_left_to_the_daemon(replay, tmp_path, monkeypatch, capsys):
    in_turn(replay, nqstat.table(RUNNING), nqstat.table())
    replay.add("sudo", code=1)
    wrapped = {"nqstat": [replay.commands["sudo"], "-n", replay.commands["nqstat"]]}
    config = {"clusters": [nqstat.cluster(replay) | {"commands": wrapped}]}
    monkeypatch.setattr(load, "DEFAULT_FILE", tmp_path / "site.yml")
    load.DEFAULT_FILE.write_text(yaml.safe_dump(config))
    code, out, _ = nqstat.run(tmp_path, capsys, None, "watch", "71", "--interval", "0.01")
    assert code == 0 and "CPU 25%" in out and not replay.calls("sudo")


def test_ctrl_c_is_clean_while_the_scheduler_hangs(replay, tmp_path):
    asked = tmp_path / "asked"
    script = f"[ -e {asked} ] && exec sleep 600; touch {asked}; echo '{nqstat.table(RUNNING)}'"
    replay.script("nqstat", script)
    program = Program(tmp_path)
    program.configure(nqstat.cluster(replay, timeout="10m"))
    argv = program.argv("watch", "71", "--interval", "0.1")
    with Terminal(argv, program.environment(), columns=80) as terminal:
        terminal.wait_for("Updated 1 s ago")
        terminal.child.sendintr()
        code, screen = terminal.finish()
    assert code == 130 and not terminal.screen.cursor.hidden
    assert "Traceback" not in screen and "█" * 6 + "░" * 18 + " 25%" in screen


@pytest.mark.parametrize(
    ("fields", "shown", "absent"),
    [
        ({}, "reports no CPU or memory use", "CPU 0%"),
        ({"time_limit": None}, "Time 02:00:00, no limit", "%"),
        ({"memory": None, "memory_used": GIB}, "Memory peak 1 GiB, none requested", "CPU"),
        ({"cpu_used": 64 * HOUR}, "CPU 200%", "Memory"),
        ({"state": "held", "reason_text": "by\x1b[2J"}, r"held, because: by\x1b[2J", "Time"),
        ({"state": "pending", "reason": "None"}, "no reason yet", "None"),
        ({"state": "timeout", "ended": 9000}, "ended: timeout", "wasted"),
        ({"state": "cancelled", "ended": 9, "started": None, "elapsed": 0}, "never started", "CPU"),
        ({"name": "[/x]:smile:\n"}, r"([/x]:smile:\n)", "\x1b"),
    ],
)
def test_odd_jobs(fields, shown, absent):
    view = after([running(**fields)])
    assert shown in as_line(view) and absent not in as_line(view)
    assert shown.split()[-1] in drawn(view) and "\x1b[2J" not in drawn(view)


def test_bars_fit_the_terminal():
    view = after([running(cpu_used=64 * HOUR, memory_used=8 * GIB)])
    assert "█" * 40 + " 200%" in drawn(view)
    assert "#" * 10 + "-" * 30 in drawn(view, encoding="ascii")
    assert max(map(len, drawn(view, width=40).splitlines())) <= 40


def test_an_array_is_weighed_by_size_and_ends_with_its_last_task():
    done = running("1_1", state="failed", ended=9000, elapsed=6 * HOUR, cpu_used=96 * HOUR)
    waiting = running("1_[4-9]", state="pending", count=6, elapsed=0)
    tasks = [done, running("1_2", cpu_used=0), running("1_3", elapsed=3 * HOUR), waiting]
    poll = json.loads(as_json(after(tasks)))
    assert (poll["state"], poll["ended"], poll["cpu_efficiency"]) == ("running", False, 0.75)
    assert poll["tasks"] == {"failed": 1, "running": 2, "pending": 6}
    assert poll["elapsed_seconds"] == 3 * HOUR
    assert not after([done, waiting]).ended
    last = running("1_2", state="completed", ended=9000)
    assert "ended (1 completed, 1 failed)" in as_line(after([done, last]))


def test_last_known_use_is_kept_for_the_same_run_only():
    first = [running(**MEASURED)]
    line = as_line(after(first, [running(state="suspended", elapsed=3 * HOUR)]))
    assert "CPU 25%" in line and "last measured 02:00:00 into the run" in line
    assert "CPU 25%" not in as_line(after(first, [running(started=8000)]))


def test_an_outage_shows_the_age_of_the_figures_until_it_is_over():
    job, down = [running(**MEASURED)], CollectionError("squeue failed")
    view = after(job, down)._replace(received=time.monotonic() - 2 * HOUR)
    assert not view.ended and "these figures are 2 h old" in drawn(view)
    assert "No answer" not in drawn(after(job, down, job))
    assert after(job, down, UnknownJob()).ended


def test_a_runaway_job_ends_the_watch_unless_its_end_may_only_be_late():
    lost = [running(state="unknown", runaway=True)]
    assert after(lost).ended
    assert "runaway" in as_line(after(lost))
    assert not after([running()], lost).ended
    assert json.loads(as_json(after([running()], lost, lost)))["runaway"]


def test_cpu_use_is_shown_of_the_cpus_that_were_asked_for():
    job = running(cpus=2, usable_cpus=1, cpu_used=1.8 * HOUR)
    assert "CPU 90% (0.9 of 1 CPU busy" in as_line(after([job]))


def test_it_looks_into_a_wait_at_the_start_and_when_the_reason_changes():
    reasons = ("Priority", "Priority", "Resources", "Resources", "Licenses", "Licenses")
    polls = [[running(state="pending", reason=reason, started=None)] for reason in reasons]
    scheduler = Answers([*polls, [running()]])
    watcher, views = watching(scheduler), []
    for _ in range(7):
        watcher.poll()
        views.append(watcher.latest)
    assert scheduler.explained == ["Priority", "Resources", "Licenses"]
    causes = [(json.loads(as_json(view))["explanation"] or {}).get("cause") for view in views]
    own_words = "The scheduler says: Licenses"
    assert causes == ["Look 1.", "Look 1.", "Look 2.", "Look 2.", own_words, own_words, None]
    assert ["Ask for less." in as_line(view) for view in views[:4]] == [True, False, True, False]
    assert "Look 1.\n\nWhat its owner can do:\n  - Ask for less." in drawn(views[1])
    assert "because: Licenses" in as_line(views[4])


def test_it_ends_with_what_to_ask_for_next_time():
    sizes = {"cpus": 16, "nodes": 1, "memory": 32 * GIB, "time_limit": 10 * HOUR}
    used = {"cpu_used": 2 * HOUR, "memory_used": 8 * GIB}
    assert "Next time" not in as_line(after([running(**sizes, **used)]))
    view = after([running(state="completed", ended=9000, **sizes, **used)])
    # One CPU was busy; a quarter is added to 8 GiB and to two hours.
    assert "ask for 1 CPU, 10 GiB of memory and a time limit of 02:30:00." in as_line(view)
    suggestion = json.loads(as_json(view))["suggestion"]
    assert (suggestion["cpus"], suggestion["memory_bytes"]) == (1, 10 * GIB)
    assert suggestion["edit"]["add"] in as_line(view)


def test_a_heterogeneous_job_gets_no_one_request_for_its_parts():
    ended = {"state": "completed", "ended": 9000, "nodes": 1, **MEASURED}
    assert after([running(**ended)]).suggestion
    assert after([running("1+0", **ended), running("1+1", **ended)]).suggestion is None


def test_gpu_bars_show_the_sample_at_once_and_a_mean_once_polls_cover_the_run(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    held = {"gpus": (("a100", 2),), "started": 1000, "gpu_memory_used": 3 * GIB, **MEASURED}
    polls = [
        [running(elapsed=60 * n, gpu_busy=busy, gpu_is_idle=not busy, **held)]
        for n, busy in enumerate((0.9, 0.0, 0.3), 1)
    ]
    polls.append([running(state="completed", elapsed=200, ended=1200, **held)])
    watcher, lines = watching(Answers(polls)), []
    for now[0] in (1060, 1120, 1180, 1240):
        watcher.poll()
        lines.append(as_line(watcher.latest))
    assert "GPU now 90% (1.8 of 2 GPUs busy just now) | GPU mem peak 3 GiB" in lines[0]
    mean = "GPU 40% (0.8 of 2 GPUs busy on average)"
    assert [mean in line for line in lines] == [False, False, True, True]
    assert "GPU now" not in lines[3] and "█" * 16 + "░" * 24 + " " in drawn(watcher.latest)
    assert "How busy its GPUs are is unknown." in as_line(after([running(**held)]))
