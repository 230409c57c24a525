"""The packages, the tarball and the install script, on a machine with real systemd and Slurm."""

import json
import re
import shutil
import time

import pytest

from hpc_exporter import __version__
from hpc_exporter.ledger.schema import FORMAT_VERSION
from tests.support.pbs_log import life, write
from tests.support.program import eventually
from tests.support.replay import FIXTURES
from tests.system.filled_history import FilledHistory
from tests.system.packages import CHECKOUT
from tests.system.systemd_lab import CONFIG, DROP_INS, ENVIRONMENT, LEDGER, booted

pytestmark = pytest.mark.timeout(1200)  # the first test also waits for the machine to be made

QUICK = """\
new_series_delay: 0s
clusters:
  - {name: alpha, scheduler: slurm, interval: 1s, collectors: {history: {interval: 1s}}}
"""
THROUGH_SUDO = QUICK.replace("interval: 1s,", "interval: 1s, commands: {sstat: [sudo, -n, sstat]},")
A_WEEK_BACK = "scheduler: slurm, backfill: 7d,"
RELOAD_WORKED = "hpc_exporter_config_last_reload_successful"
CPU_SECONDS, ROOT = "hpc_cpu_allocated_seconds_total", ("root", "completed")
SUDOERS = "/etc/sudoers.d/hpc-exporter"
GRANT = f"install -m 440 /srv/new/deploy/sudoers {SUDOERS}"
TIGHTEN = f"""
    install -D -m 644 -t {DROP_INS} /usr/share/hpc-exporter/systemd/slurm-tight.conf
    systemctl daemon-reload; systemctl restart hpc-exporter
"""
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


@pytest.fixture(scope="module")
def systemd_lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("systemd")
    with booted(folder) as machine:
        yield machine
    shutil.rmtree(folder)


@pytest.fixture
def machine(systemd_lab):
    yield systemd_lab
    systemd_lab.clean_up()


@pytest.fixture
def packaged(machine):
    machine.sh("dpkg -i /srv/new.deb")
    return machine


@pytest.fixture
def history(machine):
    filled = FilledHistory(machine)
    yield filled
    filled.purge()


def configure(machine, text=QUICK):
    machine.write(CONFIG, text)
    machine.sh("systemctl restart hpc-exporter")


def shows_the_queue(machine, cluster):
    def states():
        return machine.scrape().by("hpc_jobs", "state", cluster=cluster)

    return eventually(lambda: states() == {"running": 1, "pending": 1})


def has_counted(machine, jobs):
    def counted():
        completed = machine.scrape().by("hpc_finished_jobs_total", "user", state="completed")
        assert completed.get("root") == jobs

    eventually(counted)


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


def commands_under(heading, page):
    text = (CHECKOUT / "docs" / page).read_text()
    return re.search(rf"(?s)\n#+ {heading}\n.*?```sh\n(.*?)```", text)[1]


def test_the_install_page_leads_from_the_deb_to_prometheus_without_python(machine):
    machine.sh("! compgen -c python")
    machine.apt_install("/srv/new.deb")
    assert (machine.show("ActiveState"), machine.show("UnitFileState")) == ("active", "enabled")
    assert machine.sh("curl -sf localhost:10342/-/healthy")  # ready means that the port is open
    assert re.search(r"ok +queue", machine.sh("hpc-exporter check-service"))
    assert machine.sh(f"stat -c '%U:%G %a' {CONFIG}") == "root:hpc-exporter 640\n"
    assert machine.sh("ps -o comm= -U hpc-exporter").split()[0] == "hpc-exporter"

    machine.apt_install("prometheus")
    try:
        # The page's 60 s between scrapes would only make the test wait.
        machine.sh("sed -i 's/60s/1s/' /usr/share/hpc-exporter/prometheus/prometheus.yml")
        machine.sh(commands_under("2. Scrape it and load the alerts", "install.md"))
        eventually(lambda: machine.query("sum(hpc_jobs)") == [2])
        assert "HpcExporterDown" in machine.sh("curl -sSf localhost:9090/api/v1/rules")
    finally:
        machine.sh("systemctl stop prometheus")


