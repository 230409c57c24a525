"""A whole cycle, from output on disk to rendered bytes, here and on the last release."""

import gc
import json
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

from hpc_collectors.tools import Output, Tools
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.demo import azure
from hpc_exporter.ledger import finished, totals
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Exposition
from tests.bench.baseline import both_releases
from tests.bench.measure import peak_mib
from tests.support.drift import Drifting

NOW = 1_801_440_000 + 1800  # just after the first of a month, so that cost has little to backfill
CLOCK = [NOW]
SEPARATOR = "~5eed5eed~"
REPLAYS = 5


class Load(NamedTuple):
    scheduler: str
    jobs: int
    users: int
    has_a_month_of_counters: bool = False
    queued_copies: int = 0  # if set, the listing is its waiting jobs, each so many times


LOADS = {
    "slurm": Load("slurm", 100_000, 2000),
    "pbs": Load("pbs", 100_000, 2000),
    "oar": Load("oar", 100_000, 2000),
    "gridengine": Load("gridengine", 100_000, 2000),
    "large-site": Load("slurm", 100_000, 5000, has_a_month_of_counters=True),
    "million": Load("slurm", 31_000, 2000, queued_copies=50),
}


class Recorded(Tools):
    """Output is simulated into files by one process and read by another, which is measured."""

    def __init__(self, folder, simulator=None):
        self.folder, self.simulator = folder, simulator

    @contextmanager
    def start(self, command):
        line = " ".join(command.args)
        path = self.folder / f"{command.tool}-{time.time():.0f}-{zlib.crc32(line.encode())}"
        if self.simulator and not path.exists():
            with self.simulator.start(command) as output, path.open("wb") as file:
                file.writelines(output)
        with path.open("rb") as file:
            yield Output(iter(lambda: file.read(1 << 16), b""))


def add_a_month_of_counters(ledger, world):
    """Each user has run in 2 accounts and 3 queues, and ended in 3 ways."""
    owners = list(product(world.users, ("astro", "bio"), ("batch", "long", "short")))
    per_owner = [total for total in finished.TOTALS if total.labels == totals.OWNER]
    amounts = {t: dict.fromkeys(owners, 1e7) for t in per_owner if "gpu" not in t.name}
    ends = product(owners, ("completed", "failed", "cancelled"))
    amounts[finished.JOBS] = {(*owner, state): 100 for owner, state in ends}
    for name in ("azure_wasted_cost", "azure_measured_cost"):
        amounts[totals.Total(name, ())] = {("USD", *owner): 12.5 for owner in owners}
    skus = {"batch": "Standard_D64s_v5", "long": "Standard_E64s_v5", "short": "Standard_D64s_v5"}
    amounts[totals.Total("azure_cost", ())] = {
        ("made-up", skus[owner[2]], str(owner[2] == "short").lower(), "USD", *owner): 25.0
        for owner in owners
    }
    with ledger.transaction() as db:
        totals.add(db, "bench", amounts, NOW - 3600)


def cluster_config(load, **keys):
    prices = azure.CONFIG if load.has_a_month_of_counters else None
    return ClusterConfig("bench", load.scheduler, backfill=600, azure=prices, **keys)


def cycles(load, folder, tools):
    """Three cycles, a minute apart. Yields each one's CPU time."""
    secrets.token_hex = lambda _: SEPARATOR.strip("~")  # so that recorded output fits a later call
    cluster = Cluster(Config(), cluster_config(load), lambda *_: tools, Ledger(folder))
    exposition = Exposition()
    last = ("history", "runs", "ledger", "prices", "cost")
    for turn in range(3):
        CLOCK[0] = NOW + 60 * turn
        began = time.process_time()
        for name in sorted(cluster.collectors, key=lambda n: last.index(n) if n in last else -1):
            assert cluster.collect(name), name
        exposition.update([cluster.board.snapshot()])
        yield time.process_time() - began, exposition


