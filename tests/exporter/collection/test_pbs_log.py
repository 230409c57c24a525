"""The lab's day, from qstat and from the accounting log in turn, through the whole program."""

import gzip
import json
import re
import shutil

import pytest
import yaml

from hpc_collectors.pbs.jobs import has_ended, parse_jobs
from tests.support import frozen
from tests.support.history import DAY, HOUR, NOW, Listed, Site
from tests.support.history import run as finished
from tests.support.old_ledger import write_format_2
from tests.support.pbs_log import LAB_CAPTURED, LAB_LOG, LAB_TOTALS
from tests.support.replay import FIXTURES
from tests.support.scrape import Scrape

QSTAT = gzip.decompress(LAB_LOG.with_name("qstat-x.txt.gz").read_bytes())
ENDED = 85 + 51 + 13  # runs; jobs that never ran; jobs that were deleted while they were requeued
CPU_SECONDS = {user: seconds for user, (_, seconds, _) in LAB_TOTALS.items()}


@pytest.fixture(scope="module")
def process():
    with frozen.new_process() as process:
        yield process


@pytest.fixture
def run(process, replay, tmp_path):
    (folder := tmp_path / "accounting").mkdir()
    shutil.copy(LAB_LOG, folder)
    replay.add("qstat")
    replay.add("qstat", QSTAT, when="-x")
    replay.add("qstat", FIXTURES / "pbs" / "mixed" / "version.txt", when="--version")
    replay.add("qstat", LAB_LOG.with_name("qstat-Bf.txt"), when="-Bf")
    replay.add("qselect", LAB_LOG.with_name("qselect.txt"))
    replay.add("pbsnodes", LAB_LOG.with_name("pbsnodes.txt"))
    replay.add("pbs_rstat")

    def run(line, *, log, later=0):
        cluster = {"name": "c", "scheduler": "pbs", "commands": replay.commands, "backfill": "2h"}
        cluster |= {"accounting_dir": str(folder)} if log else {}
        (tmp_path / "config.yml").write_text(yaml.safe_dump({"clusters": [cluster]}))
        line += " --config.file config.yml --state-dir state"
        done = process.submit(frozen.run, tmp_path, line, LAB_CAPTURED + later).result()
        assert done.code == 0, done.err
        return Scrape(done.out) if line.startswith("once") else json.loads(done.out)

    return run


def assert_true_totals(scrape):
    assert scrape.total("hpc_finished_jobs_total") == ENDED
    assert scrape.by("hpc_cpu_allocated_seconds_total", "user") == CPU_SECONDS
    assert scrape.by("hpc_gpu_allocated_seconds_total", "user") == {"cai": 946, "dan": 20}


def test_qstat_adds_nothing_once_the_log_is_off(run):
    assert_true_totals(run("once", log=True))
    assert_true_totals(run("once", log=False, later=60))


def test_a_run_of_the_log_is_explained_with_the_files_that_qstat_names(run, replay):
    run("once", log=True)
    (record,) = (each for each in QSTAT.split(b"\n\n") if each.startswith(b"Job Id: 1.srv"))
    replay.add("qstat", record + b"\n\n", when="-x")
    (ended,) = run("why 1 --json", log=True)["ended"]
    assert (ended["exit_code"], ended["hosts"]) == (3, ["srv"])
    assert re.search(rb"Error_Path = \w+:(.*)", record)[1].decode() in str(ended)


def test_without_a_ledger_a_job_is_still_explained_by_the_log(run, replay):
    (record,) = (each for each in QSTAT.split(b"\n\n") if each.startswith(b"Job Id: 8.srv"))
    replay.add("qstat", re.sub(rb"(?s)    comment = .*?\n(?!\t)", b"", record) + b"\n\n", when="-x")
    (ended,) = run("why 8 --json", log=True)["ended"]
    assert "cancelled by its owner, ann" in ended["cause"]


def test_a_ledger_of_0_2_0_gains_what_qstat_had_lost(run, tmp_path):
    jobs = parse_jobs([QSTAT], LAB_CAPTURED, has_ended).records
    next(job for job in jobs if job.id == "14.srv").cpus = 4  # it is exclusive
    write_format_2(tmp_path / "state", jobs, LAB_CAPTURED - 7200, LAB_CAPTURED + 3600)

    def cpu_seconds():
        (report,) = run("usage --start 2026-12-29 --by user --json", log=True, later=3600)
        return {row["user"]: round(row["cpu_hours"] * 3600) for row in report["rows"]}

    assert cpu_seconds() == CPU_SECONDS
    assert run("once", log=False, later=3600).total("hpc_finished_jobs_total") == len(jobs) < ENDED
    assert_true_totals(run("once", log=True, later=3600))
    assert cpu_seconds() == CPU_SECONDS


def test_a_gap_closes_as_far_as_the_log_reaches(tmp_path, monkeypatch):
    site = Site(tmp_path)
    site.jobs, site.kept = [finished(n, NOW - HOUR - n * DAY) for n in range(5)], DAY
    site.restart(backfill=5 * DAY)
    assert site.count() == 1
    monkeypatch.setattr(Listed, "history_source", "/accounting")
    site.kept = 3 * DAY
    site.restart()
    assert site.count() == 3
    assert site.report(NOW - 5 * DAY)[1] == [(NOW - 5 * DAY, NOW - 3 * DAY, "forgotten")]
    site.poll(after=60)
    assert min(site.windows)[0] > NOW - HOUR  # it is read again only once
