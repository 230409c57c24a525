"""files, validate, and the half of check-service that needs no systemd."""

import socket
from pathlib import Path

from tests.support.slurm import replay_lab

CHECKOUT = Path(__file__).parents[3]
INSIDE = ("check-service", "--in-place-of-serve")


def test_files_gives_a_unit_for_this_program_and_every_rule_and_dashboard(program):
    assert program.run("files", "out").returncode == 0
    out = program.folder / "out"
    assert f"ExecStart={program.path} serve " in (out / "systemd/hpc-exporter.service").read_text()
    for ours, theirs in (("deploy/prometheus", "prometheus"), ("grafana/dashboards",) * 2):
        wanted = {file.name: file.read_bytes() for file in (CHECKOUT / ours).glob("*.*")}
        assert {file.name: file.read_bytes() for file in (out / theirs).iterdir()} == wanted


def test_files_overwrites_nothing(program):
    (program.folder / "sudoers").write_text("mine")
    done = program.run("files", ".")
    assert (done.returncode, (program.folder / "sudoers").read_text()) == (2, "mine")
    assert "cannot write to sudoers" in program.run("files", "sudoers").stderr


def test_validate_takes_the_options_of_serve_and_judges_the_config(program):
    program.configure({"name": "a", "scheduler": "slurm"}, state_dir="/srv/ledger")
    done = program.run("validate", "--web.listen-address", ":1")
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    assert program.run("validate", "--print-state-dir").stdout == "/srv/ledger\n"
    program.configure({"name": "a", "scheduler": "slurm", "interval": "soon"})
    done = program.run("validate")
    assert done.returncode == 2
    assert "clusters[0].interval" in done.stderr


def test_a_wrong_web_config_fails_validate_and_the_service(program, replay):
    program.configure(replay_lab(replay))
    web = ("--web.config.file", "missing.yml")
    validated, checked = program.run("validate", *web), program.run(*INSIDE, "up", *web)
    assert (validated.returncode, checked.returncode) == (2, 1)
    assert "failed web config missing.yml: No such file" in " ".join(checked.stdout.split())


def test_a_taken_port_fails_only_a_service_that_is_down(program, replay):
    program.configure(replay_lab(replay))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = ("--web.listen-address", f"127.0.0.1:{taken.getsockname()[1]}")
        down, up = (program.run(*INSIDE, state, *listen) for state in ("down", "up"))
    assert (down.returncode, up.returncode) == (1, 0)
    assert "Address already in use" in down.stdout


def test_without_a_scheduler_the_environment_file_is_named(program):
    done = program.run(*INSIDE, "down", env={"PATH": "/nowhere"})
    assert done.returncode == 1
    assert "set PATH in /etc/hpc-exporter/environment" in done.stdout
