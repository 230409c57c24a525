"""A site's own plain CA is trusted on every Python, and its certificates are still checked."""

import ssl
import threading
from datetime import datetime
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import Web
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.values import Address
from hpc_exporter.outputs.mail_transport import transport
from tests.support.plain_ca import plain_authority
from tests.support.smtp import MailServer


def by_mail(authority, certificate, folder):
    message = EmailMessage()
    message["From"], message["To"] = "hpc@example.org", "ada@example.org"
    with MailServer(folder, authority, certificate) as server:
        keys = ("starttls", "ca_file", "username", "password_file")
        secure = {key: server.config[key] for key in keys}
        transport(Mail(sender="hpc", smtp=Address(server.config["smtp"]), **secure))(message)
    return server.recipients == ["ada@example.org"]


def by_https(authority, certificate, folder):
    """As Prometheus and CycleCloud are asked."""
    authority.cert_pem.write_to_path(folder / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        reply = Web(30, str(folder / "ca.pem")).get(f"https://127.0.0.1:{server.server_port}/")
    return reply.status == 501  # the handler knows no GET


@pytest.mark.parametrize("reaches", [by_mail, by_https])
def test_a_plain_ca_is_trusted_for_valid_certificates_alone(reaches, tmp_path):
    ours = plain_authority()
    assert reaches(ours, ours.issue_cert("127.0.0.1"), tmp_path)
    refused = {
        "mismatch|doesn't match": ours.issue_cert("other.example.org"),
        "expired": ours.issue_cert("127.0.0.1", not_after=datetime(2020, 1, 1)),
        "local issuer": trustme.CA().issue_cert("127.0.0.1"),
    }
    for problem, certificate in refused.items():
        with pytest.raises(CollectionError, match=problem):
            reaches(ours, certificate, tmp_path)
