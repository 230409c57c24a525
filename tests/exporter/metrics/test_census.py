"""The forecast of `check`, against the series that the counters then have."""

from hpc_exporter.metrics.census import Census
from tests.support.history import NOW, Site, azure_at, run

OWNERS = [
    {"user": user, "account": account} for user in ("a", "b", "c") for account in ("bio", "chem")
]


def site_with_waiting_jobs(folder, **config):
    site = Site(folder, **config)
    site.reload(azure=azure_at(1))
    site.active = [run(n, NOW, state="pending", **owner) for n, owner in enumerate(OWNERS)]
    for job in site.active:
        job.started = job.ended = None
    site.poll()
    site.scrape()
    return site


def series_once_jobs_have_ended(site):
    use = {"cpu_used": 100.0, "memory": 1 << 30, "memory_used": 1 << 20}
    for owner in OWNERS:
        for state in ("completed", "failed", "cancelled"):
            site.jobs.append(run(100 + len(site.jobs), NOW + 30, state=state, **owner, **use))
    site.poll(60)
    site.scrape()
    return [sample for sample in site.exposition.samples() if "cluster" in sample.labels]


def test_the_forecast_is_what_the_owners_counters_come_to(tmp_path):
    site = site_with_waiting_jobs(tmp_path)
    census = Census(site.exposition, site.cluster.board.snapshot())
    series = series_once_jobs_have_ended(site)
    counters = [s for s in series if s.name.endswith("_total") and "user" in s.labels]
    assert census.expected() - census.now() == len(counters) == 6 * (3 + 5 + 3)


def test_the_saving_is_what_dropping_the_label_gives(tmp_path):
    whole = site_with_waiting_jobs(tmp_path / "whole")
    dropped = site_with_waiting_jobs(tmp_path / "dropped", drop_labels=frozenset(["user"]))
    before, after = (Census(s.exposition, s.cluster.board.snapshot()) for s in (whole, dropped))
    assert before.expected(["user"]) == after.expected() < before.expected()
