"""The manual's commands, URLs and scripts work on the demo."""

import re
import shlex
import subprocess
import sys

import pytest

from hpc_exporter.reports.catalog import REPORTS
from tests.support import frozen, manual, served
from tests.support.program import http_get

DAEMON = "http://127.0.0.1:10342"
# The manual's names for a site's own things, and the demo's.
IN_THE_DEMO = {
    r"\b1234\b": "88812",
    r"\balpha\b": "demo-slurm",
    r"\bann\b": "ada",
    r"\bNAME\b": "physics",
}
# These need a real site; tests/test_manual.py parses them.
NEEDS_A_SITE = {"--send", "--repair", "--state-dir"}


def in_the_demo(text):
    for theirs, ours in IN_THE_DEMO.items():
        text = re.sub(theirs, ours, text)
    return text


def urls():
    """Of the daemon, from their path on."""
    found = [
        (page, path)
        for page, text in manual.PAGES.items()
        for path in re.findall(r":10342(/[^\s'\"`)]*)", text)
    ]
    routes = r"/(api/v1/|reports/|jobs/|-/|me\b|metrics$|\?|$)"
    found += [(page, text) for page, text in manual.quoted() if re.match(routes, text)]
    return list(dict.fromkeys(found))


@pytest.fixture(scope="module")
def process():
    with manual.new_process() as process:
        yield process


def serve(folder):
    served.JOBS = 120  # as in a command
    return served.serve(folder)[0]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with manual.new_process() as process:
        yield process.submit(serve, tmp_path_factory.mktemp("state")).result()


@pytest.mark.parametrize(
    "line",
    sorted(
        {
            shlex.join(words)
            for _, words in manual.command_lines()
            if words[0] in (*REPORTS, "check", "once", "validate", "files")
            and not NEEDS_A_SITE & set(words)
        }
    ),
)
def test_a_command_runs(process, daemon, tmp_path, line):
    line = in_the_demo(line).replace(DAEMON, daemon)
    if line.split()[0] in (*REPORTS, "check") and "--cluster" not in line:
        line += " --cluster demo-slurm"
    done = process.submit(frozen.run, tmp_path, f"{line} --demo").result()
    assert done.code == 0 or "the demo has no job 1; try" in done.err, done.err
    assert "asking the scheduler" not in done.err


@pytest.mark.parametrize(("page", "path"), urls())
def test_a_url_is_answered(daemon, page, path):
    path = in_the_demo(manual.filled_in(path))
    if "job_id=" in path and "cluster=" not in path:  # the demo's clusters share their ids
        path += "&cluster=demo-slurm"
    status, body = http_get(daemon + path)
    assert status == 200, body


def test_the_script_that_asks_the_api(daemon):
    (script,) = (block for _, block in manual.blocks("python") if DAEMON in block)
    command = [sys.executable, "-c", script.replace(DAEMON, daemon)]
    printed = subprocess.check_output(command, text=True, env={"no_proxy": "127.0.0.1"})
    assert re.search(r"(?m)^demo-slurm \w+ \d+", printed)
