import bz2
import gzip
import lzma
import re
import shutil
import time
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors import log_files, packing
from hpc_collectors.errors import CannotStart, TooMuch, UnknownJob
from hpc_collectors.pbs import log_folder, log_usual
from hpc_collectors.pbs.jobs import parent_of
from hpc_collectors.pbs.log_day import Day
from hpc_collectors.pbs.log_stories import Stories
from hpc_collectors.pbs.log_usual import UsualRuns
from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.pbs.settings import PbsSettings
from tests.support.pbs_log import LAB_CAPTURED, LAB_LOG, lab_runs, life, line, write
from tests.support.replay import FIXTURES

HOUR, DAY = 3600, 86400
NOON = 1_790_078_400  # 2026-09-22
PACKERS = {
    ".gz": gzip.compress,
    ".xz": lambda text: lzma.compress(text, preset=0),
    ".bz2": bz2.compress,
}


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "server priv" / "accounting").mkdir(parents=True)
    return path


@pytest.fixture
def pbs(replay, folder):
    """Its qstat knows no job."""
    replay.add("qstat", stderr="qstat: Unknown Job Id", code=153)
    replay.add("qstat", FIXTURES / "pbs" / "mixed" / "version.txt", when="--version")
    replay.add("qstat", FIXTURES / "pbs" / "mixed" / "server.txt", when="-Bf")
    return Pbs(replay.tools(), PbsSettings(accounting_dir=str(folder)))


def ended(pbs, start=NOON - 99 * DAY, end=NOON + 99 * DAY):
    listing = pbs.history(start, end)
    assert not listing.skipped, listing.first_problem
    return listing.records


def parsed(text, piece=1 << 20):
    usual = UsualRuns(PbsSettings())
    day, stories = Day(usual.run_of, keeps_ends=True), Stories(usual, 0, 1 << 40)
    data = text.encode()
    day.read(data[n : n + piece] for n in range(0, len(data), piece))
    stories.go_back(day)
    return stories.finish()


def text_of(records):
    return "".join(line(*record) for record in sorted(records, key=lambda record: record[0]))


def pack(path, suffix):
    path.with_name(path.name + suffix).write_bytes(PACKERS[suffix](path.read_bytes()))
    path.unlink()


def test_the_labs_runs_are_those_that_were_counted_apart(pbs, folder):
    shutil.copy(LAB_LOG, folder)
    jobs = ended(pbs, 0, LAB_CAPTURED)
    assert sorted(
        (j.id, j.user, j.started, j.ended, j.elapsed, j.cpus, sum(n for _, n in j.gpus))
        for j in jobs
        if j.started
    ) == sorted(
        (r["job"], r["user"], *(int(r[key]) for key in ("start", "end", "wall", "cpus", "gpus")))
        for r in lab_runs()
    )
    ran = {job.id for job in jobs if job.started}
    never_ran = Counter(job.user for job in jobs if job.id not in ran)
    assert never_ran == {"ann": 13, "ben": 14, "cai": 7, "dan": 13, "eve": 4}
    assert pbs.history_kept() is None


@pytest.mark.parametrize(
    ("job_id", "state", "said"),
    [
        ("1.srv", "failed", {"exit_code": 3}),
        ("2.srv", "timeout", {"failure_code": -29}),
        ("3.srv", "out_of_memory", {"failure_code": -27}),
        ("69.srv", "timeout", {"signal": 9}),
        ("9.srv", "cancelled", {"signal": 15, "cancelled_by": "dan"}),
        ("72.srv", "failed", {"signal": 9, "cancelled_by": ""}),
        ("8.srv", "cancelled", {"cancelled_by": "ann"}),
        ("12[5].srv", "cancelled", {"cancelled_by": "dan"}),
        ("11.srv", "cancelled", {"cause": "Job deleted as result of dependency on job 1.srv"}),
        ("100.srv", "node_fail", {"failure_code": -20, "failed_node": "srv"}),
    ],
)
def test_a_run_tells_how_it_ended(job_id, state, said):
    (job,) = (job for job in parsed(LAB_LOG.read_text()).records if job.id == job_id)
    assert (job.state, {key: getattr(job.ending, key) for key in said}) == (state, said)
    assert job.hosts == (("srv",) if job.started else ())


