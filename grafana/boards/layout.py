"""From rows of panels to a dashboard, with its variables and links."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import Dataquery

from boards.panels import DATASOURCE, Panel
from boards.queries import VARIABLES, filtered

_TAG = "hpc-exporter"
_GRID_WIDTH = 24
_RANKING_LENGTHS = ("5", "10", "20", "50", "100")


class Board(NamedTuple):
    uid: str
    title: str
    question: str  # the heading of the first row, which answers it
    rows: Sequence[str | Sequence[Panel]]  # a heading, or panels that share the width
    since: str = "now-24h"
    refresh: str = "1m"


def build(board: Board) -> model.Dashboard:
    panels = [panel for row in board.rows if not isinstance(row, str) for panel in row]
    variables = [name for name in VARIABLES if any(_follows(panel, name) for panel in panels)]
    others = dashboard.DashboardLink("HPC").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    others.build().placement = None  # type: ignore[assignment]  # the SDK's hides them in a menu
    builder = (
        dashboard.Dashboard(f"HPC / {board.title}")
        .uid(board.uid)
        .description(board.question)
        .tags([_TAG])
        .time(board.since, "now")
        .refresh(board.refresh)
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
    )
    for place, name in enumerate(variables):
        builder.with_variable(_variable(name, tuple(variables[:place])))
    if any(_follows(panel, "top") for panel in panels):
        builder.with_variable(_ranking_length())
    for panel in panels:
        _note_ignored(panel, variables)
    ids = count(1)
    for row in (board.question, *board.rows):
        _add_row(builder, row, ids)
    return builder.build()


def _add_row(builder: dashboard.Dashboard, row: str | Sequence[Panel], ids: Iterator[int]) -> None:
    if isinstance(row, str):
        builder.with_row(dashboard.Row(row).id(next(ids)))
    else:
        width, spare = divmod(_GRID_WIDTH, len(row))
        for place, panel in enumerate(row):
            builder.with_panel(panel.id(next(ids)).span(width + (place < spare)))


def _variable(name: str, narrowed_by: tuple[str, ...]) -> dashboard.QueryVariable:
    # A queue that has had no cost must not leave the currency without a value.
    source = filtered(VARIABLES[name], ("cluster",) if name == "currency" else narrowed_by)
    query = f"label_values({source}, {name})"
    variable = (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if name == "currency":
        return variable
    # `.*` also matches a series without the label, which keeps totals under drop_labels.
    everything = model.VariableOption(selected=True, text="All", value="$__all")
    return variable.multi(True).include_all(True).all_value(".*").current(everything)


def _ranking_length() -> dashboard.CustomVariable:
    choices = [model.VariableOption(selected=n == "10", text=n, value=n) for n in _RANKING_LENGTHS]
    return (
        dashboard.CustomVariable("top")
        .label("Top")
        .description("How many bars a ranking has")
        .values(",".join(_RANKING_LENGTHS))
        .options(choices)
        .current(next(choice for choice in choices if choice.selected))
    )


def _follows(panel: Panel, variable: str) -> bool:
    targets = panel.build().targets or []
    return any(isinstance(t, Dataquery) and f"${variable}" in t.expr for t in targets)


def _note_ignored(panel: Panel, variables: Sequence[str]) -> None:
    if ignored := [name for name in variables if not _follows(panel, name)]:
        panel.description(f"{panel.build().description} Not narrowed by: {', '.join(ignored)}.")
