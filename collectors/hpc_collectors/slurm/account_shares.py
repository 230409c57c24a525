"""The shares and use of every account, from sshare."""

import math
from collections.abc import Iterable

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, CommandFailed, NotApplicable
from hpc_collectors.policies import AccountShare
from hpc_collectors.records import Listing
from hpc_collectors.slurm import site
from hpc_collectors.slurm.access import NO_ACCOUNTING, ReadSettings, hidden
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.site import has_word

FIELDS = ("Account", "User", "NormShares", "EffectvUsage", "FairShare", "LevelFS")


def account_shares(run: Runner, read_settings: ReadSettings) -> Listing[AccountShare]:
    # Without -a there is a row for each account, and for no user but the caller.
    try:
        listing = run("sshare", ["-P", "-o", ",".join(FIELDS)], parse_account_shares)
    except CommandFailed as error:
        if "Unable to contact" not in error.stderr:
            _raise_if_not_offered(read_settings)
        raise
    if not listing.records or listing.records[0].account != "root":
        _raise_if_not_offered(read_settings)
        raise CollectionError("sshare: output lacks the root account")
    del listing.records[0]  # the root has all use, and no share of anything
    return listing


def _raise_if_not_offered(read_settings: ReadSettings) -> None:
    settings = read_settings()
    if not site.has_accounting(settings):
        raise NotApplicable(NO_ACCOUNTING)
    if has_word(settings, "PrivateData", "usage"):
        raise hidden("the shares of accounts")


def parse_account_shares(chunks: Iterable[bytes]) -> Listing[AccountShare]:
    listing: Listing[AccountShare] = Listing()
    lines = streams.lines(chunks)
    # This also passes over any banner.
    header = next((line for line in lines if line.startswith("Account|User|")), None)
    if header is None:
        raise CollectionError("output lacks the table that was asked for")
    ancestors: list[str] = []
    for line in lines:
        try:
            row = dict(zip(header.split("|"), line.split("|"), strict=True))
            if row["User"]:
                continue
            account = row["Account"].lstrip(" ")
            ancestors[len(row["Account"]) - len(account) :] = [account]  # the indent is the depth
            listing.add(
                AccountShare(
                    account=account,
                    parent=ancestors[-2] if ancestors[1:] else "",
                    shares=_number(row["NormShares"]),
                    usage=_number(row["EffectvUsage"]),
                    factor=_number(row["FairShare"]),
                    level_factor=_number(row.get("LevelFS", "")),
                )
            )
        except (KeyError, ValueError):
            listing.skip("malformed", f"unexpected line {line[:80]!r}")
    return listing.checked()


def _number(text: str) -> float | None:
    return None if not text or math.isnan(float(text)) else float(text)
