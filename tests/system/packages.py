"""What `make dist` builds."""

import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
DIST = CHECKOUT / "dist"


def build():
    """Builds what is out of date. The lock is for tests that run side by side."""
    done = subprocess.run(
        ["flock", CHECKOUT / "Makefile", "make", "-C", CHECKOUT, "dist"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def package(suffix):
    (file,) = DIST.glob(f"hpc-exporter*.{suffix}")
    return file