@pytest.mark.parametrize("is_torque", [False, True])
def test_the_short_cut_gives_what_the_full_reader_gives(is_torque, monkeypatch):
    text = LAB_LOG.read_text()
    if is_torque:
        text = re.sub(r' (project|exec_vnode|run_count|Resource_List.select)=[^ \n"]+|"', "", text)
        text = text.replace(" exec_host=", " owner=a@b exec_host=").replace("*", "-")
        text = re.sub(r" exec_host=\S+", " exec_host=n1/0+n2/0", text)
        text = text.replace(" end=", " total_execution_slots=2 unique_node_count=2 end=")
    copies = []
    monkeypatch.setattr(
        log_usual, "parent_of", lambda job_id: copies.append(1) or parent_of(job_id)
    )
    quick = parsed(text).records
    monkeypatch.setattr(UsualRuns, "run_of", lambda *_: None)
    assert copies
    assert {job.run: job for job in quick} == {job.run: job for job in parsed(text).records}


def test_a_later_run_waited_from_the_end_of_the_one_before():
    jobs = [job for job in parsed(LAB_LOG.read_text()).records if job.id == "97.srv"]
    assert [(job.state, job.wait) for job in jobs] == [
        ("requeued", 0),
        ("requeued", 11),
        ("requeued", 43),
        ("cancelled", None),
    ]


@pytest.mark.parametrize("zone", [-11 * HOUR, 5 * HOUR + 2700, 14 * HOUR])
def test_a_jobs_records_are_joined_across_days_packings_and_zones(pbs, folder, zone):
    end, first = NOON + 9 * DAY, life("33.srv", NOON, NOON + 60, NOON + DAY)
    second = life("33.srv", NOON, NOON + 3 * DAY, end - 30)
    array = life("34[].srv", NOON, NOON, NOON)[0]
    records = [
        *life("30.srv", NOON, NOON + 2 * DAY, end, held=64),
        life("31.srv", NOON, 0, 0)[0],
        (end - 10, "D", "31.srv", "requestor=root@srv"),
        *life("32.srv", NOON, NOON + 4 * DAY, 0)[:2],
        (end - 20, "D", "32.srv", "Job deleted, execution node n1 down"),
        *first[:2],
        (first[2][0], "R", *first[2][2:]),
        second[1],
        (*second[2][:3], second[2][3].replace("run_count=1", "run_count=2")),
        (*array[:3], array[3] + "array_indices=1-7:2 "),
        *life("34[1].srv", NOON, NOON + DAY, NOON + 2 * DAY)[1:],
        (NOON + 5 * DAY, "D", "34[3].srv", "requestor=ann@srv"),
        (end - 40, "D", "34[].srv", "requestor=ann@srv"),
    ]
    write(folder, records, zone)
    for path, suffix in zip(sorted(folder.iterdir()), PACKERS, strict=False):
        pack(path, suffix)
    (folder / "2026").mkdir()
    shutil.move(min(folder.glob("*.gz")), folder / "2026")
    assert [
        (j.id, j.state, j.cpus, j.ended, j.elapsed, j.wait) for j in ended(pbs, end - 60, end)
    ] == [
        ("34[5].srv", "cancelled", 2, end - 40, 0, None),
        ("34[7].srv", "cancelled", 2, end - 40, 0, None),
        ("33.srv", "completed", 2, end - 30, 6 * DAY - 30, 2 * DAY),
        ("32.srv", "node_fail", 2, end - 20, 5 * DAY - 20, 4 * DAY),
        ("31.srv", "cancelled", 2, end - 10, 0, None),
        ("30.srv", "completed", 64, end, 7 * DAY, 2 * DAY),
    ]
    assert [job.id for job in ended(pbs, NOON, end - 61)] == ["33.srv", "34[1].srv", "34[3].srv"]
    began = (NOON + zone) // DAY * DAY - zone
    assert pbs.history_kept() == pytest.approx(time.time() - began, abs=100)


