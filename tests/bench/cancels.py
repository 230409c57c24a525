"""What a cancelled queue costs, and for how long: on simulated output, and on a real Slurm."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from hpc_collectors.records import Job
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.demo.slurm import SimulatedSlurm
from hpc_exporter.demo.world import World
from hpc_exporter.ledger import finished
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Exposition
from tests.bench.baseline import RELEASE, both_releases
from tests.bench.cycle import CLOCK, NOW, SEPARATOR, Recorded
from tests.bench.measure import cpu_seconds, peak_mib

SIMULATED_JOBS, REAL_JOBS = 300_000, 50_000
CYCLES = ("first", "before", "waiting", "cancelled", "+1 min", "+2 min", "+3 min", "+4 min")
SUBMITTED, CANCELLED = NOW + 70, NOW + 140
FIRST_ID = 900_000_000
OWNERS = 30
SERVERS = ("slurmctld", "slurmdbd", "mariadb")
LAB = {"name": "lab", "scheduler": "slurm", "interval": "60s", "timeout": "5m"}


class Flooded(World):
    """A site of 5,000 jobs, on which some users submit many more, and all go within 5 seconds."""

    def __init__(self):
        super().__init__(1, 5000, SimulatedSlurm.seat_cpus)

    def active(self, now):
        yield from super().active(now)
        if SUBMITTED <= now < CANCELLED:
            yield from (self._flood_job(n, "pending", None) for n in range(SIMULATED_JOBS))

    def ended(self, start, end, now):
        yield from super().ended(start, end, now)
        for n in range(SIMULATED_JOBS):
            if start <= (ended := CANCELLED + 5 * n // SIMULATED_JOBS) <= min(end, now):
                yield self._flood_job(n, "cancelled", ended)

    def death_of(self, job):
        return None if int(job.raw_id) >= FIRST_ID else super().death_of(job)

    def _flood_job(self, n, state, ended):
        """No two are alike."""
        user, job_id, submitted = n % OWNERS, str(FIRST_ID + n), SUBMITTED - n % 50_000
        return Job(
            *(job_id, job_id, self.users[user], "flood", ("batch", "long")[n % 7 == 0], state),
            name=f"sweep-{n * 2654435761 % (1 << 32):x}",
            cpus=1 + n % 16,
            memory=(100 + n % 30_011) << 20,
            nodes=1,
            submitted=submitted,
            eligible=submitted,
            ended=ended,
            elapsed=0,
            time_limit=60 * (1 + n % 1439),
            reason="Priority",
        )


class Counted(Recorded):
    """What slurmdbd has to do follows the rows that sacct prints."""

    def __init__(self, folder):
        # Some settings are asked for by the real clock, so a replay may need the simulator too.
        super().__init__(folder, SimulatedSlurm("bench", Flooded(), lambda: CLOCK[0]))
        self.rows = 0

    @contextmanager
    def start(self, command):
        with super().start(command) as output:
            if command.tool == "sacct" and "-S" in command.args:
                output.chunks = map(self._count, output.chunks)
            yield output

    def _count(self, chunk):
        self.rows += chunk.count(b"\n")
        return chunk


def cycles(folder, tools):
    """Yields a line for each."""
    secrets.token_hex = lambda _: SEPARATOR.strip("~")  # so that recorded output fits a later call
    settings = ClusterConfig("bench", "slurm", backfill=600)
    cluster = Cluster(Config(), settings, lambda *_: tools, Ledger(folder))
    exposition = Exposition()
    for turn, title in enumerate(CYCLES):
        CLOCK[0], tools.rows, began = NOW + 60 * turn, 0, time.process_time()
        for name in cluster.collectors:
            assert cluster.collect(name), name
        exposition.update([snapshot := cluster.board.snapshot()])
        seconds, counted = time.process_time() - began, snapshot.ledger.totals[finished.JOBS]
        flood = sum(count for labels, count in counted.items() if labels[1] == "flood")
        assert flood == SIMULATED_JOBS * (CLOCK[0] > CANCELLED), flood
        yield f"{title:>11}: {seconds:5.2f} s of CPU, {tools.rows:7,} rows from sacct"


def record(folder):
    Exposition.update = lambda *_: None
    list(cycles(folder / "recording", Counted(folder)))


def replay(folder):
    for line in cycles(folder / "state", Counted(folder)):
        print(f"{line}, peak {peak_mib():.0f} MiB", flush=True)


def simulated(releases):
    for release, env in releases.items():
        print(f"{SIMULATED_JOBS:,} jobs cancelled, {release}:", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for step in ("record", "replay"):
                argv = [sys.executable, "-m", "tests.bench.cancels", step, folder]
                subprocess.run(argv, env=env, check=True)


def watch(title, lab, daemon, minutes=1):
    """Prints the seconds of CPU in a minute."""
    pids = [int((lab.folder / "run" / f"{name}.pid").read_text()) for name in SERVERS]

    def used():
        return [*(cpu_seconds(pid)[0] for pid in pids), *cpu_seconds(daemon.process.pid)]

    before = used()
    time.sleep(60 * minutes)
    *servers, ours, tools = ((b - a) / minutes for a, b in zip(before, used(), strict=True))
    each = ", ".join(f"{name} {n:.2f}" for name, n in zip(SERVERS, servers, strict=True))
    print(
        f"{title}: Slurm's servers {sum(servers):.2f} s of CPU a minute ({each}), the tools"
        f" {tools:.2f}, we {ours:.2f}; peak {peak_mib(daemon.process.pid):.0f} MiB;"
        f" {daemon.scrape().total('hpc_finished_jobs_total') or 0:,.0f} counted",
        flush=True,
    )


def real(releases):
    """The releases take turns, within the quarter of an hour for which the last one reads on."""
    from tests.support.program import Program
    from tests.system.slurm_lab import SlurmLab

    if os.geteuid():
        sys.exit("this part needs root")
    with SlurmLab(settings=["MinJobAge=300"]) as lab, tempfile.TemporaryDirectory() as folder:
        program = Program(Path(folder))
        program.env |= lab.env
        program.configure(LAB)

        def serve(release):
            daemon = program.serve("--state-dir", program.folder / release, env=releases[release])
            time.sleep(20)  # its first cycle is no usual one
            return daemon

        try:
            watch(f"{RELEASE}, before", lab, daemon := serve(RELEASE), 2)
            daemon.stop()
            daemon = serve("today")
            watch("today, before", lab, daemon, 2)
            lab.control("flood", REAL_JOBS)
            time.sleep(30)  # until slurmdbd has them
            watch(f"today, {REAL_JOBS:,} waiting", lab, daemon)
            began = time.monotonic()
            lab.run("scancel", "-p", "closed")
            print(f"cancelled in {time.monotonic() - began:.0f} s", flush=True)
            for minute in range(1, 11):
                watch(f"today, minute {minute}", lab, daemon)
            assert daemon.scrape().total("hpc_finished_jobs_total") == REAL_JOBS
            daemon.stop()
            watch(f"{RELEASE}, minutes 12 and 13", lab, serve(RELEASE), 2)
        finally:
            program.close()


if __name__ == "__main__":
    if sys.argv[1:2] in (["record"], ["replay"]):
        time.time = time.monotonic = lambda: CLOCK[0]
        globals()[sys.argv[1]](Path(sys.argv[2]))
    else:
        with both_releases() as both:
            for part in sys.argv[1:] or ("simulated", "real"):
                globals()[part](both)
