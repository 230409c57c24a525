import re
from pathlib import Path

import pytest
import yaml
from msgspec import Struct

from hpc_collectors.records import Job
from hpc_collectors.registry import SCHEDULERS
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.config.load import load
from hpc_exporter.config.schema import ClusterConfig, Config, Graphite
from hpc_exporter.config.waste import Waste

DEPLOY = Path(__file__).parents[2] / "deploy"
EXAMPLE = DEPLOY / "config.example.yml"
GIB = 1 << 30


@pytest.fixture
def uncommented(tmp_path):
    """The example with every setting on. Prose has one space after its `#`; a setting has not."""
    path = tmp_path / "config.yml"
    path.write_text(re.sub(r"(?m)^#(?! \S)", "", EXAMPLE.read_text()))
    return path


def keys(section: type[Struct]):
    return set(section.__struct_encode_fields__)


def test_the_example_as_shipped_is_the_defaults():
    assert load(EXAMPLE) == Config()


def test_every_commented_setting_is_valid_and_shows_the_default(uncommented):
    config = load(uncommented)
    assert {cluster.scheduler for cluster in config.clusters} == set(SCHEDULERS)
    assert (config.waste, config.graphite) == (Waste(), Graphite())


def test_the_example_shows_every_common_key(uncommented):
    shown = yaml.safe_load(uncommented.read_text())
    assert set(shown) == keys(Config) - set(Config.not_keys)
    assert set().union(*shown["clusters"]) >= keys(ClusterConfig) - {"settings"}
    assert (set(shown["waste"]), set(shown["graphite"])) == (keys(Waste), keys(Graphite))


@pytest.mark.parametrize(
    ("site", "queue", "cpus", "gib", "charged"),
    [
        # Five hours each. Gadi's are the examples of NCI's page "Job Costs".
        ("gadi", "normal", 8, 128, 320),
        ("gadi", "express", 8, 16, 240),
        ("gadi", "gpuvolta", 12, 380, 716.23),
        ("raijin", "normal", 16, 32, 80),
        ("raijin", "normalbw", 2, 18, 20),
    ],
)
def test_queue_tables_give_the_sites_charges(site, queue, cpus, gib, charged):
    (cluster,) = load(DEPLOY / "examples" / f"{site}.yml").clusters
    job = Job(
        id="1",
        raw_id="1",
        user="u",
        account="a",
        queue=queue,
        state="running",
        cpus=cpus,
        memory=gib * GIB,
        elapsed=5 * 3600,
    )
    assert Amounts.of([job], cluster.queues).units == pytest.approx(charged, abs=0.005)


def test_gadis_shares_are_the_quotients_written_beside_them():
    path = DEPLOY / "examples" / "gadi.yml"
    nodes = re.findall(r"(\w+): +\{.*# (\d+) / (\d+)", path.read_text())
    shares = {name: queue.memory_per_cpu for name, queue in load(path).clusters[0].queues.items()}
    assert shares == pytest.approx(
        {name: int(gib) * GIB / int(cores) for name, gib, cores in nodes}
    )
