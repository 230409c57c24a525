"""The install script, the unit and the sudoers file, on real Slurm and OAR.

These labs run outside systemd, so the unit's command is run as systemd would run it.
The folder systemd/ has the tests under systemd itself.
"""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.program import eventually
from tests.system.service import DEPLOY, USER, Service

SLURM = {"name": "lab", "scheduler": "slurm", "interval": "1s"}
THROUGH_SUDO = SLURM | {"commands": {"sstat": ["sudo", "-n", "/usr/bin/sstat"]}}
OAR = {"name": "oar", "scheduler": "oar", "interval": "2s"}
HOLD_50_MIB = 'import time; held = b"x" * (50 << 20); time.sleep(600)'
# systemd.exec(5): the first, those that imply it, and two that leave setuid root powerless.
BREAK_SETUID = """NoNewPrivileges DynamicUser LockPersonality MemoryDenyWriteExecute PrivateDevices
    ProtectClock ProtectHostname ProtectKernelLogs ProtectKernelModules ProtectKernelTunables
    RestrictAddressFamilies RestrictNamespaces RestrictRealtime RestrictSUIDSGID SystemCallLog
    SystemCallArchitectures SystemCallFilter CapabilityBoundingSet PrivateUsers"""


@pytest.fixture(scope="module")
def first_install(open_folder):
    service = Service(open_folder())
    try:
        service.script()
        yield service, service.config_file.read_text()
    finally:
        service.script("purge")


@pytest.fixture
def service(first_install):
    service, *_ = first_install
    yield service
    service.drop_in.unlink(missing_ok=True)


@contextmanager
def sudoers(service, lab):
    """deploy/sudoers with its env_file line on, at a site that lets sudo keep SLURM_CONF."""
    environment = service.root / "etc/hpc-exporter/sstat-environment"
    environment.write_text(f"SLURM_CONF={lab.conf}\n")
    ours = (DEPLOY / "sudoers").read_text().replace("#Defaults", "Defaults")
    file = Path("/etc/sudoers.d/hpc-exporter-test")
    try:
        file.touch(0o440)
        file.write_text(
            ours.replace("env_file=", f"env_file={service.root}")
            + f"Defaults:{USER} env_keep += SLURM_CONF\n"  # the site's file may be read last
        )
        yield
    finally:
        file.unlink()


def run(*argv):
    return subprocess.run(argv, cwd="/", capture_output=True, text=True)


def test_a_first_install_has_the_example_config_and_belongs_to_root(first_install):
    service, config = first_install
    assert config == (DEPLOY / "config.example.yml").read_text()
    assert (service.state.owner(), service.state.stat().st_mode & 0o777) == (USER, 0o750)
    assert [path for path in service.program.rglob("*") if path.lstat().st_uid] == []
    as_anyone = ("runuser", "-u", "nobody", "--")
    assert run(*as_anyone, service.command, "--version").returncode == 0
    assert run(*as_anyone, "test", "-r", service.config_file).returncode == 1


def test_systemd_accepts_the_unit_and_rates_the_drop_in_tighter(service):
    def protections():
        # Drop-ins are looked for beside the unit.
        folder = service.drop_in.parents[1]
        folder.mkdir(parents=True, exist_ok=True)
        unit = shutil.copy(service.unit_file, folder)
        verified = run("systemd-analyze", "verify", "--recursive-errors=no", unit)
        assert (verified.returncode, verified.stderr) == (0, "")
        rated = run("systemd-analyze", "security", "--offline=true", "--json=short", unit)
        Path(unit).unlink()
        return {item["name"] for item in json.loads(rated.stdout) if item["set"]}

    assert not service.unit.keys() & set(BREAK_SETUID.split())
    default = protections()
    service.tighten()
    assert {"ProtectSystem=", "PrivateTmp="} <= default
    assert {"NoNewPrivileges=", "PrivateDevices="} <= protections() - default


