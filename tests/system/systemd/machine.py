"""A Debian 12 machine with real systemd, a one-node Slurm and, at first, no Python."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import tomllib

from tests.support.program import eventually
from tests.support.scrape import Scrape
from tests.system import packages
from tests.system.packages import CHECKOUT

LAB = Path(__file__).parents[1] / "lab"
CONFIG = "/etc/hpc-exporter/config.yml"
ENVIRONMENT = "/etc/hpc-exporter/environment"
LEDGER = "/var/lib/hpc-exporter/ledger.sqlite"
DROP_INS = "/etc/systemd/system/hpc-exporter.service.d"

_SLURM = ("munge", "mariadb-server", "slurmctld", "slurmd", "slurmdbd", "slurm-client")
_LATER = "python3-venv rpm prometheus acl"
_CLEAN_UP = """
    dpkg --purge hpc-exporter
    ! command -v rpm || ! rpm -q hpc-exporter || rpm -e hpc-exporter
    /srv/tarball/install purge
"""


class Machine:
    """/srv holds new.deb, new.rpm, the unpacked tarball, the clones `old` and `new`, and wheels.

    The clone `old` is 0.1.0. /srv/0.2.0 holds that release's packages, under the same names.
    """

    def __init__(self, folder):
        self.folder = folder

    def path(self, name):
        return self.folder / "root" / name.lstrip("/")

    def sh(self, script, code=0):
        """Runs the script as root, and returns all that it printed. None allows any exit code."""
        argv = [LAB / "systemd-lab", "run", self.folder, "bash", "-ec", script]
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        said = done.stdout.decode(errors="replace")
        assert code in (None, done.returncode), f"{script}\n{said}\n{self._log_tail()}"
        return said

    def _log_tail(self):
        return self.sh("journalctl -u hpc-exporter -n 30 -o cat", code=None)

    def write(self, name, text):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)

    def apt_install(self, *words, code=0):
        options = "-y --no-install-recommends"
        command = f"DEBIAN_FRONTEND=noninteractive apt-get install {options} {' '.join(words)}"
        return self.sh(command, code)

    def install_clone(self, name):
        self.apt_install("python3-venv")
        return self.sh(f"PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv/wheels /srv/{name}/deploy/install")

    def drop_in(self, settings):
        self.write(f"{DROP_INS}/test.conf", f"[Service]\n{settings}\n")
        self.sh("systemctl daemon-reload")

    def show(self, name):
        return self.sh(f"systemctl show --value -p {name} hpc-exporter").strip()

    def journal(self, options=""):
        """The messages of the service's present or last run, and of its children."""
        match = f"_SYSTEMD_INVOCATION_ID={self.show('InvocationID')}"
        return self.sh(f"journalctl --sync; journalctl -q -o cat {options} {match}")

    def scrape(self):
        return Scrape(self.sh("curl -sSf localhost:10342/metrics"))

    def served_version(self):
        return eventually(lambda: self.journal("-g ' serves ' -n 1").split()[2:3])[0]

    def query(self, expression):
        reply = self.sh(f"curl -sSf localhost:9090/api/v1/query -d 'query={expression}'")
        return [float(row["value"][1]) for row in json.loads(reply)["data"]["result"]]

    def ledger_format(self, name=LEDGER):
        with closing(
            sqlite3.connect(f"file:{self.path(name)}?mode=ro", uri=True, timeout=30)
        ) as db:
            return db.execute("PRAGMA user_version").fetchone()[0]

    def finish_a_job(self):
        """Returns how many of root's jobs sacct then knows as completed."""

        def completed():
            return len(self.sh("sacct -nX -u root -s CD -S now-1days -E now -o JobID").split())

        wanted = completed() + 1
        self.sh("cd /tmp; srun --quiet true")
        eventually(lambda: completed() == wanted)
        return wanted

    def clean_up(self):
        self.sh(_CLEAN_UP)


@contextmanager
def booted(folder):
    machine = Machine(folder)
    control = [LAB / "systemd-lab"]
    try:
        with ThreadPoolExecutor() as pool:
            supplies = pool.submit(_gather_supplies, folder / "supplies")
            env = os.environ | {"LAB_LATER": _LATER}
            subprocess.run([*control, "up", folder, *_SLURM], env=env, check=True)
            machine.sh((LAB / "packaged-slurm").read_text())
            supplies.result()
        for supply in (folder / "supplies").iterdir():
            shutil.move(supply, machine.path("/srv"))
        # One job runs, one is held, and the daemon has something to count.
        machine.sh("cd /tmp; sbatch --wrap 'exec sleep 1d'; sbatch --hold --wrap true")
        yield machine
    finally:
        subprocess.run([*control, "down", folder], check=True)


def _gather_supplies(srv):
    for name in ("old", "new"):
        (srv / name).mkdir(parents=True)
    needed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:"]
    subprocess.run(
        [*download, "--python-version=3.11", "-d", srv / "wheels", "hatchling", *needed], check=True
    )
    packages.check_out("0.1.0", srv / "old")
    sources = ("README.md", "pyproject.toml", "collectors", "exporter", "deploy", "grafana")
    subprocess.run(["cp", "-R", *sources, srv / "new"], cwd=CHECKOUT, check=True)
    packages.build()
    _supply_packages(packages.DIST, srv)
    _supply_packages(packages.built_by("0.2.0"), srv / "0.2.0")


def _supply_packages(dist, folder):
    (folder / "tarball").mkdir(parents=True)
    for suffix in ("deb", "rpm"):
        shutil.copy(packages.package(suffix, dist), folder / f"new.{suffix}")
    unpack = ["tar", "-xf", packages.package("tar.gz", dist), "--strip-components=1"]
    subprocess.run(unpack, cwd=folder / "tarball", check=True)
