"""The messages: a user's findings, the administrators' digest, and a lead's allocation."""

import pwd
import re
import shlex
import socket
from collections.abc import Sequence
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from hpc_exporter.analysis.balance import Balance
from hpc_exporter.config.mail import Mail
from hpc_exporter.outputs import mail_templates
from hpc_exporter.outputs.mail_items import Item
from hpc_exporter.outputs.mail_templates import (
    LeadsLetter,
    Letter,
    ShownAllocation,
    ShownCluster,
    ShownFinding,
    Text,
)
from hpc_exporter.outputs.mail_transport import MailError, addresses
from hpc_exporter.render.text import figure_text, printable

# Nothing that a mail system reads as a second address, a route, a file, a pipe or an option.
_MAILBOX = re.compile(r"\w[\w+-]*(\.[\w+-]+)*", re.ASCII)
_ADDRESS = re.compile(r"\w[\w.+=-]*(@[\w.-]+)?", re.ASCII)
_POLICY = policy.default.clone(cte_type="7bit")


def compose(config: Mail, user: str, items: Sequence[Item]) -> EmailMessage:
    to = _address_of(config, user)
    letter = Letter(
        user=printable(user),
        full_name=printable(full_name(user)),
        help=config.help.strip(),
        reminds=config.remind_after is not None,
        findings=[_shown(item) for item in items],
    )
    text = mail_templates.current(config).letter(letter)
    return _message(config, "to", to, text)


def compose_allocation(config: Mail, user: str, cluster: str, balance: Balance) -> EmailMessage:
    to, percent = _address_of(config, user), int(100 * (balance.used or 0) / balance.granted)
    command = ["hpc-exporter", "balance", "--cluster", cluster, "--account", balance.account]
    allocation = ShownAllocation(
        cluster=printable(cluster),
        account=printable(balance.account),
        resource=balance.unit,
        start=balance.first or "",
        end=balance.last or "",
        granted=figure_text(balance.granted),
        used=figure_text(balance.used),
        runs_out=balance.runs_out or "",
        command=printable(shlex.join(command)),
        percent=percent,
        elapsed_percent=int(100 * (balance.elapsed or 0)),
        underused=percent < 50,
        complete=balance.complete,
    )
    letter = LeadsLetter(
        printable(user), printable(full_name(user)), config.help.strip(), allocation
    )
    return _message(config, "to", to, mail_templates.current(config).allocation(letter))


def compose_digest(config: Mail, clusters: Sequence[ShownCluster]) -> EmailMessage:
    text = mail_templates.current(config).digest(clusters)
    return _message(config, "digest_to", config.digest_to or "", text)


def check_digest_address(config: Mail) -> None:
    if config.digest_to:
        _add_addresses(EmailMessage(_POLICY), "To", "digest_to", config.digest_to)


def full_name(user: str) -> str:
    try:
        gecos = pwd.getpwnam(user).pw_gecos
    except (KeyError, ValueError):
        return user
    # After the name come room and phone numbers; & stands for the user name.
    return gecos.partition(",")[0].replace("&", user.capitalize()).strip() or user


def _address_of(config: Mail, user: str) -> str:
    """Of users' text only a checked user name reaches an address."""
    if "{user}" in config.to and not _MAILBOX.fullmatch(user):
        raise MailError(f"the user name {user!r} cannot be part of an address")
    return config.to.replace("{user}", user)


def _shown(item: Item) -> ShownFinding:
    finding, job = item.finding, item.finding.job
    return ShownFinding(
        rule=finding.rule,
        cluster=printable(item.cluster),
        title=item.title,
        job_id=printable(finding.job_id),
        name=printable(job.name),
        queue=printable(job.queue),
        account=printable(job.account),
        figures=printable(finding.figures),
        advice=printable(finding.advice),
        options=printable(finding.options or ""),
        reminder=item.is_reminder,
        finished=finding.series is not None,
        line=printable(finding.edit.add if finding.edit else ""),
    )


def _message(config: Mail, to_key: str, to: str, text: Text) -> EmailMessage:
    message = EmailMessage(_POLICY)
    _add_addresses(message, "From", "from", config.sender)
    _add_addresses(message, "To", to_key, to)
    if config.reply_to:
        _add_addresses(message, "Reply-To", "reply_to", config.reply_to)
    # The library would decode an encoded word in a job's name, with any line break in it.
    message["Subject"] = text.subject.replace("=?", "= ?")
    message["Date"] = formatdate(localtime=True)
    domain = addresses(message, "From")[0].partition("@")[2] or socket.gethostname()
    message["Message-ID"] = make_msgid(domain=domain)
    message["Auto-Submitted"] = "auto-generated"  # keeps out-of-office replies away
    message.set_content(text.body)
    return message


def _add_addresses(message: EmailMessage, header: str, key: str, text: str) -> None:
    try:
        message[header] = text
        found = addresses(message, header)
    except (ValueError, IndexError, AttributeError):  # how the parser fails on some broken ones
        found = []
    if not found or not all(map(_ADDRESS.fullmatch, found)):
        raise MailError(f"mail.{key}: {text!r} is not an address")
