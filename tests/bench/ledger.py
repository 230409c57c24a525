"""A ledger of 100,000 runs, and one of 10,000,000 that is converted from format 2.

python -m tests.bench.ledger [RUNS]
"""

import os
import random
import statistics
import sys
import tempfile
import time
from itertools import chain, product
from pathlib import Path

from msgspec.structs import replace

from hpc_collectors.records import Listing, Selection
from hpc_collectors.spans import Span
from hpc_exporter.ledger import progress, runs
from tests.bench.measure import cpu_seconds, peak_mib
from tests.support.history import DAY, Site
from tests.support.old_ledger import write_format_2
from tests.support.program import Program, eventually
from tests.support.replay import Replay
from tests.support.site_runs import FIRST_ID, USERS, site_run
from tests.support.slurm import replay_lab

RUNS_PER_SECOND, DAYS = 25_000 / DAY, 4
KEPT_DAYS = 1000
BILL_BYTES = 19


class BusySite(Site):
    """Its runs are numbered from `began`."""

    def __init__(self, folder, began):
        super().__init__(folder, keep_runs=KEPT_DAYS * DAY)
        self.began, self.making = began, 0

    def runs(self, start, end, chance=None):
        first, last = (int((moment - self.began) * RUNS_PER_SECOND) for moment in (start, end))
        for number in range(first, last):
            yield site_run(number, self.began + int(number / RUNS_PER_SECOND) + 1, chance)

    def history(self, start, end):
        began = time.process_time()
        listing = Listing(list(self.runs(start, end)))
        self.making += time.process_time() - began
        return listing

    def timed_poll(self, after):
        self.making, began = 0, time.process_time()
        self.count(after)
        return time.process_time() - began - self.making


def restart(program):
    """CPU time until the counters are served."""
    daemon = program.serve(ready=False)
    eventually(lambda: b"\nhpc_finished_jobs_total{" in daemon.get("/metrics")[1], pause=0.1)
    seconds = cpu_seconds(daemon.process.pid)[0]
    daemon.stop()
    return seconds


def cpu_of(program, *args):
    before = os.times().children_user + os.times().children_system
    done = program.run(*args, timeout=1800)
    assert done.returncode == 0, done.stderr
    return os.times().children_user + os.times().children_system - before


def bytes_each(ledger):
    with ledger.transaction(write=False) as db:
        (count,) = db.execute("SELECT count(*) FROM runs").fetchone()
    return f"{count:,} runs, {ledger.path.stat().st_size / count:.0f} bytes each"


def measure(site, program):
    day = time.strftime("%Y-%m-%d", time.gmtime(site.now - 2 * DAY))
    cycle = min(site.timed_poll(60) for _ in range(10))
    restarted = min(restart(program) for _ in range(3))
    report = min(cpu_of(program, "usage", "-s", day, "-e", day, "--csv") for _ in range(3))
    print(
        f"{bytes_each(site.ledger)}: a cycle {cycle * 1000:.0f} ms, a restart {restarted:.2f} s,"
        f" a one-day report {report:.2f} s of CPU",
        flush=True,
    )


def look_up(site, count):
    """20 questions of each kind: with none of the file in the system's cache, and then again."""
    ledger, chance = site.ledger, random.Random()
    pick = chance.randrange

    def month():
        start = pick(site.began, max(site.began + 1, site.now - 30 * DAY))
        return Span(start, start + 30 * DAY)

    def of_user():
        user = Selection(users=frozenset([f"user{pick(USERS)}"]))
        return runs.overlapping(ledger, "c", *month(), user, count)

    def hinted(**hint):
        return runs.overlapping(ledger, "c", *month(), Selection(), count, hint=runs.Hint(**hint))

    questions = {
        "one job": lambda: runs.of_job(ledger, "c", str(FIRST_ID + pick(count // 150) * 150 + 99)),
        "an array": lambda: runs.of_job(ledger, "c", str(FIRST_ID + pick(count // 150) * 150 + 49)),
        "one user's month": of_user,
        "one node's month": lambda: hinted(nodes=[f"node{pick(2000):04}"]),
        "a month's out_of_memory": lambda: hinted(states=["out_of_memory"]),
    }
    for (title, ask), source in product(questions.items(), ("disk", "cache")):
        times, found = [], []
        chance.seed(1)
        if source == "disk":
            with ledger.path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for _ in range(20):
            began = time.monotonic()
            found.append(sum(1 for _ in ask()))
            times.append((time.monotonic() - began) * 1000)
        assert all(found)
        print(
            f"  {title}, {statistics.median(found):.0f} runs, from {source}:"
            f" median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms",
            flush=True,
        )


def small(program):
    now = int(time.time()) - 3600
    site = BusySite(program.state, now - DAYS * DAY)
    site.now = now
    site.restart(backfill=DAYS * DAY)
    seconds = site.timed_poll(0)
    while site.poll().runs.records:
        pass
    print(f"the first poll read {DAYS} days of history in {seconds:.1f} s")
    measure(site, program)
    with site.ledger.transaction() as db:
        bills = {job.run: os.urandom(BILL_BYTES) for job in site.runs(site.began, now)}
        runs.save_bills(db, "c", bills)
    print(f"  with Azure's bills: {bytes_each(site.ledger)}")


def large(program, count):
    now = int(time.time()) - 3600
    site = BusySite(program.state, now - int(count / RUNS_PER_SECOND))
    site.now = now
    recent = now - DAYS * DAY  # these are yet to be counted, so that the totals are as many
    jobs = chain(site.runs(site.began, recent, random.Random(1)), site.runs(recent, now))
    path = write_format_2(program.state, jobs, site.began, now, counted_to=recent)
    print(f"format 2: {path.stat().st_size / count:.0f} bytes a run", flush=True)
    began, daemon = time.monotonic(), program.serve(ready=False)
    eventually(lambda: "converted the ledger" in daemon.log, seconds=7200, pause=0.05)
    print(
        f"converted in {time.monotonic() - began:.0f} s, of which CPU"
        f" {cpu_seconds(daemon.process.pid)[0]:.0f} s, within {peak_mib(daemon.process.pid):.0f}"
        f" MiB, and with {daemon.log.count('% done')} lines of progress",
        flush=True,
    )
    daemon.stop()
    Path(f"{path}.format-2").unlink()
    look_up(site, count)
    site.count()
    print(f"  a cycle that fills in endings: {site.timed_poll(60):.1f} s", flush=True)
    with site.ledger.transaction() as db:  # as it is when they are all in
        progress.save(db, "c", replace(progress.load(db, "c"), refill=[]))
    measure(site, program)
    began, seconds = time.monotonic(), cpu_of(program, "backup", "copy")
    print(f"  backup: {time.monotonic() - began:.0f} s, of which CPU {seconds:.0f} s")


def main(count=10_000_000):
    for part in (small, lambda program: large(program, count)):
        with tempfile.TemporaryDirectory() as folder:
            program = Program(Path(folder))
            cluster = replay_lab(Replay(Path(folder, "bin"))) | {"name": "c"}
            program.configure(cluster, keep_runs=f"{KEPT_DAYS}d")
            try:
                part(program)
            finally:
                program.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
