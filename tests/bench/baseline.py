"""Runs a benchmark on the last release too, so that its ratios hold on any machine."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

RELEASE = "4a0710a"
CHECKOUT = Path(__file__).parents[2]


@contextmanager
def both_releases(release=RELEASE):
    """By name, an environment in which Python imports that release's code."""
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "archive", release, "exporter", "collectors"]
        files = subprocess.run(archive, cwd=CHECKOUT, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-xC", folder], input=files, check=True)
        path = f"{folder}/exporter:{folder}/collectors"
        yield {release: os.environ | {"PYTHONPATH": path}, "today": dict(os.environ)}
