"""What `--server` does when the answer is not the daemon's usual one."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from hpc_collectors.errors import CollectionError
from hpc_exporter.cli import main, server, session
from hpc_exporter.config.load import NoScheduler
from hpc_exporter.render.printout import CONTENT_TYPE

WHOLE = '{"text": "all\\n"}\n{"ending": {"notes": ["a: note"], "exit_code": 1%s}}\n'
ASKED_HERE = "hpc-exporter: no scheduler here"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        status, kind, body = self.server.reply
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def daemon():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as daemon:
        daemon.asked, daemon.reply = [], (200, CONTENT_TYPE, WHOLE % "")
        daemon.address = f"127.0.0.1:{daemon.server_port}"
        threading.Thread(target=daemon.serve_forever, args=[0.01], daemon=True).start()
        yield daemon
        daemon.shutdown()


@pytest.fixture
def run(daemon, monkeypatch, capsys):
    def no_scheduler():
        raise NoScheduler("no scheduler here")

    def run(*argv):
        code = main.main(argv)
        out, err = capsys.readouterr()
        return code, out, err.splitlines()

    monkeypatch.setenv("HPC_EXPORTER_SERVER", f"http://{daemon.address}")
    monkeypatch.setattr(session.load, "detect_clusters", no_scheduler)
    monkeypatch.setattr(session.load, "default_file", lambda: None)
    monkeypatch.setattr(server.munge, "headers_for", lambda target: {"Authorization": target})
    monkeypatch.setattr(main.signal, "signal", lambda *_: None)
    monkeypatch.setattr(main.streams, "start_logging", lambda level: None)
    return run


def test_the_credential_is_for_the_request_without_the_prefix(run, daemon):
    done = run("--server", f"http://{daemon.address}/hpc/", "users", "--user", "a b,c", "--json")
    assert done == (1, "all\n", ["hpc-exporter: a: note"])
    path, proof = daemon.asked[-1]
    assert path == f"/hpc{proof}" and proof.startswith("/api/v1/users/printed?user=a+b,c&")


def test_a_password_in_the_url_is_sent_and_never_shown(run, daemon):
    daemon.reply = (401, "text/plain", "No.")
    _, _, err = run("users", "--server", f"http://ann:p%40ss@{daemon.address}")
    assert daemon.asked[-1][1] == "Basic YW5uOnBAc3M="
    assert f"at http://{daemon.address} answered 401" in err[0]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((403, "application/json", '{"error": "who?"}'), "answered 403: who?"),
        ((503, "application/json", '{"error": "too long"}'), "answered 503: too long"),
        ((502, "text/html", "<h1>"), "answered 502: Bad Gateway"),
        ((302, "text/html", ""), "answered 302: Found"),
        ((200, "text/html", "<form>"), "is no hpc-exporter"),
        ((200, CONTENT_TYPE, '{"text": "half"}\n'), "broke off its answer"),
        ((200, CONTENT_TYPE, '{"text": "half"}\n{"te'), "gave no whole answer"),
        ((200, CONTENT_TYPE, '{"text": 1}\n'), "gave no whole answer"),
    ],
)
def test_without_a_whole_answer_the_scheduler_is_asked(run, daemon, reply, said):
    daemon.reply = reply
    code, out, (first, second) = run("users", "--json")
    assert (code, out, second) == (1, "", ASKED_HERE) and len(daemon.asked) == 2
    assert said in first and first.endswith("; asking the scheduler")


def test_a_crowd_is_not_sent_on_to_the_scheduler(run, daemon):
    daemon.reply = (429, "application/json", json.dumps({"error": "20 wait"}))
    code, out, (line,) = run("users", "--json")
    assert (code, out) == (1, "") and "429: 20 wait" in line


def test_a_refusal_says_why_there_was_no_credential(run, daemon, monkeypatch):
    def no_munge(target):
        raise CollectionError("munged is down")

    monkeypatch.setattr(server.munge, "headers_for", no_munge)
    assert run("users", "--json")[1] == "all\n"
    daemon.reply = (403, "application/json", '{"error": "who?"}')
    assert "who? (there is no MUNGE credential: munged is down)" in run("users", "--json")[2][0]


def test_a_part_is_better_than_nothing_where_no_scheduler_answers(run, daemon):
    daemon.reply = (200, CONTENT_TYPE, WHOLE % ', "lack": "lacks May"')
    _, out, err = run("usage", "--json")
    assert out == "all\n" and "lacks May" in err[0] and "the daemon's answer" in err[1]


def test_a_daemon_that_hangs_is_not_waited_for(run, daemon, monkeypatch):
    monkeypatch.setattr(server, "_TO_REACH_SECONDS", 0.05)
    daemon.shutdown()  # the kernel still takes connections
    first, second = run("users", "--json")[2]
    assert "cannot be reached: timed out" in first and second == ASKED_HERE


def test_https_needs_a_certificate_that_is_trusted(run, daemon, monkeypatch, tmp_path):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    daemon.socket = context.wrap_socket(daemon.socket, server_side=True)
    argv = ("users", "--json", "--server", f"https://{daemon.address}")
    assert "cannot be reached: unable to get local issuer" in run(*argv)[2][0]
    ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    assert run(*argv)[1] == "all\n"


@pytest.mark.parametrize(
    "argv", [("watch", "1"), ("cost", "-o", "x"), ("waste", "--send"), ("users", "--server", "")]
)
def test_what_stays_local(run, daemon, argv):
    assert run(*argv)[2] == [ASKED_HERE] and not daemon.asked


@pytest.mark.parametrize("url", ["head1:10342", "http://", "http://a:b", "http://a/?b", "ftp://a"])
def test_a_wrong_url_is_a_wrong_call(run, url):
    code, _, (line,) = run("users", "--server", url)
    assert code == 2 and "expected a URL such as" in line
