"""`make bench`: measures what docs/performance.md reports. Each part runs in its own process."""

import os
import platform
import subprocess
import sys

from tests.system.service import DEPLOY, own_variables, settings

PARTS = (
    "real_slurm",
    "cycle",
    "cancels",
    "refusal",
    "ledger",
    "cost",
    "usage",
    "suspects",
    "runs",
    "pbs_log",
    "balance",
    "questions",
    "soak",
)
AS_SERVICE = os.environ | own_variables(settings(DEPLOY / "systemd/hpc-exporter.service"))

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for part in sys.argv[1:] or PARTS:
    if part not in PARTS:
        sys.exit(f"unknown part {part}; expected some of {' '.join(PARTS)}")
    print(f"\n== {part}", flush=True)
    env = AS_SERVICE if part == "soak" else None
    subprocess.run([sys.executable, "-m", f"tests.bench.{part}"], env=env, check=True)
