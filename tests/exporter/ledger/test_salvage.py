"""Damage costs the damaged rows."""

import random
import shutil

import pytest

from hpc_exporter.ledger import checkup
from tests.support.history import DAY, NOW, Site, run
from tests.support.old_ledger import write_format_2

PAGE = 4096
# Some records are deflated, and one is longer than a page.
JOBS = [
    run(n, NOW - 2000 - 60 * n, name=random.Random(n).randbytes(n % 40 if n else 5000).hex())
    for n in range(300)
]
IDS = sorted(job.id for job in JOBS)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("sound"))
    site.jobs = JOBS
    assert site.count() == len(JOBS)
    return site.ledger.path


@pytest.fixture
def site(tmp_path, sound):
    site = Site(tmp_path)
    site.jobs = list(JOBS)
    shutil.copy(sound, site.ledger.path)
    return site


def pages_of(site, table, kind="leaf"):
    """Without SQLite's dbstat, which not every build has."""
    ((root,),) = site.sql("SELECT rootpage FROM sqlite_master WHERE name = ?", table)
    page = site.ledger.path.read_bytes()[(root - 1) * PAGE :][:PAGE]
    if kind == "root" or page[0] in (10, 13):
        return [root]
    cells = (int.from_bytes(page[12 + 2 * n :][:2], "big") for n in range(page[4]))
    return [int.from_bytes(page[cell:][:4], "big") for cell in cells]


def overwrite(site, place, junk):
    with site.ledger.path.open("r+b") as file:
        file.seek(place)
        file.write(junk)


def wipe(site, page):
    overwrite(site, (page - 1) * PAGE, b"\xff" * PAGE)


def garble(site, text, junk):
    """Each copy, since some builds of SQLite leave stale ones in a page's free space."""
    site.ledger.path.write_bytes(site.ledger.path.read_bytes().replace(text, junk))


def stored_ids(site):
    return site.report(NOW - DAY, asks=False)[0]


def restarted(site):
    with site.clock():
        site.ledger.prepare()
    site.restart()
    return site.count(after=60)


HARMLESS = {
    "header": lambda site: overwrite(site, 0, b"junk" * 25),
    "format number": lambda site: site.sql("PRAGMA user_version = 0"),
    "root of the runs": lambda site: wipe(site, pages_of(site, "runs", "root")[0]),
    "an index": lambda site: wipe(site, pages_of(site, "runs_by_user")[0]),
    "a dropped index": lambda site: site.sql("DROP INDEX runs_by_end"),
    "a column's name": lambda site: garble(site, b"value REAL", b"valve REAL"),
    "a definition": lambda site: garble(site, b"value REAL", b"\xff((ue REAL"),
}


@pytest.mark.parametrize("damage", HARMLESS)
def test_damage_that_hits_no_row_loses_none(site, damage, caplog):
    HARMLESS[damage](site)
    damaged, site.kept = site.ledger.path.read_bytes(), 60
    assert "--repair" in checkup.problems(site.ledger)[0]
    assert site.ledger.path.read_bytes() == damaged
    assert restarted(site) == len(JOBS)
    assert site.report(NOW - DAY, asks=False) == (IDS, [])
    assert checkup.problems(site.ledger) == []
    (kept,) = site.ledger.path.parent.glob("*.damaged-*")
    assert kept.read_bytes() == damaged
    assert any(r.levelname == "CRITICAL" and kept.name in r.message for r in caplog.records)


def test_the_runs_of_a_bad_page_are_read_again_and_not_counted_again(site):
    wipe(site, pages_of(site, "runs")[3])
    assert restarted(site) == len(JOBS)
    assert site.report(NOW - DAY, asks=False) == (IDS, [])


def test_those_that_the_scheduler_has_forgotten_are_a_gap(site):
    page = pages_of(site, "runs")[3]
    on_that_page = site.ledger.path.read_bytes()[(page - 1) * PAGE + 4]
    wipe(site, page)
    site.kept = 60
    assert restarted(site) == len(JOBS)
    ids, gaps = site.report(NOW - DAY, asks=False)
    lost = [job.ended for job in JOBS if job.id not in ids]
    assert len(lost) == on_that_page
    assert gaps == [(min(lost), max(lost) + 1, "damaged")]


def test_a_file_that_is_cut_short_keeps_what_it_has(site):
    good = site.ledger.path.read_bytes()
    last = max(pages_of(site, "runs"))
    site.ledger.path.write_bytes(good[: (last - 1) * PAGE + 100])
    site.ledger.prepare()
    assert 200 < site.rows("runs") < len(JOBS)
    assert restarted(site) == len(JOBS)
    assert stored_ids(site) == IDS


