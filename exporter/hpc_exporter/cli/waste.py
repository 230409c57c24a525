"""Lists running jobs that hold what they do not use, and what each should ask for instead.

With a `mail` section in the config it also shows the messages that --send would send. Each job
is reported to its owner once per rule.

  hpc-exporter waste
  hpc-exporter waste --send
"""

import argparse
import logging
import textwrap
import time
from collections.abc import Collection, Iterator, Sequence

from hpc_exporter.analysis.efficiency import cpu_use, memory_use, service_units
from hpc_exporter.analysis.waste import watched
from hpc_exporter.cli.reports import add_report_options, print_json
from hpc_exporter.cli.session import Session, collect_once, exit_code
from hpc_exporter.collection.snapshot import Snapshot
from hpc_exporter.config.load import load
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.ledger import notices
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.outputs.mail import by_user, deliver, flagged
from hpc_exporter.outputs.mail_message import Item, compose, describe
from hpc_exporter.outputs.mail_transport import MailError
from hpc_exporter.text import count_text, printable

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_report_options(parser)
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
    snapshots = collect_once(session.clusters(), ("queue", "nodes", "usage"))
    items = flagged(snapshots)
    if args.json:
        print_json([_as_json(snapshot) for snapshot in snapshots])
    else:
        for snapshot in snapshots:
            _print_findings(snapshot)
    all_went = True
    if mail and args.send:
        all_went = _send(mail, items, session.ledger, quiet=args.json)
    elif mail and items and not args.json:
        _preview(mail, items, _reported(items, session.ledger))
    elif items and not args.json:
        print("Nothing was sent. With a `mail` section in the config, --send tells the owners.")
    return exit_code(snapshots) or int(not all_went)


def _print_findings(snapshot: Snapshot) -> None:
    name = snapshot.cluster.name
    if snapshot.queue is None:
        print(printable(f"{name}: unknown, since its jobs could not be listed"), end="\n\n")
        return
    jobs = list(watched(snapshot.running, snapshot.config.waste))
    measured = sum(bool(cpu_use(job) or memory_use(job)) for job in jobs)
    wasteful = len({finding.job.run for finding in snapshot.findings})
    verdict = f"{wasteful:,} wasteful of {count_text(measured, 'job')} checked"
    if jobs and not measured:
        verdict = "unknown, since no job could be checked"
    print(printable(f"{name}: {verdict} ({len(snapshot.running):,} running)"))
    for gap in _gaps(snapshot):
        print(f"  {printable(gap)}")
    for user, items in by_user(flagged([snapshot])).items():
        print(f"\n  User {printable(user)}")
        for item in items:
            print(textwrap.indent(describe(item), "    "))
    print()


def _gaps(snapshot: Snapshot) -> Iterator[str]:
    """What keeps the rules from seeing all jobs; silence would pass for a clean cluster."""
    jobs = list(watched(snapshot.running, snapshot.config.waste))
    if left_alone := len(snapshot.running) - len(jobs):
        yield f"Within the grace period, or ignored: {count_text(left_alone, 'job')}."
    if unmeasured := sum(cpu_use(job) is None for job in jobs):
        health = snapshot.health.get("usage")
        cause = snapshot.not_applicable.get("usage") or (health.last_error if health else "")
        if not cause and snapshot.cluster.collectors.get("usage") is False:
            cause = "the config turns the usage collector off"
        elif not cause:
            beyond = ", or they are beyond `usage_budget`" if health else ""
            cause = f"the scheduler reports none{beyond}"
        yield f"The use of {count_text(unmeasured, 'job')} is unknown: {cause}."
    queues = {job.queue for job in jobs if memory_use(job)}
    if unshared := sorted(queues - snapshot.waste_policy.memory_per_cpu.keys()):
        yield (
            f"Memory is not checked in {', '.join(unshared)}:"
            " give each its `memory_per_cpu` under `queues:`."
        )


def _as_json(snapshot: Snapshot) -> dict[str, object]:
    jobs = list(watched(snapshot.running, snapshot.config.waste))
    findings = []
    for job, rule, figures, advice, *_ in snapshot.findings:
        cpu, memory = cpu_use(job), memory_use(job)
        units = service_units(job, snapshot.cluster.queues)
        findings.append(
            {
                "job_id": job.id,
                "name": job.name,
                "user": job.user,
                "account": job.account,
                "queue": job.queue,
                "rule": rule,
                "figures": figures,
                "advice": advice,
                "cpus": job.cpus,
                "cpu_efficiency": cpu.ratio if cpu else None,
                "memory_bytes": job.memory,
                "memory_used_bytes": job.memory_used,
                "memory_efficiency": memory.ratio if memory else None,
                "service_units": units._asdict() if units else None,
            }
        )
    listed = snapshot.queue is not None
    return {
        "cluster": snapshot.cluster.name,
        "running_jobs": len(snapshot.running) if listed else None,
        "unmeasured_jobs": sum(cpu_use(job) is None for job in jobs) if listed else None,
        "notes": list(_gaps(snapshot)),
        "findings": findings if listed else None,
    }


def _reported(items: Sequence[Item], ledger: Ledger) -> set[Notice]:
    try:
        return notices.taken(ledger, (item.notice for item in items), int(time.time()))
    except (LedgerError, OSError) as error:
        log.warning("cannot tell which findings were reported before: %s", error)
        return set()


def _preview(config: Mail, items: Sequence[Item], reported: Collection[Notice]) -> None:
    messages = 0
    for user, new in by_user(items, but=reported).items():
        try:
            message = compose(config, user, new)
        except MailError as error:
            log.warning("cannot mail %s: %s", user, error)
            continue
        messages += 1
        print("-" * 76)
        for header in ("From", "To", "Reply-To", "Subject"):
            if header in message:
                print(f"{header}: {message[header]}")
        print(f"\n{message.get_content()}")
    before = f"; {count_text(len(reported), 'finding')} reported before" if reported else ""
    print(f"Nothing was sent. --send would send {count_text(messages, 'message')}{before}.")


def _send(config: Mail, items: Sequence[Item], ledger: Ledger, *, quiet: bool) -> bool:
    sent = failed = 0
    try:
        for user, new, error in deliver(config, items, ledger):
            if error:
                failed += 1
                log.error("could not mail %s: %s", user, error)
                continue
            sent += 1
            if not quiet:
                print(printable(f"Mailed {user} about {count_text(len(new), 'finding')}."))
    except LedgerError as problem:
        raise LedgerError(f"--send stops, since it cannot record what is sent: {problem}") from None
    if not quiet:
        again = f" {failed:,} failed, and will be tried again by the next --send." if failed else ""
        print(f"Sent {count_text(sent, 'message')}.{again}")
    return not failed
