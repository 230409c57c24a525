"""How well and how cheaply nodes are judged: python -m tests.bench.suspects [SEEDS]

The run fails if an innocent node is accused, or if a target is missed.
"""

import random
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

from hpc_collectors.records import Ending, Job, Listing
from hpc_exporter.collection.suspects import SuspectCollector
from hpc_exporter.ledger import runs
from hpc_exporter.ledger.store import Ledger
from tests.support.black_holes import (
    GUILTY,
    HOUR,
    INNOCENT,
    NOW,
    Workload,
    names,
    polled,
    verdicts_on,
)

TARGET_SECONDS = 0.2
TARGET_SHARES = {"fast": 0.95, "half": 0.8, "recent": 0.8, "multinode": 0.65, "array": 0.8}
RUNS_A_DAY, USERS, DAY = 100_000, 1000, 86400
FOLLOWED = 20  # seeds of each guilty kind that are also judged poll by poll


def rates(seeds):
    for kind in GUILTY + INNOCENT:
        found = accused = hinted = 0
        for seed in range(seeds):
            case = Workload(kind, seed)
            verdicts = verdicts_on(case.jobs)
            found += bool(names(verdicts.suspects) & case.guilty)
            accused += len(names(verdicts.suspects) - case.guilty)
            hinted += len(names(verdicts.hints) - case.guilty)
        print(f"{kind}: found {found} of {seeds}; innocents accused {accused}, hinted at {hinted}")
        assert not accused and found >= TARGET_SHARES.get(kind, 0) * seeds


def delays():
    for kind in GUILTY:
        failures, flickered = [], 0
        for case in (Workload(kind, seed) for seed in range(FOLLOWED)):
            every = (NOW - case.onset) // 60  # 60 polls
            polls = [(at, names(v.suspects)) for at, v in polled(case.jobs, case.onset, every)]
            assert all(accused <= case.guilty for _, accused in polls)
            if times := [at for at, accused in polls if accused]:
                lost = (j for j in case.jobs if j.state == "failed" and case.node in j.hosts)
                failures.append(sum(case.onset <= job.ended <= times[0] for job in lost))
                flickered += any(at > times[0] and not accused for at, accused in polls)
        print(
            f"{kind}: accused after {statistics.median(failures):.0f} failures (median), "
            f"{max(failures)} at most; then cleared by mistake in {flickered} of {len(failures)}"
        )


def site(node_count):
    """A few users run most jobs, and one has a broken array. Node 7 kills all for two hours."""
    chance, shares = random.Random(1), [1 / (place + 1) for place in range(USERS)]
    own_rates = [chance.choice((0.01, 0.02, 0.05, 0.08, 0.3)) for _ in range(USERS)]
    count = RUNS_A_DAY * 26 // 24
    for number, user in enumerate(chance.choices(range(USERS), shares, k=count)):
        ended = NOW - 25 * HOUR + number * DAY // RUNS_A_DAY
        width = chance.choices((1, 2, 4, 16, 64), (90, 4, 3, 2, 1))[0]
        first, fails = chance.randrange(node_count - width), chance.random() < own_rates[user]
        if 50_000 <= number < 55_000:
            user, width, fails = 3, 1, True
        if ended > NOW - HOUR and number % 20 == 0:
            first, width = 7, 1
        fails |= ended > NOW - HOUR and first <= 7 < first + width
        started = ended - int(chance.lognormvariate(7, 1.5))
        yield Job(
            *(str(number), str(number), f"u{user}", "acct", f"q{user % 4}"),
            state="failed" if fails else "completed",
            name=f"job{chance.randrange(5) if user % 2 else number}",
            submitted=started - 60,
            started=started,
            ended=ended,
            hosts=tuple(f"node{n:05}" for n in range(first, first + width)),
            ending=Ending(exit_code=int(fails), signal=0),
        )


def cost(node_count):
    with tempfile.TemporaryDirectory() as folder:
        source, jobs = Mock(ledger=Ledger(Path(folder))), list(site(node_count))
        source.cluster.name = "big"

        def poll(collector, since, now):
            with source.ledger.transaction() as db:
                runs.add(db, "big", (job for job in jobs if since < job.ended <= now), Listing())
            source.now.return_value, began = now, time.process_time()
            verdicts = collector.collect()
            return time.process_time() - began, verdicts

        collector, start = SuspectCollector(source), NOW - 60
        first, _ = poll(collector, 0, start)
        polls = [poll(collector, at, at + 60) for at in range(start, start + 1200, 60)]
        tracemalloc.start()
        _, afresh = poll(restarted := SuspectCollector(source), NOW + DAY, start + 1200)
        held = tracemalloc.get_traced_memory()[0] / 2**20
        tracemalloc.stop()
        assert afresh == polls[-1][1] == restarted.collect()
    assert names(afresh.suspects) == {"node00007"}
    times = [seconds for seconds, _ in polls]
    print(
        f"{node_count:,} nodes, {RUNS_A_DAY:,} runs a day: {statistics.median(times):.3f} s of CPU "
        f"a cycle, {max(times):.3f} s at most, {first:.1f} s at the start; {held:.0f} MiB"
    )
    return max(times)


if __name__ == "__main__":
    assert cost(10_000) < TARGET_SECONDS
    cost(500)
    rates(int(sys.argv[1]) if sys.argv[1:] else 200)
    delays()
