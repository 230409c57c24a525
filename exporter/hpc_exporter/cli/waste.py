"""Prints the findings, and then mails them or shows what would go."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from email.message import EmailMessage
from functools import partial

from hpc_exporter.cli import report
from hpc_exporter.cli.session import Session
from hpc_exporter.config.load import load
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.outputs import mail_outbox as outbox
from hpc_exporter.outputs.mail import is_about_finished_jobs, validate
from hpc_exporter.outputs.mail_digest import worst_wasters
from hpc_exporter.outputs.mail_items import Item, items_of
from hpc_exporter.outputs.mail_message import compose, compose_digest
from hpc_exporter.outputs.mail_templates import ShownCluster
from hpc_exporter.outputs.mail_transport import MailError
from hpc_exporter.render.layout import Block, Paragraph
from hpc_exporter.render.terminal import print_layout
from hpc_exporter.render.text import count_text
from hpc_exporter.reports.waste import REPORT, Query, without_mail

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(REPORT, parser)
    parser.add_argument("--send", action="store_true", help="mail the owners of new findings")


def run(args: argparse.Namespace) -> int:
    if args.send and args.demo:
        raise ConfigError("--demo never sends mail; leave out --send")
    session = Session(args)
    mail = session.config.mail
    if args.demo and session.config_file:  # the demo drops `mail`, but a preview is harmless
        mail = load(session.config_file).mail
    if args.send and not mail:
        raise ConfigError("--send needs a `mail` section in the config, with at least `from`")
    validate(mail)
    query = report.query_of(Query, args)
    is_whole = not (any(query.selection) or args.cluster or args.running or args.start or args.end)
    if mail:  # --send may run every few minutes, so it reads no history that its mail does not need
        running = query.running or (args.send and not is_about_finished_jobs(mail))
        query = replace(query, period=mail.finished_every, running=running)
    quiet, all_went = args.json or args.csv, True
    with report.open_views(session) as views:
        documents = report.documents(REPORT, views, query)
        report.show(REPORT, documents, query, args)
        if mail and (args.send or not quiet):
            items, digest = items_of(documents), []
            if is_whole and _is_digest_due(mail, session.ledger):
                if query.running or query.period != mail.digest_every:
                    documents = report.documents(REPORT, views, Query(period=mail.digest_every))
                digest = worst_wasters(documents)
            if args.send:
                all_went = _send(mail, items, digest, session.ledger, quiet=quiet)
            elif items or digest:
                print_layout(_preview(mail, items, digest, session.ledger))
        elif not quiet:
            print_layout(without_mail(documents))
        return report.say_what_is_missing(views, query) or int(not all_went)


def _is_digest_due(config: Mail, ledger: Ledger) -> bool:
    try:
        return outbox.is_digest_due(config, ledger)
    except (LedgerError, OSError) as error:
        log.warning("cannot tell whether the digest is due: %s", error)
        return False


def _preview(
    config: Mail, items: Sequence[Item], digest: Sequence[ShownCluster], ledger: Ledger
) -> Iterator[Block]:
    new = mailed = outbox.to_be_mailed(config, items)
    try:
        new = outbox.due(config, mailed, ledger)
    except (LedgerError, OSError) as error:
        log.warning("cannot tell which findings were reported before: %s", error)
    drafts = {
        user: partial(compose, config, user, own) for user, own in outbox.by_user(new).items()
    }
    if digest:
        drafts["the digest"] = partial(compose_digest, config, digest)
    messages = 0
    for whom, write in drafts.items():
        try:
            yield from _message(write())
            messages += 1
        except MailError as error:
            log.warning("cannot mail %s: %s", whom, error)
    before = ""
    if reported := len(mailed) - len(new):
        before = f"; {count_text(reported, 'finding')} reported before"
    yield Paragraph(
        f"Nothing was sent. --send would send {count_text(messages, 'message')}{before}."
    )
    if unlisted := {item.finding.rule for item in items} - set(outbox.mailed_rules(config)):
        yield Paragraph(
            f"Not mailed, since `mail.rules` lacks them: {', '.join(sorted(unlisted))}."
        )


def _message(message: EmailMessage) -> Iterator[Block]:
    yield "-" * 76
    for header in ("From", "To", "Reply-To", "Subject"):
        if header in message:
            yield Paragraph(f"{header}: {message[header]}", hang="  ")
    yield ""
    for line in message.get_content().expandtabs().splitlines():
        yield Paragraph(line, hang="  ")
    yield ""


def _send(
    config: Mail,
    items: Sequence[Item],
    digest: Sequence[ShownCluster],
    ledger: Ledger,
    *,
    quiet: bool,
) -> bool:
    sent = failed = 0
    try:
        for user, new, error in outbox.deliver(config, items, ledger, digest):
            if error:
                failed += 1
                log.error("could not mail %s: %s", user, error)
                continue
            sent += 1
            if not quiet:
                about = count_text(len(new), "finding") if new else "who wasted most"
                print_layout([Paragraph(f"Mailed {user} about {about}.")])
    except LedgerError as problem:
        raise LedgerError(f"--send stops, since it cannot record what is sent: {problem}") from None
    if not quiet:
        again = f" {failed:,} failed, and will be tried again by the next --send." if failed else ""
        print(f"Sent {count_text(sent, 'message')}.{again}")
    return not failed
