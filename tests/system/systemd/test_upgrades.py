"""Upgrading, going back and removing, by the packages, the tarball and the install script."""

import json
import re
import shutil

import pytest

from hpc_exporter import __version__
from hpc_exporter.ledger.schema import FORMAT_VERSION
from tests.support.program import eventually
from tests.system.filled_history import FilledHistory
from tests.system.systemd.machine import CONFIG, ENVIRONMENT, LEDGER
from tests.system.systemd.steps import (
    GRANT,
    QUICK,
    SUDOERS,
    THROUGH_SUDO,
    commands_under,
    configure,
    has_counted,
)

pytestmark = pytest.mark.timeout(1200)  # the first test also waits for the machine to be made

A_WEEK_BACK = "scheduler: slurm, backfill: 7d,"
CPU_SECONDS, ROOT = "hpc_cpu_allocated_seconds_total", ("root", "completed")
FAILS_AT_ONCE = "def run(args): raise RuntimeError('broken')"
SPOILS_THE_LEDGER_THEN_FAILS = f"""
def run(args):
    import sqlite3, time
    from hpc_exporter import systemd
    sqlite3.connect({LEDGER!r}, isolation_level=None).execute("PRAGMA user_version = 99")
    systemd.notify("READY=1")
    time.sleep(2)
    raise RuntimeError("broken")
"""


@pytest.fixture
def history(machine):
    filled = FilledHistory(machine)
    yield filled
    filled.purge()


def has_counted_all(machine, history, jobs):
    """That history, and so many jobs of root's, with nothing left to read."""

    def counted():
        scrape = machine.scrape()
        assert not scrape.total("hpc_history_unread_seconds")
        finished = scrape.by("hpc_finished_jobs_total", "user", "state")
        assert {k: n for k, n in finished.items() if n} == {**history.jobs, ROOT: jobs}
        assert history.cpu_seconds.items() <= scrape.by(CPU_SECONDS, "user").items()

    eventually(counted)


def fill_the_ledger(machine, history, config=QUICK):
    """Slurm then forgets most of the history, so a run that is lost or read twice would show."""
    jobs = machine.finish_a_job()
    # The package's first start has fixed where its counters begin.
    machine.sh(f"systemctl stop hpc-exporter; rm -f {LEDGER}*")
    configure(machine, config.replace("scheduler: slurm,", A_WEEK_BACK))
    has_counted_all(machine, history, jobs)
    history.purge(keep=1000)
    return jobs


def usage_rows(machine, history):
    users = ",".join(history.cpu_seconds)
    ask = f"hpc-exporter usage -s {history.first_day} --by user --user {users} --json"
    (usage,) = json.loads(machine.sh(f"{ask} --state-dir /var/lib/hpc-exporter 2>/dev/null"))
    assert usage["gaps"] == []
    return usage["rows"]


def break_serve(machine, program_folder, code):
    (serve,) = machine.path(program_folder).glob("lib/*/site-packages/hpc_exporter/cli/serve.py")
    serve.write_text(f"{serve.read_text()}\n{code}\n")
    shutil.rmtree(serve.with_name("__pycache__"))


