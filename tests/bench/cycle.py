"""A whole cycle on each scheduler, from output on disk to rendered bytes."""

import json
import secrets
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from hpc_collectors.tools import Output, Tools
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.config.values import Address
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.web.published import Published
from hpc_exporter.web.server import WebServer
from tests.bench.measure import peak_mib, scrape_times

NOW = 1_800_001_800
USERS = 2000
CLOCK = [NOW]


class Recorded(Tools):
    """Output is simulated into files by one process and read by another, which is measured."""

    def __init__(self, folder, simulator=None):
        self.folder, self.simulator = folder, simulator

    @contextmanager
    def start(self, command):
        line = " ".join(command.args)
        path = self.folder / f"{command.tool}-{time.time():.0f}-{zlib.crc32(line.encode())}"
        if self.simulator:
            with self.simulator.start(command) as output, path.open("wb") as file:
                file.writelines(output)
        with path.open("rb") as file:
            yield Output(iter(lambda: file.read(1 << 16), b""))


def cycles(kind, folder, tools):
    """Three cycles, five minutes apart, so that most figures change. Yields each one's CPU time."""
    secrets.token_hex = lambda _: "5eed5eed"  # so that recorded output fits a later call
    config = ClusterConfig("bench", kind, backfill=600)
    cluster = Cluster(Config(), config, lambda *_: tools, Ledger(folder))
    exposition = Exposition()
    for turn in range(3):
        CLOCK[0] = NOW + 300 * turn
        began = time.process_time()
        for name in sorted(cluster.collectors, key=lambda name: name != "controller"):
            assert cluster.collect(name), name
        exposition.update([cluster.board.snapshot()])
        yield time.process_time() - began, exposition


def record(kind, jobs, folder):
    from hpc_exporter.demo.site import SIMULATORS
    from hpc_exporter.demo.world import World

    world = World(1, jobs, SIMULATORS[kind].seat_cpus, users=USERS)
    simulator = SIMULATORS[kind]("bench", world, lambda: CLOCK[0])
    list(cycles(kind, folder / "recording", Recorded(folder, simulator)))


def replay(kind, _, folder):
    seconds, expositions = zip(*cycles(kind, folder / "state", Recorded(folder)), strict=True)
    body, peak = expositions[0].body, peak_mib()
    server = WebServer(Address("127.0.0.1:0"), lambda: Published(body, True), None)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    scrape = median(scrape_times(server.url.partition("://")[2], 2))
    series = body.plain.count(b"\nhpc_")
    print(json.dumps([seconds[0], min(seconds[1:]), peak, series, len(body.gzipped), scrape]))


def measure(kind, jobs):
    with tempfile.TemporaryDirectory() as folder:
        for step in ("record", "replay"):
            argv = [sys.executable, "-m", "tests.bench.cycle", step, kind, str(jobs), folder]
            printed = subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout
    first, later, peak, series, size, scrape = json.loads(printed)
    print(
        f"{kind}, {jobs:,} jobs: {later:.2f} s of CPU (the first cycle {first:.2f} s),"
        f" {peak:.0f} MiB, {series:,} series, {size / 1e6:.1f} MB gzipped, scrape {scrape:.1f} ms"
    )
    return later, peak


if __name__ == "__main__":
    if sys.argv[1:2] in (["record"], ["replay"]):
        time.time = lambda: CLOCK[0]
        globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
    else:
        for kind in sys.argv[1:] or ("slurm", "pbs", "oar"):
            small, large = measure(kind, 10_000), measure(kind, 100_000)
            print(f"  growth: {large[0] / small[0]:.1f} x time, {large[1] / small[1]:.1f} x memory")
