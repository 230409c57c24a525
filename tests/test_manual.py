"""The README and the manual agree with the program. system/test_manual.py runs more of them."""

import argparse
import re
import textwrap
from functools import cache
from typing import get_args

import msgspec
import pytest
import yaml

from hpc_collectors.registry import SCHEDULERS
from hpc_exporter.cli.main import COMMANDS, make_parser
from hpc_exporter.collection.collected import COLLECTORS, CONFIGURABLE
from hpc_exporter.config.load import load
from hpc_exporter.config.schema import Config
from hpc_exporter.config.waste import Rules
from hpc_exporter.metrics.catalog import FAMILIES
from hpc_exporter.view.missing import Kind
from tests.support import frozen, manual
from tests.support.manual import CHECKOUT, PAGES

QUOTED = {word for _, text in manual.quoted() for word in re.findall(r"[\w.-]+", text)}
CLUSTER = {"name": "alpha", "scheduler": "slurm"}
# Keys that show a block of YAML to be another program's.
NOT_OURS = r"scrape_configs|remote_write|record|tls_server_config|custom_vhost_directives|category"
OTHER_PROGRAMS_FLAGS = """--array --clusters --exclusive --hpc-job-mapping-dir --mem --mem-per-cpu
    --oversubscribe --python --socket --sql --yaml"""
# The heading of each table of defaults, and the least config with that section; `...` marks it.
SECTIONS = {
    "key": ...,
    "key of a cluster": {"clusters": [...]},
    "key under `access`": {"access": ...},
    "key under `azure`": {"clusters": [{**CLUSTER, "azure": ...}]},
    "key under `energy`": {"clusters": [{**CLUSTER, "energy": ...}]},
    "key under `mail`": {"mail": ...},
    "key under `waste`": {"waste": ...},
    "key of Grid Engine": {"clusters": [...]},
}
REQUIRED = {
    "key of a cluster": CLUSTER,
    "key under `mail`": {"from": "hpc@example.org"},
    "key of Grid Engine": {**CLUSTER, "scheduler": "gridengine"},
}


@pytest.fixture
def loaded(tmp_path):
    def loaded(text):
        (tmp_path / "config.yml").write_text(text)
        return load(tmp_path / "config.yml", CONFIGURABLE)

    return loaded


@pytest.fixture(scope="module")
def demo():
    with manual.new_process() as process:
        yield lambda folder, line: process.submit(frozen.run, folder, line).result()


@cache
def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", manual.prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the checkout."""
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", manual.prose(page)):
        path = ((CHECKOUT / page).parent / file).resolve() if file else CHECKOUT / page
        yield str(path.relative_to(CHECKOUT)), anchor


