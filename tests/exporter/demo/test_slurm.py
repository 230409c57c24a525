from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from hpc_collectors.slurm.scheduler import Slurm
from hpc_exporter.demo.slurm import SimulatedSlurm
from hpc_exporter.demo.world import World

FACTS = ("raw_id", "user", "account", "queue", "state", "count", "submitted", "started", "elapsed")
SIZES = ("cpus", "memory", "nodes", "gpus", "time_limit", "hosts", "qos")
NODE_FACTS = ("name", "state", "queues", "cpus", "memory", "gpus", "reason")
OWN_STATES = ("preempted", "requeued", "deadline")


def facts(jobs, names):
    return [[getattr(job, name) for name in names] for job in jobs]


@given(st.integers(0, 999), st.integers(1, 150), st.integers(1_790_000_000, 1_900_000_000))
def test_parsing_the_output_gives_back_the_cluster(seed, size, now):
    world = World(seed, size)
    slurm = Slurm(SimulatedSlurm("demo", world, lambda: now))
    assert facts(slurm.queue().records, FACTS + SIZES) == facts(world.active(now), FACTS + SIZES)
    assert facts(slurm.nodes().records, NODE_FACTS) == facts(world.nodes(now), NODE_FACTS)
    ended = (*FACTS, "ended", "memory_used")
    history = slurm.history(now - 7200, now).records
    expected = (
        replace(job, state=death) if (death := world.death_of(job)) in OWN_STATES else job
        for job in world.ended(now - 7200, now, now)
    )
    assert facts(history, ended) == facts(expected, ended)
