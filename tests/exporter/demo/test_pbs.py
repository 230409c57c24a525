from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from hpc_collectors.errors import UnknownJob
from hpc_collectors.pbs.scheduler import Pbs
from hpc_exporter.demo.pbs import CLOSED_QUEUE, SimulatedPbs
from hpc_exporter.demo.world import QUEUES, World

NOW = 1_800_000_000
worlds = st.builds(World, st.integers(0, 10**6), st.integers(1, 120))
moments = st.integers(NOW, NOW + 10**7)


def cluster(world, now=NOW):
    return Pbs(SimulatedPbs("beta", world, lambda: now))


def tally(jobs):
    """Tasks by all that PBS tells of them; it has no GPU types, and a state for held jobs."""
    tasks = Counter()
    for job in jobs:
        state = "pending" if job.state == "held" else job.state
        who = (job.user, job.account, job.queue, state, job.reason)
        size = (job.cpus, job.memory, job.nodes, sum(count for _, count in job.gpus))
        times = (job.submitted, job.eligible, job.started, job.ended, job.time_limit)
        tasks[who, size, times, job.elapsed, job.cpu_used, job.memory_used] += job.count
    return tasks


@given(worlds, moments)
def test_parsing_gives_back_the_jobs(world, now):
    listing = cluster(world, now).queue()
    assert tally(listing.records) == tally(world.active(now))
    assert (listing.queues, listing.skipped) == ({*QUEUES, CLOSED_QUEUE}, {})


@given(worlds, moments)
def test_parsing_gives_back_the_nodes(world, now):
    untyped = [replace(n, gpus=tuple(("", gpus) for _, gpus in n.gpus)) for n in world.nodes(now)]
    assert cluster(world, now).nodes().records == untyped


@given(worlds, moments)
def test_overlapping_polls_give_back_the_ended_jobs(world, now):
    pbs = cluster(world, now)
    for start, end in ((now - 9000, now - 3000), (now - 6000, now)):
        assert tally(pbs.history(start, end).records) == tally(world.ended(start, end, now))


class Renamed(World):
    name = ""

    def active(self, now):
        return (replace(job, name=self.name) for job in super().active(now))


fragments = st.sampled_from(
    [b"\n", b"\n\t", b"\n\nJob Id: 9.x\n", b"    job_state = R", b"^", b"\\", b"\x1c", b"\xca"]
)


@given(st.lists(fragments | st.binary(), max_size=8).map(b"".join))
def test_any_bytes_as_a_name_change_no_count(name):
    world = Renamed(1, 60)
    world.name = name.decode("utf-8", "surrogateescape")
    assert tally(cluster(world).queue().records) == tally(World(1, 60).active(NOW))


def test_one_job():
    world = World(1, 400)
    jobs = list(world.active(NOW))
    pbs = cluster(world)
    array = next(job for job in jobs if job.count > 1)
    for job in (jobs[0], array, next(world.ended(NOW - 3600, NOW, NOW))):
        assert tally(pbs.job(job.id)) == tally([job])
    assert tally(pbs.job(f"{array.id}[2]")) == tally([replace(array, count=1)])
    with pytest.raises(UnknownJob):
        pbs.job("1")


def test_identity():
    pbs = cluster(World(1, 10))
    assert (pbs.detect(), pbs.info().name, pbs.advice()) == ("beta", "beta", [])


def test_queue_states_reservations_and_limits():
    world = World(1, 100)
    pbs = cluster(world)
    states = {queue.name: queue.state for queue in pbs.queue_states().records}
    assert states == dict.fromkeys(QUEUES, "up") | {CLOSED_QUEUE: "inactive"}
    assert [(r.kind, r.cpus) for r in pbs.reservations().records] == [
        ("use", 64),
        ("maintenance", 640),
    ]
    used = Counter()
    for job in world.active(NOW):
        if job.started:
            used.update({(job.user, ""): job.cpus, ("", job.queue): 1})
    assert {(m.user, m.queue): m.used for m in pbs.limits().records if m.used} == used


def test_a_dependency_is_explained():
    pbs = cluster(World(1, 100))
    first, *jobs = pbs.queue().records
    dependent = next(job for job in jobs if job.reason == "Dependency")
    assert pbs.explain(dependent).details == (f"Job {first.id} must end; it is {first.state}.",)
