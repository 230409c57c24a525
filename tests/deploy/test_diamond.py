"""The collector's own logic. tests/system/test_graphite.py runs it in real Diamond."""

import base64
import importlib.util
import logging
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from hpc_exporter.outputs.graphite import values_by_path
from tests.support.plain_ca import plain_authority
from tests.support.program import Program
from tests.support.scrape import Scrape

FILE = Path(__file__).parents[2] / "deploy" / "diamond" / "hpc_exporter_collector.py"
METRICS = r"""# HELP hpc_leaderboard_jobs Active jobs
hpc_cluster_info{cluster="alpha",scheduler="slurm"} 1.0
hpc_cluster_info{cluster="beta",scheduler="pbs"} 1.0
hpc_leaderboard_jobs{cluster="alpha",state="running",user="a.b"} 2.0
hpc_leaderboard_jobs{cluster="alpha",state="running",user="a_b"} 3.0
hpc_leaderboard_jobs{cluster="alpha",state="pending",user="a.b"} 1e+06
hpc_leaderboard_jobs{cluster="alpha",state="failed",user="é\"} 9\n,state=\"x\\"} 1.0
hpc_leaderboard_jobs{cluster="beta",state="running",user="a_b"} 10.0
hpc_user_karma{cluster="alpha",user="a.b"} 0.5
hpc_user_karma{cluster="alpha",user="a_b"} 0.25
hpc_user_karma{cluster="alpha",user="c"} -0.000037
hpc_user_karma{cluster="beta",user="c"} 0.125
"""


class Collector:
    """Stands in for Diamond's base class, rounding as that does."""

    name = "HpcExporterCollector"
    log = logging.getLogger("diamond")

    def __init__(self, **options):
        self.config = self.get_default_config() | options
        self.published = {}

    def get_default_config(self):
        return {}

    def publish(self, name, value, precision=0):
        self.published[f"{self.config['path']}.{name}"] = round(value, precision)


class Daemon(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.text.encode()
        self.send_response(200 if self.headers["Authorization"] == self.server.login else 401)
        self.send_header("Content-Length", len(body) + self.server.bytes_lost)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def daemon():
    with HTTPServer(("127.0.0.1", 0), Daemon) as server:
        server.text, server.login, server.bytes_lost = METRICS, None, 0
        yield server


@pytest.fixture
def collect(daemon, monkeypatch):
    diamond = SimpleNamespace(collector=SimpleNamespace(Collector=Collector))
    monkeypatch.setitem(sys.modules, "diamond", diamond)
    monkeypatch.setitem(sys.modules, "diamond.collector", diamond.collector)
    spec = importlib.util.spec_from_file_location(FILE.stem, FILE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    def run(scheme="http", **options):
        url = f"{scheme}://127.0.0.1:{daemon.server_port}/metrics"
        collector = module.HpcExporterCollector(**{"url": url, **options})
        threading.Thread(target=daemon.serve_forever, args=[0.01]).start()
        try:
            collector.collect()
        finally:
            daemon.shutdown()
        return collector.published

    return run


def test_publishes_the_leaderboard_under_the_old_names(collect):
    assert collect(cluster="alpha") == {
        "leaderboard.running.a_b": 5,
        "leaderboard.pending.a_b": 1_000_000,
        "leaderboard.total.a_b": 1_000_005,
        "leaderboard.failed.____9__state__x_": 1,
        "leaderboard.total.____9__state__x_": 1,
    }


def test_adds_up_all_clusters_unless_one_is_named(collect):
    assert collect()["leaderboard.running.a_b"] == 15
    assert collect(cluster="beta", path="top") == {"top.running.a_b": 10, "top.total.a_b": 10}


def test_cuts_names_at_254_characters_and_adds_them_up(collect, daemon):
    daemon.text = METRICS.replace("a.b", "x" * 254 + "1").replace("a_b", "x" * 254 + "2")
    assert collect(cluster="alpha")["leaderboard.running." + "x" * 254] == 5


@pytest.mark.parametrize("families", ["hpc_user_karma hpc_typo", ["hpc_user_karma", "hpc_typo"]])
def test_other_families_keep_decimals_and_never_add_up_karma(collect, caplog, families):
    published = collect(cluster="alpha", families=families)
    others = {path: value for path, value in published.items() if path.startswith("hpc.")}
    assert others == {"hpc.alpha.user_karma.user.c": -0.000037}
    assert caplog.messages == ["HpcExporterCollector: the daemon has no series of hpc_typo"]


@pytest.mark.slow
def test_gives_every_family_the_paths_of_the_direct_push(collect, daemon, tmp_path):
    daemon.text = Program(tmp_path).once("--demo", "--demo.jobs", "30").text
    samples = [sample for sample in Scrape(daemon.text).samples if "job_id" not in sample.labels]
    published = collect(families=sorted({sample.name for sample in samples}))
    others = {path: value for path, value in published.items() if path.startswith("hpc.")}
    assert len(others) > 500
    assert others == pytest.approx(values_by_path("hpc", samples), abs=1e-9)


@pytest.mark.parametrize(
    ("options", "fault", "said"),
    [
        ({"cluster": "gamma"}, {}, "no cluster 'gamma' among alpha, beta"),
        ({"url": "localhost:10342"}, {}, "url must begin with http://"),
        ({"username": "diamond"}, {}, "username needs password_file"),
        ({}, {"login": "Basic other"}, "401 Unauthorized"),
        ({}, {"bytes_lost": 1}, "IncompleteRead"),
        ({}, {"text": "<html>"}, "is this hpc-exporter's /metrics?"),
        ({}, {"text": METRICS.replace("user=", "x=")}, "drop_labels has user"),
    ],
)
def test_a_fault_is_logged_and_nothing_is_published(collect, daemon, caplog, options, fault, said):
    vars(daemon).update(fault)
    assert collect(**options) == {}
    assert said in caplog.text


def test_reads_through_tls_with_a_client_certificate_and_a_password(
    collect, daemon, tmp_path, caplog
):
    authority = plain_authority()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    daemon.socket = context.wrap_socket(daemon.socket, server_side=True)
    daemon.login = "Basic " + base64.b64encode("diamond:sé:cret".encode()).decode()
    files = {name: str(tmp_path / name) for name in ("ca_file", "cert_file", "password_file")}
    authority.cert_pem.write_to_path(files["ca_file"])
    authority.issue_cert("diamond").private_key_and_cert_chain_pem.write_to_path(files["cert_file"])
    Path(files["password_file"]).write_bytes("sé:cret\n".encode())

    assert collect("https", username="diamond", **files)["leaderboard.running.a_b"] == 15
    assert collect("https", username="diamond", **files | {"ca_file": ""}) == {}
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text

    Path(files["password_file"]).write_text("sé:cret\r\n", "utf-8-sig")
    assert collect("https", username="diamond", **files)["leaderboard.running.a_b"] == 15
    Path(files["password_file"]).write_text("sé:cret\r\n", "utf-16")
    assert collect("https", username="diamond", **files) == {}
    assert "password_file is not UTF-8 text" in caplog.text
