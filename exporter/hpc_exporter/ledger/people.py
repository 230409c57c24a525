"""Who has runs in a ledger of format 3."""

from hpc_exporter.ledger.store import Ledger

_RECENT_RUNS = 10_000
# Skips through the index from one name to the next.
_USERS = """WITH RECURSIVE users(name) AS (
    SELECT min(user) FROM runs
    UNION ALL SELECT (SELECT min(user) FROM runs WHERE user > name) FROM users WHERE name NOTNULL
) SELECT name FROM users WHERE name NOTNULL"""
_ACCOUNTS = f"""SELECT DISTINCT account FROM (
    SELECT account FROM runs INDEXED BY runs_by_user WHERE user = ? AND cluster = ?
    ORDER BY ended DESC LIMIT {_RECENT_RUNS})"""


def users(ledger: Ledger) -> set[str]:
    """Of all clusters."""
    return _names(ledger, _USERS)


def recent_accounts(ledger: Ledger, cluster: str, user: str) -> set[str]:
    """Those of a user's latest runs."""
    return _names(ledger, _ACCOUNTS, user, cluster)


def _names(ledger: Ledger, query: str, *values: str) -> set[str]:
    if not ledger.is_readable:
        return set()
    with ledger.transaction(write=False) as db:
        return {name for (name,) in db.execute(query, values) if name}
