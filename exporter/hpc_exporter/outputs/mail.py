"""Mail as the daemon sends it: findings to the owners of jobs, and a digest to administrators."""

import logging
from collections.abc import Sequence
from functools import cache

from hpc_collectors import spans
from hpc_exporter.analysis.waste import all_rules
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.strict_yaml import ConfigError, not_one_of
from hpc_exporter.ledger import notices, progress
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.outputs import mail_outbox as outbox
from hpc_exporter.outputs import mail_templates
from hpc_exporter.outputs.mail_digest import worst_wasters
from hpc_exporter.outputs.mail_items import items_of
from hpc_exporter.outputs.mail_message import check_digest_address
from hpc_exporter.outputs.mail_transport import MailError
from hpc_exporter.reports import waste
from hpc_exporter.view.view import View

log = logging.getLogger(__name__)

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


def send_new(config: Mail, views: Sequence[View], ledger: Ledger) -> None:
    """Tries every message that is due, then raises if one did not go, to be tried again later."""

    @cache
    def documents(query: waste.Query) -> list[waste.Waste]:
        found = [waste.REPORT.document(view, query) for view in views]
        for document in found:
            for note in document.past.faults if document.past else ():
                log.error("%s: %s", document.cluster, note)
        return found

    wants_findings = is_about_finished_jobs(config)
    wants_digest = outbox.is_digest_due(config, ledger)
    looks_back = (wants_findings or wants_digest) and _may_look_back(config, views, ledger)
    digest = []
    if looks_back and wants_digest:
        digest = worst_wasters(documents(waste.Query(period=config.digest_every)))
    only_running = not (looks_back and wants_findings)
    items = items_of(documents(waste.Query(period=config.finished_every, running=only_running)))
    failed = []
    for user, sent, error in outbox.deliver(config, items, ledger, digest):
        if error:
            failed.append(f"{user}: {error}")
        else:
            about = ", ".join(item.finding.job_id for item in sent) or "who wasted most"
            log.info("mailed %s about %s", user, about)
    outbox.raise_if_any(failed)
    if looks_back:
        notices.confirm(ledger, [_LOOK_BACK], outbox.now())


def is_about_finished_jobs(config: Mail) -> bool:
    mailed = outbox.mailed_rules(config)
    return any(rule.finished and rule.name in mailed for rule in all_rules())


def _may_look_back(config: Mail, views: Sequence[View], ledger: Ledger) -> bool:
    """Claims the reading of finished runs. Unconfirmed, that holds the next one off for an hour."""
    with ledger.transaction(write=False) as db:
        for view in views:
            marks = progress.load(db, view.name)
            if spans.without(marks.unread, marks.failed) if marks else view.now.history:
                return False  # they are still being read in, and a part would pass for all
    pause = min(config.finished_every, config.digest_every) / _LOOKS_PER_PERIOD
    return bool(notices.claim(ledger, [_LOOK_BACK], outbox.now(), pause))
