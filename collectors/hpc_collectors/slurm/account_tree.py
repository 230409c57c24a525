"""Each account's parent, from slurmdbd, which unlike sshare remembers deleted accounts."""

from collections.abc import Iterable

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.policies import AccountParent
from hpc_collectors.records import Listing


def query(cluster: str) -> list[str]:
    """An empty `user=` leaves out the users' associations, and WOPLimits their inherited limits."""
    which = ["withdeleted", "woplimits", f"cluster={cluster}", "user="]
    return ["-P", "show", "assoc", *which, "format=Account,ParentName"]


def parse_parents(chunks: Iterable[bytes]) -> Listing[AccountParent]:
    listing: Listing[AccountParent] = Listing()
    lines = streams.lines(chunks)
    if not any(line.startswith("Account|Par") for line in lines):  # also passes over any banner
        raise CollectionError("output lacks the table of accounts")
    for line in lines:
        account, *parent = line.split("|")
        if not account or len(parent) != 1:
            listing.skip("malformed", f"unexpected line {line[:80]!r}")
        elif parent[0]:
            listing.add(AccountParent(account=account, parent=parent[0]))
    return listing.checked()
