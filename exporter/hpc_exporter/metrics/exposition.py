"""The bytes that a scrape returns. Only families that changed are rendered and compressed again."""

import struct
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.samples import Sample

from hpc_collectors.errors import TooMuch
from hpc_exporter import __version__, limits
from hpc_exporter.collection.board import next_health
from hpc_exporter.collection.collected import Health
from hpc_exporter.collection.snapshot import Snapshot
from hpc_exporter.config.schema import Config
from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics import shaping
from hpc_exporter.metrics.catalog import FAMILIES, GROUPS
from hpc_exporter.metrics.family import Family, Group, Samples
from hpc_exporter.metrics.health import BUILD_INFO, COLLECTOR_HEALTH, RELOADED

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_LAST_DEFLATE_BLOCK = b"\x03\x00"
_SAMPLES_AT_A_TIME = 2000  # prometheus-client needs about 1 KiB for each


class Body(NamedTuple):
    plain: bytes
    gzipped: bytes


class _Piece(NamedTuple):
    """Some lines, and the same as deflate blocks that may follow any others."""

    plain: bytes
    deflated: bytes


class _Rendered(NamedTuple):
    labels: Labels
    samples: Samples
    piece: _Piece


@dataclass
class _Shown:
    """What one cluster's families were last built from, and what went wrong in that."""

    config: Config
    inputs: dict[Group, object] = field(default_factory=dict)
    new_series: dict[Group, shaping.NewSeries] = field(default_factory=dict)
    faults: dict[Group, Exception] = field(default_factory=dict)
    health: dict[str, Health] = field(default_factory=dict)


class Exposition:
    """Not for several threads at once, but `body`, `shown` and `samples` may be read from any."""

    def __init__(self) -> None:
        self.body = Body(b"", b"")
        self._headers = {family: _piece(_text(family, [])) for family in FAMILIES}
        self._clusters: dict[str, _Shown] = {}
        self._rendered: dict[Family, dict[str, _Rendered]] = {family: {} for family in FAMILIES}
        self._render(BUILD_INFO, "", BUILD_INFO.labels, {(__version__,): 1})
        self._assemble()

    def update(
        self, snapshots: Sequence[Snapshot], reload_worked: bool | None = None
    ) -> list[Snapshot]:
        """Returns the snapshots with the health of the rendering and of the rules added."""
        changed = self._forget_all_but({snapshot.cluster.name for snapshot in snapshots})
        if reload_worked is not None:
            changed |= self._render(RELOADED, "", (), {(): reload_worked})
        completed = []
        for snapshot in snapshots:
            name = snapshot.cluster.name
            shown = self._clusters.get(name)
            if shown is None or shown.config != snapshot.config:  # as after a restart
                shown = self._clusters[name] = _Shown(snapshot.config)
            before = dict(shown.inputs)
            for group in GROUPS:
                if group is not COLLECTOR_HEALTH:
                    changed |= self._update_group(group, snapshot, shown)
            if shown.inputs != before:
                _note_faults(shown, "metrics", list(shown.faults.values()), name)
            completed.append(replace(snapshot, health={**snapshot.health, **shown.health}))
            changed |= self._update_group(COLLECTOR_HEALTH, completed[-1], shown)
        if changed:
            self._assemble()
        return completed

    def shown(self, family: Family, cluster: str) -> Iterator[Sample]:
        if rendered := self._rendered[family].get(cluster):
            yield from _samples(family, cluster, rendered.labels, rendered.samples.items())

    def samples(self) -> Iterator[Sample]:
        for family, clusters in self._rendered.items():
            for cluster in list(clusters):
                yield from self.shown(family, cluster)

    def _update_group(self, group: Group, snapshot: Snapshot, shown: _Shown) -> bool:
        """A group that cannot be built is withdrawn, and no other with it."""
        inputs: object = None
        try:
            inputs, new_series = group.inputs(snapshot), shown.new_series.get(group)
            is_due = new_series is not None and new_series.next_release <= time.monotonic()
            if group in shown.inputs and shown.inputs[group] == inputs and not is_due:
                return False
            shown.inputs[group] = inputs
            shown.faults.pop(group, None)
            return self._show(group, snapshot, shown)
        except Exception as error:
            shown.inputs[group], shown.faults[group] = inputs, error
            for family in group.families:
                self._render(family, snapshot.cluster.name, (), {})
            return True

    def _show(self, group: Group, snapshot: Snapshot, shown: _Shown) -> bool:
        name, config = snapshot.cluster.name, snapshot.config
        shaped = shaping.shape(group, group.build(snapshot), config.drop_labels)
        if group.caught_up:
            new_series = shown.new_series.setdefault(
                group, shaping.NewSeries(config.new_series_delay)
            )
            shaped = new_series.hold(shaped, group.caught_up(snapshot), time.monotonic())
        if group.faults:
            _note_faults(shown, "rules", group.faults(snapshot), name)
        changed = False
        for family, samples in shaped.items():
            if len(samples) > limits.MAX_SERIES_PER_FAMILY:
                shown.faults[group] = TooMuch(
                    f"{family.name} is left out: its {len(samples):,} series pass the limit of"
                    f" {limits.MAX_SERIES_PER_FAMILY:,}; set drop_labels"
                )
                samples = {}
            labels = shaping.shown_labels(family, config.drop_labels)
            changed |= self._render(family, name, labels, samples)
        return changed

    def _render(self, family: Family, cluster: str, labels: Labels, samples: Samples) -> bool:
        rendered = self._rendered[family]
        if not samples:
            return rendered.pop(cluster, None) is not None
        if cluster in rendered and rendered[cluster][:2] == (labels, samples):
            return False
        header = len(self._headers[family].plain)
        items = iter(_in_order(family, samples))
        lines = []
        while batch := list(islice(items, _SAMPLES_AT_A_TIME)):
            lines.append(_text(family, list(_samples(family, cluster, labels, batch)))[header:])
        rendered[cluster] = _Rendered(labels, samples, _piece(b"".join(lines)))
        return True

    def _forget_all_but(self, names: set[str]) -> bool:
        gone = self._clusters.keys() - names
        for name in gone:
            del self._clusters[name]
            for clusters in self._rendered.values():
                clusters.pop(name, None)
        return bool(gone)

    def _assemble(self) -> None:
        pieces = []
        for family, clusters in self._rendered.items():
            if clusters:
                pieces += [self._headers[family], *(r.piece for r in clusters.values())]
        plain = b"".join(piece.plain for piece in pieces)
        # One gzip member, since curl reads no more than the first.
        trailer = _LAST_DEFLATE_BLOCK + struct.pack("<II", zlib.crc32(plain), len(plain) % 2**32)
        self.body = Body(plain, b"".join([_GZIP_HEADER, *(p.deflated for p in pieces), trailer]))