def test_without_its_list_of_tables_the_runs_are_still_found_and_counted(site):
    data = site.ledger.path.read_bytes()
    for page in range(len(data) // PAGE):
        if page == 0 or b"CREATE " in data[page * PAGE :][:PAGE]:
            wipe(site, page + 1)
    site.kept = 60
    assert restarted(site) == len(JOBS)
    assert stored_ids(site) == IDS


def test_a_dropped_table_of_runs_stalls_no_counter(site):
    site.sql("DROP TABLE runs")
    site.jobs.append(run("new", NOW + 30))
    assert restarted(site) == len(JOBS) + 1
    assert stored_ids(site) == [*IDS, "new"]


def test_a_table_that_is_new_to_the_format_is_added(site, caplog):
    site.sql("DROP TABLE losses")
    assert checkup.problems(site.ledger) == []
    assert site.count() == len(JOBS)
    assert "the tables losses" in caplog.text
    assert not list(site.ledger.path.parent.glob("*.damaged-*"))


BAD_VALUES = [
    "record = NULL",
    "record = 7",
    "record = CAST(x'ff' AS TEXT)",
    "record = substr(record, 2)",
    "record = x'dc0006a131a131a161a162a163c0'",  # a list whose `state` is nil
]


@pytest.mark.parametrize("change", BAD_VALUES)
def test_a_damaged_run_is_skipped_and_read_again(site, change):
    site.sql(f"UPDATE runs SET {change} WHERE ended = ?", JOBS[100].ended)
    assert stored_ids(site) == [job_id for job_id in IDS if job_id != "100"]
    assert "1 damaged run" in checkup.problems(site.ledger)[0]
    assert site.poll(after=60).health["runs"].skipped["damaged"] == 1
    assert site.count(after=60) == len(JOBS)
    assert site.report(NOW - DAY, asks=False) == (IDS, [])
    assert checkup.problems(site.ledger) == []


@pytest.mark.parametrize("change", ["ended = 'x'", "user = CAST(x'ff' AS TEXT)", "run = 5"])
def test_a_damaged_column_is_mended_from_the_record(site, change):
    site.sql(f"UPDATE runs SET {change} WHERE ended = ?", JOBS[100].ended)
    site.kept = 60
    assert "1 damaged run" in checkup.problems(site.ledger)[0]
    assert site.count(after=60) == len(JOBS)
    assert (stored_ids(site), checkup.problems(site.ledger)) == (IDS, [])


def test_a_repair_gives_up_what_cannot_be_had(site):
    site.sql("UPDATE runs SET record = NULL WHERE ended = ?", JOBS[100].ended)
    site.sql("INSERT INTO node_sizes VALUES ('c', 'n1', 'no JSON')")
    site.kept = 60
    assert len(checkup.problems(site.ledger)) == 2
    checkup.repair(site.ledger)
    assert checkup.problems(site.ledger) == []
    assert site.count(after=60) == len(JOBS)
    ended = JOBS[100].ended
    assert site.report(NOW - DAY, asks=False)[1] == [(ended, ended + 1, "damaged")]


@pytest.mark.parametrize("damage", ["row", "page"])
def test_a_damaged_file_of_format_2_is_converted(tmp_path, damage):
    site = Site(tmp_path)
    site.jobs = JOBS
    write_format_2(tmp_path, JOBS, NOW - DAY, NOW, counted_to=NOW)
    site.sql(
        """INSERT INTO totals VALUES ('c', 'finished_jobs', '["a","b","c","d"]', 300, ?)""", NOW
    )
    if damage == "row":
        site.sql("UPDATE runs SET record = x'c1' WHERE seq = 100")
    else:
        wipe(site, pages_of(site, "runs")[3])
    assert restarted(site) == len(JOBS)
    assert (stored_ids(site), checkup.problems(site.ledger)) == (IDS, [])


def test_an_empty_file_is_logged_and_so_is_one_that_has_gone(site, caplog):
    site.ledger.path.write_bytes(b"")
    assert "is empty" in checkup.problems(site.ledger)[0]
    assert site.count() == len(JOBS)
    site.ledger.path.unlink()
    site.poll()
    empty, gone = (r.message for r in caplog.records if r.levelname == "CRITICAL")
    assert "is EMPTY" in empty and "is GONE" in gone
