"""The installed service: its start, watchdog, reload, sandbox, checks and backup."""

import json
import re
import time

import pytest

from tests.support.pbs_log import life, write
from tests.support.program import eventually
from tests.support.replay import FIXTURES
from tests.system.systemd.machine import CONFIG, DROP_INS, ENVIRONMENT, LEDGER
from tests.system.systemd.steps import (
    GRANT,
    QUICK,
    THROUGH_SUDO,
    commands_under,
    configure,
    has_counted,
)

pytestmark = pytest.mark.timeout(1200)  # the first test also waits for the machine to be made

RELOAD_WORKED = "hpc_exporter_config_last_reload_successful"
TIGHTEN = f"""
    install -D -m 644 -t {DROP_INS} /usr/share/hpc-exporter/systemd/slurm-tight.conf
    systemctl daemon-reload; systemctl restart hpc-exporter
"""


def shows_the_queue(machine, cluster):
    def states():
        return machine.scrape().by("hpc_jobs", "state", cluster=cluster)

    return eventually(lambda: states() == {"running": 1, "pending": 1})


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
