"""Windows of large and rotated accounting files, read by the real sh, dd and stat."""

import bz2
import gzip
import lzma
import os
import time

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.gridengine import history
from hpc_collectors.gridengine.client import Client
from hpc_collectors.log_files import LogFiles
from tests.support.gridengine import record

FIRST, STEP, COUNT = 1_600_000_000, 60, 60_000  # a job a minute for six weeks: 11 MB
LINES = [record(n, FIRST + n * STEP, cpu=n * 7919 % 10007) for n in range(1, COUNT + 1)]
PACKERS = {
    ".gz": lambda data: gzip.compress(data, 1),
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".bz2": lambda data: bz2.compress(data[:999]) + bz2.compress(data[999:]),  # as pbzip2 does
}


def write(path, first, last, lines=LINES):
    data = "".join(lines[first - 1 : last]).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(PACKERS.get(path.suffix, bytes)(data))
    os.utime(path, (FIRST + last * STEP,) * 2)


def numbers(scheduler, first, last):
    listing = scheduler.history(FIRST + first * STEP, FIRST + last * STEP)
    assert not listing.skipped
    return [int(job.id) for job in listing.records]


@pytest.fixture
def bytes_read(monkeypatch):
    sizes = []
    run = Client.run

    def counting(self, tool, args, parse):
        return run(self, tool, args, lambda out: parse(sizes.append(len(c)) or c for c in out))

    monkeypatch.setattr(Client, "run", counting)
    return sizes


@pytest.mark.parametrize("first", [1, 777, 30_000, COUNT - 900, COUNT - 15])
def test_a_new_process_reads_little_more_than_its_window(lab, bytes_read, first):
    write(lab.accounting, 1, COUNT)
    assert numbers(lab.scheduler(), first, first + 15) == list(range(first, first + 16))
    assert sum(bytes_read) < 1 << 20


@pytest.mark.parametrize(
    "names",
    [
        ("accounting.1", "accounting.0"),
        ("accounting.2.gz", "accounting.1"),
        ("accounting-20200920.gz", "accounting-20201001.gz"),
        ("accounting.2.bz2", "accounting.1.xz"),
        ("accounting-archive/2020.xz", "old/accounting.1"),
    ],
)
def test_rotation_loses_and_doubles_nothing(lab, monkeypatch, names):
    monkeypatch.setattr(history, "_PACKED_READ_BYTES", 1 << 13)
    older, newer = (lab.accounting.parent / name for name in names)
    write(older, 1, 1600)
    write(newer, 1601, 3600)
    write(lab.accounting, 3590, 5200)  # as after a copy that was not truncated in time
    scheduler = lab.scheduler()
    for first in (4001, 3001, 1001, 1, 2001):
        assert numbers(scheduler, first, first + 999) == list(range(first, first + 1000))
    assert scheduler.history_kept() == pytest.approx(time.time() - FIRST - STEP, abs=100)


def test_a_file_that_was_never_rotated_keeps_everything(lab):
    assert lab.scheduler().history_kept() is None


def test_a_gzip_file_is_unpacked_once(lab, bytes_read, monkeypatch):
    monkeypatch.setattr(history, "_PACKED_READ_BYTES", 1 << 15)
    packed = lab.accounting.with_name("accounting.0.gz")
    write(packed, 1, COUNT)
    lab.accounting.unlink()
    scheduler = lab.scheduler()
    assert numbers(scheduler, COUNT - 1, COUNT) == [COUNT - 1, COUNT]
    bytes_read.clear()
    assert numbers(scheduler, 30_000, 30_001) == [30_000, 30_001]
    assert sum(bytes_read) < packed.stat().st_size / 10


def test_an_xz_file_is_fetched_once(lab, bytes_read):
    write(lab.accounting.with_name("accounting.0.xz"), 1, 3000)
    lab.accounting.unlink()
    scheduler = lab.scheduler()
    assert numbers(scheduler, 2999, 3000) == [2999, 3000]
    bytes_read.clear()
    assert numbers(scheduler, 5, 6) == [5, 6]
    assert sum(bytes_read) < 1000  # only the list of files


def test_a_rotation_during_the_reading(lab, monkeypatch):
    write(lab.accounting, 1, 100)
    read = LogFiles.read

    def rotate_first(*args):
        monkeypatch.setattr(LogFiles, "read", read)
        lab.accounting.rename(lab.accounting.with_name("accounting.0"))
        write(lab.accounting, 101, 300)
        return read(*args)

    monkeypatch.setattr(LogFiles, "read", rotate_first)
    assert numbers(lab.scheduler(), 1, 300) == list(range(1, 301))


def test_files_that_cannot_be_read_are_named(lab):
    write(lab.accounting, 1, 10)
    lab.accounting.with_name("accounting.gz").write_bytes(b"half written")
    lab.accounting.with_name("accounting.xz").write_bytes(b"half written")
    lab.accounting.with_name("accounting.1.zst").write_bytes(b"x")
    listing = lab.scheduler().history(FIRST, FIRST + 10 * STEP)
    assert (len(listing.records), listing.skipped) == (10, {"compressed": 1})
    lab.accounting.with_name("accounting.2.gz").write_bytes(b"not gzip")
    with pytest.raises(CollectionError, match=r"accounting\.2\.gz is damaged"):
        lab.scheduler().history(FIRST, FIRST + 10 * STEP)


@pytest.mark.parametrize("suffix", [".xz", ".bz2"])
def test_a_packed_file_that_was_cut_short_is_named(lab, suffix):
    write(packed := lab.accounting.with_name(f"accounting.1{suffix}"), 1, 100)
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(CollectionError, match=f"{packed.name} cannot be unpacked"):
        lab.scheduler().history(FIRST, FIRST + 100 * STEP)


def test_late_records_and_wrong_clocks_do_not_mislead_the_search(lab, bytes_read):
    lines = list(LINES)
    for n in range(0, COUNT, 997):  # hosts that report a week late, or live in 2100
        late = (record(10**6 + n * 60 + k, FIRST + n * STEP - 7 * 86400) for k in range(60))
        lines[n] += "".join(late) + record(10**7 + n, 4_100_000_000)
    write(lab.accounting, 1, COUNT, lines)
    for first in range(10, COUNT - 600, 9973):
        bytes_read.clear()
        found = set(numbers(lab.scheduler(), first, first + 500))
        assert found >= set(range(first, first + 501))
        assert sum(bytes_read) < lab.accounting.stat().st_size / 3  # a week is a sixth


def test_a_late_record_comes_with_the_window_in_which_it_was_written(lab):
    lab.accounting.write_text("".join([*LINES[:900], record(9999, FIRST)]))
    assert numbers(lab.scheduler(), 899, 901) == [899, 900, 9999]


def test_a_file_that_was_emptied_begins_at_its_first_record(lab):
    write(lab.accounting, 20, 30)
    kept = lab.scheduler().history_kept()
    assert kept == pytest.approx(time.time() - FIRST - 20 * STEP, abs=100)
