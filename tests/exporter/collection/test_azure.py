"""From the config to the metrics, on the simulated Slurm with list prices from the mock."""

import time

import pytest
from msgspec.structs import replace
from pytest import approx

from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config import load
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.demo import azure as demo
from hpc_exporter.demo.slurm import SimulatedSlurm
from hpc_exporter.demo.world import World
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics import azure as metrics
from hpc_exporter.metrics.exposition import Exposition
from tests.support.azure import row
from tests.support.scrape import Scrape

NOW = 1_740_000_000
FAMILIES = {family.name for group in metrics.GROUPS for family in group.families}
WORLD = World(1, 8)


def scrape(config, ledger, dropped=(), clock=lambda: NOW):
    """The queue stands still at NOW, which is before any history that is asked for."""
    settings = ClusterConfig("c", "slurm", azure=config)
    tools = SimulatedSlurm("c", WORLD, clock)
    cluster = Cluster(Config(drop_labels=frozenset(dropped)), settings, lambda *_: tools, ledger)
    cluster.collect_once(("queue", "nodes", "history", "runs", "prices", "cost"))
    exposition = Exposition()
    exposition.update([cluster.board.snapshot()])
    return Scrape(exposition.body.plain)


@pytest.fixture
def listed(azure):
    azure.rows = [row(rate.vm, 64) for rate in demo.CONFIG.rates]  # 1 for each CPU
    return Azure(prices_url=azure.prices_url)


def running():
    jobs = [job for job in WORLD.active(NOW) if job.started and demo.admin_comment(WORLD, job)]
    assert jobs
    return jobs


def test_the_demo_shows_every_family(tmp_path):
    shown = scrape(demo.CONFIG, Ledger(tmp_path), clock=time.time)
    assert {s.name for s in shown.samples if s.name.startswith("hpc_azure")} == FAMILIES
    assert set(shown.by("hpc_azure_cost_total", "region")) == {"made-up"}


def test_burn_rate_and_counter_with_a_discount_and_without_users(listed, tmp_path):
    shown = scrape(replace(listed, discount=0.5), Ledger(tmp_path), dropped=["user", "account"])
    assert {sample.value for sample in shown.select("hpc_azure_price_per_hour")} == {32}
    assert shown.total("hpc_azure_cost_per_hour") == sum(job.cpus for job in running()) / 2
    cpu_hours = sum(job.cpus * job.elapsed for job in running()) / 3600
    assert shown.total("hpc_azure_cost_total") == approx(cpu_hours / 2)
    assert "user=" not in shown.text


def test_a_ledger_that_cannot_be_written_stops_only_the_counters(listed, tmp_path):
    (tmp_path / "file").touch()
    shown = scrape(listed, Ledger(tmp_path / "file"))
    assert shown.total("hpc_azure_cost_per_hour") == sum(job.cpus for job in running())
    assert shown.total("hpc_azure_cost_total") is None
    assert shown.total("hpc_collector_up", collector="cost") == 0
    assert shown.total("hpc_collector_up", collector="prices") == 1


def test_without_a_price_jobs_are_counted_as_unpriced(listed, azure, tmp_path):
    azure.fault = (500, "")
    shown = scrape(listed, Ledger(tmp_path))
    assert shown.total("hpc_azure_unpriced_jobs", reason="no_price") == len(running())
    assert shown.total("hpc_azure_cost_per_hour") is shown.total("hpc_azure_cost_total") is None
    assert shown.total("hpc_collector_up", collector="prices") == 0


def test_without_the_section_there_is_no_collector_and_no_family(tmp_path):
    shown = scrape(None, Ledger(tmp_path))
    assert "hpc_azure" not in shown.text
    assert not {"prices", "cost"} & shown.by("hpc_collector_up", "collector").keys()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{currency: usd}", "three capital letters"),
        ("{discount: 15}", "discount"),
        ("{prices_url: localhost}", "must be a URL"),
        ("{rates: [{region: r, sku: s}]}", "per_hour"),
        ("{rates: [{region: r, sku: s, per_hour: 1}, {region: R, sku: S, per_hour: 2}]}", "twice"),
        ("{partitions: {htc: {region: r, sku: s, cpus: 0}}}", "partitions.htc.cpus"),
        ("{partitions: {htc: {region: r, sku: s, cpus: 1, memory: 64}}}", "with a unit"),
        ("{share: gpus}", "share"),
        ("{only_partitions: []}", "only_partitions"),
        ("{budgets: {physics: 0}}", "budgets"),
        ("{cyclecloud_ca_file: ca.pem, cyclecloud_insecure: true}", "exclude each other"),
    ],
)
def test_mistakes_in_the_section(tmp_path, section, message):
    (tmp_path / "c.yml").write_text(f"clusters: [{{name: c, scheduler: slurm, azure: {section}}}]")
    with pytest.raises(ConfigError, match=message):
        load.load(tmp_path / "c.yml")
