"""Times `hpc-exporter cost` over a month of jobs: on release 0.2.0, from sacct, and from a ledger.

    python -m tests.bench.cost [JOBS]

sacct is a script that prints files made beforehand, one for each hour. Prices come from a server
on loopback. The run fails if a report's total is not the one worked out here, or if the files
differ in more than the order of the ledger's rows.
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
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from unittest.mock import patch

from hpc_collectors.records import Ending, Listing
from hpc_collectors.slurm import report_row
from hpc_exporter.config.azure import Azure
from tests.bench.baseline import both_releases
from tests.bench.measure import cpu_seconds
from tests.support.azure import MockAzure, Vm, comment, row
from tests.support.history import Site
from tests.support.program import Program
from tests.support.replay import Replay

RELEASE = "4a0710a"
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
                "cluster": "c",
                "ncpus": cpus,
                "nnodes": nodes,
            }
            lines.append("".join(f"{cells.get(field, '')}|" for field in fields) + "\n")
            cost += rate * elapsed / HOUR * cpus / vm_cpus
        (folder / str(start // HOUR + hour)).write_text("".join(lines))
    return cost


def fill_ledger(state, folder, fields, start, prices_url):
    """As `once` would, if the month had begun at `start`."""
    places = [fields.index(name) for name in report_row.FIELDS]

    def history(first, last):
        files = (folder / str(hour) for hour in range(first // HOUR - 2, last // HOUR + 1))
        lines = (line for f in files if f.exists() for line in f.read_text().splitlines())
        rows = (line.split("|") for line in lines)
        jobs = (report_row.parse_job([row[place] for place in places]) for row in rows)
        found = Listing([job for job in jobs if first <= job.ended <= last])
        for job in found.records:
            path = f"/home/{job.user}/slurm-{job.raw_id}.out"
            job.ending = Ending(state_word="COMPLETED", exit_code=0, signal=0, output_path=path)
            job.name, job.qos, job.cpu_used = f"job-{job.submitted}", "normal", job.elapsed / 3
        return found

    os.environ["no_proxy"] = "127.0.0.1"
    site = Site(state)
    site.history, site.now = history, int(time.time())
    site.restart(azure=Azure(prices_url=prices_url))
    with patch("hpc_exporter.collection.history_plan.month_start", lambda _: start):
        site.once()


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


def digests(path):
    """Of the file, and of its rows in any order. A child's peak memory starts at this process's."""
    whole, rows = hashlib.sha256(), 0
    with path.open("rb") as file:
        for line in file:
            whole.update(line)
            rows += int(hashlib.sha256(line).hexdigest(), 16)
    return whole.digest(), rows


def main(jobs=1_000_000):
    start = (int(time.time()) // 86400 - DAYS - 1) * 86400
    print(f"cost over {jobs:,} jobs")
    with (
        tempfile.TemporaryDirectory() as name,
        both_releases(RELEASE) as envs,
        MockAzure() as azure,
    ):
        folder = Path(name)
        program, tools = Program(folder), Replay(folder / "bin")
        tools.script("sacct", SACCT.format(folder=tools.folder))
        tools.script("squeue", SQUEUE, when="JobID")
        for tool in ("scontrol", "sacctmgr"):
            tools.add(tool, "ClusterName = c\nPrivateData = none\nSLURM_VERSION = 24.11.7\n")
        azure.rows = [row(vm, rate) for vm, (_, rate) in RATES.items()]
        cluster = {"name": "c", "scheduler": "slurm", "commands": tools.commands}
        cluster["azure"] = {"prices_url": azure.prices_url}

        def measure(title, env, state):
            program.configure(cluster, state_dir=str(folder / state))
            figures, (own, of_sacct), mib = run_report(program, env, start)
            assert figures["jobs"]["processed"] == jobs, figures["jobs"]
            assert math.isclose(figures["cost"], expected), (figures["cost"], expected)
            more = f"the stand-in sacct took {of_sacct:.1f} s more"
            print(f"  {title}: {own:.1f} s of CPU and {mib:.0f} MiB; {more}", flush=True)
            return own, *digests(folder / "out" / "jobs.csv")

        program.configure(cluster, state_dir=str(folder / "old"))
        run_report(program, envs[RELEASE], start)  # with no jobs yet, to learn its fields
        fields = re.findall(r"JobID,\S+", tools.calls("sacct")[-1])[0].split(",")
        expected = write_history(tools.folder, jobs, start, fields)
        before, old_file, old_rows = measure("0.2.0", envs[RELEASE], "old")
        by_sacct, file, _ = measure("from sacct", envs["today"], "new")
        with ProcessPoolExecutor(1) as process:
            history = (tools.folder, fields, start, azure.prices_url)
            process.submit(fill_ledger, folder / "full", *history).result()
        by_ledger, _, rows = measure("from the ledger", envs["today"], "full")
    print(f"  against 0.2.0: {by_sacct / before:.2f} and {by_ledger / before:.2f}", end=" ")
    print("(targets: 1, a third, and 150 MiB)")
    assert (file, rows) == (old_file, old_rows), "jobs.csv differs"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
