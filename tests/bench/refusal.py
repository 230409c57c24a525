"""The limits on series and on a listing's records, under a cap on memory and time."""

import re
import resource
import subprocess
import sys
import time
from itertools import cycle, islice, product

from hpc_collectors.errors import TooMuch
from hpc_collectors.limits import MAX_RECORDS
from hpc_collectors.registry import SCHEDULERS
from hpc_exporter import limits
from hpc_exporter.collection.counters import Counters
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.demo.site import SIMULATORS
from hpc_exporter.demo.world import World
from hpc_exporter.ledger import finished
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.view.snapshot import Snapshot
from tests.bench.measure import peak_mib

WAITS = re.compile(r'~PENDING~|job_state = Q|"Waiting"|<state>qw<')


def refuse_series():
    users = [f"user{number}" for number in range(50_000)]
    for count in (5000 * 2 * 4 * 6, limits.MAX_SERIES_PER_FAMILY + 1):
        series = dict.fromkeys(islice(product(users, "ab", "pqrs", "uvwxyz"), count), 1.0)
        data = {"ledger": Counters({finished.JOBS: series}, caught_up=True)}
        began, exposition = time.process_time(), Exposition()
        (shown,) = exposition.update([Snapshot(Config(), ClusterConfig("c", "slurm"), 0, data)])
        seconds = time.process_time() - began
        served = exposition.body.plain.count(b"\nhpc_finished_jobs_total{")
        refusal = [health.last_error for health in shown.health.values()]
        figures = f"{served:,} served, {seconds:.1f} s, {peak_mib():.0f} MiB"
        print(f"{count:,} series: {figures}", *refusal)


def with_too_many_jobs(pieces):
    """A listing whose varied waiting jobs, arrays' tasks too, come again and again with new ids."""
    pieces = list(pieces)
    waiting = [piece for piece in pieces[1:-2] if WAITS.search(piece)]
    first = pieces.index(waiting[0]) if waiting else len(pieces)
    yield from pieces[:first]
    models = [(piece, re.search(r"\d+", piece)[0]) for piece in waiting]
    for number, (piece, old) in zip(range(2 * MAX_RECORDS), cycle(models)):
        yield piece.replace(old, str(100_000_000 + number))
    yield from pieces[first:]


def refuse_listing(name):
    simulator = SIMULATORS[name]
    tools = simulator("bench", World(1, 5000, simulator.seat_cpus, users=1000))
    answer = tools.answer
    tools.answer = lambda command, now: with_too_many_jobs(answer(command, now))
    try:
        SCHEDULERS[name](tools).queue()
    except TooMuch as refusal:
        print(f"{name}: {time.process_time():.0f} s, {peak_mib():.0f} MiB: {refusal}")
    else:
        sys.exit(f"{name}: the listing was not refused")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (180, 180))
    if sys.argv[1:]:
        refuse_listing(sys.argv[1])
    else:
        refuse_series()
        for name in SIMULATORS:  # each in a process of its own, for its peak
            subprocess.run([sys.executable, "-m", "tests.bench.refusal", name], check=True)
