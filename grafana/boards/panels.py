"""The four kinds of panel, all of them part of Grafana's core."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import bargauge, prometheus, stat, table, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from boards.colours import STATE_COLOURS
from boards.queries import VARIABLES, filtered

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")


class Unit(NamedTuple):
    name: str  # Grafana's
    decimals: int | None = None  # by default Grafana keeps about three digits


# `locale` writes a number in full, where `short` would show 1,559 as "2 K".
COUNT = Unit("locale", 0)  # only for what is always whole
AMOUNT = Unit("locale", 2)
PERCENT = Unit("percentunit", 1)
SECONDS = Unit("s")
BYTES = Unit("bytes")
PLAIN = Unit("none")
DATE = Unit("dateTimeAsIso")  # of milliseconds
_TEXT = Unit("string")

# The colour of the lowest values, then (from this value, this colour).
Steps = tuple[tuple[float | None, str], ...]
NEUTRAL: Steps = ((None, "text"),)
BAD_IF_ANY: Steps = ((None, "green"), (1, "red"))
NOTABLE_IF_ANY: Steps = ((None, "green"), (1, "orange"))
HIGHER_IS_BETTER: Steps = ((None, "red"), (0.5, "yellow"), (0.75, "green"))

Panel = stat.Panel | timeseries.Panel | bargauge.Panel | table.Panel


class Column(NamedTuple):
    title: str
    expression: str
    unit: Unit = COUNT
    narrowed_by: tuple[str, ...] = tuple(VARIABLES)


def number(
    title: str, about: str, expression: str, unit: Unit = COUNT, steps: Steps = NEUTRAL
) -> Panel:
    panel = (
        stat.Panel()
        .with_target(_query(0, expression, title).instant())
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(common.BigValueGraphMode.NONE)
    )
    _colour_by_value(panel, steps)
    return _described(panel, title, about, unit, height=4)


def graph(
    title: str,
    about: str,
    lines: Mapping[str, str],
    unit: Unit = COUNT,
    *,
    stacked: bool = False,
    states: Sequence[str] = (),
) -> Panel:
    """`lines` maps legends to expressions. `states` are stacked, each in its colour."""
    legend = options.VizLegendOptions().show_legend(True).placement(common.LegendPlacement.BOTTOM)
    tooltip = options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .legend(legend.display_mode(common.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(common.SortOrder.DESCENDING))
        .color_scheme(FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .min(0)
    )
    for place, (name, expression) in enumerate(lines.items()):
        panel.with_target(_query(place, expression, name).range())
    if stacked or states:
        panel.stacking(options.StackingConfig().mode(common.StackingMode.NORMAL)).fill_opacity(50)
    for state in dict.fromkeys(states):
        colour = {"mode": "fixed", "fixedColor": STATE_COLOURS[state]}
        panel.override_by_name(state, _properties(color=colour))
    return _described(panel, title, about, unit, height=9)


def ranking(
    title: str, about: str, label: str, expression: str, unit: Unit = COUNT, colour: str = "blue"
) -> Panel:
    """The largest values of `label`, as bars; the variable `top` says how many."""
    # The label is missing under drop_labels, and on jobs without an account or a GPU type.
    named = f'label_replace(topk($top, {expression} > 0), "{label}", "(unnamed)", "{label}", "")'
    panel = (
        bargauge.Panel()
        .with_target(_query(0, f"sort_desc({named})", "{{" + label + "}}").instant())
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .display_name("${__field.labels." + label + "}")  # or a lone bar would have no name
        .min(0)
    )
    _colour_by_value(panel, ((None, colour),))
    return _described(panel, title, about, unit, height=9)


def listing(
    title: str, about: str, *columns: Column, sort_by: str = "", lowest_first: bool = False
) -> Panel:
    """A row for each set of labels. Every row must have the first column, the default `sort_by`."""
    order = options.TableSortByFieldState().display_name(sort_by or columns[0].title)
    order.desc(not lowest_first)
    hide_time = {"excludeByName": {"Time": True}}
    panel = (
        table.Panel()
        .with_transformation(model.DataTransformerConfig("merge", options={}))
        .with_transformation(model.DataTransformerConfig("organize", options=hide_time))
        .show_header(True)
        .filterable(True)
        .sort_by([order])
    )
    for place, column in enumerate(columns):
        query = _query(place, column.expression, column.title, column.narrowed_by)
        panel.with_target(query.instant().format(PromQueryFormat.TABLE))
        # Grafana leaves the letter out when only one query has data.
        field = f"/^Value #{ascii_uppercase[place]}$/" if place else "/^Value( #A)?$/"
        shown = _properties(
            displayName=column.title, unit=column.unit.name, decimals=column.unit.decimals
        )
        panel.override_by_regexp(field, shown)
    # A unit for the whole table would also format labels that look like numbers: job ids.
    return _described(panel, title, about, _TEXT, height=9)


def _query(
    place: int, expression: str, legend: str, narrowed_by: tuple[str, ...] = tuple(VARIABLES)
) -> prometheus.Dataquery:
    query = (
        prometheus.Dataquery()
        .datasource(DATASOURCE)
        .ref_id(ascii_uppercase[place])
        .expr(filtered(expression, narrowed_by))
        .legend_format(legend)
    )
    # Counters jump when a job ends, so a rate over a few scrapes would be all spikes.
    return query.interval("15m") if "$__rate_interval" in expression else query


def _described(panel: Panel, title: str, about: str, unit: Unit, height: int) -> Panel:
    # The ticks of an axis lie between whole numbers too.
    if unit.decimals is not None and not isinstance(panel, timeseries.Panel):
        panel.decimals(unit.decimals)
    panel.title(title).description(about).unit(unit.name)
    return panel.height(height).datasource(DATASOURCE)


def _colour_by_value(panel: Panel, steps: Steps) -> None:
    thresholds = [model.Threshold(value, colour) for value, colour in steps]
    panel.thresholds(ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds))
    panel.color_scheme(FieldColor().mode(model.FieldColorModeId.THRESHOLDS))


def _properties(**values: object) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(k, value) for k, value in values.items() if value is not None]
