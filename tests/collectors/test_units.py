import pytest

from hpc_collectors.units import parse_clock, parse_count, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0B", 0),
        ("62.50G", 67_108_864_000),
        ("7480kb", 7_659_520),
        ("100mw", 838_860_800),
        ("82.57MB", 86_580_920),
        ("2GiB", 2_147_483_648),
        ("1048576", 1_048_576),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("5:00", 300),
        ("00:14.500", 14.5),
        ("1:02:03", 3723),
        ("1:60:00", 7200),
        ("100:00:00", 360_000),
        ("2-01:00:01", 176_401),
    ],
)
def test_durations(text, seconds):
    assert parse_clock(text) == seconds


@pytest.mark.parametrize("parse", [parse_size, parse_clock, parse_count])
@pytest.mark.parametrize(
    "text", ["", "-1", "nan", "1e5", "N/A", "9" * 400, ":00:00", "9" * 10 + ":00:00"]
)
def test_anything_else_is_refused(parse, text):
    with pytest.raises(ValueError, match="is not a"):
        parse(text)
