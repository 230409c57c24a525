"""History that was hidden, not kept or damaged is named, and read again when that may help."""

import json

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Ending, HiddenJobs
from hpc_collectors.spans import Span
from hpc_exporter.ledger import losses, runs
from hpc_exporter.ledger.store import LedgerError
from tests.support.history import DAY, HOUR, NOW, Site, azure_at, run

ONLY_ADA = HiddenJobs("PrivateData hides other users' jobs from ada", "ada")
FORMAT_2 = "kept_from read_to clear_at swept_at unread reread failed forgotten stubs width"


@pytest.fixture
def site(tmp_path):
    """Ada's and Bob's runs take turns, twelve hours apart."""
    site = Site(tmp_path)
    site.jobs = [run(n, NOW - HOUR - n * 12 * HOUR, user=("ada", "bob")[n % 2]) for n in range(10)]
    site.restart(backfill=5 * DAY)
    return site


def as_the_last_release_left_it(site):
    marks = json.loads(site.sql("SELECT marks FROM progress")[0][0])
    site.sql("UPDATE progress SET marks = ?", json.dumps({k: marks[k] for k in FORMAT_2.split()}))
    site.sql("DELETE FROM marks")
    site.restart()


def test_hidden_days_are_named_everywhere_and_read_once_the_right_is_given(site, caplog):
    site.hidden = ONLY_ADA
    assert site.count() == site.count(after=60) == 5
    gap = (NOW - 5 * DAY, site.now, "hidden")
    assert site.report(NOW - 5 * DAY) == site.report(NOW - 5 * DAY, asks=False)
    assert site.report(NOW - 5 * DAY)[1] == [gap]
    assert [(*each[:2], each.kind) for each in site.poll().runs.gaps] == [gap]
    assert caplog.text.count(ONLY_ADA.why) == 1
    site.hidden = None
    everything = (list("0123456789"), [])
    assert site.report(NOW - 5 * DAY) == everything
    assert site.count(after=60) == 10
    assert site.report(NOW - 5 * DAY, asks=False) == everything


def test_what_the_scheduler_forgot_while_it_was_hidden_stays_a_gap(site):
    site.hidden = ONLY_ADA
    site.poll()
    site.hidden, site.kept = None, 2 * DAY
    site.restart()
    assert site.count() == 7
    assert site.report(NOW - 5 * DAY)[1] == [(NOW - 5 * DAY, NOW - 2 * DAY, "forgotten")]


def test_a_right_that_the_scheduler_does_not_admit_to_is_found_by_the_sweep(site):
    site.jobs = [job for job in site.jobs if job.user == "bob"]
    site.hidden = HiddenJobs("it may hide them", None, is_certain=False)
    assert site.count() == 0
    site.hidden = site.hidden._replace(seen_user="bob")
    assert site.count(after=6 * HOUR) == 5


def test_days_read_while_the_scheduler_would_not_say_what_it_hides_are_judged_later(site):
    def down():
        raise CollectionError("sacctmgr: down")

    site.hidden, site.hidden_jobs = ONLY_ADA, down
    assert site.count() == 5
    del site.hidden_jobs
    site.poll(after=60)
    assert site.report(NOW - 5 * DAY, asks=False)[1] == [(NOW - 5 * DAY, site.now, "hidden")]


@pytest.mark.parametrize("still_hidden", [False, True])
def test_days_that_were_hidden_from_the_last_release_are_read_again(site, still_hidden):
    everybodys, site.jobs = site.jobs, site.jobs[::2]
    assert site.count() == 5
    as_the_last_release_left_it(site)
    site.jobs = everybodys
    if still_hidden:
        site.hidden = ONLY_ADA
        assert site.count(after=60) == 5
        assert site.report(NOW - 5 * DAY)[1] == [(NOW - 5 * DAY, site.now, "hidden")]
        site.hidden = None
    assert site.count(after=60) == 10


def test_older_runs_gain_their_endings_and_are_not_counted_again(site):
    site.poll()
    as_the_last_release_left_it(site)
    for job in site.jobs:
        job.ending = Ending(exit_code=int(job.id))
    assert site.count(after=60) == site.count(after=60) == 10
    assert len(site.windows) == 1
    assert [runs.of_job(site.ledger, "c", str(n))[0].ending.exit_code for n in range(10)] == [
        *range(10)
    ]


