"""Locks that hold between the workers of a test run, and between checkouts on one machine."""

import fcntl
from contextlib import contextmanager
from pathlib import Path

FOLDER = Path("/run/lock/hpc-exporter-tests")


@contextmanager
def machine_lock(name, wait=True):
    """Holds the lock `name`. If it is taken, waits for it, or else raises BlockingIOError."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / name).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
