"""A cycle, a restart and a one-day report, with 100,000 runs stored and with 10,000,000."""

import os
import random
import tempfile
import time
from pathlib import Path

from hpc_collectors.records import Listing
from tests.bench.measure import cpu_seconds
from tests.support.history import DAY, Site, run
from tests.support.program import Program, eventually
from tests.support.replay import Replay
from tests.support.slurm import replay_lab

USERS, DAYS = 2000, 4


class BusySite(Site):
    def __init__(self, folder, jobs_per_day):
        super().__init__(folder)
        self.per_second = jobs_per_day / DAY
        self.making = 0

    def history(self, start, end):
        began = time.process_time()
        numbers = range(int(start * self.per_second), int(end * self.per_second))
        listing = Listing([self._job(number) for number in numbers])
        self.making += time.process_time() - began
        return listing

    def _job(self, number):
        chance = random.Random(number)
        user = chance.randrange(USERS)
        return run(
            number % 67_000_000,
            int(number / self.per_second) + 1,
            user=f"user{user}",
            account=f"account{user % 200}",
            queue=chance.choice(("cpu", "gpu")),
            state=chance.choice(("completed", "completed", "failed")),
            cpu_used=chance.uniform(1, 200),
            name=f"simulation-{number % 1000}",
            hosts=(f"node{number % 500:03}",),
            qos="normal",
            time_limit=DAY,
            memory=1 << 30,
            memory_used=chance.randrange(1 << 30),
        )

    def timed_poll(self, after):
        self.making, began = 0, time.process_time()
        self.count(after)
        return time.process_time() - began - self.making


def add_older_runs(ledger, copies):
    """Copies of the stored runs, each set DAYS earlier than the last."""
    columns = (
        "cluster, (run + ?1 * 100000) || substr(run, instr(run, '/')), started - ?2, ended - ?2"
    )
    for copy in range(copies, 0, -1):
        with ledger.transaction() as db:
            db.execute(
                f"INSERT INTO runs SELECT seq - ?1 * 200000, {columns}, user, account, queue,"
                " record FROM runs WHERE seq > 0",
                (copy, copy * DAYS * DAY),
            )


def restart(program):
    """CPU time until the counters are served."""
    daemon = program.serve(ready=False)
    eventually(lambda: b"\nhpc_finished_jobs_total{" in daemon.get("/metrics")[1], pause=0.1)
    seconds = cpu_seconds(daemon.process.pid)[0]
    daemon.stop()
    return seconds


def report(program, day):
    before = os.times().children_user + os.times().children_system
    done = program.run("usage", "-s", day, "-e", day, "--csv")
    assert done.returncode == 0 and done.stdout.count("\n") > 200, done.stderr
    return os.times().children_user + os.times().children_system - before


def measure(site, program):
    with site.ledger.transaction(write=False) as db:
        (runs,) = db.execute("SELECT count(*) FROM runs").fetchone()
    day = time.strftime("%Y-%m-%d", time.gmtime(site.now - 2 * DAY))
    cycle = min(site.timed_poll(60) for _ in range(10))
    restarted = min(restart(program) for _ in range(3))
    print(
        f"{runs:,} runs, {site.ledger.path.stat().st_size / runs:.0f} bytes each:"
        f" a cycle {cycle * 1000:.0f} ms, a restart {restarted:.2f} s,"
        f" a one-day report {min(report(program, day) for _ in range(3)):.2f} s of CPU",
        flush=True,
    )


with tempfile.TemporaryDirectory() as folder:
    program = Program(Path(folder))
    replay = Replay(Path(folder, "bin"))
    program.configure(replay_lab(replay) | {"name": "c"})
    site = BusySite(program.state, 100_000 / DAYS)
    site.now = int(time.time()) - 3600
    site.restart(backfill=DAYS * DAY)
    seconds = site.timed_poll(0)
    while site.poll().runs.records:
        pass
    print(f"the first poll read {DAYS} days of history in {seconds:.1f} s")
    measure(site, program)
    add_older_runs(site.ledger, 99)
    measure(site, program)
    program.close()
