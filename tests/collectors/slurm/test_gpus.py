"""What Slurm's GPU figures prove, by vendor, release and kind of GPU; and jobstats' comment."""

import base64
import gzip
import json

import pytest

from hpc_collectors.slurm.scheduler import Slurm, SlurmSettings
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.placement import place
from tests.support.slurm import MadeToOrder, config_text

GIB = 1 << 30
SITE = {
    "SLURM_VERSION": "24.11.5",
    "JobAcctGatherType": "jobacct_gather/cgroup",
    "JobAcctGatherFrequency": "energy=0,task=30",
    "GresTypes": "gpu",
    "AccountingStorageTRES": "cpu,gres/gpu,gres/gpumem,gres/gpuutil",
}
NODE = {"PartitionName": "q", "StateLong": "mixed", "CPUsState": "4/60/0/64", "Reason": "none"}
NODES = [
    NODE | {"NodeList": name, "Gres": f"gpu:{kind}:2"}
    for name, kind in (("whole", "a100_80g"), ("sliced", "nvidia_a100_3g.20gb"))
]
RUN = {"JobID": 7, "JobIDRaw": 7, "Partition": "q", "NodeList": "whole", "State": "RUNNING"}
RUN |= {"Submit": 100, "Start": 1000, "ElapsedRaw": 4000, "AllocTRES": "cpu=4,node=1,gres/gpu=2"}
ENDED = {"State": "COMPLETED", "End": 5000, "TotalCPU": "00:10:00"}


def usage_text(figures):
    """`figures` are a percentage and GiB, or None where Slurm has no keys for them."""
    gpu = f"gres/gpumem={figures[1] * GIB},gres/gpuutil={figures[0]}," if figures else ""
    return f"cpu=00:10:00,energy=0,{gpu}mem=1024"


def step(name, peak=None, **fields):
    names = {"JobID": f"7.{name}", "JobIDRaw": f"7.{name}"}
    return RUN | names | ENDED | {"TRESUsageInTot": usage_text(peak)} | fields


def slurm(vendor, site, rows, sstat=""):
    answers = {"scontrol show config": config_text(**SITE | site), "sinfo": NODES}
    answers |= {"sacct": rows, "sacct -e": "", "sstat": sstat}
    return Slurm(MadeToOrder(answers), SlurmSettings(gpu_vendor=vendor))


def live(vendor, *ended, site={}, job={}, **steps):  # noqa: B006
    """Each live step is given as its sample and its peak."""
    begun = [RUN | {"JobID": f"7.{name}", "JobIDRaw": f"7.{name}"} for name in steps]
    lines = (f"7.{n}|1|1024|{usage_text(a)}|{usage_text(b)}\n" for n, (a, b) in steps.items())
    run = RUN | job
    cluster = slurm(vendor, site, [run, *begun, *ended], "".join(lines))
    listed = {"JobID": 7, "JobArrayID": 7, "State": "RUNNING", "TimeUsed": "1:06:40"}
    listed |= {"SubmitTime": 100, "StartTime": 1000, "tres-alloc": run["AllocTRES"]}
    cluster.tools.answers["squeue"] = [listed | {"NodeList": run["NodeList"]}]
    (usage,) = cluster.usage(cluster.queue().records, 0).records
    return usage.gpu_busy, usage.gpu_is_idle, usage.gpu_idle_for, usage.gpu_used


def finished(vendor, *steps, site={}, job={}):  # noqa: B006
    (run,) = slurm(vendor, site, [RUN | ENDED | job, *steps]).history(0, 5000).records
    return run


NOTHING, LOADED, BUSY = (0, 0), (0, 4), (150, 4)
UNKNOWN = (None, None, None, None)


@pytest.mark.parametrize(
    ("vendor", "now", "peak", "expected"),
    [
        ("nvidia", BUSY, BUSY, (0.75, False, None, None)),
        ("nvidia", (260, 4), (260, 4), (1, False, None, None)),
        ("nvidia", LOADED, BUSY, (0, True, None, None)),
        ("nvidia", LOADED, LOADED, (0, True, 4000, 0)),
        ("nvidia", NOTHING, None, (0, True, None, None)),
        ("nvidia", (4294967295, 4), (4294967295, 4), UNKNOWN),
        *((vendor, None, None, UNKNOWN) for vendor in ("nvidia", "amd", None)),
        *((vendor, BUSY, BUSY, (None, False, None, None)) for vendor in ("amd", None)),
        *((vendor, LOADED, LOADED, (None, False, None, None)) for vendor in ("amd", None)),
        *((vendor, NOTHING, NOTHING, (None, True, 4000, None)) for vendor in ("amd", None)),
        (None, NOTHING, BUSY, (None, True, None, None)),
    ],
)
def test_what_a_running_job_is_known_to_do(vendor, now, peak, expected):
    assert live(vendor, batch=(now, peak)) == expected


