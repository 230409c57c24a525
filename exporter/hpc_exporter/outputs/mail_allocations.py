"""Tells an account's leads, once each, that an allocation is nearly used, or is hardly used."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

from hpc_exporter.analysis.balance import Balance
from hpc_exporter.config.accounts import ROOT
from hpc_exporter.config.mail import Mail
from hpc_exporter.ledger import notices
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.outputs import mail_outbox as outbox
from hpc_exporter.outputs.mail_message import compose_allocation
from hpc_exporter.view.snapshot import Snapshot, records

log = logging.getLogger(__name__)

_PERCENTS = (75, 90, 100)
_UNDERUSED_BELOW, _UNDERUSED_AFTER = 0.5, 0.75


def tell_leads(config: Mail, snapshots: Sequence[Snapshot], ledger: Ledger) -> None:
    """Tries every message that is due, then raises if one did not go."""
    letters = []
    current: list[Notice] = []
    for snapshot in snapshots:
        cluster = snapshot.cluster.name
        for balance in records(snapshot.allocations):
            for lead in _leads(snapshot, balance.account):
                marks = dict(_marks(cluster, balance, lead))
                current += marks
                if reached := [notice for notice, is_reached in marks.items() if is_reached]:
                    write = partial(compose_allocation, config, lead, cluster, balance)
                    letters.append(outbox.Once(lead, reached, write))
    notices.prune(ledger, current, outbox.now())
    failed = []
    for letter, error in outbox.deliver_once(config, letters, ledger):
        if error:
            failed.append(f"{letter.user}: {error}")
        else:
            log.info("mailed %s: %s", letter.notices[-1].run, letter.notices[-1].rule)
    outbox.raise_if_any(failed)


def _leads(snapshot: Snapshot, account: str) -> list[str]:
    accounts = snapshot.cluster.accounts
    above = (
        accounts[name] for name in (ROOT, *snapshot.accounts.path(account)) if name in accounts
    )
    return sorted({lead for each in above for lead in each.leads})


def _marks(cluster: str, balance: Balance, lead: str) -> Iterator[tuple[Notice, bool]]:
    """Each with whether it is reached. A changed grant has new marks of use."""
    about = f"{lead} about the {balance.resource} of {balance.account} from {balance.first}"
    used = (balance.used or 0) / balance.granted
    for percent in _PERCENTS:
        yield Notice(cluster, about, f"{percent}% of {balance.granted}"), used >= percent / 100
    is_late = balance.complete and (balance.elapsed or 0) >= _UNDERUSED_AFTER
    is_underused = is_late and balance.used is not None and used < _UNDERUSED_BELOW
    yield Notice(cluster, about, "underused"), is_underused
