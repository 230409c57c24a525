import json
from contextlib import nullcontext
from itertools import chain, count, repeat

import pytest

from hpc_collectors import limits
from hpc_collectors.errors import CollectionError, CommandFailed, TooMuch
from hpc_collectors.oar.scheduler import Oar
from hpc_collectors.tools import Output, Tools
from tests.support.replay import FIXTURES

BANNER = b"[NOTICE] welcome\n{ maintenance }\n---\nsee: the wiki\n"
JSON, YAML = "--json", "--yaml"
FORMATS = [(JSON, ".json"), (YAML, ".yaml"), (YAML, ".yamlpm.yaml")]


def capture(name):
    return (FIXTURES / "oar" / "2.5.9" / name).read_bytes()


class Printing(Tools):
    """An OAR whose Perl has the module of one format, and whose queue comes in these chunks."""

    def __init__(self, flag, chunks):
        self.flag, self.chunks = flag, chunks

    def start(self, command):
        if "--version" in command.args:
            return nullcontext(Output([capture("version.txt")]))
        if self.flag not in command.args:
            raise CommandFailed("failed", 1, "No Perl JSON module is available")
        if command.tool == "oarnodes":
            return nullcontext(Output([capture(f"oarnodes.{self.flag[2:]}")]))
        return nullcontext(Output(self.chunks))


def read(flag, chunks):
    return Oar(Printing(flag, chunks), clock=lambda: 1798176927).queue()


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def by_id(listing):
    return {int(job.id): job for job in listing.records}


@pytest.mark.parametrize(("flag", "suffix"), FORMATS)
@pytest.mark.parametrize("size", [1, 7, 4096])
def test_format_banner_and_chunk_size_change_nothing(flag, suffix, size):
    expected = by_id(read(JSON, [capture("oarstat-full.json")]))
    found = by_id(read(flag, pieces(BANNER + capture(f"oarstat-full{suffix}"), size)))
    assert found == expected
    assert (len(found), found[15].name, found[15].account) == (19, "0123", "yes")
    assert (found[16].name, found[16].account) == ("1e3", "12:30:00")


@pytest.mark.parametrize(("flag", "suffix"), FORMATS)
def test_no_name_forges_or_loses_a_job(flag, suffix):
    listing = read(flag, pieces(capture(f"odd-names{suffix}"), 100))
    jobs = by_id(listing)
    assert sorted(jobs) == [25, 26, 27, 28, 29, 30, 31, 35, 36, 37, 39, 53, 55, 56, 64]
    assert {(j.user, j.state, j.cpus, j.karma) for j in jobs.values()} == {
        ("oaruser1", "held", 1, None)
    }
    assert [jobs[number].name for number in (25, 26, 27, 30)] == [
        "café",
        "日本語 ☃",
        "a\n99:\n  state: Running\n  owner: evil",
        "~",
    ]
    assert not listing.skipped


@pytest.mark.parametrize(("indent", "newline"), [(None, "\n"), (2, "\n"), (3, "\r\n")])
def test_other_json_layouts(indent, newline):
    text = json.dumps(json.loads(capture("oarstat-full.json")), indent=indent) + "\n"
    assert len(read(JSON, pieces(text.replace("\n", newline).encode(), 500)).records) == 19


@pytest.mark.parametrize(
    ("flag", "suffix", "good", "bad"),
    [
        (JSON, ".json", b"261000", b'"soon"'),
        (JSON, ".json", b"261000", b"-1"),
        (JSON, ".json", b"261000", b"Use of uninitialized value\n"),
        (JSON, ".json", b"261000", b'1, "x": ' + b"[" * 5000),
        (YAML, ".yaml", b"name: train", b"name: 'train"),
        (YAML, ".yaml", b"name: train", b"name: [a]"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_one_bad_job_is_skipped_and_counted(flag, suffix, good, bad):
    listing = read(flag, [capture(f"oarstat-full{suffix}").replace(good, bad)])
    assert (len(listing.records), listing.skipped) == (18, {"malformed": 1})
    assert 7 not in by_id(listing)
    assert "7" in listing.first_problem[:4]


def test_a_job_without_an_owner_is_skipped():
    text = capture("oarstat-full.json")
    listing = read(JSON, [text.replace(b'"owner"', b'"other"', 1)])
    assert (len(listing.records), listing.skipped) == (18, {"incomplete": 1})


def test_json_cut_off_anywhere_is_an_error():
    text = capture("oarstat-full.json").rstrip()
    edges = [at + 1 for at in range(len(text)) if text[at - 6 : at] == b"\n   },"]
    for length in [*range(1, 20), *range(20, len(text), 211), *edges, len(text) - 1]:
        with pytest.raises(CollectionError, match="cut off"):
            read(JSON, [text[:length]])


def test_yaml_cut_off_in_a_line_is_an_error():
    with pytest.raises(CollectionError, match="cut off"):
        read(YAML, [capture("oarstat-full.yaml")[:-10]])


@pytest.mark.parametrize(
    ("flag", "head", "filler"),
    [
        (JSON, b"", b"y\n"),
        (JSON, b'{\n   "1" : {\n', b'      "a" : 1,\n'),
        (JSON, b'{"1": {', b'"a": 1, '),
        (YAML, b"---\n1:\n", b"  a: 1\n"),
    ],
)
def test_endless_output_is_refused(flag, head, filler, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 1 << 20)
    with pytest.raises(TooMuch, match="limit of 1 MiB"):
        read(flag, chain([head], repeat(filler * 30_000)))


def test_endless_jobs_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORDS", 100)
    job = b'   "%d" : {"state": "Hold", "owner": "u", "queue": "q"\n   },\n'
    with pytest.raises(TooMuch, match="limit of 100 records"):
        read(JSON, chain([b"{\n"], (job % number for number in count())))
