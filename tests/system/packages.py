"""What `make dist` builds, of this checkout and of earlier releases."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.system.locks import machine_lock

CHECKOUT = Path(__file__).parents[2]
DIST = CHECKOUT / "dist"
RELEASES = {"0.1.0": "f4437cc", "0.2.0": "4a0710a"}


def build(checkout=CHECKOUT):
    """Builds the packages if they are out of date."""
    with machine_lock("dist"):
        done = subprocess.run(["make", "dist"], cwd=checkout, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def package(suffix, folder=DIST):
    (file,) = folder.glob(f"hpc-exporter*.{suffix}")
    return file


def check_out(release, folder):
    archive = subprocess.check_output(["git", "archive", RELEASES[release]], cwd=CHECKOUT)
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)


def built_by(release):
    """The folder of the packages that a release's own code builds. It is kept for the next run."""
    folder = DIST / release
    if not folder.exists():
        with tempfile.TemporaryDirectory() as checkout:
            check_out(release, checkout)
            build(checkout)
            DIST.mkdir(exist_ok=True)
            shutil.move(Path(checkout, "dist"), folder)
    return folder
