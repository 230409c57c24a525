import pytest

from tests.support import frozen


@pytest.fixture(scope="session")
def in_frozen_time():
    """Calls a function in the process whose clock stands still."""
    with frozen.new_process() as process:
        yield lambda *call: process.submit(*call).result()
