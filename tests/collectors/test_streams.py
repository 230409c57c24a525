import pytest

from hpc_collectors import limits, streams
from hpc_collectors.errors import TooMuch


def test_too_many_records_are_refused_before_most_are_handed_on(monkeypatch):
    monkeypatch.setattr(streams, "_HANDED_ON_AT_ONCE", 10)
    monkeypatch.setattr(limits, "MAX_RECORDS", 2500)
    assert list(streams.limited(range(2500), "jobs")) == list(range(2500))
    handed = []
    with pytest.raises(TooMuch, match="limit of 2,500 jobs"):
        handed += streams.limited(range(2501), "jobs")
    assert handed == list(range(10))
