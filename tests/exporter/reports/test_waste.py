import json

import pytest

from tests.support import nqstat
from tests.support.replay import SHARED_SAMPLES, needs_shared_samples
from tests.support.smtp import MailServer

IDLE = "71 R ann x11 sea\x1b[2J 10 10:00:00 48:00:00 9GB 8GB 32GB 16"
BUSY = "72 R ben x11 air 99 10:00:00 48:00:00 9GB 8GB 32GB 16"
YOUNG = "73 R cat x11 new 0 00:01:00 48:00:00 9GB 8GB 32GB 16"


@pytest.fixture
def waste(replay, tmp_path, capsys):
    replay.add("nqstat", nqstat.table(IDLE, BUSY, YOUNG))

    def run(*argv, queues=None, **config):
        config["clusters"] = [nqstat.cluster(replay, queues=queues or {})]
        return nqstat.run(tmp_path, capsys, config, "waste", *argv)

    return run


@pytest.fixture
def server():
    with MailServer() as started:
        yield started


def test_report(waste):
    code, out, _ = waste()
    assert code == 0 and out.startswith("alpha: 1 wasteful of 2 jobs checked (3 running)")
    assert r"Job 71 (sea\x1b[2J) in queue normal on alpha: low_cpu" in out
    assert "1.6 of its 16 CPUs busy (10%)" in out and "will waste 691" in out
    assert "Ask for 2 CPUs" in out and "Memory is not checked in normal" in out


def test_the_default_shows_what_would_go(waste, server, tmp_path):
    _, out, _ = waste(mail=server.config)
    assert "To: ann@example.org" in out and "would send 1 message." in out
    assert not server.letters and not (tmp_path / "xdg").exists()
    assert waste("--send", mail=server.config)[0] == 0
    assert server.letters[0].body in out
    _, out, _ = waste(mail=server.config)
    assert "Job 71" in out and "would send 0 messages; 1 finding reported before" in out


def test_the_demo_previews_the_sites_mail(waste, server):
    code, out, _ = waste("--demo", "--cluster", "demo-pbs", mail=server.config)
    assert code == 0 and "From: HPC team <hpc@example.org>" in out and not server.letters


def test_a_failed_delivery_exits_1_and_keeps_json_clean(waste, server):
    server.refused = {"ann@example.org"}
    code, out, err = waste("--send", "--json", mail=server.config)
    assert code == 1 and "could not mail ann" in err
    assert [finding["job_id"] for finding in json.loads(out)[0]["findings"]] == ["71"]


def test_send_refuses(waste, server, tmp_path):
    (tmp_path / "file").touch()
    for argv, config, expected, problem in (
        ((), {}, 2, "needs a `mail` section"),
        (("--demo",), {"mail": server.config}, 2, "never sends"),
        (("--state-dir", f"{tmp_path}/file"), {"mail": server.config}, 1, "cannot record"),
    ):
        code, _, err = waste("--send", *argv, **config)
        assert code == expected and problem in err
    assert not server.letters


def test_a_cluster_that_is_down_is_not_clean(waste, replay):
    replay.add("nqstat", stderr="no connection", code=1)
    code, out, err = waste()
    assert code == 1 and out.startswith("alpha: unknown") and "no connection" in err
    assert json.loads(waste("--json")[1])[0]["findings"] is None


def test_a_scheduler_without_usage_is_not_clean(waste):
    code, out, _ = waste("--demo", "--cluster", "demo-oar")
    assert code == 0 and out.startswith("demo-oar: unknown") and "reports none" in out


@needs_shared_samples
def test_raijin_sample_gives_the_warnings_of_its_index(waste, replay):
    replay.add("nqstat", SHARED_SAMPLES / "pbs/public/constructed/nqstat-raijin.txt")
    shares = {"normal": "2GB", "express": "2GB", "normalbw": "4.5GB"}
    queues = {name: {"memory_per_cpu": share, "rate": 1} for name, share in shares.items()}
    findings = json.loads(waste("--json", queues=queues)[1])[0]["findings"]
    assert [(finding["job_id"], finding["rule"]) for finding in findings] == [
        ("1000001", "low_cpu"),
        ("1000002", "excess_memory"),
        ("1000005", "low_cpu"),
        ("1000005", "excess_memory"),
    ]
    assert list(findings[0]["service_units"].values()) == pytest.approx([640, 3072, 563.2, 2703.36])