def test_links_lead_somewhere():
    broken = [
        f"{page}: {file}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not (CHECKOUT / file).exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {file for file, _ in links("README.md")} == {"README.md"}


def test_command_lines_parse(capsys):
    parser, refused = make_parser(COMMANDS), []
    for page, words in manual.command_lines():
        try:
            parser.parse_args(words)
        except SystemExit as stop:
            if stop.code:  # --help exits too
                refused.append((page, words, capsys.readouterr().err.splitlines()[-1]))
    assert refused == []
    assert {words[0] for _, words in manual.command_lines()} >= set(COMMANDS)


@pytest.mark.parametrize(
    "example", [pytest.param(block, id=page) for page, block in manual.blocks("console")]
)
def test_the_demo_prints_what_is_shown(demo, tmp_path, example):
    """`...` stands for any text in a line, or for any lines."""
    line, _, shown = example.removeprefix("$ hpc-exporter ").partition("\n")
    assert "--demo" in line.split()
    done = demo(tmp_path, line)
    pattern = "".join(
        r"(?:.*\n)*?" if text.strip() == "..." else re.escape(text).replace(r"\.\.\.", ".*") + "\n"
        for text in shown.splitlines()
    )
    assert done.code == 0, done.err
    assert re.fullmatch(pattern, done.out.rstrip() + "\n"), f"It prints:\n{done.out}"


def test_no_output_is_shown_outside_a_console_block():
    assert [page for page, block in manual.blocks("", "sh") if "$ hpc-exporter" in block] == []


@pytest.mark.parametrize(
    "snippet",
    [
        pytest.param(block, id=page)
        for page, block in manual.blocks("yaml")
        if not re.search(rf"\b({NOT_OURS}):", block)
    ],
)
def test_a_config_loads(loaded, snippet):
    if re.match("azure|gpu_metrics", snippet):  # keys of a cluster
        snippet = "clusters:\n- name: a\n  scheduler: slurm\n" + textwrap.indent(snippet, "  ")
    assert loaded(snippet).doubts == ()


def with_keys(shape, keys):
    """The config `shape`, with `keys` in place of its `...`."""
    if isinstance(shape, dict):
        return {key: with_keys(value, keys) for key, value in shape.items()}
    if isinstance(shape, list):
        return [with_keys(value, keys) for value in shape]
    return keys if shape is ... else shape


def defaults():
    """The table's heading, the key and the value of each row that has just one of each."""
    for page in PAGES:
        tables = re.findall(r"(?m)^\| (key.*?) \| default \|.*\n((?:\|.*\n)+)", PAGES[page])
        for heading, rows in tables:
            for key, value in re.findall(r"(?m)^\| `(\w+)` \| `([^`$]+)` \|", rows):
                yield heading, key, value


def test_defaults_are_the_programs(loaded):
    def config(heading, **keys):
        keys = REQUIRED.get(heading, {}) | keys
        return loaded(yaml.safe_dump(with_keys(SECTIONS[heading], keys)))

    wrong = [
        (heading, key, value)
        for heading, key, value in defaults()
        if key not in ("cyclecloud_config", "report_timezone")  # held in another form if not set
        and config(heading, **{key: value if "{" in value else yaml.safe_load(value)})
        != config(heading)
    ]
    assert wrong == []
    assert {heading for heading, _, _ in defaults()} == set(SECTIONS)


def test_the_rules_thresholds_are_the_programs(loaded):
    rows = re.findall(r"(?m)^\| `(\w+)` \|(.*)", PAGES["docs/waste.md"].partition("## Rules")[2])
    assert {rule for rule, _ in rows} == set(Rules.__struct_fields__)
    for rule, row in rows:
        unset = getattr(loaded(f"waste: {{rules: {{{rule}: {{}}}}}}").waste.rules, rule)
        for key, value in re.findall(r"`(\w+)` \(`?([^)`]+)`?\)", row):
            waste = loaded(f"waste: {{rules: {{{rule}: {{{key}: {value}}}}}}}").waste
            default = getattr(unset, key) or getattr(waste, key)
            assert getattr(getattr(waste.rules, rule), key) == default, (rule, key)


def keys_in(kind):
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            if field.name not in ("doubts", "settings"):
                yield field.encode_name
                yield from keys_in(field.type)
    for part in get_args(kind):
        yield from keys_in(part)


def test_every_config_key_is_explained():
    kinds = (Config, *(scheduler.settings_type for scheduler in SCHEDULERS.values()))
    in_snippets = {key for _, text in manual.blocks("yaml") for key in re.findall(r"(\w+):", text)}
    assert {key for kind in kinds for key in keys_in(kind)} - QUOTED - in_snippets == set()


def test_the_flags_are_the_programs():
    parser = make_parser(COMMANDS)
    (commands,) = (action for action in parser._actions if action.dest == "command")
    flags = {
        flag
        for command in commands.choices.values()
        for action in command._actions
        if action.help != argparse.SUPPRESS
        for flag in action.option_strings
    }
    assert flags - QUOTED <= {"-h"}
    named = {found[0] for _, text in manual.quoted() if (found := re.match(r"--[\w.-]+", text))}
    assert named - flags - set(OTHER_PROGRAMS_FLAGS.split()) == set()


def test_every_collector_and_kind_of_note_is_explained():
    for page, names in (("configuration", COLLECTORS), ("commands", get_args(Kind))):
        assert [name for name in names if f"`{name}`" not in PAGES[f"docs/{page}.md"]] == []


def test_metrics_that_are_named_exist():
    known = {family.name for family in FAMILIES}
    other_things = {"hpc_exporter", "hpc_collectors", "hpc_exporter_collector", "hpc_job", "hpc_"}
    unknown = [
        (page, name)
        for page, text in PAGES.items()
        for name, more in re.findall(r"\b(hpc_\w*)(\*?)", text)
        if name not in known | other_things
        and not (more and any(family.startswith(name) for family in known))
    ]
    assert unknown == []
