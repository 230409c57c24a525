"""However series come, change and go, the lines are those that prometheus-client writes."""

import gzip
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from hpc_exporter.metrics import series
from hpc_exporter.metrics.compressed import Body, Piece
from hpc_exporter.metrics.family import Family

FAMILY = Family("hpc_test", ("user", "account"), "help")
NAMES = st.sampled_from(["", "a", "b c", '"', "\\", "\n", "\r", "é", "} 1"])
VALUES = st.sampled_from([0, 1, True, -2.5, 0.1, 1_234_567, 1e21, float("inf")])


@given(st.lists(st.dictionaries(st.tuples(NAMES, NAMES), VALUES, max_size=12), max_size=5))
def test_the_bytes_are_prometheus_clients_own(cycles):
    shown = series.Series(FAMILY, "c", FAMILY.labels)
    with patch.object(series, "_SERIES_PER_BLOCK", 3):
        for samples in cycles:
            shown.update(samples)
            assert not shown.update(samples)
            registry = CollectorRegistry()
            gauge = Gauge("hpc_test", "help", ["cluster", *FAMILY.labels], registry=registry)
            for sample in shown.samples():  # for the order alone
                key = (sample.labels["user"], sample.labels["account"])
                gauge.labels("c", *key).set(samples[key])
            body = Body.of([Piece.of(series.header(FAMILY)), *shown.pieces])
            assert len(shown) == len(samples)
            assert gzip.decompress(body.gzipped) == generate_latest(registry)
