import re
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

LOCK = Path(__file__).parents[2] / "deploy/packages/requirements.lock"


def test_the_lock_file_meets_every_dependency():
    locked = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", LOCK.read_text()))
    needed = [Requirement(line) for line in requires("hpc-exporter") if "extra ==" not in line]
    unmet = [str(r) for r in needed if r.name not in locked or locked[r.name] not in r.specifier]
    assert needed
    assert unmet == [], "run `make lock`"
