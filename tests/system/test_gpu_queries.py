"""Hours of GPU use in a real Prometheus, read by the collector on a clock of our own."""

import random
import re
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from hpc_exporter.config.gpu_metrics import GpuMetrics
from tests.support.history import HOUR, NOW, Site, run
from tests.system.gpu_exporters import aligner

MANUAL = (Path(__file__).parents[2] / "docs" / "gpus.md").read_text()


def samples(series, value_at, since, until):
    return [f"{series} {value_at(at)} {at}" for at in range(since, until, 30)]


def poll(site, started, ids, after):
    """The running jobs by id, each on one GPU."""
    job = run(1, NOW, started=started, gpus=(("", 1),), time_limit=99 * HOUR)
    job = replace(job, state="running", ended=None, elapsed=site.now + after - started)
    site.active = [replace(job, id=id_, raw_id=id_) for id_ in ids]
    site.snapshot = site.poll(after)
    assert site.snapshot.health["gpu_metrics"].up
    return {job.id: job for job in site.snapshot.running}


def test_idleness_is_seen_behind_a_server_that_aligns_its_ranges(prometheus, tmp_path):
    started, stops = NOW - 20 * HOUR - 7, NOW - HOUR
    span = (started + 10, NOW + 6 * HOUR)
    server = prometheus(
        past=samples('DCGM_FI_DEV_GPU_UTIL{hpc_job="1"}', lambda at: 0, *span)
        + samples('DCGM_FI_DEV_GPU_UTIL{hpc_job="2"}', lambda at: 80 * (at < stops), *span)
    )
    site, chance = Site(tmp_path), random.Random(1)
    with aligner(server.url) as address:
        site.restart(gpu_metrics=GpuMetrics(f"http://{address}", "dcgm"))
        for cycle in range(40):
            seconds = HOUR + 11 if cycle == 20 else 300 + chance.randrange(2)
            never, stopped = poll(site, started, "12", seconds).values()
            assert (never.gpu_used, never.gpu_idle_for) == (0, site.now - started)
            assert 0 <= site.now - stops - stopped.gpu_idle_for <= 330
            assert stopped.gpu_used == pytest.approx(0.8 * (stops - started), abs=30)
    assert [finding.rule for finding in site.snapshot.findings] == ["idle_gpu"] * 2


def test_slices_partitions_and_array_tasks_get_their_own_figures_or_none(prometheus, tmp_path):
    whole = 'gpu_compute_partition_type="spx",gpu_partition_id="0"'
    parts = [f'gpu_compute_partition_type="cpx",gpu_partition_id="{n}"' for n in (0, 1)]
    values = {
        'DCGM_FI_DEV_GPU_UTIL{gpu="0",hpc_job="1"}': 90,
        'DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",hpc_job="1"}': 0.5,
        'DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="1",GPU_I_ID="3",hpc_job="2"}': 0.25,
        'DCGM_FI_DEV_GPU_UTIL{gpu="2",hpc_job="3.undefined"}': 30,
        'DCGM_FI_DEV_GPU_UTIL{gpu="3",hpc_job="7"}': 0,  # some task of that array
        'DCGM_FI_DEV_GPU_UTIL{gpu="4",hpc_job="7.2"}': 70,
        'nvidia_gpu_duty_cycle{uuid="GPU-0",jobid="1"}': 90,
        'nvidia_gpu_graphics_util_percent{uuid="GPU-0",jobid="1"}': 0.5,
        'nvidia_gpu_graphics_util_percent{uuid="MIG-0",jobid="2"}': 0.25,
        f'gpu_gfx_activity{{{whole},job_id="1"}}': 90,
        f'gpu_gfx_activity{{{parts[0]},job_id="2"}}': 45,
        f'gpu_gfx_activity{{{parts[1]},job_id="3"}}': 0,
        f'gpu_gfx_busy_instantaneous{{{whole},xcc_index="0",job_id="1"}}': 100,
        f'gpu_gfx_busy_instantaneous{{{whole},xcc_index="1",job_id="1"}}': 80,
        f'gpu_gfx_busy_instantaneous{{{parts[0]},xcc_index="0",job_id="2"}}': 10,
        f'gpu_gfx_busy_instantaneous{{{parts[1]},xcc_index="0",job_id="3"}}': 80,
    }
    span = (NOW - HOUR, NOW + HOUR)
    past = [line for name, v in values.items() for line in samples(name, lambda _, v=v: v, *span)]
    server = prometheus(past=past)
    (recipe,) = (b for b in re.findall(r"```yaml\n(.*?)```", MANUAL, re.S) if "xcc_index" in b)
    partitioned = yaml.safe_load(recipe)["gpu_metrics"] | {"url": server.url}

    def means(name, source):
        (tmp_path / name).mkdir()
        site = Site(tmp_path / name)
        site.restart(gpu_metrics=source)
        jobs = poll(site, NOW - HOUR, ["1", "2", "3", "7.1", "7.2"], 300).values()
        return {j.id: round(j.gpu_used / j.elapsed, 6) for j in jobs if j.gpu_used is not None}

    expected = {
        "dcgm": {"1": 0.9, "2": 0.25, "3": 0.3, "7.2": 0.7},
        "jobstats": {"1": 0.9, "2": 0.25},
        "amd": {"1": 0.9},
    }
    assert {name: means(name, GpuMetrics(server.url, name)) for name in expected} == expected
    assert means("own", GpuMetrics(**partitioned)) == {"1": 0.9, "2": 0.1, "3": 0.8}