def test_the_watchdog_replaces_a_frozen_process_and_spares_a_live_one(packaged):
    packaged.drop_in("WatchdogSec=8\nRestartSec=0\nTimeoutAbortSec=1")
    configure(packaged)
    first = packaged.show("MainPID")
    started = int(packaged.show("ExecMainStartTimestampMonotonic"))
    eventually(lambda: int(packaged.show("WatchdogTimestampMonotonic")) > started + 9e6)
    assert packaged.show("MainPID") == first
    packaged.sh(f"kill -STOP {first}")
    eventually(lambda: packaged.show("NRestarts") == "1")
    shows_the_queue(packaged, "alpha")
    assert "result 'watchdog'" in packaged.sh("journalctl -u hpc-exporter")


def test_a_reload_works_and_a_rejected_one_fails_and_is_logged_as_an_error(packaged):
    process = packaged.show("MainPID")
    packaged.write(CONFIG, QUICK)
    packaged.sh("systemctl reload hpc-exporter")
    shows_the_queue(packaged, "alpha")
    assert packaged.journal("-p warning") == ""

    packaged.write(CONFIG, QUICK.replace("interval: 1s,", "intervall: 1s,"))
    packaged.sh("systemctl reload hpc-exporter", code=1)
    eventually(lambda: re.search(r"ERROR .*intervall", packaged.journal("-p err")))
    assert (packaged.show("ActiveState"), packaged.show("MainPID")) == ("active", process)
    shows_the_queue(packaged, "alpha")
    eventually(lambda: packaged.scrape().total(RELOAD_WORKED) == 0)

    packaged.write(CONFIG, QUICK)
    assert "reload failed" in packaged.sh("hpc-exporter check-service", code=1)
    packaged.sh("systemctl reload hpc-exporter")
    eventually(lambda: packaged.scrape().total(RELOAD_WORKED) == 1)


def test_a_command_that_root_runs_first_does_not_lock_the_service_out(packaged):
    state = "/var/lib/hpc-exporter/inner"
    packaged.write(CONFIG, f"state_dir: {state}\n{QUICK}")
    packaged.sh(f"hpc-exporter once; test -e {state}/ledger.sqlite; systemctl restart hpc-exporter")
    has_counted(packaged, packaged.finish_a_job())


def test_the_drop_in_leaves_only_the_state_folder_and_tmp_writable(packaged):
    open_folders = "/run/lock /dev/shm /dev/mqueue /var/spool/open /tmp /var/lib/hpc-exporter"
    packaged.sh("mkdir -p -m 1777 /var/spool/open")

    def writable():
        inside = f"nsenter -m -t {packaged.show('MainPID')} runuser -u hpc-exporter --"
        return packaged.sh(f"{inside} find {open_folders} -maxdepth 0 -writable").split()

    assert writable() == open_folders.split()
    packaged.write(CONFIG, QUICK)
    packaged.sh(TIGHTEN)
    assert writable() == ["/tmp", "/var/lib/hpc-exporter"]
    assert "NoNewPrivs:\t1" in packaged.sh(f"cat /proc/{packaged.show('MainPID')}/status")
    shows_the_queue(packaged, "alpha")
    has_counted(packaged, packaged.finish_a_job())
    assert "<h2>alpha</h2>" in packaged.sh("curl -sSf localhost:10342/")
    packaged.sh("systemctl reload hpc-exporter; hpc-exporter check-service")


def test_a_command_proves_its_user_by_munge_in_both_sandboxes(packaged):
    def users_seen_by(user):
        ask = "hpc-exporter users --json --server http://localhost:10342 2>/dev/null"
        return [row["user"] for row in json.loads(packaged.sh(f"runuser -u {user} -- {ask}"))]

    configure(packaged, f"access: {{munge: true, admins: [slurm]}}\n{QUICK}")
    for step in ("true", TIGHTEN):
        packaged.sh(step)
        eventually(lambda: packaged.sh("curl -sf localhost:10342/-/ready"))
        assert (users_seen_by("slurm"), users_seen_by("nobody")) == (["root"], [])
    assert "MUNGE" not in packaged.sh("hpc-exporter check-service")


def test_sstat_through_sudo_leaves_no_lines_in_the_journal(packaged):
    packaged.sh(GRANT)
    configure(packaged, THROUGH_SUDO)
    eventually(lambda: packaged.scrape().total("hpc_running_cpu_measured_seconds"))
    assert re.search(r"ok +usage", packaged.sh("hpc-exporter check-service"))
    assert packaged.journal("-t sudo") == ""


