"""Times a year of PBS's accounting log: python -m tests.bench.pbs_log [RUNS [DAYS]]

All but its last month is packed. `usage` reads it with no ledger.
The run fails if a total is not the one worked out here.
"""

import gzip
import heapq
import itertools
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.pbs.settings import PbsSettings
from hpc_collectors.pbs.values import clock_text
from hpc_collectors.process import ProcessTools
from hpc_collectors.spans import Span
from hpc_collectors.windows import Windows
from tests.support.program import Program
from tests.support.replay import FIXTURES, Replay

TARGET_RUNS_A_SECOND, TARGET_MIB = 20_000, 150
DAY, USERS, ZONE = 86400, 2000, 3600


class Site:
    """Most jobs are short, and some wait or run for a week. 2% are requeued, and 5% deleted."""

    def __init__(self):
        self.chance = random.Random(1)
        self.runs = self.cpu_seconds = 0

    def records(self, number, at, until):
        chance, job_id = self.chance, f"{number}.pbs01.example.org"
        user, nodes = chance.randrange(USERS), chance.choice((1, 1, 1, 1, 2, 4))
        cpus, memory = chance.choice((1, 1, 4, 16, 32)), chance.randrange(1, 65)
        is_exclusive = chance.random() < 0.1
        account = f' account="grant-{user % 300}"' if user % 2 else ""
        job = (
            f"user=user{user} group=group{user % 200}{account} project=p{user % 200}"
            f" jobname=job-{number} queue=workq ctime={at} qtime={at} etime={at}"
        )
        request = (
            f"Resource_List.mem={memory * nodes}gb Resource_List.ncpus={cpus * nodes}"
            f" Resource_List.nodect={nodes}"
            f" Resource_List.place={'excl' if is_exclusive else 'free'}"
            f" Resource_List.select={nodes}:ncpus={cpus}:mem={memory}gb"
            " Resource_List.walltime=200:00:00"
        )
        yield at, f"Q;{job_id};{job} {request} "
        kinds = chance.choices(("E", "RE", "D"), (93, 2, 5))[0]
        for count, kind in enumerate(kinds, 1):
            start = at + min(int(chance.lognormvariate(6, 2.2)), 7 * DAY)
            at = start + min(int(chance.lognormvariate(7.5, 2)) + 1, 7 * DAY)
            if at >= until:
                return
            if kind == "D":
                yield start, f"D;{job_id};requestor=user{user}@login1"
                return
            hosts = [f"node{n:04}" for n in chance.sample(range(2000), nodes)]
            held = nodes * (64 if is_exclusive else cpus)
            run = (
                f"{job} start={start} exec_host={'+'.join(f'{h}/0*{cpus}' for h in hosts)}"
                f" exec_vnode={'+'.join(f'({h}:ncpus={cpus}:mem={memory << 20}kb)' for h in hosts)}"
                f" {request}"
            )
            yield (
                start,
                (
                    f"S;{job_id};{run} resource_assigned.mem={nodes * memory << 20}kb"
                    f" resource_assigned.ncpus={held} "
                ),
            )
            used = chance.randrange(memory << 20)
            yield (
                at,
                (
                    f"{kind};{job_id};{run} session={chance.randrange(1 << 22)} end={at}"
                    f" Exit_status={-11 if kind == 'R' else int(chance.random() < 0.1)}"
                    f" resources_used.cpupercent={chance.randrange(100 * cpus)}"
                    f" resources_used.cput={clock_text(chance.randrange((at - start) * cpus))}"
                    f" resources_used.mem={used}kb resources_used.ncpus={cpus * nodes}"
                    f" resources_used.vmem={2 * used}kb"
                    f" resources_used.walltime={clock_text(at - start)}"
                    f" run_count={count}"
                ),
            )
            self.runs, self.cpu_seconds = self.runs + 1, self.cpu_seconds + held * (at - start)

    def log(self, jobs, start, end):
        coming, order = [], itertools.count()
        for number in range(jobs):
            now = start + number * (end - start) // jobs
            while coming and coming[0][0] <= now:
                yield heapq.heappop(coming)[::2]
            for moment, text in self.records(number, now, end):
                heapq.heappush(coming, (moment, next(order), text))
        yield from (each[::2] for each in sorted(coming))


