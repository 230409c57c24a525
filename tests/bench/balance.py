"""Times allocations over a month of runs in the ledger: python -m tests.bench.balance [RUNS]

Each of 200 accounts has one, and so has each of the 10 departments above them.
"""

import math
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import Mock

from msgspec.structs import replace

from hpc_collectors.records import Listing
from hpc_exporter.analysis.account_tree import AccountTree
from hpc_exporter.collection.allocations import AllocationCollector
from hpc_exporter.collection.collector import Source
from hpc_exporter.config.accounts import Account
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger import runs
from hpc_exporter.ledger.store import Ledger
from tests.bench.usage import DAY, DAYS, fill
from tests.support.allocations import allocation
from tests.support.site_runs import site_run

RUNNING, NEW = 20_000, 200


def main(count=1_000_000):
    now = int(time.time())
    start = (now // DAY - DAYS - 1) * DAY
    days = (time.strftime("%F", time.gmtime(moment)) for moment in (start, now + 90 * DAY))
    granted = (allocation(*days, cpu_hours=1e9),)
    accounts = {f"account{n}": Account(f"top{n % 10}", (), granted) for n in range(200)}
    accounts |= {f"top{n}": Account(allocations=granted) for n in range(10)}
    jobs = [site_run(number, now) for number in range(RUNNING)]
    queue = [replace(job, ended=None, state="running") for job in jobs]
    with tempfile.TemporaryDirectory() as folder:
        hours = fill(ledger := Ledger(Path(folder)), count, start, now).hours_within
        cluster = ClusterConfig("c", "slurm", accounts=accounts)
        collector = AllocationCollector(Source(Config(), cluster, Mock(), ledger))

        def cycle(title, listed):
            began = time.process_time()
            rows = collector.collect(listed, AccountTree(accounts), True).records
            print(f"  {title}: CPU {time.process_time() - began:.2f} s")
            return sum(row.used for row in rows if row.account.startswith("top"))

        print(f"210 allocations over {count:,} runs")
        assert math.isclose(cycle("the first cycle", []), hours)
        used = cycle(f"{RUNNING:,} running jobs appear", queue)
        with ledger.transaction() as db:
            runs.add(db, "c", jobs[:NEW], Listing())
        assert math.isclose(cycle(f"a later cycle, in which {NEW} have ended", queue[NEW:]), used)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
