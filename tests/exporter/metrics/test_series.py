"""However series come, change and go, the lines are those that prometheus-client writes."""

import gzip
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from hpc_exporter.metrics import series
from hpc_exporter.metrics.compressed import Body, Piece
from hpc_exporter.metrics.family import Family
from hpc_exporter.metrics.shaping import label_text

FAMILY = Family("hpc_test", ("user", "account"), "help")
NAMES = st.sampled_from(["", "a", "b c", '"', "\\", "\n", "\r", "é", "} 1", "{0}", "\\x0a"])
VALUES = st.sampled_from([0, 1, True, -2.5, 0.1, 1_234_567, 1e21, float("inf")])
SAMPLES = st.dictionaries(st.tuples(NAMES, NAMES), VALUES, max_size=12)


@given(NAMES.filter(bool), st.lists(SAMPLES, max_size=5))
def test_the_bytes_are_prometheus_clients_own(cluster, cycles):
    shown = series.Series(FAMILY, cluster, FAMILY.labels)
    with patch.object(series, "_SERIES_PER_BLOCK", 3):
        for samples in cycles:
            shown.update(samples)
            assert not shown.update(samples)
            registry = CollectorRegistry()
            gauge = Gauge("hpc_test", "help", ["cluster", *FAMILY.labels], registry=registry)
            values = {tuple(map(label_text, key)): value for key, value in samples.items()}
            for sample in shown.samples():  # for the order alone
                key = (sample.labels["user"], sample.labels["account"])
                gauge.labels(label_text(cluster), *key).set(values[key])
            body = Body.of([Piece.of(series.header(FAMILY)), *shown.pieces])
            assert len(shown) == len(samples)
            assert gzip.decompress(body.gzipped) == generate_latest(registry)


@given(st.lists(st.tuples(st.booleans(), SAMPLES), max_size=5))
def test_counters_that_keep_their_order_or_lose_it_are_written_as_at_first(cycles):
    family = Family("hpc_test_total", FAMILY.labels, "help", "counter")
    shown, samples = series.Series(family, "c", family.labels), {}
    with patch.object(series, "_SERIES_PER_BLOCK", 3):
        for adds, changed in cycles:
            samples = samples | changed if adds else changed
            fresh = series.Series(family, "c", family.labels)
            shown.update(samples)
            fresh.update(samples)
            assert Body.of(shown.pieces).plain == Body.of(fresh.pieces).plain
