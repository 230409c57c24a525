"""How metric families are declared."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from hpc_exporter.ledger.totals import Labels
from hpc_exporter.view.snapshot import Snapshot

Samples = Mapping[Labels, float]


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    labels: Labels  # beside `cluster`
    help: str
    # A histogram's last label is `le`, and its sum stands under the bound "sum".
    kind: Literal["gauge", "counter", "histogram"] = "gauge"
    summable: bool = True  # if not, it is left out when one of its labels is dropped
    ratio_of: "tuple[Family, Family] | None" = None  # then it is worked out, after any dropping


Built = Mapping[Family, Samples]


@dataclass(frozen=True, eq=False)
class Group:
    """Families that are built together, again whenever something that they read has changed."""

    title: str
    families: tuple[Family, ...]
    build: Callable[[Snapshot], Built]
    # For stored counters: whether the past is all in, so that a series that appears later is new.
    caught_up: Callable[[Snapshot], bool] | None = None
    # For a group that runs the waste rules: what they raised.
    faults: Callable[[Snapshot], Sequence[Exception]] | None = None


def sums() -> dict[Labels, float]:
    return defaultdict(int)
