import pytest

from tests.support.gridengine import RecordedGridEngine


@pytest.fixture
def lab(tmp_path):
    return RecordedGridEngine(tmp_path)
