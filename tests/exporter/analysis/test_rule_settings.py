"""`waste.rules`, from the config file to the findings."""

import pytest

from hpc_exporter.analysis.waste import all_rules
from hpc_exporter.config.load import load
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.config.waste import Rules
from tests.support.jobs import HOUR, running, snapshot_of


@pytest.fixture
def found(tmp_path):
    def rules_broken(text):
        (tmp_path / "config.yml").write_text(f"waste:\n  rules: {text}\n")
        jobs = running("1", cpu_used=0), running("2", gpus=(("", 1),), gpu_idle_for=HOUR)
        return [f.rule for f in snapshot_of(*jobs, config=load(tmp_path / "config.yml")).findings]

    return rules_broken


def test_every_rule_has_a_key():
    assert {rule.name for rule in all_rules()} == set(Rules.__struct_fields__)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ["low_cpu", "idle_gpu"]),
        ("{low_cpu: true, idle_gpu: }", ["low_cpu", "idle_gpu"]),
        ("{low_cpu: false}", ["idle_gpu"]),
        ("{low_cpu: off}", ["idle_gpu"]),
        ("{low_cpu: {min_wasted_service_units: 768}}", ["idle_gpu"]),
        ("{idle_gpu: {after: 2h}}", ["low_cpu"]),
    ],
)
def test_switches_and_thresholds(found, text, expected):
    assert found(text) == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{idle_gpus: false}", "did you mean `idle_gpu`"),
        ("{idle_gpu: {afte: 1h}}", r"waste.rules.idle_gpu: .*did you mean `after`"),
        ("{idle_gpu: {after: 60}}", "expected a duration with a unit"),
        ("{low_gpu: {gpu_below: 25}}", "waste.rules.low_gpu.gpu_below: expected a number <= 1"),
    ],
)
def test_mistakes_are_named(found, text, problem):
    with pytest.raises(ConfigError, match=problem):
        found(text)
