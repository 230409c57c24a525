"""The message that tells one user of their wasteful jobs."""

import pwd
import re
import socket
import textwrap
from collections.abc import Sequence
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import NamedTuple

from hpc_exporter.analysis.waste import Finding
from hpc_exporter.config.mail import Mail
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.outputs.mail_transport import MailError, addresses
from hpc_exporter.text import printable

# Nothing that a mail system reads as a second address, a route, a file, a pipe or an option.
_MAILBOX = re.compile(r"\w[\w+-]*(\.[\w+-]+)*", re.ASCII)
_ADDRESS = re.compile(r"\w[\w.+=-]*(@[\w.-]+)?", re.ASCII)
_POLICY = policy.default.clone(cte_type="7bit")
_WIDTH = 76


class Item(NamedTuple):
    cluster: str
    finding: Finding

    @property
    def notice(self) -> Notice:
        return Notice(self.cluster, self.finding.job.run, self.finding.rule)


def compose(config: Mail, user: str, items: Sequence[Item]) -> EmailMessage:
    """Of users' text only a checked user name reaches a header; all else is in the body."""
    if "{user}" in config.to and not _MAILBOX.fullmatch(user):
        raise MailError(f"the user name {user!r} cannot be part of an address")
    message = EmailMessage(_POLICY)
    _add_addresses(message, "From", config.sender)
    _add_addresses(message, "To", config.to.replace("{user}", user))
    if config.reply_to:
        _add_addresses(message, "Reply-To", config.reply_to)
    message["Subject"] = config.subject
    message["Date"] = formatdate(localtime=True)
    domain = addresses(message, "From")[0].partition("@")[2] or socket.gethostname()
    message["Message-ID"] = make_msgid(domain=domain)
    message["Auto-Submitted"] = "auto-generated"  # keeps out-of-office replies away
    message.set_content(_body(config, user, items))
    return message


def describe(item: Item) -> str:
    """One finding as a few lines of plain text, for mail and terminal alike."""
    job, rule, figures, advice = item.finding[:4]
    name = f" ({job.name})" if job.name else ""
    title = printable(f"Job {job.id}{name} in queue {job.queue} on {item.cluster}: {rule}")
    lines = (line for text in (figures, advice) for line in textwrap.wrap(text, _WIDTH - 2))
    return "\n  ".join((title, *lines))


def full_name(user: str) -> str:
    try:
        gecos = pwd.getpwnam(user).pw_gecos
    except (KeyError, ValueError):
        return user
    # After the name come room and phone numbers; & stands for the user name.
    return gecos.partition(",")[0].replace("&", user.capitalize()).strip() or user


def _body(config: Mail, user: str, items: Sequence[Item]) -> str:
    paragraphs = (
        f"Dear {printable(full_name(user))},",
        "These running jobs of yours hold resources that they do not use.\n"
        "Jobs that ask for less start sooner, and leave room for others.",
        *map(describe, items),
        config.help.strip(),
        "This message is automatic. Each finding is reported only once.",
    )
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _add_addresses(message: EmailMessage, header: str, text: str) -> None:
    try:
        message[header] = text
        found = addresses(message, header)
    except (ValueError, IndexError, AttributeError):  # how the parser fails on some broken ones
        found = []
    if not found or not all(map(_ADDRESS.fullmatch, found)):
        key = header.lower().replace("-", "_")
        raise MailError(f"mail.{key}: {text!r} is not an address")
