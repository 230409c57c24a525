"""The series limit from both sides, under a cap on memory and time."""

import resource
import time
from itertools import islice, product

from hpc_exporter import limits
from hpc_exporter.collection.counters import Counters
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger import finished
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.view.snapshot import Snapshot
from tests.bench.measure import peak_mib

resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

USERS = [f"user{number}" for number in range(50_000)]
for count in (5000 * 2 * 4 * 6, limits.MAX_SERIES_PER_FAMILY + 1):
    series = dict.fromkeys(islice(product(USERS, "ab", "pqrs", "uvwxyz"), count), 1.0)
    data = {"ledger": Counters({finished.JOBS: series}, caught_up=True)}
    began, exposition = time.process_time(), Exposition()
    (shown,) = exposition.update([Snapshot(Config(), ClusterConfig("c", "slurm"), 0, data)])
    seconds = time.process_time() - began
    served = exposition.body.plain.count(b"\nhpc_finished_jobs_total{")
    refusal = [health.last_error for health in shown.health.values()]
    print(f"{count:,} series: {served:,} served, {seconds:.1f} s, {peak_mib():.0f} MiB", *refusal)
