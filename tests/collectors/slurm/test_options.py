"""How a request is spelt. tests/system/test_slurm_advice.py submits such lines."""

import pytest

from hpc_collectors.records import Request
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.jobs import GIB, HOUR, running

A100 = (("a100", 4),)


@pytest.mark.parametrize(
    ("job", "wanted", "line"),
    [
        ({"tasks": 1}, Request(cpus=4), "--nodes=1 --ntasks=1 --cpus-per-task=4 --mem=32768M"),
        ({"tasks": 16, "memory": None}, Request(cpus=4), "--nodes=1 --ntasks=4 --cpus-per-task=1"),
        ({}, Request(memory=GIB + 1, time_limit=61), "--mem=1025M --time=00:02:00"),
        ({"nodes": 2}, Request(memory=16 * GIB), "--mem=8192M"),
        (
            {"nodes": 4, "tasks": 16},
            Request(nodes=2),
            "--nodes=2 --ntasks=16 --cpus-per-task=1 --mem-per-cpu=2048M",
        ),
        (
            {"gpus": A100},
            Request(gpus=1),
            "--nodes=1 --ntasks=1 --cpus-per-task=16 --gpus=a100:1 --mem=32768M",
        ),
    ],
)
def test_a_line_restates_all_that_may_go_by_what_changes(job, wanted, line):
    edit = Slurm.request_edit(running(**{"nodes": 1} | job), wanted)
    assert edit.add == f"#SBATCH {line}"
    assert {option.partition("=")[0] for option in line.split()} <= set(edit.remove)


@pytest.mark.parametrize(
    ("job", "wanted"),
    [
        ({}, Request()),
        ({"nodes": None}, Request(memory=GIB)),
        ({"nodes": 2, "gpus": A100}, Request(gpus=1)),
    ],
)
def test_no_line_where_none_is_sure_to_work(job, wanted):
    assert Slurm.request_edit(running(**{"nodes": 1} | job), wanted) is None


def test_only_time_comes_as_an_option():
    job = running(nodes=1)
    assert Slurm.request_options(job, Request(cpus=1, memory=GIB, gpus=0)) is None
    assert Slurm.request_options(job, Request(time_limit=49 * HOUR)) == "--time=2-01:00:00"
    assert Slurm.request_edit(job, Request(time_limit=49 * HOUR)) is None


def test_a_session_has_no_script():
    job = running(nodes=1, interactive=True)
    assert Slurm.request_edit(job, Request(memory=GIB)).add == "--mem=1024M"
