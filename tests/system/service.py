"""The service as deploy/install sets it up in a trial folder, run without systemd."""

import re
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.program import Daemon

DEPLOY = Path(__file__).parents[2] / "deploy"
USER = "hpc-exporter"


def settings(file):
    """The last value of each key in a unit or an environment file."""
    return dict(re.findall(r"(?m)^(\w+)=(.*)$", file.read_text()))


def own_variables(unit):
    return dict(pair.split("=", 1) for pair in shlex.split(unit.get("Environment", "")))


class Service:
    def __init__(self, root):
        self.root = root
        self.program = root / "opt/hpc-exporter"
        self.command = root / "usr/local/bin/hpc-exporter"
        self.config_file = root / "etc/hpc-exporter/config.yml"
        self.environment_file = root / "etc/hpc-exporter/environment"
        self.state = root / "var/lib/hpc-exporter"
        self.unit_file = root / "usr/local/lib/systemd/system/hpc-exporter.service"
        self.drop_in = root / "etc/systemd/system/hpc-exporter.service.d/slurm-tight.conf"
        (root / "run").mkdir()

    def script(self, *args, code=0):
        """Runs deploy/install, under the strict umask that hardened sites give root."""
        done = subprocess.run(
            [DEPLOY / "install", "--root", self.root, *args],
            umask=0o077,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def configure(self, *clusters, env=None):
        self.config_file.write_text(yaml.safe_dump({"clusters": list(clusters)}))
        variables = {"ARGS": "--web.listen-address 127.0.0.1:0", **(env or {})}
        self.environment_file.write_text("".join(f"{k}={v}\n" for k, v in variables.items()))

    def tighten(self):
        self.drop_in.parent.mkdir(parents=True, exist_ok=True)
        self.drop_in.write_text((DEPLOY / "systemd/slurm-tight.conf").read_text())

    @property
    def unit(self):
        return settings(self.unit_file) | (settings(self.drop_in) if self.drop_in.exists() else {})

    def _argv(self, key, variables):
        unit = self.unit
        become = ["setpriv", "--reuid", unit["User"], "--regid", unit["Group"], "--init-groups"]
        if unit.get("NoNewPrivileges") == "yes":
            become.append("--no-new-privs")
        if unit.get("CapabilityBoundingSet") == "":
            become.append("--bounding-set=-all")
        line = re.sub(r"\$(\w+)", lambda name: variables.get(name[1], ""), unit[key])
        return [*become, *shlex.split(line)]

    @contextmanager
    def running(self):
        """Runs ExecStart, with the unit's user and variables."""
        env = {
            "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
            "STATE_DIRECTORY": str(self.root / "var/lib" / self.unit["StateDirectory"]),
            **own_variables(self.unit),
            **settings(Path(self.unit["EnvironmentFile"].removeprefix("-"))),
        }
        daemon = Daemon(self._argv("ExecStart", env), env, self.root / "run/journal")
        try:
            yield daemon
        finally:
            daemon.stop()