@pytest.mark.parametrize("kind", ["deb", "rpm", "tarball"])
def test_removal_keeps_config_and_state_for_the_next_install(machine, kind):
    install, upgrade, remove = {
        "deb": ("dpkg -i /srv/new.deb", "dpkg -i /srv/new.deb", "dpkg -r hpc-exporter"),
        # Debian's rpm knows of no other package, so it finds no dependency.
        "rpm": (
            "rpm -i --nodeps /srv/new.rpm",
            "rpm --reinstall --nodeps /srv/new.rpm",
            "rpm -e hpc-exporter",
        ),
        "tarball": ("/srv/tarball/install", None, "/opt/hpc-exporter/current/install uninstall"),
    }[kind]
    if kind == "rpm":
        machine.apt_install("rpm")
    machine.sh(f"umask 077; {install}; {GRANT}")
    configure(machine, THROUGH_SUDO)
    has_counted(machine, jobs := machine.finish_a_job())
    if upgrade:
        process = machine.show("MainPID")
        machine.sh(upgrade)
        assert machine.show("MainPID") not in (process, "0")
        assert machine.show("UnitFileState") == "enabled"
        assert machine.ledger_format(LEDGER.replace(".sqlite", ".backup")) == FORMAT_VERSION

    machine.sh(remove)
    assert machine.show("LoadState") == "not-found"
    machine.sh("pgrep -U hpc-exporter", code=1)
    left = machine.sh("find /etc /opt /usr /var/lib -name 'hpc-exporter*' -not -path '*/dpkg/*'")
    assert sorted(left.split()) == ["/etc/hpc-exporter", "/var/lib/hpc-exporter"]
    assert machine.ledger_format() == FORMAT_VERSION

    machine.sh(install)
    assert machine.path(CONFIG).read_text() == THROUGH_SUDO
    assert re.search(r"ok +usage", machine.sh("hpc-exporter check-service"))
    has_counted(machine, jobs)

    machine.sh("dpkg -P hpc-exporter" if kind == "deb" else f"{remove}; /srv/tarball/install purge")
    machine.sh("id hpc-exporter", code=1)
    assert machine.sh("find /etc /opt /usr /var/lib -name 'hpc-exporter*'") == ""


def test_a_broken_package_can_be_downgraded(packaged):
    configure(packaged)
    has_counted(packaged, jobs := packaged.finish_a_job())
    packaged.sh("dpkg-deb -R /srv/new.deb /srv/next")
    break_serve(packaged, "/srv/next/usr/lib/hpc-exporter", SPOILS_THE_LEDGER_THEN_FAILS)
    packaged.sh("""
        sed -i 's/^Version: .*/&.1/' /srv/next/DEBIAN/control
        dpkg-deb -Znone -b /srv/next /srv/next.deb && dpkg -i /srv/next.deb
    """)
    eventually(lambda: "RuntimeError: broken" in packaged.journal("-p err"))
    assert packaged.ledger_format() == 99

    going_back = commands_under("Go back to an earlier package", "upgrading.md")
    packaged.sh(re.sub(r"install (.*)\./\S+\.deb", r"install -y \1/srv/new.deb", going_back))
    has_counted(packaged, jobs)


def test_installing_over_a_failed_unit_starts_it_or_says_why_not(machine):
    machine.sh("/srv/tarball/install")
    machine.write(ENVIRONMENT, "ARGS=--web.config.file /missing.yml")
    machine.sh("systemctl restart hpc-exporter", code=1)
    assert machine.show("ActiveState") == "failed"  # a wrong config is not tried again
    said = machine.sh("/srv/tarball/install", code=1)
    assert "/missing.yml" in said and "Installed" not in said

    machine.write(ENVIRONMENT, "")
    machine.sh("/srv/tarball/install")
    assert machine.show("ActiveState") == "active"
    assert "stays so" in machine.sh("systemctl stop hpc-exporter; /srv/tarball/install")
    assert machine.show("ActiveState") == "inactive"
    assert len(list(machine.path("/opt/hpc-exporter").glob("release-*"))) == 2


def test_the_script_upgrades_0_1_0_and_goes_back_by_itself_from_a_broken_release(machine, history):
    machine.install_clone("old")
    jobs = fill_the_ledger(machine, history)
    unit = machine.sh("systemctl cat hpc-exporter")

    for fault in (FAILS_AT_ONCE, SPOILS_THE_LEDGER_THEN_FAILS):
        machine.sh("rm -rf /srv/broken; cp -a /srv/tarball /srv/broken")
        break_serve(machine, "/srv/broken", fault)
        assert "Went back to hpc-exporter 0.1.0" in machine.sh("/srv/broken/install", code=1)
        assert (machine.served_version(), machine.ledger_format()) == ("0.1.0", 1)
        assert machine.sh("systemctl cat hpc-exporter") == unit
        has_counted_all(machine, history, jobs)

    machine.install_clone("new")
    has_counted_all(machine, history, machine.finish_a_job())
    assert (machine.served_version(), machine.ledger_format()) == (__version__, FORMAT_VERSION)