def test_a_deletion_is_dated_by_the_zone_of_its_own_day_and_hour(pbs, folder):
    change = NOON + 2 * DAY
    records = [life(f"{n}.srv", NOON, 0, 0)[0] for n in (1, 2, 3)]
    records += life("4.srv", change - 5 * HOUR, change - 4 * HOUR, change + 2 * HOUR)
    moments = (NOON + DAY, change - 3 * HOUR, change + HOUR)
    records += [(at, "D", f"{n}.srv", "requestor=ann@srv") for n, at in enumerate(moments, 1)]
    write(folder, records, lambda moment: HOUR if moment < change else 2 * HOUR)
    assert [[job.ended for job in ended(pbs, at, at)] for at in moments] == [[at] for at in moments]


def test_a_poll_reads_only_what_is_new_and_waits_for_the_end_of_a_line(pbs, folder, monkeypatch):
    write(folder, [r for n in range(50) for r in life(f"{n}.srv", NOON - DAY, NOON - DAY, NOON)])
    records = life("99.srv", NOON, NOON, NOON + 9, account="two\nlines")
    write(folder, [*records[:2], (NOON + 5, "D", "99.srv", "requestor=root@srv")])
    assert len(ended(pbs, NOON, NOON + 60)) == 50
    read, sample = [], log_files.LogFiles.sample
    monkeypatch.setattr(
        log_files.LogFiles, "sample", lambda *args: read.append(args[-1]) or sample(*args)
    )
    last = line(*records[2])
    cuts = [0, 9, last.index("\n") + 1, len(last) - 1, len(last)]
    for begin, end in pairwise(cuts):
        assert len(ended(pbs, NOON, NOON + 60)) == 50
        with max(folder.iterdir()).open("a") as file:
            file.write(last[begin:end])
    *others, job = ended(pbs, NOON, NOON + 60)
    assert (len(others), job.id, job.state, job.elapsed) == (50, "99.srv", "cancelled", 9)
    assert sum(read) == len(last)


def test_a_file_that_is_packed_while_it_is_read_is_read_again(pbs, folder, monkeypatch):
    write(folder, life("1.srv", NOON, NOON, NOON + 5))
    sample = log_files.LogFiles.sample

    def pack_first(*args):
        monkeypatch.undo()
        pack(folder / "20260922", ".gz")
        return sample(*args)

    monkeypatch.setattr(log_files.LogFiles, "sample", pack_first)
    assert [job.id for job in ended(pbs)] == ["1.srv"]


@pytest.mark.parametrize("suffix", PACKERS)
def test_packed_text_comes_whole_and_in_small_pieces(suffix, monkeypatch):
    monkeypatch.setattr(packing, "_PIECE_BYTES", 1000)
    packed = PACKERS[suffix](b"a" * 5000) + PACKERS[suffix](b"b" * 2500)
    pieces = list(packing.unpacked(f"day{suffix}", [packed[:20], packed[20:]]))
    assert (b"".join(pieces), max(map(len, pieces))) == (b"a" * 5000 + b"b" * 2500, 1000)


def test_what_cannot_be_read_is_counted_once_and_the_rest_is_kept(pbs, folder):
    good, bad = (life(f"{n}.srv", NOON, NOON, NOON + n) for n in (1, 2))
    bad[2] = (*bad[2][:3], bad[2][3].replace("ncpus=2 ", "ncpus=two "))
    (folder / "20260922").write_text(text_of(good) + "half a line\n" + text_of(bad))
    (folder / "20260922.gz").write_bytes(b"still being packed")
    (folder / "20260921.gz").write_bytes(b"not gzip")
    (folder / "20260920.zst").write_bytes(b"x")
    (folder / "README").write_text("not a day")
    listing = pbs.history(NOON - 3 * DAY, NOON + DAY)
    assert [job.id for job in listing.records] == ["1.srv"]
    assert listing.skipped == {"malformed": 2, "damaged": 1, "compressed": 1}
    assert not pbs.history(NOON - 3 * DAY, NOON + 1).skipped


