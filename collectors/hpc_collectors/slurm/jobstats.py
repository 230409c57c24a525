"""The summary that Princeton's jobstats writes into a finished job's AdminComment."""

import base64
import zlib
from typing import Annotated

import msgspec

PREFIX = "JS1:"

_MOST_BYTES = 1 << 20  # unpacked; a job on a thousand GPU nodes needs a third of it


class _Node(msgspec.Struct):
    gpu_utilization: dict[str, Annotated[float, msgspec.Meta(ge=0, le=100)]] = {}  # mean percent


class _Summary(msgspec.Struct):
    nodes: dict[str, _Node]


_decode = msgspec.json.Decoder(_Summary).decode


def busy_gpus(comment: str, gpus: int) -> float | None:
    """How many of the job's GPUs were busy on average; None unless the summary has them all."""
    try:
        packed = base64.b64decode(comment.removeprefix(PREFIX))
        summary = _decode(zlib.decompressobj(wbits=31).decompress(packed, _MOST_BYTES))
    except (ValueError, zlib.error, msgspec.DecodeError, RecursionError):  # as for `JS1:Short`
        return None
    means = [mean for node in summary.nodes.values() for mean in node.gpu_utilization.values()]
    return sum(means) / 100 if len(means) == gpus else None
