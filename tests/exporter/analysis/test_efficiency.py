from pathlib import Path

import pytest

from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import cpu_use, gpu_use, memory_use, size, time_use
from hpc_exporter.config.load import load
from hpc_exporter.config.schema import Config
from hpc_exporter.config.waste import Queue
from tests.support.jobs import GIB, HOUR, running, snapshot_of
from tests.support.scrape import Scrape

GADI = Path(__file__).parents[3] / "deploy" / "examples" / "gadi.yml"


def service_units(job, queues):
    return Amounts.of([job], queues).all_service_units()


def test_ratios():
    job = running(cpu_used=8 * HOUR, memory_used=4 * GIB)
    assert (cpu_use(job).ratio, memory_use(job).ratio, time_use(job).ratio) == (0.25, 0.125, 1 / 24)


def test_cpu_time_is_set_against_the_moment_of_its_sample():
    assert cpu_use(running(cpu_used=8 * HOUR, sampled_at=HOUR)).ratio == 0.5


@pytest.mark.parametrize(
    ("measure", "fields"),
    [
        (cpu_use, {}),
        (cpu_use, {"cpu_used": 1, "elapsed": 0}),
        (cpu_use, {"cpu_used": 1, "cpus": None}),
        (memory_use, {}),
        (memory_use, {"memory_used": GIB, "memory": None}),
        (gpu_use, {"gpus": (("a100", 1),)}),
        (gpu_use, {"gpu_used": 1, "shares_gpu": True}),
        (time_use, {"time_limit": None}),
        (time_use, {"elapsed": None}),
    ],
)
def test_a_missing_side_gives_no_ratio(measure, fields):
    assert measure(running(**fields)) is None


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cpu_used": 8 * HOUR}, (32, 768, 24, 576)),
        ({"cpu_used": 64 * HOUR}, (32, 768, 0, 0)),
        ({"cpu_used": 0, "time_limit": None}, (32, None, 32, None)),
        ({}, (32, 768, None, None)),
        ({"cpus": None}, (None,) * 4),
    ],
)
def test_service_units_are_cpu_hours_by_default(fields, expected):
    assert service_units(running(**fields), {}) == expected


@pytest.mark.parametrize(
    ("queue", "cpus", "gibibytes", "published"),
    [("normal", 8, 128, 320), ("express", 8, 16, 240), ("gpuvolta", 12, 380, 716.23)],
)
def test_gadi_table_gives_the_costs_that_nci_publishes(queue, cpus, gibibytes, published):
    job = running(queue=queue, cpus=cpus, memory=gibibytes * GIB, elapsed=5 * HOUR)
    units = service_units(job, load(GADI).clusters[0].queues)
    assert units.so_far == pytest.approx(published, abs=0.01)


def test_sums_weigh_by_size_and_leave_out_unmeasured_jobs():
    snapshot = snapshot_of(
        running("1", cpus=1, cpu_used=2 * HOUR, memory=GIB, memory_used=GIB),
        running("2", cpus=99, cpu_used=0, memory=9 * GIB, memory_used=GIB),
        running("3", cpus=1000),
    )
    total = Scrape.of(snapshot).total
    assert total("hpc_user_cpu_efficiency_ratio") == 0.01
    assert total("hpc_running_memory_used_bytes") == 2 * GIB
    assert total("hpc_running_memory_measured_bytes") == 10 * GIB
    assert total("hpc_unmeasured_jobs") == 1
    assert (total("hpc_service_units"), total("hpc_service_units_wasted")) == (2200, 198)


def test_a_resized_jobs_units_are_of_each_size_for_as_long_as_it_had_that():
    pieces = running(cpus=8, elapsed=HOUR), running(cpus=2, elapsed=HOUR)
    resized = running("1", cpus=2, time_limit=5 * HOUR, pieces=pieces)
    total = Scrape.of(snapshot_of(resized, running("2", cpus=1, time_limit=3 * HOUR))).total
    assert total("hpc_service_units") == (8 + 2) + 2
    assert total("hpc_service_units_at_limit") == (8 + 2 * 4) + 3


@pytest.mark.parametrize(
    ("busy_threads", "ratio", "wasted"), [(1, 1, 0), (0.25, 0.25, 3), (2, 1, 0), (4, 2, 0)]
)
def test_a_thread_that_came_unasked_is_paid_for_but_not_wasted(busy_threads, ratio, wasted):
    job = running(cpus=2, usable_cpus=1, cpu_used=busy_threads * 2 * HOUR)
    units = service_units(job, {})
    assert (cpu_use(job).ratio, units.so_far, units.wasted) == (ratio, 4, wasted)


def test_gpu_use_covers_all_types_up_to_the_sample():
    job = running(gpus=(("a100", 3), ("t4", 1)), gpu_used=HOUR, sampled_at=HOUR)
    assert gpu_use(job) == (HOUR, 4 * HOUR)


@pytest.mark.parametrize(
    ("billing", "queues", "so_far"),
    [
        (42, {}, 7056),
        (None, {}, 336),
        (0, {}, 0),
        (42, {"normal": Queue()}, 336),
        (None, {"normal": Queue(gpu_rate=20)}, 7056),
    ],
)
def test_gpus_weigh_in_the_cost_but_not_in_the_waste(billing, queues, so_far):
    job = running(cpus=2, gpus=(("a100", 2),), billing=billing, elapsed=168 * HOUR, cpu_used=0)
    units = service_units(job, queues)
    assert (units.so_far, units.wasted) == (so_far, 336)


def test_the_largest_job_is_the_one_that_costs_most():
    wide, gpu = running(cpus=32), running(cpus=2, gpus=(("", 2),))
    assert size(running(cpus=2, billing=42)) > size(wide) > size(gpu)
    queues = {"normal": Queue(gpu_rate=20)}
    assert size(gpu, queues) > size(wide, queues)


def test_gpu_waste_is_counted_apart_and_unknown_is_not_idle():
    two = (("a100", 2),)
    snapshot = snapshot_of(
        running("1", gpus=two, gpu_used=HOUR),
        running("2", gpus=two, gpu_idle_for=60),
        running("3", shares_gpu=True),
        running("4", cpus=1000),
        config=Config(max_job_series=1),
    )
    by = Scrape.of(snapshot).by
    for part, hours in (("used", 1), ("measured", 4), ("wasted", 3)):
        assert by(f"hpc_running_gpu_{part}_seconds", "user") == {"ann": hours * HOUR}
    assert by("hpc_job_gpu_efficiency_ratio", "job_id") == {"1": 0.25}
    assert by("hpc_unmeasured_gpu_jobs", "queue") == {"normal": 2}