def _note_faults(shown: _Shown, part: str, faults: Sequence[Exception], cluster: str) -> None:
    """`part` shows among the collectors, but only from its first fault on."""
    if faults or part in shown.health:
        fault = faults[0] if faults else None
        before = shown.health.get(part)
        shown.health[part] = next_health(f"{cluster}: {part}", before, fault, None, 0)


def _in_order(family: Family, samples: Samples) -> Iterable[tuple[Labels, float]]:
    if family.kind != "histogram":
        return samples.items()
    return sorted(samples.items(), key=lambda s: (s[0][:-1], s[0][-1] == "sum", _bound(s[0][-1])))


def _bound(le: str) -> float:
    return 0 if le == "sum" else float(le)


def _samples(
    family: Family, cluster: str, labels: Labels, items: Iterable[tuple[Labels, float]]
) -> Iterator[Sample]:
    for key, value in items:
        pairs = dict(zip(labels, key, strict=True))
        if cluster:
            pairs["cluster"] = cluster
        if family.kind != "histogram":
            yield Sample(family.name, pairs, value)
            continue
        bound = pairs.pop("le")
        if bound == "sum":
            yield Sample(f"{family.name}_sum", pairs, value)
        else:
            yield Sample(f"{family.name}_bucket", {**pairs, "le": bound}, value)
        if bound == "+Inf":
            yield Sample(f"{family.name}_count", pairs, value)


class _OneMetric(NamedTuple):
    metric: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.metric]


def _text(family: Family, samples: list[Sample]) -> bytes:
    name = family.name.removesuffix("_total") if family.kind == "counter" else family.name
    metric = Metric(name, family.help, family.kind)
    metric.samples = samples
    return generate_latest(_OneMetric(metric))


def _piece(plain: bytes) -> _Piece:
    compressor = zlib.compressobj(level=1, wbits=-zlib.MAX_WBITS)
    return _Piece(plain, compressor.compress(plain) + compressor.flush(zlib.Z_SYNC_FLUSH))
