"""Reads Prometheus text back, with the client library's own parser."""

from prometheus_client.parser import text_string_to_metric_families

from hpc_exporter.metrics.exposition import Exposition


class Scrape:
    def __init__(self, text):
        self.text = text.decode() if isinstance(text, bytes) else text
        self.samples = [s for f in text_string_to_metric_families(self.text) for s in f.samples]
        series = {(s.name, frozenset(s.labels.items())) for s in self.samples}
        assert len(series) == len(self.samples), "a series stands twice"

    @classmethod
    def of(cls, *snapshots, exposition=None):
        """What /metrics gives for these clusters."""
        exposition = exposition or Exposition()
        exposition.update(snapshots)
        return cls(exposition.body.plain)

    def select(self, name, /, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name, /, **labels):
        """The sum of the matching series, or None if there is none."""
        found = self.select(name, **labels)
        return sum(sample.value for sample in found) if found else None

    def by(self, name, /, *keys, **labels):
        """Sums by these labels; with a single one, the keys are not tuples."""
        sums = {}
        for sample in self.select(name, **labels):
            key = tuple(sample.labels[k] for k in keys) if keys[1:] else sample.labels[keys[0]]
            sums[key] = sums.get(key, 0) + sample.value
        return sums
