"""Hands one message to an SMTP server or to a sendmail-style command."""

import smtplib
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from email.message import EmailMessage
from functools import partial

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.process import ProcessTools
from hpc_collectors.tools import Command
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.secret_file import read_secret

TIMEOUT_SECONDS = 30

Transport = Callable[[EmailMessage], None]


class MailError(CollectionError):
    """A message did not go."""


class ServerUnusable(MailError):
    """The failure came before the server saw the message, so the next one will fare no better."""


def transport(config: Mail) -> Transport:
    """Raises MailError if a file that the config names is of no use."""
    if config.command:
        tools = ProcessTools(TIMEOUT_SECONDS, commands={"sendmail": config.command})
        if not tools.has("sendmail"):
            raise MailError(
                f"mail.command: found no program {config.command!r};"
                " give a path, or a list of a path and its options"
            )
        return partial(_by_command, tools)
    return partial(_by_smtp, config, _tls(config), _password(config))


def addresses(message: EmailMessage, header: str) -> list[str]:
    return [address.addr_spec for address in message[header].addresses]


def _by_command(tools: ProcessTools, message: EmailMessage) -> None:
    args = ["-i", "-t", "-f", addresses(message, "From")[0]]
    tools.run(Command("sendmail", args, stdin=message.as_bytes()), streams.text)


def _by_smtp(
    config: Mail, tls: ssl.SSLContext | None, password: str, message: EmailMessage
) -> None:
    kind: type[MailError] = ServerUnusable
    host = config.smtp.host or "localhost"
    try:
        with closing(smtplib.SMTP(host, config.smtp.port, timeout=TIMEOUT_SECONDS)) as server:
            if tls:
                server.starttls(context=tls)
            server.ehlo_or_helo_if_needed()
            if config.username:
                server.login(config.username, password)
            kind = MailError
            # send_message() would settle for a copy to the help desk while the owner is refused.
            _expect_success(server.mail(addresses(message, "From")[0]))
            for recipient in addresses(message, "To"):
                _expect_success(server.rcpt(recipient))
            wire_format = message.policy.clone(linesep="\r\n")
            _expect_success(server.data(message.as_bytes(policy=wire_format)))
            with suppress(OSError):  # the message is accepted, whatever happens now
                server.quit()
    except smtplib.SMTPResponseException as error:
        said = error.smtp_error
        text = said if isinstance(said, str) else streams.decode(said)
        raise kind(f"mail server {config.smtp} answered {error.smtp_code} {text}") from None
    except (OSError, UnicodeError) as error:  # smtplib's and ssl's errors among them
        raise kind(f"mail server {config.smtp}: {error}") from None


def _expect_success(reply: tuple[int, bytes]) -> None:
    if not 200 <= reply[0] < 300:
        raise smtplib.SMTPResponseException(*reply)


def _tls(config: Mail) -> ssl.SSLContext | None:
    if not config.starttls:
        return None
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
    except OSError as error:
        raise MailError(f"mail.ca_file: {config.ca_file}: {error.strerror}") from None
    # From Python 3.13 on it would refuse a CA without keyUsage, as `openssl req -x509` makes it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _password(config: Mail) -> str:
    if not config.password_file:
        return ""
    try:
        password = read_secret("mail.password_file", config.password_file, keep_spaces=True)
    except CollectionError as error:
        raise MailError(str(error)) from None
    if not password.isascii():
        raise MailError(f"mail.password_file: {config.password_file} must hold an ASCII password")
    return password
