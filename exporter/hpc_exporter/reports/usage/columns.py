"""The columns by which runs are grouped, and the names that a run has in them."""

from collections.abc import Iterable, Mapping, Sequence

from hpc_collectors.records import Job, Node
from hpc_exporter.analysis.efficiency import gpu_count

# Each with the field of a run that decides its name there.
FIELDS = {name: name for name in ("user", "account", "queue", "qos", "state")}
FIELDS |= {"department": "account", "size": "cpus"}
SPLITS = ("node", "gpu_type")  # a run may have a part under each of several names
PERIODS = ("day", "month")
COLUMNS = (*FIELDS, *SPLITS, *PERIODS)

UNTYPED = "untyped"  # a job without GPUs has the empty name

Names = tuple[str, ...]


def size_name(cpus: int | None) -> str:
    """1, 2-3, 4-7 and so on."""
    if not cpus or cpus == 1:
        return "" if cpus is None else str(cpus)
    least = 1 << cpus.bit_length() - 1
    return f"{least}-{2 * least - 1}"


def place_of(column: str, name: str) -> tuple[int, str]:
    """A sort key, by which sizes stand in the order of their numbers."""
    return len(name) if column == "size" else 0, name


def only_gpu_types(nodes: Iterable[Node]) -> dict[str, str]:
    """Of the nodes that have just one. Many sites record no type with their jobs."""
    return {node.name: node.gpus[0][0] for node in nodes if len(node.gpus) == 1}


def gpu_type(recorded: str, host: str, only_types: Mapping[str, str]) -> str:
    return recorded or only_types.get(host) or UNTYPED


def parts_of(job: Job, splits: Sequence[str], only_types: Mapping[str, str]) -> dict[Names, float]:
    """Which part of a run has which names in these columns: even over its nodes, and by GPUs."""
    parts: dict[Names, float] = {}
    hosts, gpus = job.hosts or ("",), gpu_count(job)
    for host in hosts:
        for recorded, count in job.gpus if gpus else [("", 1)]:
            kind = gpu_type(recorded, host, only_types) if gpus else ""
            names = tuple(host if column == "node" else kind for column in splits)
            parts[names] = parts.get(names, 0) + count / (gpus or 1) / len(hosts)
    return parts
