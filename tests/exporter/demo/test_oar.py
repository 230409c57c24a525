from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpc_collectors.errors import UnknownJob
from hpc_collectors.oar.scheduler import Oar
from hpc_collectors.records import Selection
from hpc_exporter.demo.oar import SimulatedOar, is_reservation
from hpc_exporter.demo.world import World

NOW = 1_798_000_000
seeds, sizes = st.integers(0, 1 << 30), st.integers(1, 150)
moments = st.integers(NOW, NOW + 10**7)


def oar(world, now):
    return Oar(SimulatedOar("demo", world, lambda: now), clock=lambda: now)


def state_in_oar(job):
    if job.reason == "JobHeldUser":
        return "held"
    return "failed" if job.state == "out_of_memory" else job.state


def totals(jobs):
    found = Counter()
    for job in jobs:
        gpus = sum(count for _, count in job.gpus)
        key = (
            job.user,
            job.account,
            job.queue,
            state_in_oar(job),
            "Reservation" if is_reservation(job) else job.reason,
            job.started,
            job.ended,
        )
        amounts = (1, job.cpus, job.nodes, gpus, job.elapsed, job.time_limit)
        for index, amount in enumerate(amounts):
            found[key, index] += amount * job.count
    return found


@given(seeds, sizes, moments)
@settings(max_examples=20)
def test_parsing_gives_back_the_world(seed, size, now):
    world = World(seed, size, SimulatedOar.seat_cpus)
    scheduler = oar(world, now)
    assert totals(scheduler.queue().records) == totals(world.active(now))
    ended = scheduler.history(now - 7200, now).records
    assert totals(ended) == totals(world.ended(now - 7200, now, now))
    assert len({job.run for job in ended}) == len(ended) > 0

    def capacity(nodes):
        return {n.name: (n.state, n.cpus, [gpus for _, gpus in n.gpus]) for n in nodes}

    assert capacity(scheduler.nodes().records) == capacity(world.nodes(now))


class Renamed(World):
    name = ""

    def active(self, now):
        for job in super().active(now):
            job.name = self.name
            yield job


tricks = st.sampled_from(
    [b'\n   },\n   "9" : {', b" (Karma=9.0)", b",Q=x", b"\\", b"\xe2\x82", b"\n}\n"]
)


@given(st.lists(st.binary(max_size=20) | tricks, max_size=5).map(b"".join))
def test_any_bytes_as_a_name_change_no_count(name):
    world = Renamed(1, 60, SimulatedOar.seat_cpus)
    expected = oar(world, NOW).queue().records
    world.name = name.decode("utf-8", "surrogateescape")
    listing = oar(world, NOW).queue()
    assert (totals(listing.records), listing.skipped) == (totals(expected), {})
    assert [job.karma for job in listing.records] == [job.karma for job in expected]


def test_every_listed_job_can_be_watched():
    scheduler = oar(World(1, 100, SimulatedOar.seat_cpus), NOW)
    for job in scheduler.queue().records + scheduler.history(NOW - 600, NOW).records:
        assert scheduler.job(job.id) == [job]
    with pytest.raises(UnknownJob):
        scheduler.job("1")
    assert (scheduler.info().version, scheduler.advice()) == ("2.5.9", [])


def test_reservations_explanations_and_jobs_across_a_moment():
    world = World(1, 200, SimulatedOar.seat_cpus)
    scheduler = oar(world, NOW)
    reserved = {job.id: job.cpus for job in world.active(NOW) if is_reservation(job)}
    assert {r.name: r.cpus for r in scheduler.reservations().records} == reserved != {}
    assert scheduler.queue_states().records == []
    waiting = {job.reason: job for job in scheduler.queue().records if not job.started}
    assert scheduler.explain(waiting["Reservation"]).expected_start > NOW
    assert "oarresume" in scheduler.explain(waiting["JobHeldUser"]).remedies[0]
    moment = NOW - 3600
    across = [job for job in world.ended(moment, NOW, NOW) if (job.started or NOW) < moment]
    assert totals(scheduler.history_across(moment, Selection()).records) == totals(across) != {}
