"""Runs each task in a thread of its own, at once and then on a timer, never overlapping itself."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler

_CLOCK_STEP_SECONDS = 2


class Task(NamedTuple):
    run: Callable[[], bool]  # False after a failure; it never raises
    interval: float | None  # None: only at the start, and when it is woken
    retry_after: float | None = None


class _Runner(threading.Thread):
    """A daemon thread, so that one which is stuck on a dead mount cannot keep the process alive."""

    def __init__(self, task: Task) -> None:
        super().__init__(daemon=True)
        self.task = task
        self.due = threading.Event()
        self.is_busy = self.is_stopped = False

    def tick(self) -> None:
        """A task that takes longer than its interval skips a turn."""
        if not self.is_busy:
            self.due.set()

    def run(self) -> None:
        retry_after = None
        while True:
            self.due.wait(retry_after)
            if self.is_stopped:
                return
            self.is_busy = True
            self.due.clear()
            retry_after = None if self.task.run() else self.task.retry_after
            self.is_busy = False

    def stop(self) -> None:
        self.is_stopped = True
        self.due.set()


class Timers:
    def __init__(self) -> None:
        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it would log each run
        self._runners: dict[Hashable, _Runner] = {}
        self._clock_offset = _clock_offset()
        self._scheduler = BackgroundScheduler(
            executors={"default": DebugExecutor()},  # a tick only sets a flag, in its own thread
            job_defaults={"misfire_grace_time": None, "coalesce": True},
            timezone=timezone.utc,  # tzlocal cannot read every TZ
        )
        self._scheduler.start()

    def keep(self, tasks: Mapping[Hashable, Task]) -> None:
        """Runs these tasks from now on. A run that is under way for one of the keys goes on."""
        runners = {key: self._runners.get(key) or _Runner(task) for key, task in tasks.items()}
        for key in self._runners.keys() - runners.keys():
            self._runners[key].stop()
        self._runners = runners
        for key, runner in runners.items():
            runner.task = tasks[key]
            if not runner.is_alive():
                runner.start()
        self._restart()

    def wake(self, key: Hashable) -> None:
        """Runs that task now, or as soon as its present run has ended."""
        if runner := self._runners.get(key):
            runner.due.set()

    def are_alive(self) -> bool:
        return all(runner.is_alive() for runner in self._runners.values())

    def follow_clock(self) -> None:
        """APScheduler goes by the wall clock, and would sit out an hour by which that went back."""
        offset, self._clock_offset = self._clock_offset, _clock_offset()
        if self._clock_offset < offset - _CLOCK_STEP_SECONDS:
            self._restart()

    def stop(self) -> None:
        self._scheduler.shutdown(wait=False)
        for runner in self._runners.values():
            runner.stop()

    def _restart(self) -> None:
        self._scheduler.remove_all_jobs()
        for runner in self._runners.values():
            runner.tick()
            if interval := runner.task.interval:
                first = datetime.now(timezone.utc) + timedelta(seconds=interval)
                self._scheduler.add_job(runner.tick, "interval", seconds=interval, start_date=first)


def _clock_offset() -> float:
    return time.time() - time.monotonic()
