"""Real Prometheus scrapes the installed daemon with TLS, a client certificate and a password."""

import re
import socket
import ssl
import time
from contextlib import ExitStack
from pathlib import Path

import bcrypt
import pytest
import trustme
import yaml

from hpc_exporter import limits
from tests.support.program import eventually

PASSWORD = "correct hörse"


class Secured:
    """The demo behind a web config. `ca` signs both sides."""

    def __init__(self, program):
        self.ca = trustme.CA()
        self.folder = program.folder / "web"
        self.folder.mkdir()
        self.ca.cert_pem.write_to_path(self.folder / "ca.crt")
        self.issue("server", self.ca, "127.0.0.1")
        self.issue("client", self.ca, "prometheus.example.org")
        tls = {"cert_file": "server.crt", "key_file": "server.key", "client_ca_file": "ca.crt"}
        tls["client_auth_type"] = "RequireAndVerifyClientCert"
        tls["client_allowed_sans"] = ["prometheus.example.org"]
        users = {"prometheus": bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(10)).decode()}
        file = self.folder / "web.yml"
        file.write_text(yaml.safe_dump({"tls_server_config": tls, "basic_auth_users": users}))
        self.daemon = program.serve("--demo", "--web.config.file", file, ready=False)

    def issue(self, name, ca, identity):
        leaf = ca.issue_cert(identity)
        leaf.cert_chain_pems[0].write_to_path(self.folder / f"{name}.crt")
        leaf.private_key_pem.write_to_path(self.folder / f"{name}.key")

    def job(self, name, password=PASSWORD, certificate="client", ca="ca", scheme="https"):
        tls = {"ca_file": f"{self.folder}/{ca}.crt"}
        if certificate:
            tls["cert_file"] = f"{self.folder}/{certificate}.crt"
            tls["key_file"] = f"{self.folder}/{certificate}.key"
        return {
            "job_name": name,
            "scheme": scheme,
            "tls_config": tls,
            "basic_auth": {"username": "prometheus", "password": password},
            "static_configs": [{"targets": [self.daemon.address]}],
        }

    def threads(self):
        return len(list(Path(f"/proc/{self.daemon.process.pid}/task").iterdir()))


@pytest.fixture
def secured(program_as):
    return Secured(program_as("nobody"))


def test_only_the_right_certificate_with_the_right_password_scrapes(secured, prometheus):
    secured.issue("foreign", trustme.CA(), "prometheus.example.org")
    secured.issue("laptop", secured.ca, "laptop.example.org")
    refused = [
        secured.job("wrong password", password="guess"),
        secured.job("no certificate", certificate=None),
        secured.job("foreign certificate", certificate="foreign"),
        secured.job("unlisted name", certificate="laptop"),
        secured.job("no TLS", scheme="http"),
    ]
    server = prometheus(scrape_configs=[secured.job("right"), *refused])
    expected = {"right": 1} | {job["job_name"]: 0 for job in refused}
    eventually(lambda: server.by("up", "job") == expected)
    eventually(lambda: server.by("count by (job) (hpc_cluster_info)", "job") == {"right": 4})
    errors = {t["labels"]["job"]: t["lastError"] for t in server.api("targets")["activeTargets"]}
    assert "401 Unauthorized" in errors["wrong password"]
    assert not re.search("Traceback|ERROR|WARNING", secured.daemon.log)


def test_a_renewed_certificate_needs_no_restart(secured, prometheus):
    new_ca = trustme.CA()
    new_ca.cert_pem.write_to_path(secured.folder / "new-ca.crt")
    server = prometheus(scrape_configs=[secured.job("old"), secured.job("new", ca="new-ca")])
    eventually(lambda: server.by("up", "job") == {"old": 1, "new": 0})

    (secured.folder / "server.crt").write_text("-----BEGIN CERT")
    eventually(lambda: "kept the old web config" in secured.daemon.log)
    client = ssl.create_default_context(cafile=secured.folder / "ca.crt")
    client.load_cert_chain(secured.folder / "client.crt", secured.folder / "client.key")
    with client.wrap_socket(connect(secured), server_hostname="127.0.0.1") as sock:
        sock.sendall(b"GET /-/healthy HTTP/1.1\r\n\r\n")
        assert sock.recv(12) == b"HTTP/1.1 401"

    secured.issue("server", new_ca, "127.0.0.1")
    eventually(lambda: server.by("up", "job") == {"old": 0, "new": 1})


def test_silent_clients_neither_stop_scrapes_nor_pile_up(secured, prometheus):
    server = prometheus(scrape_configs=[secured.job("right") | {"scrape_interval": "2s"}])
    eventually(lambda: server.value("count(hpc_cluster_info)") == 4)
    before = secured.threads()
    slack = 20  # the timers' pool starts its threads as it needs them
    with ExitStack() as stack:
        silent = [stack.enter_context(connect(secured)) for _ in range(4 * limits.MAX_CONNECTIONS)]
        assert silent[2 * limits.MAX_CONNECTIONS].recv(1) == b""
        assert before + slack < secured.threads() <= before + limits.MAX_CONNECTIONS + slack
        # Prometheus's own connection was the oldest, so it has to get in again.
        crowded = time.time()
        eventually(lambda: server.value(f"up and timestamp(up) > {crowded}") == 1, seconds=30)
        assert server.value("timestamp(up)") < crowded + limits.REQUEST_SECONDS
        assert silent[-1].recv(1) == b""  # at the deadline
        eventually(lambda: secured.threads() <= before + slack, seconds=5)
    assert not re.search("Traceback|ERROR|WARNING", secured.daemon.log)


def connect(secured):
    port = int(secured.daemon.address.rpartition(":")[2])
    return socket.create_connection(("127.0.0.1", port), timeout=3 * limits.REQUEST_SECONDS)
