"""Fair-share factors from sshare."""

import math
from collections.abc import Iterable
from sys import intern

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Listing, Share

FIELDS = ("Account", "User", "Partition", "FairShare")


def parse_shares(chunks: Iterable[bytes]) -> Listing[Share]:
    listing: Listing[Share] = Listing()
    lines = streams.lines(chunks)
    if "|".join(FIELDS) not in lines:  # also passes over any banner
        raise CollectionError("output lacks the table that was asked for")
    for line in lines:
        try:
            account, user, queue, factor = line.split("|")
            if user and factor and math.isfinite(float(factor)):
                # The indent shows how deep the account is nested.
                user, account, queue = map(intern, (user, account.strip(), queue))
                listing.add(Share(user=user, account=account, factor=float(factor), queue=queue))
        except ValueError:
            listing.skip("malformed", f"unexpected line {line[:80]!r}")
    return listing.checked()
