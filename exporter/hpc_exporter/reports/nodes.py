"""Lists the nodes that kill jobs, those in trouble, and then what is free on the others.

Like nodes are folded into one line, whose figures are those of each node: free/all.

  hpc-exporter nodes
  hpc-exporter nodes --gpus
  hpc-exporter nodes --queue batch --top 10
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct, field

from hpc_collectors.errors import NotApplicable
from hpc_collectors.node_parts import share_of, with_parts_in_trouble
from hpc_collectors.records import Capacity, Node
from hpc_collectors.units import local_time
from hpc_exporter.analysis.nodes import folded, grouped, in_trouble
from hpc_exporter.analysis.suspects import Suspect
from hpc_exporter.config.strict_yaml import ConfigError, not_one_of
from hpc_exporter.render.data import keys
from hpc_exporter.render.layout import Block, Paragraph, Table
from hpc_exporter.render.text import count_text
from hpc_exporter.reports import query as common
from hpc_exporter.reports.report import Document, Report, Row
from hpc_exporter.view.clusters import ask_each
from hpc_exporter.view.suspects import drain_command, verdicts
from hpc_exporter.view.view import View

_GIB = 1 << 30
_STATES_IN_ORDER = ("idle", "mixed", "powered_down", "reserved", "allocated", "maintenance")
_CSV_COLUMNS = """node state reason reason_by unavailable_since queues load
    free_cpus cpus free_memory_bytes memory_bytes free_gpus gpus gpu_types suspect"""


@dataclass(frozen=True, kw_only=True)
class Query(common.Query):
    gpus: bool = common.option(False, "only nodes with free GPUs, and GPU nodes in trouble")
    queue: tuple[str, ...] = common.names_option("queue")
    top: int | None = common.top_option("lines of each table")


class ShownNode(Struct):
    node: str
    state: str
    in_trouble: bool
    reason: str | None
    reason_by: str | None
    unavailable_since: int | None
    queues: Sequence[str]
    load: float | None
    cpus: dict[str, int] | None  # allocated, idle and unavailable
    memory_bytes: dict[str, int] | None
    gpus: dict[str, dict[str, int]]  # by type
    suspect: bool  # it is judged to kill jobs


class Nodes(Document):
    rows: list[ShownNode]
    chosen: list[Node] | None = field(name="_chosen")  # None if they could not be listed
    # Each line of the two tables has like nodes.
    troubled: list[list[Node]] = field(default=[], name="_troubled")
    others: list[list[Node]] = field(default=[], name="_others")
    # Each with the command that drains it, unless it is out already.
    suspects: list[tuple[Suspect, str | None]] = field(default=[], name="_suspects")


def _choose(views: Sequence[View], query: Query) -> Sequence[View]:
    """A mistyped queue must not pass for an empty one."""
    answers = ask_each(views, lambda view: view.now.nodes)
    listings = [listing for answer in answers if (listing := answer.result())]
    if not listings and not any(view.now.health for view in views):
        reasons = ((v.name, v.now.not_applicable.get("nodes", "it lists no nodes")) for v in views)
        raise NotApplicable("; ".join(map(": ".join, reasons)))
    known = {queue for listing in listings for node in listing.records for queue in node.queues}
    known.update(*(listing.queues for listing in listings))
    for queue in query.queue if listings else ():
        if not known:
            raise ConfigError("--queue: the scheduler does not say which queues a node serves")
        if queue not in known:
            raise ConfigError(f"--queue: {not_one_of('queue', queue, sorted(known))}")
    return views


def build(view: View, query: Query) -> Nodes:
    if view.now.nodes is None:
        return Nodes([], None)
    nodes, queues = view.now.nodes.records, set(query.queue)
    if queues:
        nodes = [share_of(node, queues) for node in nodes if queues.intersection(node.queues)]
    chosen = [node for node in nodes if node.gpus or not query.gpus]
    by_name = {node.name: node for node in chosen}
    accused = {each.node: each for each in verdicts(view).suspects if each.node in by_name}
    troubled, others = _troubled(chosen)[: query.top], _others(chosen, query.gpus)[: query.top]
    rows = [_shown(node, node.name in accused) for alike in troubled + others for node in alike]
    suspects = [
        (suspect, None if in_trouble(by_name[name]) else drain_command(view, name))
        for name, suspect in accused.items()
    ]
    return Nodes(rows, chosen, troubled, others, suspects[: query.top])


def layout(document: Nodes, query: Query) -> Iterator[Block]:
    if (nodes := document.chosen) is None:
        return
    cluster, noun = document.cluster, "GPU node" if query.gpus else "node"
    if not nodes:
        yield from (f"{cluster}: no {noun}s", "")
        return
    in_all = count_text(len(nodes), noun)
    for suspect, command in document.suspects:
        yield f"{cluster}: {suspect.node} seems to kill jobs, since {local_time(suspect.since)}"
        yield Paragraph(suspect.evidence, "  ")
        yield from (f"  To drain it: {command}", "") if command else ("",)
    if document.troubled:
        rows = [
            [folded(n.name for n in alike), node.state, _since(node), node.reason_by, node.reason]
            for alike in document.troubled
            for node in alike[:1]
        ]
        hit = sum(any(map(in_trouble, (node, *node.parts))) for node in nodes)
        title = f"{cluster}: {hit:,} of {in_all} in trouble"
        title += ", wholly or in part" * (hit > sum(map(in_trouble, nodes)))
        header = ["nodes", "state", "since", "by", "reason"]
        yield Table(title, header, rows, left=range(5), runs_on=True)
    else:
        verdict = "none out of service" if document.suspects else "none in trouble"
        yield from (f"{cluster}: {in_all}, {verdict}", "")
    if document.others:
        header = ["nodes", "count", "state", "queues", "CPUs", "GiB"]
        header += ["GPUs"] * any(node.gpus for node in nodes)
        rows = [_free_row(alike)[: len(header)] for alike in document.others]
        yield Table(f"{cluster}: free/all on each node", header, rows, (0, 2, 3, 6), runs_on=True)
    if query.gpus:
        yield from (Paragraph(f"Free GPUs: {_gpu_totals(nodes)}"), "")


def _troubled(nodes: Sequence[Node]) -> list[list[Node]]:
    """The longest out first."""
    out = filter(in_trouble, with_parts_in_trouble(nodes))
    troubled = sorted(out, key=lambda n: n.unavailable_since or float("inf"))
    return grouped(troubled, lambda n: (n.state, n.reason, n.reason_by, _since(n)))


def _others(nodes: Sequence[Node], gpus_only: bool) -> list[list[Node]]:
    """Those with most to offer first."""

    def rank(node: Node) -> tuple[int, ...]:
        state = (*_STATES_IN_ORDER, node.state).index(node.state)
        gpus = _free_gpus(node) if gpus_only else 0
        return (-gpus, state, -_free(node.cpus), -_free(node.memory))

    def likeness(node: Node) -> Hashable:
        memory = _memory_text([node]) if _free(node.cpus) else None  # of no use without a CPU
        return (node.state, node.queues, node.cpus, node.gpus, memory, sum(node.memory or ()))

    others = (n for n in nodes if not in_trouble(n) and (_free_gpus(n) or not gpus_only))
    return grouped(sorted(others, key=rank), likeness)


def _free(capacity: Capacity | None) -> int:
    return capacity.idle if capacity else 0


def _free_gpus(node: Node) -> int:
    return sum(gpus.idle for _, gpus in node.gpus)


def _free_row(alike: Sequence[Node]) -> list[str]:
    node = alike[0]
    return [
        folded(each.name for each in alike),
        str(len(alike)),
        node.state,
        ",".join(node.queues),
        f"{node.cpus.idle}/{sum(node.cpus)}" if node.cpus else "",
        _memory_text(alike),
        ",".join(f"{kind}:{gpus.idle}/{sum(gpus)}".lstrip(":") for kind, gpus in node.gpus),
    ]


def _memory_text(alike: Sequence[Node]) -> str:
    """The least that any of them has free, rounded down so that a request of it fits."""
    memory = min((node.memory for node in alike if node.memory), key=_free, default=None)
    return f"{memory.idle // _GIB}/{sum(memory) // _GIB}" if memory else ""


def _gpu_totals(nodes: Sequence[Node]) -> str:
    free: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for node in nodes:
        for kind, gpus in node.gpus:
            free[kind] += gpus.idle
            total[kind] += sum(gpus)
    return ", ".join(f"{free[kind]} of {total[kind]} {kind}".rstrip() for kind in sorted(total))


def _since(node: Node) -> str:
    since = node.unavailable_since
    return local_time(since) if since else ""


def _shown(node: Node, is_suspect: bool) -> ShownNode:
    return ShownNode(
        node=node.name,
        state=node.state,
        in_trouble=in_trouble(node),
        reason=node.reason or None,
        reason_by=node.reason_by or None,
        unavailable_since=node.unavailable_since,
        queues=node.queues,
        load=node.load,
        cpus=node.cpus._asdict() if node.cpus else None,
        memory_bytes=node.memory._asdict() if node.memory else None,
        gpus={kind: gpus._asdict() for kind, gpus in node.gpus},
        suspect=is_suspect,
    )


def _csv_row(node: ShownNode) -> Row:
    row = {**keys(node), "queues": ",".join(node.queues), "gpu_types": ",".join(node.gpus)}
    for name in ("cpus", "memory_bytes", "gpus"):
        parts = list(filter(None, node.gpus.values() if name == "gpus" else [row[name]]))
        row[f"free_{name}"] = sum(part["idle"] for part in parts) if parts else None
        row[name] = sum(sum(part.values()) for part in parts) if parts else None
    return row


REPORT = Report(
    Query,
    build,
    layout,
    columns=_CSV_COLUMNS.split(),
    rows=lambda document: map(_csv_row, document.rows),
    json="rows",
    choose=_choose,
)
