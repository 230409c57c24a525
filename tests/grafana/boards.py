"""The committed dashboards, as Grafana would read them."""

import json
import re
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "grafana"
BOARDS = {
    path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("dashboards/*.json"))
}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def targets(board):
    return [(panel, target) for panel in panels(board) for target in panel["targets"]]


def variables(board):
    """Those that Prometheus fills, by name."""
    return {v["name"]: v for v in board["templating"]["list"] if v["type"] == "query"}


def colours(panel):
    """By the name of the line."""
    return {
        override["matcher"]["options"]: setting["value"]["fixedColor"]
        for override in panel["fieldConfig"]["overrides"]
        for setting in override["properties"]
        if setting["id"] == "color"
    }


def target_of(uid, title, legend=None):
    """The only query of a panel, or that of one of its lines or columns."""
    (found,) = (
        target
        for panel, target in targets(BOARDS[uid])
        if panel["title"] == title and legend in (None, target["legendFormat"])
    )
    return found


def number_format(panel, target):
    """The unit and decimals of a query's values."""
    settings = panel["fieldConfig"]["defaults"]
    if panel["type"] == "table":
        column = panel["fieldConfig"]["overrides"][panel["targets"].index(target)]
        settings = {setting["id"]: setting["value"] for setting in column["properties"]}
    return settings["unit"], settings.get("decimals")


def fill(text, chosen):
    """Puts in the values of variables, as Grafana does."""
    values = {"__range": "1h", "__rate_interval": "1h", "top": "10", **chosen}
    return re.sub(r"\$(\w+)", lambda variable: values[variable[1]], text)
