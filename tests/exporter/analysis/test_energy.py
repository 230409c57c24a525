"""A run's energy is measured where it is its own, else estimated, else unknown."""

import pytest

from hpc_collectors.records import Ending
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.config.energy import Energy
from hpc_exporter.config.waste import Queue
from tests.support.jobs import GIB, HOUR, finished

WATTS = {"normal": Queue(watts_per_cpu=10, watts_per_gpu=300)}
GPUS = (("a100", 2),)


def metered(joules=9000, word="COMPLETED", **fields):
    return finished(ending=Ending(state_word=word, energy=joules), **fields)


@pytest.mark.parametrize(
    ("job", "queues", "measured", "estimated"),
    [
        (metered(whole_nodes=True), WATTS, 9000, 0),
        (metered(whole_nodes=True), {}, 9000, 0),
        (metered(), WATTS, 0, 160 * 7200),
        (metered(None, whole_nodes=True), WATTS, 0, 160 * 7200),
        (metered(word="RESIZING", whole_nodes=True), WATTS, 0, 160 * 7200),
        (metered(whole_nodes=True, started=1000), WATTS, 0, 160 * 7200),  # it was suspended
        (finished(gpus=GPUS), WATTS, 0, 760 * 7200),
        (finished(gpus=GPUS), {"normal": Queue(watts_per_gpu=300)}, 0, 600 * 7200),
    ],
)
def test_known_energy(job, queues, measured, estimated):
    amounts = Amounts.of([job], queues)
    assert (amounts.measured_joules, amounts.estimated_joules) == (measured, estimated)
    assert (amounts.joules, amounts.cpu_without_energy) == (measured + estimated, 0)


@pytest.mark.parametrize(
    ("job", "queue"),
    [
        (metered(), Queue(rate=2)),
        (metered(queue="other"), WATTS["normal"]),
        (finished(), Queue(watts_per_gpu=300)),
        (finished(gpus=GPUS), Queue(watts_per_cpu=10)),
        (finished(shares_gpu=True), WATTS["normal"]),
    ],
)
def test_unknown_energy(job, queue):
    amounts = Amounts.of([job], {"normal": queue})
    assert (amounts.joules, amounts.cpu_without_energy) == (None, 16 * 7200)


def test_a_part_of_a_run_has_that_part_of_its_energy_and_memory():
    amounts = Amounts()
    amounts.add(metered(whole_nodes=True), WATTS, share=0.25)
    amounts.add(finished(), WATTS, share=0.5)
    assert (amounts.measured_joules, amounts.estimated_joules) == (2250, 160 * HOUR)
    assert amounts.memory_gib_hours == 32 * 1.5
    assert Amounts.of([finished(memory=None)], {}).memory_gib_hours is None
    assert Amounts.of([finished(memory=GIB)], {}).memory_gib_hours == 2


@pytest.mark.parametrize(
    ("queue", "units"),
    [(Queue(watts_per_cpu=10), 100), (Queue(rate=1, watts_per_cpu=10), 32), (Queue(), 32)],
)
def test_watts_alone_leave_the_schedulers_billing(queue, units):
    assert Amounts.of([finished(billing=50)], {"normal": queue}).service_units == units


def test_carbon_needs_the_sites_own_figure():
    site = Energy(pue=1.5, grams_co2_per_kwh=50)
    assert (site.kwh(7_200_000), site.co2_kg(3)) == (3, 0.15)
    assert (Energy().kwh(7_200_000), Energy().co2_kg(2), site.kwh(None)) == (2, None, None)
