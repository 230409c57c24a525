"""Runs hpc-exporter as a user would: as a command, or as a daemon on a free port."""

import atexit
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import yaml

from tests.support.scrape import Scrape

DEVELOPMENT_PROGRAM = Path(sys.executable).with_name("hpc-exporter")
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(check, seconds=60, pause=0.1):
    """Retries until `check` returns a true value, or, if it is no lambda, passes its assertions."""
    may_return_none = getattr(check, "__name__", "") != "<lambda>"
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result or (may_return_none and result is None), (
                f"still {result!r} after {seconds} s"
            )
            return result
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)


def free_port():
    """A port for a server to listen on, which Linux gives to nobody else while the tests run."""
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def http_get(url, headers=None):
    """The status and the body."""
    try:
        with _NO_PROXY.open(
            urllib.request.Request(url, headers=headers or {}), timeout=20
        ) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


class Program:
    """`folder` holds its config, its state and the daemons' logs."""

    def __init__(self, folder, path=DEVELOPMENT_PROGRAM, user=None):
        self.folder = folder
        self.path = path
        self.user = user
        self.env = {"XDG_STATE_HOME": str(folder / "state")}
        self.state = folder / "state" / "hpc-exporter"
        self.config_file = folder / "config.yml"
        self._daemons = []

    def configure(self, *clusters, **keys):
        self.config_file.write_text(yaml.safe_dump({"clusters": list(clusters), **keys}))

    def argv(self, *args):
        config = ["--config.file", self.config_file] if self.config_file.exists() else []
        become = ["setpriv", f"--reuid={self.user}", "--regid=nogroup", "--clear-groups"]
        return [str(word) for word in (*(become if self.user else ()), self.path, *args, *config)]

    def environment(self, env=None):
        return {**os.environ, "HOME": str(self.folder), **self.env, **(env or {})}

    def run(self, *args, env=None, timeout=180):
        return subprocess.run(
            self.argv(*args),
            env=self.environment(env),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def json(self, *args):
        """What a report that succeeds prints with --json."""
        done = self.run(*args, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def once(self, *args, env=None, code=0):
        done = self.run("once", *args, env=env)
        assert done.returncode == code, done.stderr
        return Scrape(done.stdout)

    def serve(self, *args, env=None, port=0, ready=True):
        argv = self.argv("serve", "--web.listen-address", f"127.0.0.1:{port}", *args)
        daemon = Daemon(argv, self.environment(env), self.folder / f"{len(self._daemons)}.log")
        self._daemons.append(daemon)
        if ready:
            eventually(lambda: daemon.get("/-/ready")[0] == 200)
        return daemon

    def outages(self, since, cluster="lab"):
        """What its ledger has recorded since then."""
        # Late, since the benchmarks use this file with releases that lack these.
        from hpc_collectors.spans import Span
        from hpc_exporter.ledger import outages
        from hpc_exporter.ledger.store import Ledger

        with Ledger(self.state, converts=False).transaction(write=False) as db:
            return outages.load(db, cluster).within(Span(since, int(time.time()) + 1))

    def close(self):
        for daemon in self._daemons:
            daemon.stop()


class Daemon:
    def __init__(self, argv, env, log_file):
        self._log_file = log_file
        with log_file.open("w") as log:
            self.process = subprocess.Popen(argv, env=env, cwd=log_file.parent, stderr=log)

    @property
    def log(self):
        return self._log_file.read_text()

    @property
    def url(self):
        def announced():
            if self.process.poll() is not None:
                raise RuntimeError(f"the daemon has exited: {self.log}")
            return re.findall(r" at (https?://\S+)\n", self.log)

        return eventually(announced)[0]

    @property
    def address(self):
        return self.url.partition("://")[2]

    def get(self, path, headers=None):
        return http_get(self.url + path, headers)

    def scrape(self):
        status, body = self.get("/metrics")
        assert status == 200
        return Scrape(body)

    def stop(self, number=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(number)
        try:
            return self.process.wait(20)
        finally:
            self.process.kill()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
