"""The lines of one family and cluster, kept so that work follows what has changed.

prometheus-client writes each series once. From then on only the value at the end of its line is
replaced, in blocks of a few hundred lines, and a block in which nothing changed is left alone.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, islice, repeat
from operator import ne
from typing import NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.samples import Sample
from prometheus_client.utils import floatToGoString

from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics.compressed import Piece
from hpc_exporter.metrics.family import Family, Samples
from hpc_exporter.metrics.shaping import label_text

_SERIES_PER_BLOCK = 400

_spelt: Callable[[float], str] = floatToGoString


class _Block(NamedTuple):
    keys: Sequence[Labels]
    values: list[float]
    piece: Piece


class Series:
    """One thread may update it while others read it."""

    def __init__(self, family: Family, cluster: str, labels: Labels) -> None:
        self.labels = labels
        self._family = family
        self._cluster = label_text(cluster)
        self._header_length = len(header(family))
        self._blocks: list[_Block] = []

    def __len__(self) -> int:
        return sum(len(block.keys) for block in self._blocks)

    @property
    def pieces(self) -> list[Piece]:
        return [block.piece for block in self._blocks]

    def keys(self) -> list[Labels]:
        return [key for block in self._blocks for key in block.keys]

    def samples(self) -> Iterator[Sample]:
        for block in self._blocks:
            yield from self._samples(zip(block.keys, block.values, strict=True))

    def update(self, samples: Samples) -> bool:
        """Shows these and no others. True if that changes anything."""
        if self._family.kind == "histogram":
            blocks = [self._histogram(samples)] if samples else []
        else:
            new = dict(samples)
            values = [list(map(new.pop, block.keys, repeat(None))) for block in self._blocks]
            waiting = iter(new.items())
            blocks = [
                self._changed(block, now, waiting)
                for block, now in zip(self._blocks, values, strict=True)
            ]
            while added := list(islice(waiting, _SERIES_PER_BLOCK)):
                blocks.append(self._new_block(added))
        before, self._blocks = self._blocks, [block for block in blocks if block.keys]
        return self._blocks != before

    def _changed(
        self, block: _Block, values: list[float | None], waiting: Iterator[tuple[Labels, float]]
    ) -> _Block:
        """The block with these values, less those that are None, and filled up from `waiting`."""
        added = list(islice(waiting, _SERIES_PER_BLOCK - len(block.keys) + values.count(None)))
        if values == block.values and not added:
            return block
        lines = block.piece.plain.split(b"\n")
        for place in compress(range(len(values)), map(ne, values, block.values)):
            series, value = lines[place].rpartition(b" ")[0], values[place]
            lines[place] = b"" if value is None else b"%s %s" % (series, _spelt(value).encode())
        text = b"\n".join([*filter(None, lines), self._text(added)])
        stays = [value is not None for value in values]
        keys = [*compress(block.keys, stays), *(key for key, _ in added)]
        kept = [value for value in values if value is not None]
        return _Block(keys, kept + [value for _, value in added], Piece.of(text))

    def _histogram(self, samples: Samples) -> _Block:
        """Its buckets must stand in order, and there are few."""
        items = sorted(samples.items(), key=lambda item: (item[0][:-1], _bound(item[0][-1])))
        return self._new_block(items)

    def _new_block(self, items: Sequence[tuple[Labels, float]]) -> _Block:
        keys, values = zip(*items, strict=True)
        return _Block(keys, list(values), Piece.of(self._text(items)))

    def _text(self, items: Sequence[tuple[Labels, float]]) -> bytes:
        if not items:
            return b""
        return _text(self._family, list(self._samples(items)))[self._header_length :]

    def _samples(self, items: Iterable[tuple[Labels, float]]) -> Iterator[Sample]:
        name = self._family.name
        for key, value in items:
            pairs = dict(zip(self.labels, key, strict=True))
            if self._cluster:
                pairs["cluster"] = self._cluster
            if self._family.kind != "histogram":
                yield Sample(name, pairs, value)
                continue
            bound = pairs.pop("le")
            if bound == "sum":
                yield Sample(f"{name}_sum", pairs, value)
            else:
                yield Sample(f"{name}_bucket", {**pairs, "le": bound}, value)
            if bound == "+Inf":
                yield Sample(f"{name}_count", pairs, value)


def header(family: Family) -> bytes:
    """Its HELP and TYPE lines."""
    return _text(family, [])


def _bound(le: str) -> tuple[bool, float]:
    return (True, 0) if le == "sum" else (False, float(le))


class _OneMetric(NamedTuple):
    metric: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.metric]


def _text(family: Family, samples: list[Sample]) -> bytes:
    name = family.name.removesuffix("_total") if family.kind == "counter" else family.name
    metric = Metric(name, family.help, family.kind)
    metric.samples = samples
    return generate_latest(_OneMetric(metric))