def record(load, folder):
    from hpc_exporter.demo.site import SIMULATORS
    from hpc_exporter.demo.world import World

    simulator = SIMULATORS[load.scheduler]
    world = World(1, load.jobs, simulator.seat_cpus, users=load.users)
    if load.has_a_month_of_counters:
        add_a_month_of_counters(Ledger(folder / "state"), world)
    Exposition.update = lambda *_: None
    tools = Recorded(folder, Drifting(simulator("bench", world, time.time), time.time))
    list(cycles(load, folder / "recording", tools))
    for listing in folder.glob("squeue-*") if load.queued_copies else ():
        multiply_waiting_jobs(listing, load.queued_copies)


def multiply_waiting_jobs(listing, copies):
    """Makes 1,000,000 jobs of some waiting ones, as users do who submit a script in a loop."""
    header, *rows = listing.read_text().splitlines(keepends=True)
    rows = [row.split(SEPARATOR, 2) for row in rows if f"{SEPARATOR}PENDING{SEPARATOR}" in row]
    kinds = [(int(raw_id), rest) for raw_id, job_id, rest in rows if raw_id == job_id]
    with listing.open("w") as file:
        file.write(header)
        for number in range(1_000_000):
            lap, kind = divmod(number // copies, len(kinds))
            original, rest = kinds[kind]
            own = (2 * original + lap) * copies + number % copies  # a job keeps its id
            file.write(f"{own}{SEPARATOR}{own}{SEPARATOR}{rest}")


def replay(load, folder):
    timed_share = 0  # of a full garbage collection, in a cycle of a minute
    if find_spec("hpc_exporter.garbage"):  # as the daemon does, but not yet that of 0.2.0
        from hpc_exporter import garbage

        garbage.leave_full_collections_to_a_timer()
        timed_share = 60 / garbage.FULL_COLLECTION_SECONDS
    done = []
    for spent, exposition in cycles(load, folder / "state", Recorded(folder)):
        began = time.process_time()
        if timed_share:
            gc.collect()
        done.append((spent + timed_share * (time.process_time() - began), exposition))
    seconds, expositions = zip(*done, strict=True)
    body, peak = expositions[0].body, peak_mib()
    series = body.plain.count(b"\nhpc_")
    print(json.dumps([seconds[0], min(seconds[1:]), peak, series, len(body.gzipped)]))


def measure(name, releases, folder):
    """The releases take turns, since a shared machine's speed changes from minute to minute."""

    def run(release, *args):
        argv = [sys.executable, "-m", *args]
        return subprocess.check_output(argv, env=releases[release], text=True)

    for release in releases:
        (folder / release / "state").mkdir(parents=True)
        run(release, "tests.bench.cycle", "record", name, folder / release)
        shutil.copytree(folder / release / "state", folder / release / "first_state")
    replays = {release: [] for release in releases}
    for _, release in product(range(REPLAYS), releases):
        shutil.rmtree(folder / release / "state")
        shutil.copytree(folder / release / "first_state", folder / release / "state")
        printed = run(release, "tests.bench.cycle", "replay", name, folder / release)
        replays[release].append(json.loads(printed))
    for release, figures in replays.items():
        first, later, peak, series, size = map(median, zip(*figures, strict=True))
        each = ", ".join(f"{seconds:.2f}" for _, seconds, *_ in figures)
        print(
            f"{name}, {release}: {later:.2f} s of CPU ({each}; the first cycle {first:.2f} s),"
            f" {peak:.0f} MiB, {series:,} series, {size / 1e6:.1f} MB gzipped",
            flush=True,
        )
        if name == "large-site":
            print(run(release, "tests.bench.neighbour", folder / release, release), end="")


if __name__ == "__main__":
    if sys.argv[1:2] in (["record"], ["replay"]):
        # Both clocks, since a deadline would have the two steps ask different questions.
        time.time = time.monotonic = lambda: CLOCK[0]
        if early := sys.modules.get("hpc_collectors.remembered"):  # it has bound the real one
            early.monotonic = time.monotonic
        globals()[sys.argv[1]](LOADS[sys.argv[2]], Path(sys.argv[3]))
    else:
        with both_releases() as releases:
            for name in sys.argv[1:] or LOADS:
                with tempfile.TemporaryDirectory() as folder:
                    measure(name, releases, Path(folder))
