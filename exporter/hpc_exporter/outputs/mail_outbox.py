"""Which messages are due, and sending each of them exactly once."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from email.message import EmailMessage
from functools import partial
from typing import NamedTuple

from hpc_collectors.errors import CollectionError
from hpc_exporter.analysis import waste
from hpc_exporter.analysis.rules.rule import Rule
from hpc_exporter.config.mail import Mail
from hpc_exporter.ledger import notices
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.outputs.mail_items import Item
from hpc_exporter.outputs.mail_message import compose, compose_digest
from hpc_exporter.outputs.mail_templates import ShownCluster
from hpc_exporter.outputs.mail_transport import MailError, ServerUnusable, Transport, transport

DIGEST = Notice("", "administrators", "digest")
_DEFAULT_RULES = ("low_cpu", "excess_memory")
# A dead server would cost a timeout per user, and a wrong password could lock the account.
_SERVER_ATTEMPTS = 3
_FAILURES_NAMED = 3


class Delivery(NamedTuple):
    user: str
    items: Sequence[Item]  # none for the digest
    error: CollectionError | None = None


class Once(NamedTuple):
    """A message that goes if its last notice is new, and then stands for all of them."""

    user: str
    notices: Sequence[Notice]
    write: Callable[[], EmailMessage]


def mailed_rules(config: Mail) -> Collection[str]:
    """Unless the config lists them, only those that every release has mailed about."""
    if config.rules is not None:
        return config.rules
    return {*_DEFAULT_RULES, *(r.__name__ for r in waste.RULES if not isinstance(r, Rule))}


def to_be_mailed(config: Mail, items: Iterable[Item]) -> list[Item]:
    rules = mailed_rules(config)
    return [item for item in items if item.finding.rule in rules]


def by_user(items: Iterable[Item]) -> dict[str, list[Item]]:
    users = defaultdict(list)
    for item in items:
        users[item.finding.job.user].append(item)
    return dict(sorted(users.items()))


def due(config: Mail, items: Sequence[Item], ledger: Ledger) -> list[Item]:
    """Those that are new, or whose time to be repeated has come. Writes nothing."""
    running, finished = _by_scope(items)
    keys = [notice for item in running for notice in (item.notice, *item.task_notices)]
    taken = notices.taken(ledger, keys, now(), config.remind_after)
    taken |= notices.taken(ledger, (i.notice for i in finished), now(), config.finished_every)
    told = notices.ever_sent(ledger, keys)
    return [
        item._replace(is_reminder=not told.isdisjoint(own))
        for item in items
        if taken.isdisjoint(own := (item.notice, *item.task_notices))
    ]


def is_digest_due(config: Mail, ledger: Ledger) -> bool:
    return bool(config.digest_to) and not notices.taken(
        ledger, [DIGEST], now(), config.digest_every
    )


def deliver(
    config: Mail, items: Sequence[Item], ledger: Ledger, digest: Sequence[ShownCluster] = ()
) -> Iterator[Delivery]:
    """Sends what is due as it is iterated. Stops with a LedgerError if it cannot keep a record."""
    send = transport(config)
    items = to_be_mailed(config, items)
    notices.inherit(ledger, {item.notice: item.task_notices for item in items})
    notices.prune(ledger, [DIGEST, *(item.notice for item in items)], now())
    server_errors: list[CollectionError] = []
    for user, new in by_user(due(config, items, ledger)).items():
        if len(server_errors) >= _SERVER_ATTEMPTS:
            yield Delivery(user, new, server_errors[-1])
        elif claimed := _claim(config, new, ledger):
            ours = [item for item in new if item.notice in claimed]
            error = _send_claimed(send, partial(compose, config, user, ours), claimed, ledger)
            server_errors = [*server_errors, error] if isinstance(error, ServerUnusable) else []
            yield Delivery(user, ours, error)
    if not config.digest_to or not digest or len(server_errors) >= _SERVER_ATTEMPTS:
        return
    if claimed := notices.claim(ledger, [DIGEST], now(), config.digest_every):
        error = _send_claimed(send, partial(compose_digest, config, digest), claimed, ledger)
        yield Delivery(config.digest_to, (), error)


def deliver_once(
    config: Mail, letters: Sequence[Once], ledger: Ledger
) -> Iterator[tuple[Once, CollectionError | None]]:
    """Sends those that are due as it is iterated."""
    taken = notices.taken(ledger, (letter.notices[-1] for letter in letters), now())
    send, server_errors = transport(config), 0
    for letter in letters:
        if letter.notices[-1] not in taken and server_errors < _SERVER_ATTEMPTS:
            claimed = notices.claim(ledger, letter.notices, now())
            if letter.notices[-1] in claimed:
                error = _send_claimed(send, letter.write, claimed, ledger)
                server_errors = server_errors + 1 if isinstance(error, ServerUnusable) else 0
                yield letter, error


def raise_if_any(failures: Sequence[str]) -> None:
    if failures:
        named = "; ".join(failures[:_FAILURES_NAMED])
        raise MailError(f"could not mail {len(failures)} of the users: {named}")


def now() -> int:
    return int(time.time())


def _by_scope(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Those about running jobs, and those about finished ones."""
    return [i for i in items if not i.finding.series], [i for i in items if i.finding.series]


def _claim(config: Mail, items: Sequence[Item], ledger: Ledger) -> set[Notice]:
    claimed: set[Notice] = set()
    repeats = (config.remind_after, config.finished_every)
    for some, repeat_after in zip(_by_scope(items), repeats, strict=True):
        if some:
            claimed |= notices.claim(ledger, {item.notice for item in some}, now(), repeat_after)
    return claimed


def _send_claimed(
    send: Transport, write: Callable[[], EmailMessage], claimed: set[Notice], ledger: Ledger
) -> CollectionError | None:
    try:
        send(write())
    except BaseException as error:  # Ctrl-C too
        with suppress(LedgerError):  # then the claim expires by itself
            notices.release(ledger, claimed)
        if isinstance(error, CollectionError):
            return error
        raise
    notices.confirm(ledger, claimed, now())
    return None
