"""The runs of a range are the same from the ledger and from the scheduler."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from msgspec.structs import astuple

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Selection
from hpc_collectors.spans import Span
from hpc_exporter.collection.run_reader import RunReader
from hpc_exporter.ledger import runs
from tests.support.history import DAY, HOUR, NOW, Site, run

JOBS = [
    run(
        n,
        NOW - n * 5 * HOUR,
        started=NOW - n * 5 * HOUR - length,
        user=f"u{n % 3}",
        queue=f"q{n % 2}",
    )
    for n, length in enumerate([50, 7 * HOUR, 0, 3 * DAY, 30 * HOUR] * 8)
] + [
    run("never", NOW - 3 * DAY, started=None, count=9),
    run("whole", NOW - DAY, gpus=(("a100", 2),), hosts=("n1", "n2"), name="é\n", billing=1.5),
]


def read(site, start, end, selection=None):
    with site.clock():
        reader = RunReader(
            site.cluster.name,
            site.cluster.scheduler(),
            site.ledger,
            Span(start, end),
            selection or Selection(),
        )
        return sorted(reader, key=lambda job: job.run), reader.gaps


def down(start, end):
    raise CollectionError("sacct: down")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """With no ledger, one that has a part of the past, and one that has it all."""
    made = [Site(tmp_path_factory.mktemp("state")) for _ in range(3)]
    for site, backfill in zip(made, (None, 2 * DAY, 20 * DAY), strict=True):
        site.jobs = JOBS
        if backfill:
            site.now -= 3 * HOUR  # and the daemon has been off since
            site.restart(backfill=backfill)
            site.poll()
            site.now = NOW
    return made


@settings(max_examples=40)
@given(
    st.integers(0, 2 * 24 * 10),
    st.integers(1, 2 * 24 * 10),
    st.sampled_from(
        [Selection(), Selection(users={"u1", "u2"}), Selection({"u0"}, {"bio"}, {"q1"})]
    ),
)
def test_both_ways_give_the_same_runs(sites, back, length, selection):
    start = NOW - back * 1800
    end = min(NOW, start + length * 1800)
    expected = [
        job
        for job in JOBS
        if job.ended >= start
        and (job.started or job.ended) < end
        and job.user in (selection.users or [job.user])
        and job.queue in (selection.queues or [job.queue])
    ]
    for site in sites:
        assert read(site, start, end, selection) == (sorted(expected, key=lambda j: j.run), [])
    assert not sites[0].ledger.path.exists()


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "state")
    site.jobs = JOBS
    site.restart(backfill=2 * DAY)
    site.poll()
    site.windows.clear()
    return site


def test_a_range_that_the_ledger_covers_costs_one_short_question(site, monkeypatch):
    monkeypatch.setattr(site.ledger, "rows_per_reading", 2)
    assert len(read(site, NOW - 2 * DAY, NOW)[0]) == 11
    assert site.windows == [(NOW - 900, NOW + 1)]


def test_the_part_that_neither_has_is_named(site):
    site.history = down
    jobs, (gap,) = read(site, NOW - 3 * DAY, NOW)
    assert len(jobs) == 11
    assert gap.is_failure
    assert str(gap) == (
        "jobs that ended from 2027-01-12 08:00:00 to 2027-01-13 08:00:00 UTC may be missing:"
        " sacct: down"
    )
    assert read(site, NOW - 2 * DAY, NOW)[1] == []


def test_without_a_scheduler_the_ledger_alone_is_read_and_what_it_lacks_is_named(site):
    site.now += 60
    with site.clock():
        span = Span(NOW - 3 * DAY, site.now)
        reader = RunReader(site.cluster.name, None, site.ledger, span, Selection())
        assert len(list(reader)) == 11
    assert [(*gap[:2], gap.kind) for gap in reader.gaps] == [(span.start, NOW - 2 * DAY, "unread")]
    assert site.windows == []


def test_what_the_scheduler_had_forgotten_when_it_was_read_stays_a_gap(tmp_path):
    site = Site(tmp_path / "state")
    site.kept, site.jobs = HOUR, [run(1, NOW - 10)]
    site.poll()
    site.jobs = []
    site.now += 1800
    jobs, (gap,) = read(site, NOW - DAY, site.now)
    assert ([job.id for job in jobs], gap[:2], gap.is_failure) == (
        ["1"],
        (NOW - DAY, NOW - HOUR),
        False,
    )
    shutil.rmtree(tmp_path / "state")
    assert read(site, NOW - DAY, site.now)[1][0][:2] == (NOW - DAY, NOW - 1800)


def test_a_record_opens_with_fewer_or_more_fields_than_a_job_has_today():
    job = run(1, NOW, gpus=(("", 1),))
    assert runs.job_of(msgpack.encode(astuple(job)[:17])) == job
    assert runs.job_of(msgpack.encode([*astuple(job), "from a later release"])) == job
