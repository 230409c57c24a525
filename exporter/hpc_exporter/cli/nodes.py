"""Lists the nodes in trouble, with why and since when, and then what is free on the others.

Like nodes are folded into one line, whose figures are those of each node: free/all.

  hpc-exporter nodes
  hpc-exporter nodes --gpus
  hpc-exporter nodes --queue batch --top 10
"""

import argparse
import textwrap
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import zip_longest

from hpc_collectors.errors import NotApplicable
from hpc_collectors.records import Capacity, Listing, Node
from hpc_collectors.units import local_time
from hpc_exporter.analysis.nodes import folded, grouped, in_trouble
from hpc_exporter.cli.options import add_filters, add_top, selection
from hpc_exporter.cli.reports import add_report_options, print_csv, print_json, print_table
from hpc_exporter.cli.session import Session, collect_once, exit_code
from hpc_exporter.config.strict_yaml import ConfigError, not_one_of
from hpc_exporter.render.text import WIDTH, count_text, printable, wrapped
from hpc_exporter.view.snapshot import Snapshot

_GAP = 2
_MORE_FOR_NAMES = 8  # columns, since a name that is cut in two is hard to read
_GIB = 1 << 30
_STATES_IN_ORDER = ("idle", "mixed", "powered_down", "reserved", "allocated", "maintenance")
_CSV_COLUMNS = """cluster node state reason reason_by unavailable_since queues load
    free_cpus cpus free_memory_bytes memory_bytes free_gpus gpus gpu_types"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpus", action="store_true", help="only nodes with free GPUs, and GPU nodes in trouble"
    )
    add_filters(parser, "queue")
    add_top(parser, "lines of each table")
    formats = add_report_options(parser)
    formats.add_argument("--csv", action="store_true", help="print CSV, a row for each node")


def run(args: argparse.Namespace) -> int:
    snapshots = collect_once(Session(args).clusters(), ("nodes",))
    listings = {s.cluster.name: s.nodes for s in snapshots if s.nodes is not None}
    if not listings and not exit_code(snapshots):
        raise NotApplicable("; ".join(map(_why_off, snapshots)))
    queues = selection(args).queues
    _check_queues(queues, listings.values())
    clusters = {
        name: [
            node
            for node in listing.records
            if (node.gpus or not args.gpus) and (not queues or not queues.isdisjoint(node.queues))
        ]
        for name, listing in listings.items()
    }
    listed = (
        (cluster, node)
        for cluster, nodes in clusters.items()
        for groups in (_troubled(nodes), _others(nodes, args.gpus))
        for alike in groups[: args.top]
        for node in alike
    )
    if args.json:
        print_json([_as_json(*each) for each in listed])
    elif args.csv:
        print_csv(_CSV_COLUMNS.split(), (_as_row(*each) for each in listed))
    else:
        for cluster, nodes in clusters.items():
            _print_cluster(cluster, nodes, args.gpus, args.top)
    return exit_code(snapshots)


def _why_off(snapshot: Snapshot) -> str:
    reason = snapshot.not_applicable.get("nodes", "the config turns the nodes collector off")
    return f"{snapshot.cluster.name}: {reason}"


def _check_queues(wanted: Collection[str], listings: Collection[Listing[Node]]) -> None:
    known = {queue for listing in listings for node in listing.records for queue in node.queues}
    known.update(*(listing.queues for listing in listings))
    for queue in wanted:
        if listings and not known:
            raise ConfigError("--queue: the scheduler does not say which queues a node serves")
        if listings and queue not in known:
            raise ConfigError(f"--queue: {not_one_of('queue', queue, sorted(known))}")


def _troubled(nodes: Sequence[Node]) -> list[list[Node]]:
    """The longest out first."""
    troubled = sorted(filter(in_trouble, nodes), key=lambda n: n.unavailable_since or float("inf"))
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


def _print_cluster(cluster: str, nodes: Sequence[Node], gpus_only: bool, top: int | None) -> None:
    noun = "GPU node" if gpus_only else "node"
    troubled, others = _troubled(nodes), _others(nodes, gpus_only)
    in_all = count_text(len(nodes), noun)
    if not nodes:
        print(f"{printable(cluster)}: no {noun}s\n")
        return
    if troubled:
        rows = [
            [folded(n.name for n in alike), node.state, _since(node), node.reason_by, node.reason]
            for alike in troubled[:top]
            for node in alike[:1]
        ]
        title = f"{cluster}: {sum(map(len, troubled)):,} of {in_all} in trouble"
        _print_fitted(title, ["nodes", "state", "since", "by", "reason"], rows, left=range(5))
    else:
        print(f"{printable(cluster)}: {in_all}, none in trouble\n")
    if others:
        header = ["nodes", "count", "state", "queues", "CPUs", "GiB", "GPUs"]
        if not any(node.gpus for node in nodes):
            header.pop()
        rows = [_free_row(alike)[: len(header)] for alike in others[:top]]
        _print_fitted(f"{cluster}: free/all on each node", header, rows, left=(0, 2, 3, 6))
    if gpus_only:
        print(wrapped(printable(f"Free GPUs: {_gpu_totals(nodes)}")), end="\n\n")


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


def _print_fitted(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]], left: Collection[int]
) -> None:
    """Narrows the widest columns until the table fits, and runs their cells on in further lines."""
    cells = [[printable(cell) or "-" for cell in row] for row in rows]
    wanted = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    room = WIDTH - _GAP * (len(header) - 1)
    for most in range(room, 0, -1):
        widths = [min(most, width) for width in wanted]
        widths[0] = min(most + _MORE_FOR_NAMES, wanted[0])
        if sum(widths) <= room:
            break

    def lines(row: Sequence[str]) -> Iterator[Sequence[str]]:
        return zip_longest(*map(_pieces, row, widths), fillvalue="")

    print_table(title, header, [line for row in cells for line in lines(row)], left)


def _pieces(text: str, width: int) -> list[str]:
    if len(text) <= width:
        return [text]
    if " " in text:
        return textwrap.wrap(text, width)
    return [line.replace(" ", "") for line in textwrap.wrap(text.replace(",", ", "), width)]


def _as_json(cluster: str, node: Node) -> dict[str, object]:
    def split(capacity: Capacity | None) -> dict[str, int] | None:
        return capacity._asdict() if capacity else None

    return {
        "cluster": cluster,
        "node": node.name,
        "state": node.state,
        "in_trouble": in_trouble(node),
        "reason": node.reason or None,
        "reason_by": node.reason_by or None,
        "unavailable_since": node.unavailable_since,
        "queues": node.queues,
        "load": node.load,
        "cpus": split(node.cpus),
        "memory_bytes": split(node.memory),
        "gpus": {kind: split(gpus) for kind, gpus in node.gpus},
    }


def _as_row(cluster: str, node: Node) -> list[object]:
    def free_and_all(capacity: Capacity | None) -> tuple[int | None, int | None]:
        return (capacity.idle, sum(capacity)) if capacity else (None, None)

    all_gpus = sum(sum(gpus) for _, gpus in node.gpus)
    return [
        *(cluster, node.name, node.state, node.reason, node.reason_by, node.unavailable_since),
        *(",".join(node.queues), node.load),
        *free_and_all(node.cpus),
        *free_and_all(node.memory),
        *((_free_gpus(node), all_gpus) if node.gpus else (None, None)),
        ",".join(kind for kind, _ in node.gpus),
    ]
