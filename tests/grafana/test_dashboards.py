"""What can be checked without a server; tests/system/test_dashboards.py runs the queries."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from itertools import product

import pytest
import yaml

from tests.grafana.boards import BOARDS, FOLDER, colours, number_format, panels, targets

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Grafana's SDK needs Python 3.11")
def test_the_json_is_what_the_source_generates(tmp_path):
    subprocess.run([sys.executable, FOLDER / "generate.py", tmp_path], check=True)
    generated = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    stale = [uid for uid in {*generated, *BOARDS} if generated.get(uid) != BOARDS.get(uid)]
    assert not stale, "run grafana/generate.py"


def test_the_dashboards_link_to_each_other_and_keep_the_selection():
    assert [board["uid"] for board in BOARDS.values()] == list(BOARDS)
    assert len(BOARDS) == 8
    for board, other in product(BOARDS.values(), repeat=2):
        (link,) = board["links"]
        assert link["type"] == "dashboards" and set(link["tags"]) <= set(other["tags"])
        assert link["includeVars"] and link["keepTime"] and not link.get("placement")


@each_board
def test_panels_are_core_ones_and_explain_themselves(board):
    for panel in panels(board):
        assert panel["type"] in ("stat", "timeseries", "bargauge", "table")
        assert panel["title"] and panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert all(target["legendFormat"] for target in panel["targets"])
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"])
        if panel["type"] == "timeseries":
            assert panel["options"]["legend"]["showLegend"]


@each_board
def test_panels_fill_the_grid_without_overlap(board):
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
    cells = [
        cell
        for at in (panel["gridPos"] for panel in board["panels"])
        for cell in product(range(at["y"], at["y"] + at["h"]), range(at["x"], at["x"] + at["w"]))
    ]
    assert sorted(cells) == list(product(range(max(cells)[0] + 1), range(24)))


@each_board
def test_variables_are_those_in_use(board):
    used = set(re.findall(r"\$\{?([a-z]+)", json.dumps(board["panels"])))
    assert used == {variable["name"] for variable in board["templating"]["list"]}
    assert board["templating"]["list"][0]["name"] == "datasource"
    if board["uid"] not in ("hpc-health", "hpc-reliability"):
        assert used >= {"cluster", "queue", "account", "user"}


@each_board
def test_the_length_of_every_ranking_is_chosen_by_the_reader(board):
    for panel, target in targets(board):
        lengths = re.findall(r"topk\((.*?),", target["expr"])
        assert lengths == (["$top"] if panel["type"] == "bargauge" else [])
    for variable in board["templating"]["list"]:
        if variable["name"] == "top":
            assert variable["current"]["value"] == "10"
            assert "10" in variable["query"].split(",") and not variable.get("multi")


@each_board
def test_no_panel_rounds_misleadingly(board):
    """1,559 jobs are not "2 K", 0.26 hours are not "0", and 99.6% is not "100%"."""
    for panel, target in targets(board):
        unit, decimals = number_format(panel, target)
        if unit == "locale":  # written in full
            is_whole = target["expr"].startswith("round(") or not re.search(
                r"/|increase|rate|service_units|cost|_load", target["expr"]
            )
            assert is_whole or decimals in (None, 2), panel["title"]
        elif unit == "percentunit":
            assert decimals in (None, 1), panel["title"]
        else:  # Grafana may scale these, and keeps about three digits unless it is told otherwise
            assert unit in ("s", "bytes", "none", "dateTimeAsIso"), panel["title"]
            assert decimals is None, panel["title"]


def test_a_state_has_one_colour_and_no_two_in_a_panel_share_it():
    everywhere = defaultdict(set)
    for panel in (panel for board in BOARDS.values() for panel in panels(board)):
        assert len(set(colours(panel).values())) == len(colours(panel)), panel["title"]
        for state, colour in colours(panel).items():
            everywhere[state].add(colour)
    assert {len(found) for found in everywhere.values()} == {1}


@each_board
def test_no_ratio_is_averaged_or_added(board):
    for _, target in targets(board):
        assert not re.search(r"\bavg|\bsum\b(?!\(floor)[^{]*_ratio\b", target["expr"])


def test_azure_panels_say_what_they_are_and_keep_to_one_currency():
    found = [pair for b in BOARDS.values() for pair in targets(b) if "azure" in pair[1]["expr"]]
    assert found
    for panel, target in found:
        assert "list-price estimates" in panel["description"]
        for matchers in re.findall(
            r"hpc_azure_\w*(?:cost|price_|budget)\w*(\{.*?\})?", target["expr"]
        ):
            assert 'currency="$currency"' in matchers


def test_provisioning_agrees_with_the_docs_and_the_scrape_config():
    def read(path):
        return yaml.safe_load((FOLDER / path).read_text())

    (provider,) = read("provisioning/dashboards/hpc-exporter.yml")["providers"]
    (source,) = read("provisioning/datasources/hpc-exporter.yml")["datasources"]
    (job,) = read("../deploy/prometheus/prometheus.yml")["scrape_configs"]
    assert provider["options"]["path"] in (FOLDER / "../docs/install.md").read_text()
    assert source["jsonData"]["timeInterval"] == job["scrape_interval"]
