"""Times `hpc-exporter cost` over a month of jobs, here and on the first release.

    python -m tests.bench.cost [JOBS]

sacct is a script that prints files made beforehand, one for each hour. Prices come from a server
on loopback. The run fails if a report's total is not the one worked out here, or if the two
releases write different files.
"""

import hashlib
import json
import math
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

from tests.bench.baseline import RELEASE, both_releases
from tests.bench.measure import cpu_seconds
from tests.support.azure import MockAzure, Vm, comment, row
from tests.support.program import Program
from tests.support.replay import Replay

TARGET_RATIO, TARGET_MIB = 0.5, 150
DAYS, HOUR = 30, 3600
NODES_PER_SIZE = 400  # taken in turn, so that a million jobs oversubscribe none
RATES = {
    Vm(region, f"Standard_F{cpus}s_v2", spot): (cpus, cpus * (0.01 if spot else 0.05) + number)
    for number, region in enumerate(("eastus", "westeurope"))
    for cpus in (2, 4, 8, 16, 32, 48, 64, 72)
    for spot in (False, True)
}

SQUEUE = 'for format; do :; done; echo "$format" | tr -d ,:'  # an empty queue's header
# Like the real one, it also prints the jobs that reach into the window: those of the hour before.
SACCT = """
for word; do case $word in
  uts*) from=$to; to=${{word#uts}};;
  --delimiter=*) separator=${{word#*=}};;
  JobID,*) fields=$word;;
esac; done
cd {folder}
{{
  echo "$fields," | tr , "|"
  for hour in $(seq $((from / 3600)) $(((to - 1) / 3600))); do [ ! -f $hour ] || cat $hour; done
}} | LC_ALL=C sed "s/|/$separator/g"
"""


def write_history(folder, jobs, start, fields):
    """Returns what the jobs cost."""
    chance, sizes, taken, cost = random.Random(1), list(RATES), Counter(), 0
    hours, comment_of = DAYS * 24 - 1, cache(comment)
    for hour in range(hours):
        lines = []
        for number in range(jobs * hour // hours, jobs * (hour + 1) // hours):
            vm = sizes[size := chance.randrange(len(sizes))]
            vm_cpus, rate = RATES[vm]
            nodes = chance.choice((1, 1, 1, 2, 8))
            first = taken[vm] if taken[vm] + nodes <= NODES_PER_SIZE else 0
            taken[vm] = first + nodes
            name = f"size{size}-{first}"
            cpus, elapsed = chance.randint(1, vm_cpus) * nodes, chance.randrange(1, HOUR)
            began = start + hour * HOUR + chance.randrange(HOUR)
            submitted, user = began - chance.randrange(600), chance.randrange(2000)
            memory = chance.randrange(100, 99_999)
            cells = {
                "JobID": f"{number - number % 7}_{number % 7}",
                "JobIDRaw": number,
                "User": f"user{user}",
                "Account": f"account{user % 150}",
                "Partition": f"queue{vm_cpus}",
                "State": "COMPLETED",
                "Submit": submitted,
                "Eligible": submitted,
                "Start": began,
                "End": began + elapsed,
                "ElapsedRaw": elapsed,
                "TimelimitRaw": chance.randrange(60, 999),
                "AllocTRES": f"billing={cpus},cpu={cpus},mem={memory}M,node={nodes}",
                "ReqMem": "4000M",
                "TotalCPU": "00:00:00",
                "AdminComment": comment_of(vm, vm_cpus, name=name),
                "JobName": f"job-{chance.random()}",
                "NodeList": name if nodes == 1 else f"size{size}-[{first}-{first + nodes - 1}]",
                "QOS": "normal",
                "ReqCPUS": cpus,
                "cluster": "bench",
                "ncpus": cpus,
                "nnodes": nodes,
            }
            lines.append("".join(f"{cells.get(field, '')}|" for field in fields) + "\n")
            cost += rate * elapsed / HOUR * cpus / vm_cpus
        (folder / str(start // HOUR + hour)).write_text("".join(lines))
    return cost


def run_report(program, env, start):
    """The summary; the CPU seconds of the program, and of the stand-in sacct; and peak MiB."""
    argv = program.argv("cost", "-s", time.strftime("%F", time.gmtime(start)), "--json")
    with (program.folder / "summary.json").open("w+") as summary:
        process = subprocess.Popen(
            [*argv, "-o", program.folder / "out"],
            env=program.environment(env | program.env | {"no_proxy": "127.0.0.1"}),
            stdout=summary,
        )
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # leaves its times readable
        seconds = cpu_seconds(process.pid)
        _, status, used = os.wait4(process.pid, 0)
        assert status == 0, "the report failed"
        summary.seek(0)
        return json.load(summary), seconds, used.ru_maxrss / 1024


def measure(folder, env, jobs, start):
    """CPU seconds and MiB as in `run_report`, and a digest of jobs.csv."""
    program, tools = Program(folder), Replay(folder / "bin")
    tools.script("sacct", SACCT.format(folder=tools.folder))
    tools.script("squeue", SQUEUE, when="JobID")
    with MockAzure() as azure:
        azure.rows = [row(vm, rate) for vm, (_, rate) in RATES.items()]
        cluster = {"name": "bench", "scheduler": "slurm", "commands": tools.commands}
        program.configure(cluster | {"azure": {"prices_url": azure.prices_url}})
        run_report(program, env, start)  # with no jobs yet, to learn which fields it asks for
        fields = re.findall(r"JobID,\S+", tools.calls("sacct")[-1])[0].split(",")
        expected = write_history(tools.folder, jobs, start, fields)
        figures, seconds, mib = run_report(program, env, start)
    assert figures["jobs"]["processed"] == jobs, figures["jobs"]
    assert math.isclose(figures["cost"], expected), (figures["cost"], expected)
    with (folder / "out" / "jobs.csv").open("rb") as file:
        digest = hashlib.sha256()
        for line in file:  # a child's peak memory starts at this process's, so that must stay low
            digest.update(line)
    return seconds, mib, digest.digest()


def main(jobs=1_000_000):
    start = (int(time.time()) // 86400 - DAYS) * 86400
    own, files = {}, set()
    print(f"cost over {jobs:,} jobs")
    with both_releases() as releases:
        for release, env in releases.items():
            with tempfile.TemporaryDirectory() as folder:
                (own[release], of_sacct), mib, file = measure(Path(folder), env, jobs, start)
            files.add(file)
            print(
                f"  {release}: {own[release]:.1f} s of CPU and {mib:.0f} MiB;"
                f" the stand-in sacct took {of_sacct:.1f} s more",
                flush=True,
            )
    ratio = own["today"] / own[RELEASE]
    print(f"  CPU against {RELEASE}: {ratio:.2f} (targets: {TARGET_RATIO}, {TARGET_MIB} MiB)")
    assert len(files) == 1, "jobs.csv differs"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
