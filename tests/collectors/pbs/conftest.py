import pytest

from hpc_collectors.pbs.scheduler import Pbs
from tests.support.replay import FIXTURES


@pytest.fixture
def pbs(replay):
    """A cluster that answers with the mixed workload, until a test adds other answers."""
    mixed = FIXTURES / "pbs" / "mixed"
    replay.add("qstat", mixed / "qstat-fw-t.txt", when="-fw -t")
    replay.add("qstat", mixed / "version.txt", when="--version")
    replay.add("qstat", mixed / "queues.txt", when="-Qf")
    replay.add("qstat", mixed / "server.txt", when="-Bf")
    replay.add("pbsnodes", mixed / "pbsnodes-av.txt", when="-av")
    replay.add("qselect", FIXTURES / "pbs" / "ended" / "qselect.txt")
    replay.add("pbs_rstat")
    return Pbs(replay.tools())