def test_a_crowded_window_asks_for_a_narrower_one(pbs, folder, monkeypatch):
    monkeypatch.setattr(log_folder, "_MOST_RUNS_IN_A_WINDOW", 1)
    write(folder, life("1.srv", NOON, NOON, NOON + 1) + life("2.srv", NOON, NOON, NOON + 1))
    with pytest.raises(TooMuch):
        pbs.history(NOON, NOON + HOUR)
    assert len(ended(pbs, NOON, NOON + 60)) == 2


FALSE = life("666.srv", NOON - 500, NOON - 400, NOON - 300, user="root", held=999)
FALSE_WITH_ACCOUNT = life("666.srv", NOON - 500, NOON - 400, NOON - 300, user="root", account="a")
FALSE_FIELDS = FALSE[2][3].partition(" project=")[2] + " resource_assigned.ncpus=999"
TRICKS = ['"', "'", " ", ";", "\n", "x=", " user=root", ' project="', " end=1", FALSE_FIELDS]


def assert_only_the_true_runs(account=None, note=None, piece=1 << 20):
    records = life("1.srv", NOON, NOON + 1, NOON + 9, account=account, note=note, held=4)
    records += life("2.srv", NOON, NOON + 1, NOON + 9, user="ben", account="b")
    listing = parsed(text_of(records), piece)
    assert not listing.skipped
    assert [
        (j.id, j.user, j.account, j.queue, j.cpus, j.elapsed, j.ended) for j in listing.records
    ] == [
        ("1.srv", "ann", "p1", "workq", 4, 8, NOON + 9),
        ("2.srv", "ben", "p1", "workq", 2, 8, NOON + 9),
    ]


@given(st.lists(st.sampled_from([*TRICKS, '" project=']), max_size=8), st.sampled_from([7, 999]))
def test_an_account_changes_nothing(parts, piece):
    assert_only_the_true_runs("".join(parts), piece=piece)


@pytest.mark.parametrize(
    "account",
    [
        f"x\n{text_of(FALSE)}y",
        f'x"\n{text_of(FALSE)}',
        f"x\n{text_of(FALSE_WITH_ACCOUNT)}y",
        "x\n" + line(NOON, "E", "666.srv", 'user=root group=root account="y').rstrip(),
        "x\n" + line(NOON, "D", "2.srv", "Job deleted, execution node n1 down"),
        f'x" project={FALSE_FIELDS}\ny',
    ],
    ids=["lines", "quote", "with accounts", "begun", "lost node", "closed"],
)
def test_false_lines_in_an_account_are_no_records(account):
    assert_only_the_true_runs(account)


@pytest.mark.parametrize(
    "note", [f'"a jobname={FALSE_FIELDS}"', f"'\" project={FALSE_FIELDS}'", "a\nb"]
)
def test_a_resources_value_changes_nothing(note):
    assert_only_the_true_runs("x", note)


def test_torque_is_read_by_its_slots_and_its_bare_records(pbs, folder):
    def job(start, hosts, request, account="a b"):
        return (
            f"user=ann group=geo account={account} jobname=two words queue=batch ctime={NOON}"
            f" qtime={NOON} etime={NOON} start={start} owner=ann@login exec_host={hosts} {request}"
        )

    request = "Resource_List.ncpus=1 Resource_List.nodes=2:ppn=4:gpus=1"
    last = job(NOON + DAY + 50, "n1/0-3+n2/0-3", request)
    tasks = job(NOON, "n1/0+n1/1", "Resource_Request_2.0=-L tasks=2:lprocs=1:memory=4GB", "c")
    records = [(NOON, "Q", f"{n}.t", "queue=batch") for n in (1, 2, 3)] + [
        (NOON + 5, "S", "1.t", job(NOON + 5, "n3/0-3+n4/0-3", request)),
        (NOON + 9, "S", "1.t", job(NOON + 9, "n1/0-3+n2/0-3", request)),
        (NOON + DAY + 9, "R", "1.t", ""),
        (NOON + DAY + 50, "S", "1.t", last),
        (NOON + DAY + 60, "D", "1.t", "requestor=root@t"),
        (NOON + DAY + 71, "E", "1.t", f"{last} end={NOON + DAY + 71} Exit_status=271"),
        (NOON + 20, "D", "2.t", "requestor=ann@login"),
        (NOON, "S", "3.t", tasks),
        (NOON + 99, "E", "3.t", f"{tasks} end={NOON + 99} Exit_status=-11 resources_used.cput=150"),
    ]
    write(folder, records, -5 * HOUR)
    timed_out, requeued, deleted = jobs = ended(pbs)
    assert [(j.id, j.account, j.state, j.cpus, j.elapsed, j.wait) for j in jobs] == [
        ("3.t", "c", "timeout", 2, 99, 0),
        ("1.t", "a b", "requeued", 8, DAY, 9),
        ("1.t", "a b", "cancelled", 8, 21, 41),
    ]
    assert (timed_out.memory, timed_out.cpu_used) == (8 << 30, 150)
    assert (requeued.hosts, requeued.gpus) == (("n1", "n2"), (("", 2),))
    assert (deleted.name, deleted.ending.cancelled_by) == ("two words", "root")


