"""Runs commands one after another in a process whose clock stands still.

The process is a fresh one, since 0.2.0 binds `time.time` as it is imported, and `main` sets
signal handlers. With another release first on PYTHONPATH, the commands are that release's.
"""

import gc
import io
import multiprocessing
import os
import shlex
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

NOW = 1_800_001_200  # 2027-01-15 08:20 UTC
ZONE = "Asia/Tokyo"

_now = NOW


class Done(NamedTuple):
    code: int
    out: str
    err: str


def new_process(**demo):
    """`demo` sets constants of its world. By default it keeps jobs as long as 0.2.0 did."""
    context, demo = multiprocessing.get_context("spawn"), demo or {"SHORT_JOBS_KEPT": 10**9}
    return ProcessPoolExecutor(1, context, initializer=freeze, initargs=[demo])


def freeze(demo):
    gc.set_threshold(10_000)  # the demo's caches are large, and no garbage
    for name in ("COLUMNS", "FORCE_COLOR", "HPC_EXPORTER_SERVER"):
        os.environ.pop(name, None)
    os.environ |= {"TZ": ZONE, "no_proxy": "127.0.0.1"}
    time.tzset()
    localtime, strftime = time.localtime, time.strftime
    time.time = lambda: _now
    time.localtime = lambda at=None: localtime(_now if at is None else at)
    time.strftime = lambda form, at=None: strftime(form, at or localtime(_now))
    from hpc_exporter.demo import world

    vars(world).update(demo)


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
    # `watch` prints the age of its poll, which a busy machine would make more than 0.
    began = time.monotonic()
    monotonic = (lambda: began) if line.startswith("watch") else time.monotonic
    clocks = patch.multiple(time, sleep=skip_ahead, monotonic=monotonic)
    with redirect_stdout(out), redirect_stderr(err), clocks:
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
    return Done(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