def test_the_deb_takes_over_from_0_1_0_and_the_page_leads_back(machine, history):
    machine.install_clone("old")
    machine.sh(GRANT)
    fill_the_ledger(machine, history, THROUGH_SUDO)
    config = machine.path(CONFIG).read_text()

    machine.apt_install("/srv/new.deb")
    assert machine.show("FragmentPath").endswith("/lib/systemd/system/hpc-exporter.service")
    assert (machine.served_version(), machine.show("UnitFileState")) == (__version__, "enabled")
    assert machine.path(CONFIG).read_text() == config
    for old_path in ("/usr/local/bin", "/opt/hpc-exporter/current/bin"):
        assert __version__ in machine.sh(f"{old_path}/hpc-exporter --version")
    has_counted_all(machine, history, jobs := machine.finish_a_job())
    assert machine.ledger_format() == FORMAT_VERSION
    assert machine.ledger_format(f"{LEDGER}.format-1") == 1
    assert machine.ledger_format(LEDGER.replace(".sqlite", ".backup")) == 1
    assert "installed as a package" in machine.sh("/srv/tarball/install", code=1)

    going_back = commands_under("Go back to 0.1.0", "upgrading.md")
    steps = going_back.replace("apt remove", "apt remove -y").replace("sudo ", "")
    machine.sh(f"cd /srv/old; export PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv/wheels\n{steps}")
    assert machine.served_version() == "0.1.0"
    has_counted_all(machine, history, jobs)
    assert machine.path(SUDOERS).exists()


@pytest.mark.parametrize("kind", ["deb", "rpm", "tarball"])
def test_0_2_0_is_upgraded_with_its_ledger_and_the_page_leads_back(machine, history, kind):
    install, downgrade = {
        "deb": ("apt install -y ./new.deb", "apt install -y --allow-downgrades ./new.deb"),
        # Debian has no dnf, and its rpm knows of no other package.
        "rpm": ("rpm -U --nodeps new.rpm", "rpm -U --nodeps --oldpackage new.rpm"),
        "tarball": ("tarball/install", "tarball/install"),
    }[kind]
    if kind == "rpm":
        machine.apt_install("rpm")
    machine.sh(f"cd /srv/0.2.0; {install}")
    jobs = fill_the_ledger(machine, history)
    rows = usage_rows(machine, history)
    hours = {user: seconds / 3600 for user, seconds in history.cpu_seconds.items()}
    assert {row["user"]: row["cpu_hours"] for row in rows} == pytest.approx(hours)

    def serves_it_all(version, ledger_format):
        has_counted_all(machine, history, jobs)
        assert (machine.served_version(), machine.ledger_format()) == (version, ledger_format)
        for old, row in zip(rows, usage_rows(machine, history), strict=True):
            assert {key: row[key] for key in old} == old
        assert machine.journal("-p err") == ""

    machine.sh(f"cd /srv; {install}; hpc-exporter check-service")
    jobs = machine.finish_a_job()
    serves_it_all(__version__, FORMAT_VERSION)

    steps = commands_under("Go back to an earlier package", "upgrading.md")
    if kind == "tarball":
        steps = steps.replace("ledger.backup", "ledger.sqlite.format-2")
    machine.sh("cd /srv/0.2.0\n" + re.sub("apt install .*", downgrade, steps))
    serves_it_all("0.2.0", 2)  # with the job that ended meanwhile

    if kind == "deb":  # what the first conversion kept is not in the way of a second
        jobs = machine.finish_a_job()
        machine.sh(f"cd /srv; {install}")
        serves_it_all(__version__, FORMAT_VERSION)
