"""once, check, users and leaderboard, on stand-ins that print the Slurm lab's captures."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from hpc_collectors.http_client import Unreachable
from hpc_collectors.slurm import squeue
from hpc_exporter import __version__
from hpc_exporter.cli.check import fix_for
from hpc_exporter.cli.main import COMMANDS, make_parser
from tests.fixtures.ledger import format_2
from tests.support.scrape import Scrape
from tests.support.slurm import CAPTURES, printed, replay_lab, replay_table
from tests.support.terminal import Terminal

RUNNING = dict.fromkeys(squeue.FIELDS, "N/A") | {
    "JobID": 1,
    "JobArrayID": 1,
    "UserName": "bob",
    "Account": "physics",
    "Partition": "gpu",
    "State": "RUNNING",
    "tres-alloc": "cpu=4,gres/gpu=1",
    "TimeUsed": "56:56",
    "TimeLimit": "1-01:00:00",
}


@pytest.fixture
def lab(program, replay):
    program.configure(replay_lab(replay))


def set_queue(replay, *rows):
    (replay.folder / "queue").write_bytes(printed(squeue, RUNNING, *rows))
    replay_table(replay, "squeue", replay.folder / "queue")


def test_version_and_help(program):
    assert program.run("--version").stdout == f"hpc-exporter {__version__}\n"
    assert set(COMMANDS) <= set(program.run("--help").stdout.split())
    assert program.run().returncode == 2


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_the_common_options(capsys, command):
    with pytest.raises(SystemExit):
        make_parser([command]).parse_args([command, "--help"])
    text = capsys.readouterr().out
    assert all(flag in text for flag in ("--config.file", "--log.level", "--state-dir", "--demo"))


def test_a_wrong_config_exits_2_and_no_scheduler_exits_1(program):
    done = program.run("once", env={"PATH": "/nowhere"})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "--demo" in done.stderr
    program.configure(lisen=":1")
    done = program.run("once")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"{program.config_file}: top level: unknown key `lisen`" in done.stderr


def test_once_prints_what_succeeded_and_exits_1(program, replay, lab):
    replay.add("squeue", stderr="Unable to contact slurm controller\n", code=1)
    shown = program.once(code=1)
    assert shown.total("hpc_collector_up", collector="queue") == 0
    assert (shown.total("hpc_nodes"), shown.total("hpc_queue_jobs")) == (4, None)


def test_once_replaces_a_file_whole(program, lab, tmp_path):
    target = tmp_path / "out" / "hpc.prom"
    assert "cannot write" in program.run("once", "--output", target).stderr
    target.parent.mkdir()
    target.write_text("old")
    with target.open() as reader:
        assert program.run("once", "--output", target).returncode == 0
        assert reader.read() == "old"
    assert Scrape(target.read_text()).total("hpc_jobs") == 107
    assert os.listdir(target.parent) == ["hpc.prom"]


def test_check_names_what_fails_and_what_is_hidden(program, replay, lab):
    config = (CAPTURES / "scontrol-config.txt").read_text()
    replay.add("sacctmgr", config.replace("= none", "= jobs,usage"))
    replay.add("sacctmgr", stderr="Access/permission denied\n", code=1, when="show problem")
    replay.add("sdiag", stderr="no route\n", code=255)
    done = program.run("check", "--json")
    items = {item["name"]: item for item in json.loads(done.stdout)}
    assert done.returncode == 1
    assert (items["queue"]["status"], items["controller"]["status"]) == ("ok", "failed")
    assert "no route" in items["controller"]["detail"]
    assert "PrivateData in slurmdbd.conf" in items["settings"]["detail"]
    assert "AdminLevel=Operator" in items["settings"]["fix"]
    assert not program.state.exists()


@pytest.mark.parametrize(
    ("hidden", "dropped", "web", "status"),
    [
        ("jobs", ["user"], None, {"privacy": "warning"}),
        ("jobs", [], "basic_auth_users:", {"privacy": "warning"}),
        ("jobs", [], f"basic_auth_users: {{ann: $2y$04${'.' * 53}}}", {}),
        ("jobs", [], "basic_auth_users: {ann: secret}", {"web config": "failed"}),
        ("jobs", ["user", "account"], None, {}),
        ("none", [], None, {}),
    ],
)
def test_check_warns_of_a_port_that_shows_what_slurm_hides(
    program, replay, hidden, dropped, web, status
):
    program.configure(replay_lab(replay), drop_labels=dropped)
    config = (CAPTURES / "scontrol-config.txt").read_text()
    replay.add("scontrol", config.replace("= none", f"= {hidden}"), when="show config")
    (program.folder / "web.yml").write_text(web or "")
    done = program.run("check", "--json", *(["--web.config.file", "web.yml"] if web else []))
    items = [item for item in json.loads(done.stdout) if item["name"] in ("privacy", "web config")]
    assert {item["name"]: item["status"] for item in items} == status
    assert ("PrivateData in slurm.conf hides users" in done.stdout) == ("privacy" in status)


def test_check_tests_a_released_ledger_and_leaves_it_as_it_is(program, lab):
    def state():
        before = path.read_bytes()
        items = {item["name"]: item for item in json.loads(program.run("check", "--json").stdout)}
        assert path.read_bytes() == before
        return items["state"]["status"], items["state"]["detail"]

    program.state.mkdir(parents=True)
    path = shutil.copyfile(format_2.FILE, program.state / "ledger.sqlite")
    assert state() == ("ok", str(program.state))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE runs SET record = x'c1' WHERE seq = (SELECT min(seq) FROM runs)")
    status, detail = state()
    assert status == "failed" and "1 damaged run" in detail


def test_check_keeps_its_columns_on_a_terminal(program, replay, lab):
    replay.add("sdiag", stderr="word " * 30, code=1)
    with Terminal(program.argv("check"), program.environment(), columns=80, lines=60) as terminal:
        lines = terminal.finish()[1].splitlines()
    assert " " * 25 + " word" * 11 in lines
    assert any(line.startswith("           fix:           see whether") for line in lines)


@pytest.mark.parametrize(
    ("script", "timeout", "fix"),
    [
        ("exec sleep 60", "1s", "raise `timeout`"),
        ("exec cat /dev/zero", "1m", "docs/limits.md"),
        ("echo 'Socket timed out on send/recv' >&2; exit 1", "1m", "whether its server is up"),
    ],
)
def test_checks_advice_goes_by_the_kind_of_failure(program, replay, script, timeout, fix):
    program.configure(replay_lab(replay) | {"collectors": {"controller": {"timeout": timeout}}})
    replay.script("sdiag", script)
    items = {item["name"]: item for item in json.loads(program.run("check", "--json").stdout)}
    assert fix in items["controller"]["fix"]


@pytest.mark.parametrize(
    ("error_type", "fix"),
    [(None, "HTTPS_PROXY"), (Unreachable, "HTTPS_PROXY"), (KeyError, "report it")],
)
def test_check_does_not_blame_the_way_to_azure_for_a_bug(error_type, fix):
    assert fix in fix_for("prices", error_type)


def test_users_plain(program, replay, lab):
    waiting = {"State": "PENDING", "JobArrayID": "2_[1-2]", "TimeLimit": "1:00:00"}
    set_queue(replay, {}, waiting, {"UserName": "zed", "TimeLimit": "UNLIMITED"})
    assert program.run("users", "--plain", "--logger", "ERROR").stdout == (
        "User bob :: Total Time Reserved: 1 day, 2:03:04\n"
        "\tgpu - Running 1, Resources: 12, GPUs: 3, Karma: 0.4\n\n"
        "User zed :: Total Time Reserved: 0:00:00\n"
        "\tgpu - Running 1, Resources: 4, GPUs: 1, Karma: 0.0\n\n"
    )
    bob, zed = json.loads(program.run("users", "--json").stdout)
    assert (bob["reserved_seconds"], zed["reserved_seconds"]) == (93_784, None)


def test_the_users_table_tells_held_gpus_from_those_waited_for(program, replay, lab):
    set_queue(replay, {}, {"State": "PENDING", "JobArrayID": "2_[1-2]"}, {"UserName": "=zed"})
    _, _, bob, *rest = program.run("users", "--user", "bob,ann").stdout.splitlines()
    assert (bob.split()[3:8], rest) == (["gpu", "1", "2", "4", "1+2"], [""])
    assert program.run("leaderboard", "--csv", "--user", "=zed").stdout.splitlines()[1:] == [
        "lab,1,'=zed,1,0,0,1" + ",0" * 13
    ]


@pytest.mark.parametrize("command", ["users", "leaderboard"])
def test_a_large_clusters_table_is_short_and_narrow(program, replay, lab, command):
    set_queue(replay, *({"UserName": f"user{n}", "JobID": n, "JobArrayID": n} for n in range(30)))
    lines = program.run(command, "--queue", "gpu").stdout.splitlines()
    assert lines[-2].startswith("20 of 3")
    assert max(map(len, lines)) <= 80
    assert len(json.loads(program.run(command, "--json", "--top", "25").stdout)) == 25


@pytest.mark.parametrize("command", ["users", "leaderboard"])
def test_names_stay_text_in_tables(program, replay, lab, command):
    set_queue(replay, {"UserName": "[/b]\x1b[2Jé"})
    text = program.run(command, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert r"[/b]\x1b[2J\xe9" in text


def test_an_unknown_cluster_is_a_wrong_call(program, lab):
    done = program.run("leaderboard", "--cluster", "lap")
    assert done.returncode == 2
    assert "did you mean `lab`" in done.stderr


@pytest.mark.parametrize("command", ["users", "leaderboard", "check"])
def test_the_demo_covers_every_scheduler(program, command):
    done = program.run(command, "--demo", "--json")
    clusters = {row["cluster"] for row in json.loads(done.stdout)} - {None}
    assert (done.returncode, clusters) == (
        0,
        {"demo-slurm", "demo-pbs", "demo-oar", "demo-gridengine"},
    )
