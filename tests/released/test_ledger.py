"""A ledger that release 4a0710a wrote gives the same answers, without the scheduler's help."""

import re
import shutil

import pytest

from tests.fixtures.ledger import format_2
from tests.fixtures.ledger.format_2 import HOUR, NOW
from tests.released.golden import assert_golden

REPORTS = {
    "ledger-usage.txt": "usage",
    "ledger-usage.json": "usage -s 2026-12-10 --by month,user,queue,qos --json",
    "ledger-usage-today.txt": "usage -s 2027-01-15 --by user",
    "ledger-efficiency.txt": "efficiency --all-users",
    "ledger-efficiency.json": "efficiency --all-users -s 2026-12-10 --json",
    "ledger-efficiency.csv": "efficiency --user ada --csv",
}


@pytest.fixture
def run(in_frozen_time, tmp_path):
    shutil.copyfile(format_2.FILE, tmp_path / "ledger.sqlite")

    def run(line, at=NOW):
        done = in_frozen_time(format_2.run, tmp_path, line, at)
        assert done.code == 0, done.err
        return done.out

    return run


def lasting(metrics):
    return re.sub(r"(?m)^(#|process_|python_|hpc_exporter_|hpc_collector_).*\n", "", metrics)


def test_the_metrics_go_on_from_where_they_were(run):
    assert_golden("ledger.prom", lasting(run("once")))
    assert_golden("ledger-an-hour-later.prom", lasting(run("once", NOW + HOUR)))


@pytest.mark.parametrize("golden", REPORTS)
def test_a_report_before_and_after_the_conversion(run, tmp_path, golden):
    assert_golden(golden, run(REPORTS[golden]))
    assert (tmp_path / "ledger.sqlite").read_bytes() == format_2.FILE.read_bytes()
    run("once")
    assert_golden(golden, run(REPORTS[golden]))


@pytest.mark.parametrize("converted", [False, True])
def test_no_notice_is_mailed_again(run, tmp_path, converted):
    if converted:
        run("once")
    assert re.search(r"low_cpu(?s:.*)repeated_failures", run("waste --send --csv", NOW + HOUR))
    assert not (tmp_path / "mailbox").exists()
    (tmp_path / "ledger.sqlite").unlink()
    run("waste --send", NOW + HOUR)
    assert "To: ada@example.org" in (tmp_path / "mailbox").read_text()
