"""Times `hpc-exporter usage` over a month of runs in the ledger: python -m tests.bench.usage [RUNS]

Release 0.2.0 reads the same runs, from a ledger of its own format. The scheduler is a stand-in with
no jobs. The run fails if a total is not the one worked out here.
"""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from hpc_collectors.records import Listing
from hpc_collectors.slurm import sinfo
from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.store import Ledger
from tests.bench.baseline import both_releases
from tests.support.old_ledger import write_format_2
from tests.support.program import Program
from tests.support.replay import Replay
from tests.support.site_runs import NODES, site_run
from tests.support.slurm import add_table, config_text

RELEASE, TARGET, TARGET_MIB = "4a0710a", 0.6, 150
DAY, DAYS, CPUS, EVENTS = 86400, 30, 192, 1000
ODD_NAMES = ("lr=0.1,batch=32", "données", 'echo "hi"', "-c")
# A listing without jobs is its header: the last argument, with the separator that was asked for.
SQUEUE = 'for format; do :; done; echo "$format" | tr -d ,:'
SACCT = """for word; do case $word in --delimiter=*) separator=${word#*=};; esac; done
echo "$word," | sed "s/,/$separator/g"
"""


class Month:
    """The runs of a large site, of which one in 200 has a name that needs escaping."""

    def __init__(self, count, start):
        self.count, self.start = count, start
        self.hours = self.hours_within = 0  # of CPUs, once all have been given

    def __iter__(self):
        chance, start, held, before = random.Random(1), self.start, 0, 0
        for number in range(self.count):
            job = site_run(number, start + number * DAYS * DAY // self.count, chance)
            job.whole_nodes = job.cpus >= 64
            job.name = chance.choice(ODD_NAMES) if chance.random() < 0.005 else job.name
            held += job.cpus * job.elapsed
            before += job.cpus * max(0, start - job.started)
            yield job
        self.hours, self.hours_within = held / 3600, (held - before) / 3600


def fill(ledger, count, start, now):
    """Stores a month of runs for the cluster `c`."""
    with ledger.transaction() as db:
        runs.add(db, "c", month := Month(count, start), Listing())
        read = progress.Progress(kept_from=start, read_to=now, clear_at=now, swept_at=now)
        progress.save(db, "c", read)
    return month


def measure(program, output, *args, env=None):
    """CPU seconds and MiB."""
    with output.open("w") as file:
        env = program.environment(env and env | program.env)
        process = subprocess.Popen(program.argv(*args), env=env, stdout=file)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, "the report failed"
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def add_site(tools, start):
    """Nodes of which half are out once a month, and 200 accounts in 20 departments."""
    node = {"PartitionName": "short", "StateLong": "idle", "CPUsState": f"0/{CPUS}/0/{CPUS}"}
    node |= {"Memory": 1 << 19, "AllocMem": 0, "Gres": "gpu:a100:2", "Reason": "none"}
    add_table(tools, "sinfo", sinfo, [node | {"NodeList": f"node{n:04}"} for n in range(NODES)])
    for tool in ("scontrol", "sacctmgr"):
        tools.add(tool, config_text(SelectTypeParameters="CR_CORE_MEMORY"), when="show config")
    tools.add("scontrol", when="show node")
    parents = "".join(f"account{n}|department{n % 20}\n" for n in range(200))
    tools.add("sacctmgr", f"Account|ParentName\n{parents}", when="show assoc")
    events = [
        "NodeName|TimeStart|TimeEnd|StateRaw|TRES",
        f"|1000000000|Unknown|0|cpu={NODES * CPUS}",
    ]
    for n in range(EVENTS):
        since = start + n * DAYS * DAY // EVENTS
        events.append(f"node{n:04}|{since}|{since + 600}|4226|cpu={CPUS},mem=512G,gres/gpu=2")
    tools.add("sacctmgr", "\n".join(events) + "\n", when="show event")


def prepare(folder, count, **settings):
    """The program, and its month of runs."""
    now = int(time.time())
    start = (now // DAY - DAYS - 1) * DAY
    program, tools = Program(folder), Replay(folder / "bin")
    tools.script("squeue", SQUEUE)
    tools.script("sacct", SACCT)
    add_site(tools, start)
    cluster = {"name": "c", "scheduler": "slurm", "commands": tools.commands}
    cluster["price_per_service_unit"] = {"amount": 0.01, "currency": "EUR"}
    program.configure(cluster | settings.pop("cluster", {}), **settings)
    with ProcessPoolExecutor(1) as process:  # a child's peak memory starts at this process's
        return program, process.submit(fill_folder, program.state, count, start, now).result()


def fill_folder(state, *month):
    return fill(Ledger(state), *month)


def day(month, number):
    return time.strftime("%F", time.gmtime(month.start + number * DAY))


def main(count=1_000_000):
    with tempfile.TemporaryDirectory() as name, both_releases(RELEASE) as envs:
        folder = Path(name)
        program, month = prepare(folder, count)
        with ProcessPoolExecutor(1) as process:
            old = (folder / "old", month, month.start, int(time.time()))
            process.submit(write_format_2, *old).result()
        output, hours = folder / "report.json", month.hours_within

        def report(*args, env=None):
            days = ("-s", day(month, 0), "-e", day(month, DAYS - 1))
            seconds, mib = measure(program, output, "usage", *days, "--json", *args, env=env)
            (found,) = json.loads(output.read_text())
            assert math.isclose(found["total"]["cpu_hours"], hours), (found["total"], hours)
            assert math.isclose(found["total"]["costs"]["EUR"], hours / 100, rel_tol=1e-6)
            if not env:
                offered = NODES * CPUS * 24 * DAYS
                assert abs(found["utilisation"]["cpu_allocated"] - hours / offered) < 1e-6
            return seconds, f"CPU {seconds:.1f} s, {mib:.0f} MiB"

        print(f"usage over {count:,} runs (targets: {TARGET} of 0.2.0's CPU, {TARGET_MIB} MiB)")
        for title, args in (("by account", []), ("with --html", ["--html", folder / "page.html"])):
            before, then = report(*args, "--state-dir", folder / "old", env=envs[RELEASE])
            seconds, now = report(*args)
            print(f"  {title}: {now}; 0.2.0: {then}; ratio {seconds / before:.2f}", flush=True)
        print(f"  by node: {report('--by=node')[1]}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