def test_check_judges_the_service_as_it_really_runs(packaged):
    def report(config=QUICK, environment=""):
        packaged.write(CONFIG, config)
        packaged.write(ENVIRONMENT, environment)
        packaged.sh("systemctl restart hpc-exporter", code=None)
        return " ".join(packaged.sh("/srv/new/deploy/install check", code=1).split())

    packaged.sh("install -m 600 /dev/null /etc/hpc-exporter/web.yml")
    said = report(environment="ARGS=--web.config.file /etc/hpc-exporter/web.yml")
    assert re.search(r"failed service .* failed web config .*web.yml.* Permission denied", said)

    packaged.sh("install -d -o hpc-exporter /srv/ledger")
    assert "/srv/ledger is read-only for the service" in report(f"state_dir: /srv/ledger\n{QUICK}")
    assert "/tmp/ledger is emptied" in report(f"state_dir: /tmp/ledger\n{QUICK}")
    slurmctld = "127.0.0.1:6817"
    assert f"failed port cannot listen on {slurmctld}" in report(f"listen: {slurmctld}\n{QUICK}")
    assert f"set PATH in {ENVIRONMENT}" in report("", "PATH=/nowhere")

    packaged.write(ENVIRONMENT, "")
    packaged.drop_in("User=slurm\nReadWritePaths=/srv/ledger")
    packaged.sh("chown slurm /srv/ledger")
    configure(packaged, f"state_dir: /srv/ledger\n{QUICK}")
    assert re.search(r"ok +usage", packaged.sh("hpc-exporter check-service"))
    packaged.sh("systemctl stop hpc-exporter; hpc-exporter check-service", code=1)
    assert packaged.sh("systemctl list-units --all --no-legend 'hpc-exporter-*'") == ""


def test_the_service_reads_the_log_of_pbs_once_it_has_the_access_that_check_names(packaged):
    private, now = "/var/spool/pbs/server_priv", int(time.time())
    packaged.sh(f"rm -rf {private}; mkdir -p {private}/accounting; chmod 750 {private}")
    write(packaged.path(f"{private}/accounting"), life("1.srv", now - 90, now - 80, now - 30))
    for name in ("version", "server"):
        packaged.write(f"/srv/{name}", (FIXTURES / "pbs" / "mixed" / f"{name}.txt").read_text())
    qstat = ["sh", "-c", "case $0 in --version) cat /srv/version;; *) cat /srv/server;; esac"]
    others = ("queue", "nodes", "queue_states", "reservations", "limits")
    cluster = {"name": "p", "scheduler": "pbs", "accounting_dir": f"{private}/accounting"}
    cluster |= {"commands": {"qstat": qstat}, "collectors": dict.fromkeys(others, False)}
    configure(packaged, json.dumps({"new_series_delay": "0s", "clusters": [cluster]}))

    cures = re.findall(
        r"setfacl .*? /var/spool[\w/]+", packaged.sh("hpc-exporter check-service", 1)
    )
    assert len(cures) == 2
    packaged.apt_install("acl")
    packaged.sh("; ".join([*cures, "systemctl restart hpc-exporter", "hpc-exporter check-service"]))
    eventually(lambda: packaged.scrape().total("hpc_cpu_allocated_seconds_total") == 2 * 50)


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


def test_a_backup_is_restored_as_the_page_says(packaged):
    configure(packaged)
    has_counted(packaged, jobs := packaged.finish_a_job())
    process = packaged.show("MainPID")
    packaged.sh(f"mkdir -p /srv/backup\n{commands_under('Back up', 'ledger.md')}")
    assert packaged.show("MainPID") == process
    # From here on only the backup can have these jobs.
    packaged.write(CONFIG, QUICK.replace("interval: 1s,", "interval: 1s, backfill: 1s,"))
    packaged.sh(f"systemctl stop hpc-exporter; : > {LEDGER}")
    packaged.sh(commands_under("Restore", "ledger.md"))
    has_counted(packaged, jobs)
    has_counted(packaged, packaged.finish_a_job())
    assert "EMPTY" not in packaged.journal()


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