def test_a_stretch_without_history_is_a_gap_until_the_scheduler_has_its_runs_again(site, caplog):
    site.kept = DAY
    assert site.count() == 2
    gap = (NOW - 5 * DAY, NOW - DAY, "forgotten")
    assert caplog.text.count("does not reach back that far") == 1
    archived, site.jobs, site.kept = site.jobs, site.jobs[:2], 9 * DAY
    assert site.report(NOW - 5 * DAY)[1] == [gap]  # keeping more brings nothing back
    site.jobs = archived
    assert site.count(after=2 * HOUR) == 10
    assert site.report(NOW - 5 * DAY)[1] == [(NOW - 5 * DAY, site.jobs[-1].ended, "forgotten")]


def test_a_report_without_a_ledger_names_what_is_forgotten_and_what_is_hidden(site):
    site.kept, site.hidden = DAY, ONLY_ADA
    gaps = [(NOW - 5 * DAY, NOW - DAY, "forgotten"), (NOW - DAY, NOW, "hidden")]
    assert site.report(NOW - 5 * DAY) == (["0"], gaps)


@pytest.mark.parametrize("azure", [None, azure_at(1)])  # with it, older runs are stored already
def test_a_raised_backfill_reads_and_counts_the_further_past(site, caplog, azure):
    site.restart(backfill=DAY, azure=azure)
    assert site.count() == 2
    site.reload(backfill=4 * DAY)
    assert site.count(after=60) == site.count(after=7 * HOUR) == 8
    assert caplog.text.count("`backfill` reaches further back than the ledger") == 1


def test_in_an_older_ledger_the_further_past_is_stored_but_not_counted(site, caplog):
    site.restart(backfill=DAY)
    site.poll()
    as_the_last_release_left_it(site)
    site.reload(backfill=5 * DAY)
    assert (site.count(), site.rows("runs")) == (2, 10)
    assert "but not the counters" in caplog.text


@pytest.mark.parametrize("kept", [3 * DAY, None])  # a purge that it may not admit to
def test_lost_runs_come_back_uncounted_and_those_that_cannot_are_a_gap(site, kept):
    site.poll()
    back, gone, garbled = (site.jobs[n].ended for n in (3, 8, 4))
    site.sql("DELETE FROM runs WHERE ended IN (?, ?)", back, gone)
    site.sql("UPDATE runs SET record = x'c1' WHERE ended = ?", garbled)
    with site.ledger.transaction() as db:
        for ended in (back, gone):
            losses.note(db, "c", Span(ended, ended + 1))
    site.kept, site.jobs = kept, site.jobs[:6]
    site.restart()
    assert site.count(after=60) == site.count(after=60) == 10
    assert len(site.windows) == 1
    assert site.report(NOW - 5 * DAY) == (list("012345679"), [(gone, gone + 1, "damaged")])


def test_a_ledger_that_fails_during_a_report_leaves_the_rest_to_the_scheduler(site, monkeypatch):
    site.poll()
    whole = runs.overlapping

    def breaks(*args):
        yield from list(whole(*args))[:3]
        raise LedgerError("disk I/O error")

    monkeypatch.setattr(runs, "overlapping", breaks)
    assert site.report(NOW - 5 * DAY) == (list("0123456789"), [])
    gap = (site.jobs[7].ended, NOW + 1, "failed")
    assert site.report(NOW - 5 * DAY, asks=False) == (list("789"), [gap])


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE progress SET marks = x'00' || marks",
        "UPDATE progress SET marks = replace(CAST(marks AS TEXT), 'unread', 'unreae')",
        "UPDATE progress SET cluster = CAST(x'ff' AS TEXT)",
        "UPDATE consumers SET seq = 2",
        "UPDATE consumers SET seq = 1 << 50",
        "UPDATE consumers SET since = CAST(x'ff' AS TEXT), seen = NULL",
        "UPDATE consumers SET name = 'finishee'",
        "UPDATE marks SET value = NULL",
        "UPDATE totals SET labels = x'ff' || labels WHERE name = 'cpu_allocated_seconds'",
        "UPDATE totals SET labels = '[1]' WHERE labels = '[\"cpu\",\"sum\"]'",
        "UPDATE totals SET value = 'x', updated = NULL WHERE name = 'cpu_allocated_seconds'",
        "INSERT INTO gpu_tallies VALUES ('c', 'new/1/1', 'polls', 1 << 33, x'ff')",
    ],
)
def test_a_damaged_row_of_the_bookkeeping_costs_no_run_and_no_poll(site, damage):
    site.poll()
    site.sql(damage)
    site.kept = HOUR
    site.restart()
    assert site.report(NOW - 4 * DAY) == (list("01234567"), [])
    site.jobs.append(run("new", NOW + 30, gpus=(("", 1),), submitted=1, started=1))
    assert site.count(after=60) == site.count(after=60) == 11
    assert site.scrape().total("hpc_finished_jobs_total") == 11
