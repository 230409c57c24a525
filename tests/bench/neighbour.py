"""How old a small cluster's figures get beside the large site. cycle.py runs this on its files."""

import multiprocessing
import os
import re
import secrets
import signal
import sys
import time
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path

from hpc_collectors.tools import Output
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.config.values import Address, Period
from hpc_exporter.daemon import Daemon
from hpc_exporter.demo.slurm import SimulatedSlurm
from hpc_exporter.demo.world import World
from tests.bench import cycle
from tests.support.program import free_port, http_get

SECONDS, LARGE_EVERY = 100, 30
LAST_SUCCESS = re.compile(
    rb'last_success_timestamp_seconds{cluster="small",collector="queue"} (\S+)'
)


class Repeated(cycle.Recorded):
    """Answers with the last recorded cycle, and with the latest of a tool's output if unsure."""

    @contextmanager
    def start(self, command):
        same = self.folder.glob(f"{command.tool}-*-{zlib.crc32(' '.join(command.args).encode())}")
        path = max([*same] or self.folder.glob(f"{command.tool}-*"))
        with path.open("rb") as file:
            yield Output(iter(lambda: file.read(1 << 16), b""))


def watch(url, release):
    ages, deadline = [], time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.5)
        with suppress(OSError):
            body = http_get(url, {"Accept-Encoding": "gzip"})[1]
            received = time.time()
            if found := LAST_SUCCESS.search(zlib.decompress(body, 31)):
                ages.append(received - float(found[1]))
    print(f"beside it, {release}: a small cluster is at most {max(ages):.1f} s old", flush=True)
    os.kill(os.getppid(), signal.SIGTERM)


def main(folder, release):
    true_time, ahead = time.time, cycle.NOW + 180 - time.time()
    time.time = lambda: true_time() + ahead
    secrets.token_hex = lambda _: cycle.SEPARATOR.strip("~")
    large = cycle.cluster_config(cycle.LOADS["large-site"], interval=Period(LARGE_EVERY))
    small = ClusterConfig("small", "slurm", Period(1), stale_after=Period(600))
    config = Config(state_dir=str(folder / "state"), clusters=(large, small))
    tools = {"bench": Repeated(folder), "small": SimulatedSlurm("small", World(1, 20), time.time)}
    address = f"127.0.0.1:{free_port()}"
    arguments = (f"http://{address}/metrics", release)
    multiprocessing.get_context("fork").Process(target=watch, args=arguments).start()
    Daemon(config, lambda: config, lambda c, _: tools[c.name]).run(Address(address), None)
    os._exit(0)  # the large cluster may be in the middle of a cycle


main(Path(sys.argv[1]), sys.argv[2])
