"""Compares output with a file under golden/, which UPDATE_GOLDEN=1 rewrites.

The files began as what release 4a0710a printed. One changes only for a corrected result, so rewrite
just that one: `UPDATE_GOLDEN=1 pytest tests/released -k NAME`.
"""

import json
import os
import re
from html import unescape
from pathlib import Path

from pytest import approx

from tests.support.scrape import Scrape

FOLDER = Path(__file__).with_name("golden")


def assert_golden(name, text):
    """JSON may gain keys, and metrics may gain series."""
    path = FOLDER / name
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_bytes(text.encode())
    read = {".json": _documents, ".prom": _series}.get(path.suffix, str)
    expected = read(path.read_bytes().decode())
    assert _cut_to(expected, read(text)) == expected


def words_of(html):
    """A page's text, a line for each block or row."""
    body = html.partition("<body")[2].partition(">")[2]
    blocks = re.split(r"</(?:h\d|p|li|tr|div|dd|caption|summary|svg)>", body)
    lines = (" ".join(unescape(re.sub("<[^>]*>", " ", block)).split()) for block in blocks)
    text = "".join(f"{line}\n" for line in lines if line)
    return re.sub(r"hpc-exporter \d+\.\d+\.\S+", "hpc-exporter VERSION", text)


def _documents(text):
    """`watch` prints one for each poll."""
    return [json.loads(part) for part in re.split(r"\n(?=[{\[])", text) if part.strip()]


def _series(text):
    return {(s.name, *sorted(s.labels.items())): s.value for s in Scrape(text).samples}


def _cut_to(expected, found):
    """`found` without its added keys, and without differences in a float's last digits."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: _cut_to(expected[key], found[key]) for key in expected if key in found}
    if isinstance(expected, list) and isinstance(found, list):
        return [*map(_cut_to, expected, found), *found[len(expected) :]]
    if isinstance(expected, float) and found == approx(expected, rel=1e-9, abs=1e-12):
        return expected
    return found
