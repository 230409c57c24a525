"""Runs commands one after another in a process whose clock stands still.

The process is a fresh one, since the program binds `time.time` as it is imported, and `main` sets
signal handlers. With another release first on PYTHONPATH, the commands are that release's.
"""

import io
import multiprocessing
import os
import shlex
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from tests.support.program import eventually, free_port, http_get

NOW = 1_800_001_200  # 2027-01-15 08:20 UTC
ZONE = "Asia/Tokyo"

_now = NOW


class Done(NamedTuple):
    code: int
    out: str
    err: str


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=freeze)


def freeze():
    for name in ("COLUMNS", "FORCE_COLOR", "HPC_EXPORTER_SERVER"):
        os.environ.pop(name, None)
    os.environ |= {"TZ": ZONE, "no_proxy": "127.0.0.1"}
    time.tzset()
    localtime, strftime = time.localtime, time.strftime
    time.time = lambda: _now
    time.localtime = lambda at=None: localtime(_now if at is None else at)
    time.strftime = lambda form, at=None: strftime(form, at or localtime(_now))
    from hpc_exporter.demo import world  # release 0.2.0's demo kept its short jobs as long as any

    world.SHORT_JOBS_KEPT = world.HISTORY_SECONDS


def set_clock(moment):
    global _now
    _now = moment


def run(folder, line, at=NOW):
    """Only the command's own sleep moves the clock, and takes no time."""
    from hpc_exporter.cli.main import main

    def skip_ahead(seconds, sleep=time.sleep):
        if line.startswith("watch") and threading.current_thread() is threading.main_thread():
            set_clock(_now + seconds)
        else:
            sleep(seconds)

    os.chdir(folder)
    set_clock(at)
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err), patch("time.sleep", skip_ahead):
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
    return Done(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def serve(folder, options, route):
    """What a daemon answers once it is ready."""
    address = f"127.0.0.1:{free_port()}"

    def fetch():
        try:
            eventually(lambda: http_get(f"http://{address}/-/ready")[0] == 200, pause=0.05)
            return http_get(f"http://{address}{route}")[1].decode()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    with ThreadPoolExecutor(1) as client:
        page = client.submit(fetch)
        done = run(folder, f"serve --web.listen-address {address} {options}")
    assert done.code == 0, done.err
    return page.result()
