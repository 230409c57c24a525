"""Finds the examples in the README and the manual, and runs them on the demo."""

import os
import re
import shlex
import textwrap
import time
from pathlib import Path

from hpc_exporter.cli.main import COMMANDS
from tests.support import frozen

CHECKOUT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(CHECKOUT)): path.read_text()
    for path in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))
}
# What a reader would put in their place.
PLACEHOLDERS = {
    "COMMAND": "users",
    "REPORT": "users",
    "CLUSTER": "demo-slurm",
    "JOBID": "1234",
    "N": "3",
}
_BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


def blocks(*languages):
    """The page and the text of each fenced block in these languages."""
    return [
        (page, textwrap.dedent(block))
        for page, text in PAGES.items()
        for language, block in _BLOCK.findall(text)
        if language in languages
    ]


def prose(page):
    return _BLOCK.sub("", PAGES[page])


def quoted():
    """The page and the text of all that stands between backticks."""
    return [
        (page, " ".join(text.split()))
        for page in PAGES
        for text in re.findall(r"`([^`]+)`", prose(page))
    ]


def command_lines():
    """The page and the arguments of each call. In prose, the program's name may be left out."""
    lines = [
        (page, re.sub(r"\s(#|\||>|&).*", "", found[1]))
        for page, block in blocks("sh", "console")
        for found in re.finditer(r"(?m)^(?:\$ |sudo (?:-u \S+ )?)?hpc-exporter (.*)", block)
    ]
    for page, text in quoted():
        line = re.sub(r"^(sudo )?hpc-exporter ", "", text)
        if line != text or re.match(rf"({'|'.join(COMMANDS)}) [-\dA-Z]", text):
            lines.append((page, line))
    return [(page, shlex.split(filled_in(line))) for page, line in dict.fromkeys(lines)]


def filled_in(text):
    return re.sub(r"\b[A-Z]+\b", lambda word: PLACEHOLDERS.get(word[0], word[0]), text)


def new_process():
    """One with a frozen clock, in UTC, whose demo is the one that a reader gets."""
    from hpc_exporter.demo.world import SHORT_JOBS_KEPT

    process = frozen.new_process(SHORT_JOBS_KEPT=SHORT_JOBS_KEPT)
    process.submit(_move_to_utc).result()
    return process


def _move_to_utc():
    os.environ["TZ"] = "UTC"
    time.tzset()