def test_check_takes_the_user_from_a_drop_in_and_reads_quoted_variables(service, slurm_lab):
    service.configure(SLURM, env={"SLURM_CONF": f'"{slurm_lab.conf}"'})
    service.drop_in.parent.mkdir(parents=True, exist_ok=True)
    service.drop_in.write_text("[Service]\nUser=root\n")  # the lab's SlurmUser
    assert re.search(r"ok +usage", service.script("check"))


def test_oar_works_under_the_default_unit_and_not_under_the_drop_in(service, oar_lab):
    service.configure(OAR)
    query = "SELECT job_user, count(*) FROM jobs WHERE state = 'Running' GROUP BY 1"
    with service.running() as daemon:
        eventually(
            lambda: (
                daemon.scrape().by("hpc_jobs", "user", state="running") == dict(oar_lab.sql(query))
            )
        )
        assert daemon.scrape().total("hpc_jobs") > 10
        eventually(lambda: daemon.scrape().total("hpc_nodes_cpus") == 48)
    service.tighten()
    with service.running() as daemon:
        eventually(lambda: daemon.scrape().total("hpc_collector_up", collector="queue") == 0)


def test_sudoers_lets_the_service_measure_jobs_unless_the_drop_in_is_there(service, slurm_lab):
    def usage_report():
        (line,) = (line for line in service.script("check").splitlines() if " usage " in line)
        return " ".join(line.split())

    def is_measured(daemon):
        used = daemon.scrape().total("hpc_running_memory_used_bytes", queue="spare", user="bob")
        return used is not None and used > 50 << 20

    service.configure(SLURM, env=slurm_lab.env)
    assert re.match("off usage .*install deploy/sudoers", usage_report())
    service.configure(THROUGH_SUDO, env=slurm_lab.env)
    job = slurm_lab.submit(f"/usr/bin/python3 -c '{HOLD_50_MIB}'", user="bob")
    try:
        with sudoers(service, slurm_lab):
            with service.running() as daemon:
                eventually(lambda: is_measured(daemon))
            service.tighten()
            assert usage_report().startswith(
                "off usage sudo cannot run sstat under NoNewPrivileges"
            )
    finally:
        slurm_lab.run("scancel", job)


def test_sudoers_grants_sstat_alone_and_never_the_services_slurm_conf(service, slurm_lab):
    assert run("visudo", "-cf", DEPLOY / "sudoers").returncode == 0
    other = service.root / "run/other.conf"
    other.write_text("NotASetting=1\n")
    chosen = f"SLURM_CONF={other}"
    sudo = ["runuser", "-u", USER, "--", "env", chosen, "sudo", "-n"]
    job = slurm_lab.run("squeue", "-ah", "-tR", "-o%A").split()[0]
    sstat = ["/usr/bin/sstat", "-anP", "-oJobID", "-j", job]
    assert "NotASetting" in run("env", chosen, *sstat).stderr
    with sudoers(service, slurm_lab):
        assert ".batch" in run(*sudo, *sstat).stdout
        assert "not allowed to set" in run(*sudo, chosen, *sstat).stderr
        assert "not allowed to preserve" in run(*sudo, "-E", *sstat).stderr
        assert "password is required" in run(*sudo, "/usr/bin/true").stderr


def test_a_python_that_the_user_cannot_run_is_refused(service, tmp_path):
    tmp_path.chmod(0o700)
    python = shutil.copy("/usr/bin/python3", tmp_path)
    before = set(service.program.iterdir())
    assert f"{USER} cannot run {python}" in service.script("--python", python, code=1)
    assert "found no Python 3.10" in service.script("--python", "/bin/false", code=1)
    assert set(service.program.iterdir()) == before


def test_an_upgrade_that_cannot_read_the_config_changes_nothing(service):
    service.configure(SLURM | {"intervall": "1s"})
    before = service.command.resolve(), set(service.program.iterdir())
    assert "intervall" in service.script(code=1)
    assert (service.command.resolve(), set(service.program.iterdir())) == before
