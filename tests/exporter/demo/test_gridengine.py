from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from hpc_collectors.gridengine.scheduler import GridEngine
from hpc_exporter.demo.gridengine import SimulatedGridEngine
from hpc_exporter.demo.world import World

NOW = 1_800_000_000
worlds = st.builds(World, st.integers(0, 10**6), st.integers(1, 120))
moments = st.integers(NOW, NOW + 10**7)


def cluster(world, now):
    return GridEngine(SimulatedGridEngine("delta", world, lambda: now))


def tally(jobs):
    """Tasks by all that Grid Engine tells of them; it has no GPU types, and a state for holds."""
    tasks = Counter()
    for job in jobs:
        state = "pending" if job.state == "held" else job.state
        who = (job.user, job.account, job.queue, state, job.reason)
        size = (job.cpus, job.memory, job.nodes, sum(count for _, count in job.gpus))
        tasks[who, size, job.started, job.ended, job.cpu_used] += job.count
    return tasks


@settings(max_examples=15)
@given(worlds, moments)
def test_parsing_gives_back_the_jobs_and_nodes(world, now):
    scheduler = cluster(world, now)
    assert tally(scheduler.queue().records) == tally(world.active(now))
    for found, node in zip(scheduler.nodes().records, world.nodes(now), strict=True):
        assert (found.state, found.cpus, found.memory) == (node.state, node.cpus, node.memory)


@settings(max_examples=15)
@given(worlds, moments, st.integers(0, 6 * 86400), st.integers(0, 86400))
def test_any_window_of_the_history(world, now, ago, width):
    start = now - ago
    listing = cluster(world, now).history(start, start + width)
    ran = (job for job in world.ended(start, start + width, now) if job.started)
    assert (tally(listing.records), listing.skipped) == (tally(ran), {})
