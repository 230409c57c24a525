"""The bytes that a scrape returns. A group is built again only when what it read has changed."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from prometheus_client.samples import Sample

from hpc_collectors.errors import TooMuch
from hpc_exporter import __version__, limits
from hpc_exporter.collection.board import next_health
from hpc_exporter.collection.collected import Collected, Health
from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics import shaping
from hpc_exporter.metrics.catalog import FAMILIES, GROUPS
from hpc_exporter.metrics.compressed import Body as Body
from hpc_exporter.metrics.compressed import Piece
from hpc_exporter.metrics.family import Family, Group, Samples
from hpc_exporter.metrics.health import BUILD_INFO, COLLECTOR_HEALTH, RELOADED
from hpc_exporter.metrics.series import Series, header
from hpc_exporter.view.snapshot import Answers, Snapshot, still_hold, weakly_held

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Exposition:
    """Each cluster may be updated by a thread of its own, so that a large one delays no other."""

    def __init__(self) -> None:
        self._headers = {family: Piece.of(header(family)) for family in FAMILIES}
        self._own = _ClusterSeries("")
        self._own.show(BUILD_INFO, BUILD_INFO.labels, {(__version__,): 1})
        self._clusters: dict[str, _ClusterSeries] = {}
        self._assembling = threading.Lock()
        self._assemble()

    def update(self, snapshots: Sequence[Collected]) -> list[Snapshot]:
        """Shows these clusters and no others; see `update_cluster`."""
        self.set_clusters([snapshot.cluster.name for snapshot in snapshots])
        return [self.update_cluster(snapshot) for snapshot in snapshots]

    def set_clusters(self, names: Collection[str]) -> None:
        if list(names) != list(before := self._clusters):
            self._clusters = {name: before.get(name) or _ClusterSeries(name) for name in names}
            self._assemble()

    def set_reloaded(self, worked: bool) -> None:
        self._own.show(RELOADED, (), {(): worked})
        self._assemble()

    def update_cluster(self, snapshot: Collected) -> Snapshot:
        """Returns what `with_health` then gives."""
        if (cluster := self._clusters.get(snapshot.cluster.name)) and cluster.update(snapshot):
            self._assemble()
        return self.with_health(snapshot)

    def with_health(self, snapshot: Collected) -> Snapshot:
        """With that of the last rendering and of the rules added."""
        cluster = self._clusters.get(snapshot.cluster.name)
        return Snapshot.of(cluster.with_health(snapshot) if cluster else snapshot)

    def keys(self, cluster: str) -> dict[Family, tuple[Labels, list[Labels]]]:
        """For each family, the names of its labels and their values in each series."""
        all_series = self._clusters[cluster].series
        return {family: (series.labels, series.keys()) for family, series in all_series.items()}

    def samples(self) -> Iterator[Sample]:
        for _, all_series in self._by_family():
            for series in all_series:
                yield from series.samples()

    def _by_family(self) -> Iterator[tuple[Family, list[Series]]]:
        clusters = [self._own, *self._clusters.values()]
        for family in FAMILIES:
            yield family, [series for c in clusters if (series := c.series.get(family))]

    def _assemble(self) -> None:
        with self._assembling:
            pieces = []
            for family, all_series in self._by_family():
                if of_family := [piece for series in all_series for piece in series.pieces]:
                    pieces += [self._headers[family], *of_family]
            self.body = Body.of(pieces)


class _ClusterSeries:
    """One cluster's families, what they were last built from, and what went wrong in that."""

    def __init__(self, name: str) -> None:
        self.series: dict[Family, Series] = {}
        self._name = name
        self._config: object = None
        self._answers: dict[Group, Answers] = {}
        self._new_series: dict[Group, shaping.NewSeries] = {}
        self._faults: dict[Group, Exception] = {}
        self._health: dict[str, Health] = {}

    def update(self, latest: Collected) -> bool:
        """True if any series has changed."""
        if (config := (latest.config, latest.cluster)) != self._config:  # as after a restart
            self._config, self._answers, self._new_series = config, {}, {}
        before, changed = dict(self._answers), False
        for group in GROUPS:
            if group is not COLLECTOR_HEALTH:
                changed |= self._update_group(group, latest)
        if self._answers != before:
            self._note_faults("metrics", list(self._faults.values()))
        return self._update_group(COLLECTOR_HEALTH, self.with_health(latest)) or changed

    def with_health(self, latest: Collected) -> Collected:
        return replace(latest, health={**latest.health, **self._health})

    def show(self, family: Family, labels: Labels, samples: Samples) -> bool:
        before = self.series.get(family)
        is_new = before is None or before.labels != labels
        series = Series(family, self._name, labels) if before is None or is_new else before
        changed = series.update(samples)
        self.series[family] = series
        return changed or (is_new and before is not None)

    def _update_group(self, group: Group, latest: Collected) -> bool:
        """A group that cannot be built is withdrawn, and no other with it."""
        snapshot, new_series = Snapshot.of(latest), self._new_series.get(group)
        is_due = new_series is not None and new_series.next_release <= time.monotonic()
        try:
            if group in self._answers and still_hold(self._answers[group], latest) and not is_due:
                return False
            self._answers.pop(group, None)
            self._faults.pop(group, None)
            changed = self._build(group, snapshot)
        except Exception as error:
            self._faults[group] = error
            for family in group.families:
                self.series.pop(family, None)
            changed = True
        self._answers.setdefault(group, weakly_held(snapshot.answers))
        return changed

    def _build(self, group: Group, snapshot: Snapshot) -> bool:
        config = snapshot.config
        shaped = shaping.shape(group, group.build(snapshot), config.drop_labels)
        if group.caught_up:
            new = self._new_series.setdefault(group, shaping.NewSeries(config.new_series_delay))
            shaped = new.hold(shaped, group.caught_up(snapshot), time.monotonic())
        if group.faults:
            self._note_faults("rules", group.faults(snapshot))
        changed = False
        for family, samples in shaped.items():
            if len(samples) > limits.MAX_SERIES_PER_FAMILY:
                self._faults[group] = TooMuch(
                    f"{family.name} is left out: its {len(samples):,} series pass the limit of"
                    f" {limits.MAX_SERIES_PER_FAMILY:,}; set drop_labels"
                )
                samples = {}
            changed |= self.show(family, shaping.shown_labels(family, config.drop_labels), samples)
        return changed

    def _note_faults(self, part: str, faults: Sequence[Exception]) -> None:
        """`part` shows among the collectors, but only from its first fault on."""
        if faults or part in self._health:
            where, fault = f"{self._name}: {part}", faults[0] if faults else None
            self._health[part] = next_health(where, self._health.get(part), fault, None, 0)
