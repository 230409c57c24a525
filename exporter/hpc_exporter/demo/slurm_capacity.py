"""The demo Slurm's size and its nodes' time out of service, as sacctmgr prints them."""

from collections.abc import Iterable, Iterator

from hpc_collectors.records import Node
from hpc_exporter.demo.world import World

_REGISTERED = 1_000_000_000


def events(world: World, now: int) -> Iterator[str]:
    nodes = {node.name: node for node in world.nodes(now)}
    yield "NodeName|TimeStart|TimeEnd|StateRaw|TRES\n"
    yield f"|{_REGISTERED}|Unknown|0|{_tres(nodes.values())}\n"
    for out in world.outages(now):
        yield f"{out.node}|{out.start}|{out.end or 'Unknown'}|1|{_tres([nodes[out.node]])}\n"


def _tres(nodes: Iterable[Node]) -> str:
    cpus = gpus = 0
    for node in nodes:
        cpus += sum(node.cpus or ())
        gpus += sum(sum(of_type) for _, of_type in node.gpus)
    return f"cpu={cpus},gres/gpu={gpus}"
