"""Lists jobs that hold what they do not use, and what each should ask for instead.

It judges the running jobs, and each user's jobs that ended in the last week. With a `mail`
section in the config it also shows the messages that --send would send.

  hpc-exporter waste
  hpc-exporter waste --user ann --start 2026-01-01
  hpc-exporter waste --send
"""

import argparse
import logging
import time
from collections.abc import Mapping, Sequence
from email.message import EmailMessage
from functools import partial

from hpc_collectors.records import Selection
from hpc_exporter.analysis.review import review
from hpc_exporter.cli import options, waste_report
from hpc_exporter.cli.options import WEEK, last_week
from hpc_exporter.cli.reports import add_report_options, print_json, print_wrapped
from hpc_exporter.cli.session import Session, collect_once, exit_code
from hpc_exporter.cli.waste_report import Past, Report
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config.load import load
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.outputs import mail_outbox as outbox
from hpc_exporter.outputs.mail import flagged, is_about_finished_jobs, validate
from hpc_exporter.outputs.mail_digest import worst_wasters
from hpc_exporter.outputs.mail_items import Item
from hpc_exporter.outputs.mail_message import compose, compose_digest
from hpc_exporter.outputs.mail_templates import ShownCluster
from hpc_exporter.outputs.mail_transport import MailError
from hpc_exporter.render.text import count_text
from hpc_exporter.view.snapshot import Snapshot

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats = add_report_options(parser)
    formats.add_argument("--csv", action="store_true", help="print CSV, a row for each finding")
    options.add_filters(parser)
    options.add_top(parser, "findings of each cluster, the most costly jobs first")
    options.add_days(parser, "a week before the end", "today")
    parser.add_argument("--running", action="store_true", help="leave out finished jobs")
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
    now, selection = int(time.time()), options.selection(args)
    span = last_week(args, now, mail.finished_every if mail else WEEK)
    clusters = session.clusters()
    histories = {cluster.name: cluster for cluster in clusters if "history" in cluster.collectors}
    snapshots = collect_once(clusters, ("queue", "nodes", "usage"))
    # --send may run every few minutes, so it reads no history that its mail does not need.
    looks_back = not args.running and not (mail and args.send and not is_about_finished_jobs(mail))
    reports = [
        Report(
            snapshot=snapshot,
            selection=selection,
            past=_past(histories, snapshot, span, selection) if looks_back else None,
            top=args.top,
            zone=args.timezone,
        )
        for snapshot in snapshots
    ]
    if args.json:
        print_json([waste_report.as_json(report) for report in reports])
    elif args.csv:
        waste_report.print_csv(reports)
    else:
        for report in reports:
            waste_report.print_text(report)
    quiet, all_went = args.json or args.csv, True
    if mail and (args.send or not quiet):
        items = [item for report in reports for item in report.to_be_mailed]
        digest = []
        is_whole = not (any(selection) or args.cluster or args.running or args.start or args.end)
        if is_whole and _is_digest_due(mail, session.ledger):
            digest = _digest(histories, reports, (int(now - mail.digest_every), now))
        if args.send:
            all_went = _send(mail, items, digest, session.ledger, quiet=quiet)
        elif items or digest:
            _preview(mail, items, digest, session.ledger)
    elif not quiet and any(report.items for report in reports):
        print("Nothing was sent. With a `mail` section in the config, --send tells the owners.")
    return exit_code(snapshots) or int(not all_went)


def _past(
    histories: Mapping[str, Cluster], snapshot: Snapshot, span: tuple[int, int], chosen: Selection
) -> Past:
    """`histories` has the clusters that keep one, by name."""
    name = snapshot.cluster.name
    judge = partial(review, name, span, running=snapshot.running, policy=snapshot.waste_policy)
    if name not in histories:
        return Past(judge(()), ["Finished jobs are not checked: no history of them is collected."])
    runs = histories[name].runs(*span, chosen)
    result = judge(runs)
    notes = [f"Note that {gap}." for gap in runs.gaps]
    return Past(result, notes, has_failed=any(gap.is_failure for gap in runs.gaps))


def _is_digest_due(config: Mail, ledger: Ledger) -> bool:
    try:
        return outbox.is_digest_due(config, ledger)
    except (LedgerError, OSError) as error:
        log.warning("cannot tell whether the digest is due: %s", error)
        return False


def _digest(
    histories: Mapping[str, Cluster], reports: Sequence[Report], span: tuple[int, int]
) -> list[ShownCluster]:
    reviews = []
    for report in reports:
        past = report.past
        if not past or past.review.start != span[0]:
            past = _past(histories, report.snapshot, span, Selection())
        if past.has_failed:
            log.warning("%s: left out of the digest. %s", past.review.cluster, past.notes[0])
        else:
            reviews.append(past.review)
    return worst_wasters(reviews, flagged([report.snapshot for report in reports]))


def _preview(
    config: Mail, items: Sequence[Item], digest: Sequence[ShownCluster], ledger: Ledger
) -> None:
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
            _print_message(write())
            messages += 1
        except MailError as error:
            log.warning("cannot mail %s: %s", whom, error)
    before = ""
    if reported := len(mailed) - len(new):
        before = f"; {count_text(reported, 'finding')} reported before"
    print_wrapped(f"Nothing was sent. --send would send {count_text(messages, 'message')}{before}.")
    if unlisted := {item.finding.rule for item in items} - set(outbox.mailed_rules(config)):
        print_wrapped(f"Not mailed, since `mail.rules` lacks them: {', '.join(sorted(unlisted))}.")


def _print_message(message: EmailMessage) -> None:
    print("-" * 76)
    for header in ("From", "To", "Reply-To", "Subject"):
        if header in message:
            print_wrapped(f"{header}: {message[header]}", hang="  ")
    print()
    for line in message.get_content().expandtabs().splitlines():
        print_wrapped(line, hang="  ")
    print()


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
                print_wrapped(f"Mailed {user} about {about}.")
    except LedgerError as problem:
        raise LedgerError(f"--send stops, since it cannot record what is sent: {problem}") from None
    if not quiet:
        again = f" {failed:,} failed, and will be tried again by the next --send." if failed else ""
        print(f"Sent {count_text(sent, 'message')}.{again}")
    return not failed
