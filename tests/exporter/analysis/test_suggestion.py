import pytest

from hpc_collectors.records import Request
from tests.support.jobs import GIB, HOUR, finished, running, suggest

BUSY = {"cpu_used": 32 * HOUR, "memory_used": 30 * GIB, "time_limit": 3 * HOUR}


def test_a_quarter_over_the_largest_and_what_it_would_have_saved():
    suggestion = suggest(
        [
            finished(cpu_used=2 * HOUR, memory_used=4 * GIB),
            finished(elapsed=4 * HOUR, cpu_used=4 * HOUR, memory_used=2 * GIB),
        ]
    )
    assert suggestion.request == Request(cpus=1, memory=5 * GIB, time_limit=5 * HOUR)
    assert suggestion.saved_cpu_seconds == 15 * 6 * HOUR
    assert suggestion.saved_byte_seconds == 27 * GIB * 6 * HOUR
    assert suggestion.saved_limit_seconds == 2 * 43 * HOUR


def test_fewer_cpus_get_the_time_that_bursts_would_then_take():
    # If all its work was half an hour on 16 CPUs, 5 CPUs need 1.6 h for it: 3.1 h in all.
    request = suggest([finished(cpu_used=8 * HOUR)]).request
    assert request == Request(cpus=5, time_limit=4 * HOUR)
    assert suggest([finished(cpu_used=8 * HOUR, time_limit=3 * HOUR)]) is None


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"state": "timeout", "elapsed": 3 * HOUR}, Request(time_limit=6 * HOUR)),
        ({"state": "out_of_memory", "memory_used": GIB}, Request(memory=64 * GIB)),
    ],
)
def test_a_run_that_hit_a_limit_raises_it(fields, expected):
    hit = finished(**BUSY | fields)
    assert suggest([hit]).request == suggest([hit, finished(**BUSY)]).request == expected


def test_a_limit_that_was_raised_since_is_lowered_to_no_less_than_twice_the_old_one():
    hit = finished(**BUSY | {"state": "timeout", "elapsed": 3 * HOUR})
    later = finished(**BUSY | {"time_limit": 48 * HOUR, "submitted": 5000})
    assert suggest([later, hit]).request == Request(time_limit=6 * HOUR)


@pytest.mark.parametrize(
    "job",
    [
        finished(**BUSY),
        running(cpu_used=0, memory_used=GIB),
        finished(state="failed", cpu_used=0, memory_used=GIB),
        finished(provisional=True, cpu_used=0, memory_used=GIB),
        finished(time_limit=None, elapsed=5, memory_used=1 << 20),  # only its shell was seen
        finished(time_limit=None, whole_nodes=True, cpu_used=0, memory_used=GIB),
        finished(time_limit=None, nodes=4, memory_used=8 * GIB),  # perhaps all on one node
    ],
)
def test_no_suggestion_without_need_or_proof(job):
    assert suggest([job]) is None
