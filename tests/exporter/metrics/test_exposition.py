import gzip
import itertools
import os
import time
import weakref
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors.records import Job, Listing, Share
from hpc_exporter import limits
from hpc_exporter.collection.board import Board
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.collection.counters import Counters
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger import finished
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Exposition
from tests.support.replay import FIXTURES
from tests.support.scrape import Scrape
from tests.support.slurm import CAPTURED_AT, replay_lab

GOLDEN = FIXTURES / "golden.prom"


def job(user, state="running", **fields):
    usual = {"cpus": 4, "elapsed": 1000, "time_limit": 3000}
    return Job(user, user, user, "bio", "cpu", state, **usual | fields)


def board_of(*jobs, **config):
    board = Board(Config(**config), ClusterConfig("c", "slurm"))
    board.put("queue", Listing(list(jobs), queues={"empty"}))
    return board


def scrape(*boards, exposition=None):
    return Scrape.of(*(board.snapshot() for board in boards), exposition=exposition)


def test_the_golden_scrape(replay, tmp_path, monkeypatch):
    """UPDATE_GOLDEN=1 rewrites it. Names and labels are a promise: add, but never change."""
    replay_lab(replay)
    monkeypatch.setattr(time, "time", lambda: CAPTURED_AT)
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    monkeypatch.setattr(time, "localtime", time.gmtime)
    settings = ClusterConfig("c", "slurm")
    cluster = Cluster(Config(), settings, lambda *_: replay.tools(), Ledger(tmp_path))
    cluster.collect_once(
        ("history", "runs", "ledger", "info", "queue", "nodes", "fairshare", "controller")
    )
    lines = scrape(cluster.board).text.splitlines(keepends=True)
    text = "".join(line for line in lines if not line.startswith(("# HELP", "hpc_exporter_build")))
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text()


def test_counting_rules():
    shown = scrape(
        board_of(
            job("ada", "pending", count=10, elapsed=0, gpus=(("", 2),), eligible=1, karma=-1),
            job("ada", elapsed=4000, karma=-0.5),  # past its limit
            job("bo", cpus=None, time_limit=None),
        )
    )
    assert shown.by("hpc_jobs_cpus", "user", "state") == {
        ("ada", "pending"): 40,
        ("ada", "running"): 4,
    }
    assert shown.by("hpc_jobs_gpus", "gpu_type") == {"": 20}
    assert shown.by("hpc_user_reserved_seconds", "user") == {"ada": 30_000}
    assert shown.by("hpc_user_karma", "user") == {"ada": -0.5}
    assert shown.by("hpc_queue_jobs", "queue") == {"cpu": 12, "empty": 0}
    assert shown.total("hpc_jobs_memory_bytes") is None


def test_a_run_in_both_listings_counts_once_as_ended():
    board = board_of(job("ada", "pending", submitted=5), job("bo"))
    now = int(time.time())
    ended = [job("ada", "failed", submitted=5, started=6, ended=now + 1)]
    board.put("history", Listing([*ended, job("old", "completed", ended=now - 3601)]))
    assert scrape(board).by("hpc_leaderboard_jobs", "user", "state") == {
        ("ada", "failed"): 1,
        ("bo", "running"): 1,
    }


def test_drop_labels_sums_recomputes_ratios_and_leaves_out_the_rest():
    jobs = (job("ada", cpus=1, cpu_used=1000, karma=1), job("bo", cpus=9, cpu_used=0, karma=2))
    board = board_of(*jobs, drop_labels=frozenset(["user"]))
    board.put("fairshare", Listing([Share("ada", "bio", 0.5)]))
    shown = scrape(board)
    assert shown.by("hpc_jobs_cpus", "account") == {"bio": 10}
    assert shown.total("hpc_user_cpu_efficiency_ratio") == 0.1
    assert "ada" not in shown.text
    for name in ("hpc_user_karma", "hpc_user_fairshare_ratio", "hpc_job_cpu_efficiency_ratio"):
        assert shown.total(name) is None


