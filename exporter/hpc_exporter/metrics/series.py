"""The lines of one family and cluster, kept so that work follows what has changed.

A series' line is written once, as prometheus-client would write it. From then on only the value at
its end is replaced, in blocks of lines, and a block in which nothing changed is left alone.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, compress, islice, repeat, starmap
from operator import add, is_not, ne
from typing import Any, NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.samples import Sample
from prometheus_client.utils import floatToGoString

from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics.compressed import Piece
from hpc_exporter.metrics.family import Family, Samples
from hpc_exporter.metrics.shaping import appended, label_text, odd_labels, spelt

_SERIES_PER_BLOCK = 400

_ESCAPED = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})

_value_text: Callable[[float], str] = lru_cache(maxsize=1024)(floatToGoString)


class _Block(NamedTuple):
    # Tuples, which the garbage collector does not walk.
    keys: tuple[Labels, ...]
    values: tuple[float, ...]
    piece: Piece


class Series:
    """One thread may update it while others read it."""

    def __init__(self, family: Family, cluster: str, labels: Labels) -> None:
        self.labels = labels
        self._family = family
        self._cluster = label_text(cluster)
        self._line_start = _line_start(family.name, self._cluster, labels).format
        self._blocks: list[_Block] = []
        self._has_odd_labels = False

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
            blocks = [self._histogram(spelt(self._family, samples))] if samples else []
        else:
            matched, new = self._matched(samples)
            # Only new labels need a look. A ratio is made of parts that were spelt.
            if not self._family.ratio_of and (self._has_odd_labels or odd_labels(new)):
                matched, new = self._matched(shown := spelt(self._family, samples))
                self._has_odd_labels = shown is not samples
            waiting = iter(new.items())
            blocks = [self._changed(block, values, waiting) for block, values in matched]
            while added := dict(islice(waiting, _SERIES_PER_BLOCK)):
                blocks.append(_Block((*added,), (*added.values(),), Piece.of(self._text(added))))
        before, self._blocks = self._blocks, [block for block in blocks if block.keys]
        return self._blocks != before

    def _matched(self, samples: Samples) -> tuple[list[tuple[_Block, tuple[Any, ...]]], Samples]:
        """Blocks with their new values, None for a series that is gone; and the other series."""
        blocks = self._blocks
        if self._family.kind == "counter":
            # Stored counters seldom leave their order, and to look each one up is slow.
            if (new := appended(chain.from_iterable(b.keys for b in blocks), samples)) is None:
                return [], samples
            values = iter(samples.values())
            return [(block, tuple(islice(values, len(block.keys)))) for block in blocks], new
        new = dict(samples)
        return [(block, tuple(map(new.pop, block.keys, repeat(None)))) for block in blocks], new

    def _changed(
        self, block: _Block, values: tuple[Any, ...], waiting: Iterator[tuple[Labels, float]]
    ) -> _Block:
        """The block with these values, less those that are None, and filled up from `waiting`."""
        if len(values) == _SERIES_PER_BLOCK and values == block.values:
            return block
        keys, stays = block.keys, list(map(is_not, values, repeat(None)))
        added = dict(islice(waiting, _SERIES_PER_BLOCK - stays.count(True)))
        if values == block.values and not added:
            return block
        lines = block.piece.plain.split(b"\n")
        for place in compress(range(len(values)), map(ne, values, block.values)):
            if (value := values[place]) is not None:
                start = lines[place].rpartition(b" ")[0]
                lines[place] = b"%s %s" % (start, _value_text(value).encode())
        if added or not all(stays):
            keys = (*compress(keys, stays), *added)
            values = (*compress(values, stays), *added.values())
        text = b"\n".join([*compress(lines, stays), self._text(added)])
        return _Block(keys, values, Piece.of(text))

    def _histogram(self, samples: Samples) -> _Block:
        """Its buckets must stand in order, and there are few."""
        items = sorted(samples.items(), key=lambda item: (item[0][:-1], _bound(item[0][-1])))
        keys, values = zip(*items, strict=True)
        text = _written(self._family, list(self._samples(items)))
        return _Block(keys, values, Piece.of(text.removeprefix(header(self._family))))

    def _text(self, samples: Samples) -> bytes:
        keys: Iterable[Iterable[str]] = samples
        labels = "".join(chain.from_iterable(keys))
        if any(chr(code) in labels for code in _ESCAPED):
            keys = ([label.translate(_ESCAPED) for label in key] for key in samples)
        lines = map(add, starmap(self._line_start, keys), map(_value_text, samples.values()))
        return "\n".join([*lines, ""]).encode()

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
    return _written(family, [])


def _line_start(name: str, cluster: str, labels: Labels) -> str:
    """A format string, whose fields are a series' labels."""
    values = {label: f"{{{place}}}" for place, label in enumerate(labels)}
    if cluster:
        values["cluster"] = cluster.translate(_ESCAPED).replace("{", "{{").replace("}", "}}")
    pairs = ",".join(f'{label}="{value}"' for label, value in sorted(values.items()))
    return name + ("{{" + pairs + "}} " if pairs else " ")


def _bound(le: str) -> tuple[bool, float]:
    return (True, 0) if le == "sum" else (False, float(le))


class _OneMetric(NamedTuple):
    metric: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.metric]


def _written(family: Family, samples: list[Sample]) -> bytes:
    name = family.name.removesuffix("_total") if family.kind == "counter" else family.name
    metric = Metric(name, family.help, family.kind)
    metric.samples = samples
    return generate_latest(_OneMetric(metric))