def test_all_steps_count():
    idle, busy = (NOTHING, NOTHING), (BUSY, BUSY)
    assert live("nvidia", batch=idle, extern=(None, None), **{"0": busy})[:2] == (0.75, False)
    assert live("nvidia", batch=idle, extern=busy)[:3] == (0.75, False, None)
    assert live("nvidia", batch=idle, **{"0": (None, None)}) == UNKNOWN
    assert live("nvidia", step("0", BUSY, End=2000), batch=idle) == (0, True, None, None)


@pytest.mark.parametrize("vendor", ["nvidia", None])
@pytest.mark.parametrize(
    "case",
    [
        {"site": {"SLURM_VERSION": "24.05.0"}},
        {"site": {"SLURM_VERSION": ""}},
        {"job": {"AllocTRES": "cpu=4,node=1,gres/gpu=1,gres/gpu:1g.5gb=1"}},
        {"job": {"AllocTRES": "cpu=4,node=1,gres/shard=1"}},
        {"job": {"NodeList": "sliced"}},
        {"job": {"NodeList": "unlisted"}},
        {"job": {"AllocTRES": "cpu=4,node=2,gres/gpu=2"}},  # and no srun
    ],
    ids=str,
)
def test_zeros_that_may_hide_use_prove_nothing(vendor, case):
    assert live(vendor, batch=(NOTHING, NOTHING), **case) == UNKNOWN
    assert finished(vendor, step("batch", NOTHING), **case).gpu_idle_for is None


def test_a_peak_is_no_mean_but_zero_proves_idleness():
    busy = finished("nvidia", step("batch", NOTHING), step("0", BUSY))
    assert (busy.gpu_used, busy.gpu_memory_used) == (None, 4 * GIB)
    assert finished(None, step("batch", NOTHING), step("extern")).gpu_idle_for == 4000
    assert finished("nvidia", step("batch", NOTHING)).gpu_used is None
    by_vendor = [finished(v, step("batch", LOADED)).gpu_idle_for for v in ("nvidia", "amd", None)]
    assert by_vendor == [4000, None, None]


def test_steps_that_were_hardly_sampled_may_have_used_the_gpus():
    batch = step("batch", NOTHING)
    short = [step(n, NOTHING, Start=1000 + 100 * n, End=1100 + 100 * n) for n in range(3)]
    assert finished("nvidia", batch, short[0]).gpu_idle_for == 4000
    assert finished("nvidia", batch, *short).gpu_idle_for is None
    assert finished("nvidia", batch, short[1]).gpu_idle_for is None  # step 0 is lost
    assert finished("nvidia", batch, step("0")).gpu_idle_for is None
    assert finished("nvidia", batch, site={"JobAcctGatherFrequency": "0"}).gpu_idle_for is None


def summary(document):
    return "JS1:" + base64.b64encode(gzip.compress(json.dumps(document).encode())).decode()


def on_one_node(*percents, **more):
    return summary({"nodes": {"whole": {"gpu_utilization": dict(enumerate(percents))}}, **more})


@pytest.mark.parametrize(
    ("comment", "used"),
    [
        (on_one_node(61.5, 20), 3260),
        (summary({"nodes": {n: {"gpu_utilization": {"0": 50}} for n in "ab"}}), 4000),
        (on_one_node(0, 0), 0),
        (on_one_node(50), None),
        (on_one_node(50, 101), None),
        (on_one_node(50, None), None),
        (on_one_node(50, 50, padding=" " * (2 << 20)), None),
        (on_one_node(50, 50)[:-30], None),
        ("JS1:" + on_one_node(50, 50)[4:].lower(), None),
        *((text, None) for text in ("JS1:Short", "JS1:None", "JS1:", "JS1:é", summary([]))),
    ],
    ids=lambda value: str(value)[:9],
)
def test_jobstats_summary_gives_the_mean_and_names_no_vm(comment, used):
    job = finished(None, job={"AdminComment": comment})
    assert job.gpu_used == pytest.approx(used)
    assert place(job, Azure()) == "no_comment"


@pytest.mark.parametrize(
    ("site", "vendor", "words"),
    [
        ({}, "nvidia", None),
        ({"JobAcctGatherType": "(null)"}, "nvidia", "JobAcctGatherType"),
        ({}, None, "without `gpu_vendor`"),
        ({}, "amd", "no mean use"),
        ({"SLURM_VERSION": "22.05.8"}, "nvidia", "before 23.02"),
        ({"SLURM_VERSION": "23.11.10"}, "nvidia", "before 24.05.1"),
        ({"JobAcctGatherParams": "DisableGPUAcct"}, "nvidia", "DisableGPUAcct"),
        ({"AccountingStorageTRES": "cpu"}, "nvidia", "lacks gres/gpuutil"),
    ],
)
def test_advice_names_what_stands_between_a_site_and_a_mean(site, vendor, words):
    advice = slurm(vendor, site, []).gpu_use_advice()
    assert bool(advice) == bool(words)
    assert not advice or (words in advice[0] and "gpu_metrics" in advice[1])
