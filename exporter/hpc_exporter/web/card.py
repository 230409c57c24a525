"""One cluster's part of the page."""

from collections.abc import Iterable, Mapping, Sequence

from hpc_exporter.config.azure import MADE_UP_REGION
from hpc_exporter.web.figures import Collector, Figures
from hpc_exporter.web.markup import Html, join, tag

_UNKNOWN = "–"
_NODES_LISTED = 8
_RULES = {"low_cpu": "idle CPUs", "excess_memory": "excess memory"}
_AGE_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def card(figures: Figures) -> Html:
    snapshot, collectors = figures.snapshot, list(figures.collectors())
    version = snapshot.info.version if snapshot.info else ""
    broken = figures.broken_collectors()
    title = tag(
        "div.title",
        tag("h2", figures.name),
        tag("span.muted", f"{snapshot.cluster.scheduler} {version}"),
        _verdict(broken) if collectors else None,
    )
    health = _collectors(collectors)
    panels = tag("div.panels", _states(figures), _holders(figures), _waste(figures))
    use = join([tag("dl.tiles", *_tiles(figures)), panels, _unavailable(figures)])
    # When something is wrong, that comes first.
    parts = (health, use) if broken else (use, health)
    return tag("section.cluster", title, *parts, id=figures.name)


def _verdict(broken: Sequence[str]) -> Html:
    if not broken:
        return tag("span.verdict.ok", "All collectors work")
    return tag("span.verdict.failing", "Not working: " + ", ".join(broken))


def _tiles(figures: Figures) -> Iterable[Html]:
    for name, capacity in (("CPUs", figures.cpus), ("GPUs", figures.gpus)):
        total = sum(capacity.values())
        if total:
            allocated = capacity.get("allocated", 0)
            note = f"{allocated:,.0f} of {total:,.0f}"
            yield _tile(f"{name} allocated", f"{allocated / total:.0%}", note)
    if measured := sum(figures.measured.values()):
        ratio = sum(figures.used.values()) / measured
        yield _tile("CPU efficiency", f"{ratio:.0%}", "of measured running jobs")
    if figures.snapshot.cluster.azure:
        yield _cost(figures)


def _cost(figures: Figures) -> Html:
    costs = [f"{cost:,.2f} {unit}" for unit, cost in sorted(figures.cost_per_hour.items())]
    azure = figures.snapshot.cluster.azure
    demo = azure and any(rate.region == MADE_UP_REGION for rate in azure.rates)
    notes = ["estimate at made-up rates" if demo else "list-price estimate"]
    if figures.unpriced_jobs:
        notes.append(f"unpriced jobs this month: {figures.unpriced_jobs:,.0f}")
    return _tile("Cost per hour of running jobs", " + ".join(costs) or _UNKNOWN, *notes)


def _tile(name: str, value: str, *notes: str) -> Html:
    lines = (tag("span.muted", note) for note in notes)
    return tag("div", tag("dt", name), tag("dd", tag("b", value), *lines))


def _states(figures: Figures) -> Html:
    known = figures.snapshot.queue is not None
    jobs = _split(figures.jobs, "No active jobs." if known else "No data.")
    nodes = _split(figures.nodes, "No data.")
    return tag("div.states", _panel("jobs", "Jobs by state", jobs), _panel("nodes", "Nodes", nodes))


def _split(counts: Mapping[str, float], if_empty: str) -> Html:
    present = {state: count for state, count in counts.items() if count}
    if not present:
        return tag("p.muted", if_empty)
    parts = (tag(f"i.{state}", style=f"flex:{count:.0f}") for state, count in present.items())
    legend = (
        tag("li", tag(f"i.{state}"), tag("b", _number(count)), " " + state.replace("_", " "))
        for state, count in present.items()
    )
    return join([tag("div.split", *parts), tag("ul.legend", *legend)])


