"""A real daemon whose timers are turned by hand, so that days pass in seconds.

It runs in the process of `tests.support.frozen`.
"""

import os
import queue
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest.mock import patch

from tests.support import frozen
from tests.support.program import free_port, http_get

_BEHIND = re.compile(r"(?m)^hpc_history_unread_seconds\S* [1-9]")


class Step(NamedTuple):
    """The clock goes to `moment`, and every timer is due until all history is read."""

    moment: int
    reloads: bool = False
    skips: tuple[str, ...] = ()  # the collectors whose timers are not due


class _Timers:
    def __init__(self):
        self.kept = queue.Queue()
        self.tasks, self.due = {}, []

    def keep(self, tasks):
        self.kept.put(tasks)

    def wake(self, key):
        """A renderer may wait for the end of the turn."""
        if not isinstance(key, tuple):
            self.due.insert(0, key)

    def turn(self, skips=()):
        timed = (key for key, task in self.tasks.items() if task.interval)
        timed = (key for key in timed if isinstance(key, tuple) or key.collector.name not in skips)
        self.due = sorted(timed, key=lambda key: isinstance(key, tuple))
        while self.due:
            assert self.tasks[key := self.due.pop(0)].run(), key

    def are_alive(self):
        return True

    def follow_clock(self):
        pass

    stop = follow_clock


def serve(folder, options, steps):
    """The metrics and the page after each step."""
    timers, address = _Timers(), f"127.0.0.1:{free_port()}"

    def get(route):
        return http_get(f"http://{address}/{route}")[1].decode()

    def crank():
        answers, timers.tasks = [], timers.kept.get()
        if not timers.tasks:
            return None
        try:
            for step in steps:
                frozen.set_clock(step.moment)
                if step.reloads:
                    os.kill(os.getpid(), signal.SIGHUP)
                    timers.tasks = timers.kept.get(timeout=60)
                timers.turn(step.skips)
                while _BEHIND.search(metrics := get("metrics")):  # each turn reads for a time only
                    timers.turn()
                answers.append((metrics, get("")))
            return answers
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    with ThreadPoolExecutor(1) as client, patch("hpc_exporter.daemon.Timers", lambda: timers):
        answers = client.submit(crank)
        done = frozen.run(
            folder, f"serve --web.listen-address {address} {options}", steps[0].moment
        )
        timers.keep({})  # in case it never started
    assert done.code == 0, done.err
    return answers.result()
