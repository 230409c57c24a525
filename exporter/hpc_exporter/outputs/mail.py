"""Tells the owners of wasteful jobs: one message for each user, and each finding once."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from hpc_collectors.errors import CollectionError
from hpc_exporter.collection.snapshot import Snapshot
from hpc_exporter.config.mail import Mail
from hpc_exporter.ledger import notices
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.outputs.mail_message import Item, compose
from hpc_exporter.outputs.mail_transport import MailError, ServerUnusable, Transport, transport

log = logging.getLogger(__name__)

# A dead server would cost a timeout per user, and a wrong password could lock the account.
_SERVER_ATTEMPTS = 3
_FAILURES_NAMED = 3


class Delivery(NamedTuple):
    user: str
    items: Sequence[Item]
    error: CollectionError | None = None


def send_new(config: Mail, snapshots: Sequence[Snapshot], ledger: Ledger) -> None:
    """Tries every user, then raises if a message did not go. The next call tries that again."""
    failed = []
    for user, items, error in deliver(config, flagged(snapshots), ledger):
        if error:
            failed.append(f"{user}: {error}")
        else:
            log.info("mailed %s about %s", user, ", ".join(i.finding.job.id for i in items))
    if failed:
        named = "; ".join(failed[:_FAILURES_NAMED])
        raise MailError(f"could not mail {len(failed)} of the users: {named}")


def flagged(snapshots: Sequence[Snapshot]) -> list[Item]:
    return [Item(s.cluster.name, finding) for s in snapshots for finding in s.findings]


def by_user(items: Sequence[Item], but: Collection[Notice] = ()) -> dict[str, list[Item]]:
    users = defaultdict(list)
    for item in items:
        if item.notice not in but:
            users[item.finding.job.user].append(item)
    return dict(sorted(users.items()))


def deliver(config: Mail, items: Sequence[Item], ledger: Ledger) -> Iterator[Delivery]:
    """Sends what is new as it is iterated. Stops with a LedgerError if it cannot keep a record."""
    send = transport(config)
    current = [item.notice for item in items]
    notices.prune(ledger, current, _now())
    server_errors: list[CollectionError] = []
    for user, new in by_user(items, but=notices.taken(ledger, current, _now())).items():
        if len(server_errors) >= _SERVER_ATTEMPTS:
            yield Delivery(user, new, server_errors[-1])
        elif claimed := notices.claim(ledger, (item.notice for item in new), _now()):
            ours = [item for item in new if item.notice in claimed]
            error = _send_claimed(config, send, user, ours, ledger)
            server_errors = [*server_errors, error] if isinstance(error, ServerUnusable) else []
            yield Delivery(user, ours, error)


def _send_claimed(
    config: Mail, send: Transport, user: str, items: Sequence[Item], ledger: Ledger
) -> CollectionError | None:
    claimed = [item.notice for item in items]
    try:
        send(compose(config, user, items))
    except BaseException as error:  # Ctrl-C too
        with suppress(LedgerError):  # then the claim expires by itself
            notices.release(ledger, claimed)
        if isinstance(error, CollectionError):
            return error
        raise
    notices.confirm(ledger, claimed, _now())
    return None


def _now() -> int:
    return int(time.time())
