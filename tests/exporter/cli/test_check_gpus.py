"""What `check` says about the sources of GPU use."""

import pytest

from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.pbs.settings import PbsSettings
from hpc_collectors.records import Listing, Usage
from hpc_exporter.cli.check_gpus import gpu_sources
from hpc_exporter.collection.gpu_metrics import MeasuredGpus
from hpc_exporter.config.gpu_metrics import GpuMetrics
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.view.snapshot import Snapshot
from tests.support.jobs import finished, running, scheduler_with

GPU = (("", 1),)
JOB = running(gpus=GPU)
PROMETHEUS = GpuMetrics("http://p", "dcgm")


def said(*jobs, scheduler=None, prometheus=None, **data):
    cluster = ClusterConfig("c", "plain", gpu_metrics=prometheus)
    snapshot = Snapshot(Config(), cluster, 0, {"queue": Listing(list(jobs)), **data})
    sources = gpu_sources(snapshot, scheduler or scheduler_with([])(None))
    return [" | ".join(filter(None, source)) for source in sources]


def sampled(**figures):
    return Listing([Usage(JOB.run, 60, 1, 1, **figures)])


def test_a_cluster_without_gpus_hears_nothing():
    assert said(running()) == []


def test_each_source_that_works_is_named_with_its_count():
    assert said(
        JOB,
        running("2", gpus=GPU),
        running("3"),
        prometheus=PROMETHEUS,
        gpu_metrics=MeasuredGpus([JOB]),
        usage=sampled(gpu_busy=0, gpu_is_idle=True),
        history=Listing([finished(gpus=GPU, gpu_used=0)]),
    ) == [
        "ok | mean use from Prometheus: 1 of 2 running GPU jobs",
        "ok | mean use from the daemon's polls of sstat: 1 of 2 running GPU jobs",
        "ok | mean use from the scheduler's history: 1 of 1 ended GPU jobs",
    ]


def test_samples_that_give_no_mean_come_with_a_way_to_one():
    works, missing = said(JOB, usage=sampled(gpu_is_idle=False))
    assert works.startswith("ok | sstat tells idle from in use: 1 of 1")
    assert missing.startswith("off") and "`gpu_metrics`" in missing


def test_a_prometheus_that_is_set_is_not_recommended():
    (line,) = said(JOB, prometheus=PROMETHEUS)
    assert line.startswith("off | Prometheus gave the use of no running GPU job")
    (line,) = said(prometheus=PROMETHEUS, history=Listing([finished(gpus=GPU)]))
    assert "no GPU job is running" in line


@pytest.mark.parametrize(
    ("attribute", "used", "words"),
    [
        (None, None, "set `gpu_mean_attribute`"),
        ("gpupercent", None, "off | the scheduler gave the mean use of no running"),
        ("gpupercent", 5, "ok | mean use from the scheduler: 1 of 1"),
    ],
)
def test_on_pbs_it_goes_by_the_attribute(attribute, used, words):
    pbs = Pbs(None, PbsSettings(gpu_mean_attribute=attribute))
    (line,) = said(running(gpus=GPU, gpu_used=used), scheduler=pbs)
    assert words in line
