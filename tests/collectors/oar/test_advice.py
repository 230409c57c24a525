"""Requests that cannot be spelt, and what the lab cannot run; tests/system follows the rest."""

import pytest

from hpc_collectors.oar.scheduler import Oar
from hpc_collectors.records import Request
from tests.support.replay import FIXTURES

SHORTER = Request(time_limit=600)
TWO_GPUS = [*range(33, 41)]  # the cores of node5


def ran(site, *choices, **changes):
    """By default on 8 cores of node1."""
    wanted = "".join(f'-l "{groups},walltime=2:0:0" ' for groups in choices)
    return site.changed_job(6, **{"wanted_resources": wanted, "initial_request": ""} | changes)


@pytest.mark.parametrize(
    ("choices", "changes", "request_", "line"),
    [
        (["/host=1/core=8", "/host=2/core=8"], {}, SHORTER, "/host=1/core=8,walltime=0:10:00"),
        (["/host=1", "/core=8"], {}, SHORTER, None),  # either may have run
        (["/host=-3"], {}, SHORTER, None),  # BESTHALF, as oarstat prints it
        (["{a = '\n#OAR -q admin'}/host=1"], {}, SHORTER, None),
        (["/core=8"], {}, Request(memory=1), None),
        (["/switch=1/core=8"], {}, Request(cpus=2), None),
        (["/host=1"], {"types": ["deploy"]}, Request(cpus=2), None),
        (["/core=8"], {}, Request(nodes=3), None),
        (
            ["{(mem > 9) AND type = 'default'}/core=8"],
            {},
            Request(cpus=2),
            "{mem > 9}/network_address=1/resource_id=2,walltime=2:00:00",
        ),
        (["/host=1"], {"assigned_resources": TWO_GPUS}, Request(cpus=2), None),
        (["/host=2/gpu=2"], {"assigned_resources": TWO_GPUS}, Request(gpus=3), None),
        (["/core=8"], {"assigned_resources": TWO_GPUS}, Request(gpus=1), None),
        (["{mem > 9}/gpu=2"], {"assigned_resources": TWO_GPUS}, Request(gpus=0), None),
        # No node has so many cores without a GPU.
        (["/gpu=3"], {"assigned_resources": [*range(33, 45)]}, Request(gpus=0), None),
    ],
)
def test_a_request_is_spelt_only_where_that_is_sure(site, choices, changes, request_, line):
    job = ran(site, *choices, **changes)
    edit = Oar.request_edit(job, request_)
    assert (edit and edit.add) == (line and f"#OAR -l {line}")
    assert Oar.request_options(job, request_) is None


@pytest.mark.parametrize(
    ("line", "options", "add"),
    [
        ("oarsub -l nodes=1,walltime=2 ./a", "-l nodes=1,walltime=0:10:00", None),
        ("oarsub -S ./a; #OAR -l core=8; #OAR -n a", None, "#OAR -l core=8,walltime=0:10:00"),
        ("oarsub -l core=8 -l core=4 ./a", None, None),
        ("oarsub ls -l /tmp", None, None),
    ],
)
def test_oar_3_has_only_the_oarsub_line(site, line, options, add):
    job = site.changed_job(6, wanted_resources=None, initial_request=line)
    edit = Oar.request_edit(job, SHORTER)
    assert (Oar.request_options(job, SHORTER), edit and edit.add) == (options, add)


def test_a_quota_that_oar_found_before_a_hold_leads_but_is_no_verdict(site):
    site.captures = FIXTURES / "oar" / "cases" / "quota"
    (number,) = site.load("oarstat.json")
    job = site.changed_job(number, "oarstat.json", state="Hold")
    site.replay.add("oarstat", when="notActive")
    found = site.oar().explain(job)
    assert "quota" in found.cause and not found.never_starts
    assert f"Release it with: oarresume {number}" in found.remedies


def test_a_drained_node_in_standby_is_drained(site):
    asleep = {"state": "Absent", "available_upto": site.now + 999}
    cores = {
        1: asleep | {"network_address": "a", "drain": "YES"},
        2: asleep | {"network_address": "b", "drain": "NO"},
    }
    site.prints("oarnodes", cores)
    assert [node.state for node in site.oar().nodes().records] == ["drained", "powered_down"]
