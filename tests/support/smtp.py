"""A real SMTP server on loopback that keeps what it receives."""

import ssl
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import NamedTuple

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.program import free_port

USERNAME, PASSWORD = "exporter", "correct horse"


class Letter(NamedTuple):
    sender: str
    recipients: list
    message: EmailMessage

    @property
    def body(self):
        return self.message.get_content().replace("\r\n", "\n")


class MailServer:
    """Given a folder for the client's files, it demands STARTTLS and a login."""

    def __init__(self, secure_in=None, authority=None, certificate=None):
        self.letters = []
        self.refused = set()  # recipients
        self.logins = 0
        port = free_port()
        self.config = {
            "smtp": f"127.0.0.1:{port}",
            "from": "HPC team <hpc@example.org>",
            "to": "{user}@example.org",
        }
        options = (
            self._secure(secure_in, authority or trustme.CA(), certificate) if secure_in else {}
        )
        self._controller = Controller(
            self, "127.0.0.1", port, server_hostname="localhost", ready_timeout=30, **options
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    @property
    def recipients(self):
        return [recipient for letter in self.letters for recipient in letter.recipients]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "450 mailbox busy"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = message_from_bytes(envelope.content, policy=policy.default)
        self.letters.append(Letter(envelope.mail_from, envelope.rcpt_tos, message))
        return "250 OK"

    def _secure(self, folder, authority, certificate):
        authority.cert_pem.write_to_path(folder / "ca.pem")
        (folder / "password").write_text(PASSWORD + "\n")
        self.config |= {
            "starttls": True,
            "ca_file": str(folder / "ca.pem"),
            "username": USERNAME,
            "password_file": str(folder / "password"),
        }
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        (certificate or authority.issue_cert("127.0.0.1")).configure_cert(context)
        return {
            "tls_context": context,
            "require_starttls": True,
            "auth_required": True,
            "auth_exclude_mechanism": ["LOGIN"],
            "authenticator": self._authenticate,
        }

    def _authenticate(self, server, session, envelope, mechanism, given):
        self.logins += 1
        is_right = (given.login.decode(), given.password.decode()) == (USERNAME, PASSWORD)
        return AuthResult(success=is_right, handled=False)
