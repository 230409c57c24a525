"""Tests against real servers. They need root, and change the machine: use a throw-away one."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from tests.support.program import Program
from tests.system.locks import machine_lock
from tests.system.oar_lab import oar_lab  # noqa: F401
from tests.system.prometheus import Prometheus, victoria_metrics  # noqa: F401
from tests.system.slurm_lab import RELEASES, SlurmLab

CHECKOUT = Path(__file__).parents[2]
# Fixtures of which a machine can have only one, each with the xdist group of the tests that use it.
ONE_PER_MACHINE = {
    "oar_lab": "oar",
    "first_install": "oar",  # the installed service, one of whose tests needs OAR
    "systemd_lab": "systemd",
    "gridengine_lab": "gridengine",
}
# These start first, so that the run does not end with one worker still busy with one of them.
LONG_GROUPS = ("systemd", "oar", "test_ledger-22.05")


@pytest.hookimpl(wrapper=True)  # xdist reads the marks, and pytest sorts, in this same hook
def pytest_collection_modifyitems(items):
    """Puts the tests that one worker must run into one group: by default, those of a file.

    Each worker has Slurm labs of its own, so a file's tests on each release are a group apart.
    """
    for item in items:
        if Path(__file__).parent in item.path.parents and not item.get_closest_marker(
            "xdist_group"
        ):
            item.add_marker(pytest.mark.xdist_group(_group(item)))
    yield
    items.sort(key=_turn)


def _turn(item):
    group = _group(item)
    return LONG_GROUPS.index(group) if group in LONG_GROUPS else len(LONG_GROUPS)


def _group(item):
    for fixture, group in ONE_PER_MACHINE.items():
        if fixture in item.fixturenames:
            return group
    release = item.callspec.params.get("slurm_release") if hasattr(item, "callspec") else None
    return f"{item.path.stem}-{release}" if release else item.path.stem


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef, request):
    """Makes a fixture of ONE_PER_MACHINE wait until no other test run has it."""
    if fixturedef.argname in ONE_PER_MACHINE:
        held = ExitStack()
        request.addfinalizer(held.close)
        held.enter_context(machine_lock(f"fixture-{fixturedef.argname}"))
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped under CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def root():
    if os.geteuid():
        pytest.skip("system tests need root")


@pytest.fixture(scope="session")
def open_folder():
    """Makes folders that other users can reach, which pytest's own are not."""
    top = Path(tempfile.mkdtemp(prefix="hpc-", dir="/tmp"))
    top.chmod(0o755)

    def make(owner="root"):
        folder = Path(tempfile.mkdtemp(dir=top))
        folder.chmod(0o755)
        shutil.chown(folder, owner)
        return folder

    yield make
    shutil.rmtree(top)


@pytest.fixture(scope="session")
def installed(open_folder):
    """The program as a wheel installs it, under a Python that every user can run."""
    folder = open_folder()
    pip = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]
    venv = folder / "venv"
    for argv in (
        [*pip, "wheel", "--no-deps", "-w", folder, CHECKOUT],
        ["/usr/bin/python3", "-m", "venv", "--without-pip", venv],
    ):
        subprocess.run(argv, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    install = [*pip, "--python", venv / "bin" / "python", "install", wheel]
    subprocess.run(install, check=True, capture_output=True)
    return venv / "bin" / "hpc-exporter"


@pytest.fixture
def program_as(installed, open_folder):
    """Makes a Program that runs as the given user, with `env` added to its environment."""
    programs = []

    def make(user, env=None):
        programs.append(Program(open_folder(user), installed, None if user == "root" else user))
        programs[-1].env |= env or {}
        return programs[-1]

    yield make
    for program in programs:
        program.close()


@pytest.fixture
def prometheus(tmp_path):
    """Starts a Prometheus that scrapes the given addresses."""
    servers = []

    def start(*targets, **settings):
        servers.append(Prometheus(tmp_path / f"prometheus{len(servers)}", targets, **settings))
        servers[-1].wait_until_ready()
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def shared_slurm():
    """Gives the lab of a release and profile, which starts at first use and is then shared.

    Leave it as you found it: cancel your jobs, and power your nodes down. Other tests' ended jobs
    are in its accounting. A test that needs other settings makes a SlurmLab of its own.
    """
    with ExitStack() as labs:

        @cache
        def lab_of(release, profile, /):
            lab = labs.enter_context(SlurmLab(release=release, profile=profile))
            if profile == "default":
                lab.control("load")
            return lab

        yield lab_of


@pytest.fixture(scope="session", params=RELEASES)
def slurm_release(request):
    """Runs a test on each of RELEASES, unless a mark of slurm_lab.py names others."""
    return request.param


@pytest.fixture(scope="session")
def slurm_lab(shared_slurm):
    """The default profile, loaded with jobs, on 22.05: for tests in which no release matters."""
    return shared_slurm("22.05", "default")


@pytest.fixture(scope="session")
def loaded_lab(shared_slurm, slurm_release):
    """The default profile, loaded with jobs, on each release."""
    return shared_slurm(slurm_release, "default")


@pytest.fixture(scope="session")
def site_lab(shared_slurm, slurm_release):
    """The site profile, with an empty queue, on each release."""
    return shared_slurm(slurm_release, "site")


@pytest.fixture(scope="session")
def gpu_lab(shared_slurm):
    """The site profile on 24.11 alone, which has the GPU sensors."""
    return shared_slurm("24.11", "site")


@pytest.fixture(scope="session")
def no_memory_lab(shared_slurm, slurm_release):
    """The profile in which memory is not scheduled, with an empty queue, on each release."""
    return shared_slurm(slurm_release, "no-memory")