def _holders(figures: Figures) -> Html:
    holders = figures.top_holders()
    most = max((holder.cpus or 0 for holder in holders), default=0) or 1
    rows = [
        [
            _name(holder.name),
            tag("td.bar", tag("i.running", style=f"width:{(holder.cpus or 0) / most:.1%}")),
            *(_figure(_number(n)) for n in (holder.cpus, holder.running, holder.waiting)),
        ]
        for holder in holders
    ]
    table = _table([figures.owner.title(), ""], ["CPUs", "Running", "Waiting"], rows)
    idle = figures.snapshot.queue is not None and not any(figures.jobs.values())
    content = table if rows else tag("p.muted", "No active jobs." if idle else "No data.")
    return _panel("top", f"Top {figures.owner}s", content)


def _waste(figures: Figures) -> Html:
    rows = [
        [
            _name(waster.name),
            tag("td.rules", *_rules(waster.jobs_by_rule)),
            _figure(_UNKNOWN if waster.cpu_efficiency is None else f"{waster.cpu_efficiency:.0%}"),
            _figure(_number(waster.wasted_units)),
        ]
        for waster in figures.worst_wasters()
    ]
    if rows:
        content = _table([figures.owner.title(), "Jobs with"], ["CPU use", "Units wasted"], rows)
    elif figures.snapshot.queue is None:
        content = tag("p.muted", "No data.")
    elif figures.jobs.get("running") and not figures.measured:
        content = tag("p.muted", "The use of running jobs is unknown.")
    else:
        content = tag("p.muted", "No running job breaks a waste rule.")
    return _panel("waste", "Worst waste", content)


def _rules(jobs_by_rule: Mapping[str, float]) -> Iterable[str]:
    for rule, count in sorted(jobs_by_rule.items(), reverse=True):
        yield tag("span", f"{_RULES.get(rule, rule.replace('_', ' '))} ×{count:,.0f}")
        yield " "


def _unavailable(figures: Figures) -> Html | None:
    nodes = figures.unavailable_nodes()
    items = [
        tag("li", tag(f"i.{state}"), tag("b", name), f" {state}", reason and f": {reason}")
        for name, state, reason in nodes[:_NODES_LISTED]
    ]
    if more := nodes[_NODES_LISTED:]:
        items.append(tag("li.muted", f"and {len(more):,} more, in hpc_node_unavailable"))
    return _panel("unavailable", "Unavailable nodes", tag("ul.legend", *items)) if items else None


def _collectors(collectors: Sequence[Collector]) -> Html:
    """Those with something to say get a line each; the others share one."""
    items = [
        tag(
            "li.wide" if collector.remarks else "li",
            tag("b", collector.name),
            " ",
            tag(f"span.state.{collector.state}", collector.state),
            " ",
            None if collector.state == "off" else tag("span.muted", _age(collector)),
            *(join([" ", tag("span.remark", remark)]) for remark in collector.remarks),
        )
        for collector in sorted(collectors, key=lambda c: (c.state != "failing", not c.remarks))
    ]
    content = tag("ul.legend", *items) if items else tag("p.muted", "None has answered yet.")
    return _panel("collectors", "Collectors", content)


def _age(collector: Collector) -> str:
    if collector.age is None:
        return "has never worked"
    age = max(0, collector.age)  # the clock may have been set back
    unit, size = next((pair for pair in _AGE_UNITS if age >= 2 * pair[1]), ("s", 1))
    return f"{'' if collector.state == 'ok' else 'last worked '}{age // size:.0f} {unit} ago"


def _panel(kind: str, title: str, content: Html) -> Html:
    return tag(f"div.panel.{kind}", tag("h3", title), content)


def _table(words: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[Html]]) -> Html:
    head = tag("tr", *(tag("th", w) for w in words), *(tag("th.figure", f) for f in figures))
    return tag("table", tag("thead", head), tag("tbody", *(tag("tr", *row) for row in rows)))


def _name(name: str) -> Html:
    return tag("td.name", tag("span", name or _UNKNOWN, title=name))


def _figure(text: str) -> Html:
    return tag("td.figure", text)


def _number(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{value:,.0f}"
