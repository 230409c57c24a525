"""A fault stays in its group of metrics, and in its cluster."""

import weakref
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import fields
from msgspec.structs import replace as changed
from pytest import approx

from hpc_collectors.records import ACTIVE_STATES, Job, Listing
from hpc_collectors.registry import SCHEDULERS
from hpc_collectors.slurm.scheduler import Slurm
from hpc_exporter.analysis import waste
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.config.waste import Waste
from hpc_exporter.ledger.finished import Tally
from hpc_exporter.metrics.efficiency import UNITS, UNITS_AT_LIMIT, WASTED, WASTED_AT_LIMIT
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.view.snapshot import Snapshot
from tests.support.history import azure_at
from tests.support.jobs import running, snapshot_of
from tests.support.scrape import Scrape

SOMETIMES_UNKNOWN = [field.name for field in fields(Job) if field.default is None]
SOMETIMES_UNKNOWN.remove("ending")  # no number
JOBS = st.builds(
    running,
    state=st.sampled_from(("running",) * 9 + ACTIVE_STATES),
    queue=st.just("cpu"),
    gpus=st.sampled_from([(), (("a100", 2),)]),
    interactive=st.booleans(),
    **{name: st.sampled_from([None, 0, 1, 16, 100_000]) for name in SOMETIMES_UNKNOWN},
)


@given(st.lists(JOBS, min_size=5, max_size=10))
def test_no_family_rule_or_counter_fails_on_jobs_with_any_fields_unknown(jobs):
    config = Config(waste=Waste(grace=0, min_wasted_service_units=0))
    cluster = ClusterConfig("c", "slurm", azure=azure_at(1))
    data = {"queue": Listing(jobs), "history": Listing(jobs)}
    (shown,) = Exposition().update([Snapshot(config, cluster, 200_000, data)])
    assert [health.last_error for health in shown.health.values()] == []
    for job in jobs:
        Tally(cluster).count(job)


@given(st.lists(JOBS, min_size=5, max_size=10))
def test_the_short_cuts_for_unmeasured_jobs_change_no_figure(jobs):
    config = Config(waste=Waste(grace=0, min_wasted_service_units=0))
    jobs = [changed(job, ended=None) for job in jobs]  # no active job has ended
    jobs += [changed(job, cpu_used=None, memory_used=None, user="other") for job in jobs]
    snapshot = Snapshot(config, ClusterConfig("c", "slurm"), 200_000, {"queue": Listing(jobs)})
    shown = Scrape.of(snapshot)
    units = Amounts.of(snapshot.running, {}).all_service_units()
    families = UNITS, UNITS_AT_LIMIT, WASTED, WASTED_AT_LIMIT
    assert [shown.total(family.name) for family in families] == approx(list(units))
    with patch.object(waste, "RULES", [replace(rule, concerns=bool) for rule in waste.RULES]):
        found = Counter((f.job.user, f.rule) for f in Snapshot.of(snapshot).findings)
    assert shown.by("hpc_wasteful_jobs", "user", "rule") == found


def test_a_snapshot_is_freed_as_soon_as_it_is_dropped():
    snapshot = snapshot_of(running(cpu_used=0))
    assert snapshot.findings
    gone = weakref.ref(snapshot)
    del snapshot
    assert gone() is None


def test_a_group_that_fails_is_withdrawn_alone_and_comes_back(caplog):
    good, other = snapshot_of(running()), snapshot_of(running(), cluster="beta")
    bad = replace(good, data={**good.data, "nodes": Listing([None])})
    exposition = Exposition()
    for _ in range(2):
        exposition.update([bad, other])
    shown = Scrape(exposition.body.plain)
    assert shown.by("hpc_jobs", "cluster") == {"alpha": 1, "beta": 1}
    assert shown.by("hpc_collector_up", "cluster", "collector") == {("alpha", "metrics"): 0}
    assert len(caplog.records) == 1
    exposition.update([good, other])
    assert Scrape(exposition.body.plain).total("hpc_collector_up", collector="metrics") == 1


def test_a_scheduler_class_that_cannot_be_made_fails_only_its_own_collectors(monkeypatch):
    class Broken(Slurm):
        def __init__(self, tools, settings):
            raise KeyError("typo")

    monkeypatch.setitem(SCHEDULERS, "broken", Broken)
    health = Cluster(Config(), ClusterConfig("c", "broken")).collect_once().health
    assert "KeyError" in health["queue"].last_error


def test_a_rule_that_raises_shows_in_the_health_metrics_and_stops_no_family(monkeypatch):
    def broken(job, policy):
        raise ZeroDivisionError

    monkeypatch.setattr(waste, "RULES", (broken, *waste.RULES))
    exposition = Exposition()
    exposition.update([snapshot_of(running(cpu_used=0))])
    shown = Scrape(exposition.body.plain)
    assert shown.by("hpc_collector_up", "collector") == {"rules": 0}
    assert shown.by("hpc_wasteful_jobs", "rule") == {"low_cpu": 1}