def test_a_new_counter_shows_0_first_but_the_backfill_does_not(monkeypatch):
    exposition, board, clock = Exposition(), board_of(), [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def shown(caught_up, **users):
        series = {(user, "bio", "cpu", "completed"): n for user, n in users.items()}
        if users:
            board.put("ledger", Counters({finished.JOBS: series}, caught_up))
        return scrape(board, exposition=exposition).by("hpc_finished_jobs_total", "user")

    assert shown(False, stored=5) == {"stored": 5}
    assert shown(True, stored=6, backfilled=2) == {"stored": 6, "backfilled": 2}
    assert shown(True, stored=7, backfilled=2, new=1) == {"stored": 7, "backfilled": 2, "new": 0}
    clock[0] = 119
    assert shown(True)["new"] == 0
    clock[0] = 121
    assert shown(True)["new"] == 1


def test_clusters_share_one_header_and_one_gzip_member():
    exposition, first = Exposition(), board_of(job("ada"))
    second = Board(Config(), ClusterConfig("d", "pbs"))
    second.put("queue", Listing([job("bo")]))
    assert scrape(first, second, exposition=exposition).text.count("# TYPE hpc_jobs gauge") == 1
    plain, gzipped = exposition.body.plain, exposition.body.gzipped
    assert gzip.decompress(gzipped) == zlib.decompressobj(31).decompress(gzipped) == plain
    assert scrape(second, exposition=exposition).by("hpc_jobs", "cluster") == {"d": 1}


def test_a_family_past_the_limit_is_left_out_loudly(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SERIES_PER_FAMILY", 20)
    exposition, board = Exposition(), board_of(*(job(f"u{n}") for n in range(21)))
    shown = scrape(board, exposition=exposition)
    assert (shown.total("hpc_jobs"), shown.total("hpc_queue_jobs")) == (None, 21)
    assert shown.total("hpc_collector_up", collector="metrics") == 0
    (completed,) = exposition.update([board.snapshot()])
    assert "set drop_labels" in completed.health["metrics"].last_error
    assert "metrics" not in board.snapshot().health  # rendering writes nothing back
    board.put("queue", Listing([job("ada")]))
    assert scrape(board, exposition=exposition).total("hpc_collector_up") == 1


@pytest.mark.parametrize("prefix", ["", "x" * 255])
@given(names=st.lists(st.text(max_size=4) | st.sampled_from(['"', "\\", "\n", "}"]), min_size=1))
def test_any_names_keep_the_total_and_make_no_duplicate_series(prefix, names):
    shown = scrape(board_of(*(job(prefix + name, karma=1) for name in names)))
    assert shown.total("hpc_jobs") == len(names)
    assert max(len(value) for sample in shown.samples for value in sample.labels.values()) <= 256


def test_names_are_spelt_out_and_stay_apart():
    pieces = ["", *"\\\t\x1b\u202e\U000e0001t", "x09", "x1b", "x5c", "u202e", "U000e0001"]
    names = set(map("".join, itertools.product(pieces, repeat=3)))
    users = scrape(board_of(*map(job, names))).by("hpc_jobs", "user")
    assert len(users) == len(names) and all(map(str.isprintable, users))


@pytest.mark.parametrize("name", [r"SITE\tom", r"SITE\u0012345", r"SITE\xfeng", "Zoë 李"])
def test_a_printable_name_is_its_own_label(name):
    assert scrape(board_of(job(name))).by("hpc_jobs", "user") == {name: 1}


def test_a_listing_that_is_replaced_is_freed_and_its_series_go():
    exposition, board = Exposition(), board_of(job("ada"))
    assert scrape(board, exposition=exposition).total("hpc_jobs") == 1
    listing = weakref.ref(board.snapshot().queue)
    board.put("queue", None)
    assert listing() is None
    assert scrape(board, exposition=exposition).total("hpc_jobs") is None
