"""What `make dist` builds."""

import subprocess
from pathlib import Path

from tests.system.locks import machine_lock

CHECKOUT = Path(__file__).parents[2]


def build():
    """Builds the packages if they are out of date."""
    with machine_lock("dist"):
        done = subprocess.run(["make", "dist"], cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def package(suffix):
    (file,) = CHECKOUT.glob(f"dist/hpc-exporter*.{suffix}")
    return file
