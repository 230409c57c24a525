"""Mail as the daemon sends it: findings to the owners of jobs, and a digest to administrators."""

import logging
from collections.abc import Iterable, Sequence
from datetime import timezone, tzinfo
from functools import cache

from hpc_collectors import spans
from hpc_collectors.records import Selection
from hpc_exporter.analysis.review import Review, review
from hpc_exporter.analysis.waste import all_rules
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.strict_yaml import ConfigError, not_one_of
from hpc_exporter.ledger import notices, progress, runs
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.outputs import mail_outbox as outbox
from hpc_exporter.outputs import mail_templates
from hpc_exporter.outputs.mail_digest import worst_wasters
from hpc_exporter.outputs.mail_items import Item, day_text
from hpc_exporter.outputs.mail_message import check_digest_address
from hpc_exporter.outputs.mail_transport import MailError
from hpc_exporter.view.snapshot import Snapshot

log = logging.getLogger(__name__)

_FAILURES_NAMED = 3
_LOOK_BACK = Notice("", "finished jobs", "read")
_LOOKS_PER_PERIOD = 7  # daily, for a weekly mail


def validate(config: Mail | None) -> None:
    """Reads the templates for the mail to come. Raises ConfigError if they or a key are wrong."""
    if config is None:
        return
    known = {rule.name for rule in all_rules()}
    for name in sorted(set(config.rules or ()) - known):
        raise ConfigError(f"mail.rules: {not_one_of('rule', name, known)}")
    try:
        check_digest_address(config)
    except MailError as error:
        raise ConfigError(str(error)) from None
    mail_templates.load(config)


def send_new(config: Mail, snapshots: Sequence[Snapshot], ledger: Ledger) -> None:
    """Tries every message that is due, then raises if one did not go, to be tried again later."""

    @cache
    def reviews(period: float) -> list[Review]:
        return [_review(snapshot, ledger, period) for snapshot in snapshots]

    items = flagged(snapshots)
    wants_findings, wants_digest = (
        is_about_finished_jobs(config),
        outbox.is_digest_due(config, ledger),
    )
    looks_back = (wants_findings or wants_digest) and _may_look_back(config, snapshots, ledger)
    digest = (
        worst_wasters(reviews(config.digest_every), items) if looks_back and wants_digest else []
    )
    if looks_back and wants_findings:
        items += reviewed(reviews(config.finished_every))
    failed = []
    for user, sent, error in outbox.deliver(config, items, ledger, digest):
        if error:
            failed.append(f"{user}: {error}")
        else:
            about = ", ".join(item.finding.job_id for item in sent) or "who wasted most"
            log.info("mailed %s about %s", user, about)
    if failed:
        named = "; ".join(failed[:_FAILURES_NAMED])
        raise MailError(f"could not mail {len(failed)} of the users: {named}")
    if looks_back:
        notices.confirm(ledger, [_LOOK_BACK], outbox.now())


def flagged(snapshots: Sequence[Snapshot]) -> list[Item]:
    """The findings about running jobs."""
    return [Item(s.cluster.name, finding) for s in snapshots for finding in s.findings]


def reviewed(reviews: Iterable[Review], zone: tzinfo = timezone.utc) -> list[Item]:
    """The findings about finished jobs."""
    return [
        Item(r.cluster, found, day_text(r.start, zone)) for r in reviews for found in r.findings
    ]


def is_about_finished_jobs(config: Mail) -> bool:
    mailed = outbox.mailed_rules(config)
    return any(rule.finished and rule.name in mailed for rule in all_rules())


def _may_look_back(config: Mail, snapshots: Sequence[Snapshot], ledger: Ledger) -> bool:
    """Claims the reading of finished runs. Unconfirmed, that holds the next one off for an hour."""
    with ledger.transaction(write=False) as db:
        for snapshot in snapshots:
            marks = progress.load(db, snapshot.cluster.name)
            if spans.without(marks.unread, marks.failed) if marks else snapshot.history:
                return False  # they are still being read in, and a part would pass for all
    pause = min(config.finished_every, config.digest_every) / _LOOKS_PER_PERIOD
    return bool(notices.claim(ledger, [_LOOK_BACK], outbox.now(), pause))


def _review(snapshot: Snapshot, ledger: Ledger, period: float) -> Review:
    name, end = snapshot.cluster.name, outbox.now()
    with ledger.transaction(write=False) as db:
        marks, last = progress.load(db, name), runs.last_seq(db)
    start = max(int(end - period), marks.kept_from) if marks else end
    ended = runs.overlapping(ledger, name, start, end + 1, Selection(), last)
    result = review(name, (start, end), ended, snapshot.running, snapshot.waste_policy)
    for rule, fault in result.faults.items():
        log.error("%s: the waste rule %s failed on finished jobs: %r", name, rule, fault)
    return result
