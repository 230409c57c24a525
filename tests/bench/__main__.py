"""`make bench`: measures what docs/performance.md reports. Each part runs in its own process."""

import os
import platform
import subprocess
import sys

PARTS = ("real_slurm", "cycle", "refusal", "ledger", "cost", "usage", "soak")

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for part in sys.argv[1:] or PARTS:
    if part not in PARTS:
        sys.exit(f"unknown part {part}; expected some of {' '.join(PARTS)}")
    print(f"\n== {part}", flush=True)
    subprocess.run([sys.executable, "-m", f"tests.bench.{part}"], check=True)
