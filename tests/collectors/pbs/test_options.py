"""Advice on requests, for made-up jobs of the forms that a real OpenPBS accepted."""

import pytest

from hpc_collectors.pbs.jobs import parse_jobs
from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.records import Edit, Request

GIB, HOUR = 1 << 30, 3600
MPI = "4:ncpus=4:mem=8gb:mpiprocs=2:ompthreads=2:arch=linux"
GPUS = "2:ncpus=8:mem=32gb:ngpus=2:gpu_model=a100:jobfs=10gb"


def running(**resources):
    lines = ["Job_Name = x", "Job_Owner = ann@h", "job_state = R", "queue = q", "stime = 1"]
    lines += (f"Resource_List.{k} = {v}" for k, v in ({"walltime": "10:00:00"} | resources).items())
    text = "Job Id: 1.s\n" + "".join(f"    {line}\n" for line in lines) + "\n"
    (job,) = parse_jobs([text.encode()], 2).records
    return job


@pytest.mark.parametrize(
    ("select", "request_", "new"),
    [
        (MPI, Request(memory=4 * GIB), "4:ncpus=4:mem=1gb:mpiprocs=2:arch=linux:ompthreads=2"),
        (MPI, Request(nodes=1), "1:ncpus=16:mem=32gb:mpiprocs=8:arch=linux:ompthreads=2"),
        (MPI, Request(cpus=2), "2:ncpus=1:mem=16gb:mpiprocs=1:arch=linux:ompthreads=1"),
        (GPUS, Request(gpus=0), "2:ncpus=8:mem=32gb:ngpus=0:jobfs=10gb"),
        (GPUS, Request(cpus=2), "2:ncpus=1:mem=32gb:ngpus=2:gpu_model=a100:jobfs=10gb"),
        (GPUS, Request(gpus=3), None),
        (GPUS, Request(nodes=1), None),  # would it need 10gb of jobfs, or 20gb?
        ("1:ncpus=1:mem=1gb:vmem=2gb", Request(memory=2 * GIB), "1:ncpus=1:mem=2gb:vmem=4gb"),
        ("1:ncpus=1:mem=1gb+3:ncpus=2:mem=2gb", Request(memory=GIB), None),
        ("ncpus=4:mem=2gb", Request(cpus=1), "1:ncpus=1:mem=2gb"),
        ("1:ncpus=4:vnode=n1[0]", Request(cpus=1), "1:ncpus=1:vnode=n1[0]"),
        ("1:ncpus=2:tag=$(reboot)", Request(cpus=1), None),
    ],
)
def test_a_new_select_keeps_what_the_advice_leaves_alone(select, request_, new):
    job = running(select=select)
    edit = Pbs.request_edit(job, request_)
    assert (edit and edit.add) == (new and f"#PBS -l select={new}")
    assert Pbs.request_options(job, request_) is None


@pytest.mark.parametrize("select", ["2", "2:ncpus=2"])
def test_fewer_chunks_keep_what_the_queues_default_chunk_gave(select):
    edit = Pbs.request_edit(running(select=select, ncpus=4, mem="4gb"), Request(cpus=1))
    assert edit.add == "#PBS -l select=1:ncpus=1:mem=4gb"


def test_an_edit_removes_all_that_pbs_refuses_beside_a_select():
    job = running(nodes="2:ppn=2", place="scatter", select="2:ncpus=2:mpiprocs=2:arch=linux")
    names = ("select", "nodes", "ncpus", "mem", "mpiprocs", "arch", "place", "walltime")
    assert Pbs.request_edit(job, Request(cpus=2, time_limit=HOUR)) == Edit(
        tuple(f"-l {name}" for name in names),
        "#PBS -l select=2:ncpus=1:mpiprocs=1:arch=linux -l place=scatter -l walltime=01:00:00",
    )


@pytest.mark.parametrize(
    "resources", [{"select": "1:ncpus=4", "place": "excl"}, {"nodes": "1:ppn=4"}], ids=str
)
def test_no_select_for_an_exclusive_job_nor_on_torque(resources):
    assert Pbs.request_edit(running(**resources), Request(cpus=1)) is None


@pytest.mark.parametrize(
    ("resources", "hours", "options", "add"),
    [
        ({}, 100, "-l walltime=100:00:00", None),
        ({"cput": "30:00:00"}, 20, "-l walltime=20:00:00 -l cput=60:00:00", None),
        ({"cput": "30:00:00"}, 2, "-l walltime=02:00:00", None),
        ({"soft_walltime": "02:00:00"}, 2, "-l walltime=02:00:00", None),
        ({"soft_walltime": "02:00:00"}, 1, None, None),
        ({"min_walltime": "02:00:00"}, 1, None, "#PBS -l walltime=01:00:00"),
    ],
)
def test_a_time_limit_beside_the_other_limits_on_time(resources, hours, options, add):
    job, request = running(select="1:ncpus=4", **resources), Request(time_limit=hours * HOUR)
    edit = Pbs.request_edit(job, request)
    assert (Pbs.request_options(job, request), edit and edit.add) == (options, add)
    assert not edit or {"-l min_walltime", "-l max_walltime"} < set(edit.remove)
