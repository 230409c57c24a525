"""Times `hpc-exporter usage` over a month of runs in the ledger: python -m tests.bench.usage [RUNS]

The scheduler is a stand-in with no jobs. The run fails if a total is not the one worked out here.
"""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hpc_collectors.records import Job, Listing
from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.store import Ledger
from tests.support.program import Program
from tests.support.replay import Replay

TARGET_SECONDS, TARGET_MIB = 10, 150
DAY, DAYS, USERS = 86400, 30, 2000
# A listing without jobs is its header: the last argument, with the separator that was asked for.
SQUEUE = 'for format; do :; done; echo "$format" | tr -d ,:'
SACCT = """for word; do case $word in --delimiter=*) separator=${word#*=};; esac; done
echo "$word," | sed "s/,/$separator/g"
"""


def fill(ledger, count, start, now):
    """Returns the CPU hours that lie within the month."""
    chance, end, held = random.Random(1), start + DAYS * DAY, 0

    def make(number):
        nonlocal held
        ended = start + number * DAYS * DAY // count + 1
        elapsed = min(int(chance.lognormvariate(7, 1.7)) + 1, 7 * DAY)
        started, user = ended - elapsed, chance.randrange(USERS)
        cpus, has_gpu = chance.choice((1, 1, 4, 16, 64)), chance.random() < 0.1
        submitted = started - int(chance.lognormvariate(5, 2))
        held += cpus * (min(ended, end) - max(started, start))
        return Job(
            id=str(number),
            raw_id=str(number),
            user=f"user{user}",
            account=f"account{user % 200}",
            queue="gpu" if has_gpu else chance.choice(("short", "long")),
            state="completed",
            name=f"job-{number}",
            cpus=cpus,
            memory=cpus << 32,
            nodes=1,
            gpus=(("a100", 1),) if has_gpu else (),
            submitted=submitted,
            eligible=submitted,
            started=started,
            ended=ended,
            elapsed=elapsed,
            time_limit=7 * DAY,
            cpu_used=chance.random() * cpus * elapsed,
            memory_used=chance.randrange(cpus << 32),
            hosts=(f"node{chance.randrange(500)}",),
            qos="normal",
            billing=float(cpus),
        )

    with ledger.transaction() as db:
        runs.add(db, "bench", map(make, range(count)), Listing())
        read = progress.Progress(kept_from=start, read_to=now, clear_at=now, swept_at=now)
        progress.save(db, "bench", read)
    return held / 3600


def measure(program, *args):
    """The report, seconds, CPU seconds and MiB."""
    with (program.folder / "report.json").open("w+") as report:
        began = time.monotonic()
        process = subprocess.Popen(
            program.argv("usage", *args), env=program.environment(), stdout=report
        )
        _, status, used = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        assert status == 0, "the report failed"
        report.seek(0)
        return json.load(report)[0], seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def prepare(folder, count):
    """The program, the options for the month, and the CPU hours in it."""
    now = int(time.time())
    start = (now // DAY - DAYS - 1) * DAY
    program, tools = Program(folder), Replay(folder / "bin")
    tools.script("squeue", SQUEUE)
    tools.script("sacct", SACCT)
    price = {"amount": 0.01, "currency": "EUR"}
    cluster = {"name": "bench", "scheduler": "slurm", "commands": tools.commands}
    program.configure(cluster | {"price_per_service_unit": price})
    first, last = (time.strftime("%F", time.gmtime(start + n * DAY)) for n in (0, DAYS - 1))
    return program, ["-s", first, "-e", last], fill(Ledger(program.state), count, start, now)


def main(count=1_000_000):
    with tempfile.TemporaryDirectory() as folder:
        program, month, hours = prepare(Path(folder), count)
        print(f"usage over {count:,} runs (targets: {TARGET_SECONDS} s, {TARGET_MIB} MiB)")
        for title, args in (("by account", []), ("with --html", ["--html", f"{folder}/page.html"])):
            report, seconds, cpu_seconds, mib = measure(program, *month, "--json", *args)
            assert math.isclose(report["total"]["cpu_hours"], hours), (report["total"], hours)
            assert math.isclose(report["total"]["costs"]["EUR"], hours / 100, rel_tol=1e-6)
            print(f"  {title}: {seconds:.1f} s, of which CPU {cpu_seconds:.1f} s; {mib:.0f} MiB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
