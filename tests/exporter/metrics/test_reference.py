import re
from pathlib import Path

import pytest

from hpc_exporter.metrics.catalog import FAMILIES
from hpc_exporter.metrics.reference import reference

# The families whose sources the simulators do not answer for.
NOT_SIMULATED = r"hpc_exporter_config_last"


def test_the_metric_reference_is_current():
    page = Path(__file__).parents[3] / "docs" / "metrics.md"
    assert page.read_text() == reference(), "run `make generate`"
    assert [family.name for family in FAMILIES if f"`{family.name}`" not in reference()] == []


@pytest.mark.slow
def test_the_demo_shows_every_family(program):
    text = program.once("--demo").text
    shown = {line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")}
    assert shown <= {family.name for family in FAMILIES}
    absent = {family.name for family in FAMILIES} - shown
    assert not [name for name in absent if not re.match(NOT_SIMULATED, name)]
    assert not program.state.exists()