def write(folder, records, packed_until):
    """A file for each day."""
    for day, of_day in itertools.groupby(records, lambda record: (record[0] + ZONE) // DAY):
        name = time.strftime("%Y%m%d", time.gmtime(day * DAY))
        is_old = day < packed_until // DAY
        with (
            gzip.open(folder / f"{name}.gz", "wt", 1)
            if is_old
            else open(folder / name, "w") as file
        ):
            for moment, text in of_day:
                file.write(f"{time.strftime('%m/%d/%Y %T', time.gmtime(moment + ZONE))};{text}\n")


def measured(title, argv, runs, env=None):
    """The CPU time includes that of the shells that read the files."""
    with tempfile.TemporaryFile() as out:
        _, status, used = os.wait4(subprocess.Popen(argv, stdout=out, env=env).pid, 0)
        assert status == 0
        out.seek(0)
        seconds, mib = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
        print(
            f"{title}: {seconds:.1f} s of CPU, {runs / seconds:,.0f} runs a second, {mib:.0f} MiB"
        )
        return json.load(out), runs / seconds >= TARGET_RUNS_A_SECOND and mib <= TARGET_MIB


def backwards(folder, start, end):
    """As the daemon reads a backfill, but storing nothing; and then polls."""
    pbs = Pbs(ProcessTools(60), PbsSettings(accounting_dir=folder))
    runs = cpu_seconds = 0
    for window, found in Windows().read_history(Span(start, end), pbs.history, newest_first=True):
        assert not found.skipped, found.first_problem
        for job in found.records:
            if job.started and job.ended < window.end:
                runs, cpu_seconds = runs + 1, cpu_seconds + job.cpus * job.elapsed
    polls = []
    for _ in range(2):
        began = sum(os.times()[:4])
        pbs.history(end - 960, end)
        polls.append(sum(os.times()[:4]) - began)
    print(json.dumps([runs, cpu_seconds, polls]))


def main(runs=5_000_000, days=365):
    end = int(time.time()) // DAY * DAY
    start, site = end - days * DAY, Site()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "accounting")).mkdir()
        write(folder, site.log(int(runs / 0.968), start, end), end - days // 12 * DAY)
        print(f"{site.runs:,} runs in {days} days")
        replay, mixed = Replay(Path(scratch, "bin")), FIXTURES / "pbs" / "mixed"
        for tool in ("qstat", "pbsnodes"):
            replay.add(tool)
        replay.add("qstat", mixed / "version.txt", when="--version")
        replay.add("qstat", mixed / "server.txt", when="-Bf")
        program = Program(Path(scratch))
        cluster = {"name": "big", "scheduler": "pbs", "commands": replay.commands}
        program.configure(cluster | {"accounting_dir": str(folder)})
        dates = [time.strftime("%F", time.gmtime(moment)) for moment in (start, end)]
        argv = program.argv("usage", "--start", dates[0], "--end", dates[1], "--json")
        (report,), is_met = measured("usage", argv, site.runs, program.environment())
        assert math.isclose(report["total"]["cpu_hours"], site.cpu_seconds / 3600, rel_tol=1e-6)
        argv = [sys.executable, "-m", __spec__.name, "backwards", folder, str(start), str(end)]
        (*totals, polls), is_met_too = measured("newest first", argv, site.runs)
        assert totals == [site.runs, site.cpu_seconds]
        print(f"first poll: {polls[0]:.2f} s of CPU; the next: {polls[1]:.2f} s")
    sys.exit(0 if is_met and is_met_too else "a target is missed")


if __name__ == "__main__":
    if sys.argv[1:2] == ["backwards"]:
        backwards(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        main(*map(int, sys.argv[1:]))
