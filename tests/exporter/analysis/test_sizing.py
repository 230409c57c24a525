from hpc_collectors.records import Request
from hpc_exporter.analysis.sizing import how_to_ask
from tests.support.jobs import running


def test_fewer_slots_that_cannot_be_spelt_out_come_with_a_warning():
    assert "per slot" in how_to_ask("gridengine", running(), Request(cpus=2)).sentence
    assert how_to_ask("gridengine", running(), Request(time_limit=60)).sentence.endswith(
        "h_rt=0:01:00"
    )
    assert how_to_ask("oar", running(), Request(memory=1)).sentence == ""