def test_older_pbs_professional_names_only_the_queue_of_a_waiting_job(pbs, folder):
    job = (
        'user=ann group=geo account="a b" project=p1 accounting_id="0x4a7" jobname=model'
        f" queue=workq ctime={NOON} qtime={NOON} etime={NOON} start={NOON + 30}"
        " exec_host=n1/0*4+n2/0*4 exec_vnode=(n1:ncpus=4:mem=1048576kb)+(n2:ncpus=4:mem=1048576kb)"
        " Resource_List.mem=2gb Resource_List.ncpus=8 Resource_List.nodect=2"
        " Resource_List.place=scatter Resource_List.select=2:ncpus=4:mem=1gb"
    )
    used = "resources_used.cput=00:10:00 resources_used.walltime=00:01:40 eligible_time=00:00:30"
    records = [
        (NOON, "L", "license", "floating license hour:0 day:0 month:0 max:0"),
        *((NOON, "Q", f"{n}.pro", "queue=workq") for n in (1, 2)),
        (NOON + 9, "D", "2.pro", "requestor=ben@login"),
        (
            NOON + 30,
            "S",
            "1.pro",
            f"{job} resource_assigned.mem=2097152kb resource_assigned.ncpus=8",
        ),
        (
            NOON + 130,
            "E",
            "1.pro",
            f"{job} session=5 alt_id=x end={NOON + 130} Exit_status=0 {used}",
        ),
    ]
    write(folder, records, 9 * HOUR)
    (run,) = ended(pbs)
    assert (run.user, run.account, run.state, run.hosts) == ("ann", "p1", "completed", ("n1", "n2"))
    assert (run.cpus, run.memory, run.wait, run.elapsed, run.cpu_used) == (8, 2 << 30, 30, 100, 600)


def test_a_job_that_qstat_has_forgotten_is_found_by_its_id(pbs, folder):
    numbers = [9_999_990, 9_999_995, 1, 6, 11, 16]  # they begin anew
    for day, number in enumerate(numbers):
        at = NOON + day * DAY
        write(folder, life(f"{number}.srv", at, at + 1, at + 2))
        write(folder, life(f"{number + 1}.srv", at, at + DAY, at + 2 * DAY + 9, held=8))
    write(folder, [r for n in (1, 12) for r in life(f"13[{n}].srv", at - DAY, at, at + 5)[1:]])
    for typed in ("9999991", "2.srv", "17"):
        (job,) = pbs.runs_of(typed)
        assert (job.id, job.cpus) == (f"{typed.removesuffix('.srv')}.srv", 8)
    assert [job.id for job in pbs.runs_of("13")] == ["13[1].srv", "13[12].srv"]
    assert [job.id for job in pbs.runs_of("13[1]")] == ["13[1].srv"]
    with pytest.raises(UnknownJob):
        pbs.runs_of("9")


def test_a_wrong_folder_is_named(pbs, folder):
    with pytest.raises(CannotStart, match="has no file that is named after a day"):
        pbs.history(0, 1)
    folder.rmdir()
    with pytest.raises(CannotStart, match=r"there is no folder .*accounting; correct"):
        pbs.history(0, 1)
