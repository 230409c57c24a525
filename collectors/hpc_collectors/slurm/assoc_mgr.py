"""Limits and their use, from `scontrol show assoc_mgr`: the one answer that has both."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, CommandFailed, NotApplicable
from hpc_collectors.policies import Limit
from hpc_collectors.records import Listing
from hpc_collectors.slurm.access import (
    NO_ACCOUNTING,
    ReadSettings,
    hidden,
    refusal_means_hidden,
)
from hpc_collectors.slurm.resources import MIB
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.site import has_word
from hpc_collectors.tools import Output, Parsed

QUERY = ("-o", "show", "assoc_mgr", "flags=assoc,qos")
BUDGETS = ("GrpTRESMins", "GrpWall")
HIDDEN = "the limits of accounts and other users"

_HEADING = "Current Association Manager state"
_ASSOCIATION = re.compile(
    r"ClusterName=\S* Account=(?P<account>.*?) UserName=(?:(?P<user>.+?)\((?P<uid>\d+)\))?"
    r" Partition=(?P<partition>\S*) .*? ParentAccount=(?:(?P<parent>.+?)\(\d+\))? (?:Lft|Lineage)="
    r".*? (?P<limits>GrpJobs=.*?) MinPrioThresh="
)
_QOS = re.compile(
    r"QOS=(?P<name>.+?)\(\d+\) UsageRaw=\S+ (?P<limits>.*?)"
    r" Account Limits=(?P<accounts>.*) User Limits=(?P<users>.*)"
)
_MEMBER = re.compile(r" (?P<name>[^{}]+?)(?:\(\d+\))?=\{(?P<limits>[^{}]*)\}")
_FIELD = re.compile(r"(?<!\S)(?P<name>(?:Grp|Max|MinTRES)\w+)=(?P<amounts>\S+)")
_AMOUNT = re.compile(
    r"(?:(?P<resource>\S+)=)?(?P<value>N|\d{1,20})(?:\((?P<used>\d{1,20}(?:\.\d+)?)\))?"
)
_SET = re.compile(r"=\d")
_NO_RECORD = ("Association Records", "QOS Records", "No associations", "No QOS")
_BOUNDS = {
    ("MaxWallPJ", "wall"): "max_time",
    ("MaxTRESPJ", "mem"): "max_memory",
    ("MaxTRESPN", "mem"): "max_memory_per_node",
}


class Amount(NamedTuple):
    """One entry such as GrpTRES's `cpu=12(8)`, in the units of `records`."""

    name: str
    resource: str
    value: float | None  # None if no limit is set
    used: float | None


class Holder(NamedTuple):
    """An association, a QOS, or one user or account within a QOS."""

    text: str  # its limits as Slurm prints them
    account: str = ""
    user: str = ""
    qos: str = ""
    queue: str = ""
    parent: str = ""  # of an account

    def amounts(self, *, unset_too: bool = False, names: Collection[str] = ()) -> Iterator[Amount]:
        for field in _FIELD.finditer(self.text):
            if (unset_too or _SET.search(field[0])) and (not names or field["name"] in names):
                for entry in field["amounts"].split(","):
                    amount = _amount(field["name"], entry)
                    if unset_too or amount.value is not None:
                        yield amount

    def committed(self, resource: str) -> float | None:
        """What running jobs may still take of a GrpTRESMins."""
        running = self.amounts(unset_too=True, names=["GrpTRESRunMins"])
        return next((amount.used for amount in running if amount.resource == resource), None)


def ask(
    run: Runner, read_settings: ReadSettings, parse: Callable[[Output], Parsed], *filters: str
) -> Parsed:
    try:
        with refusal_means_hidden(HIDDEN):
            return run("scontrol", [*QUERY, *filters], parse)
    except CommandFailed as error:
        # This is how 22.05 refuses a user whom accounting does not know.
        if "Malformed RPC" in error.stderr and any(
            has_word(read_settings(), "PrivateData", word) for word in ("usage", "users")
        ):
            raise hidden(HIDDEN) from None
        raise


def limits(run: Runner, read_settings: ReadSettings) -> Listing[Limit]:
    listing, counts_jobs = ask(run, read_settings, parse_limits)
    budgets = [limit for limit in listing.records if limit.is_budget]
    # Either no job is active, or Slurm counts only time because it enforces nothing.
    in_doubt = not counts_jobs and len(budgets) < len(listing.records)
    if in_doubt and not has_word(read_settings(), "AccountingStorageEnforce", "limits"):
        listing.records = budgets
    return listing


def parse_limits(chunks: Iterable[bytes]) -> tuple[Listing[Limit], bool]:
    """The limits that have a use or bound advice, and whether any job counts against a limit."""
    listing: Listing[Limit] = Listing()
    root, any_holder = None, False
    for holder in parse_holders(chunks, listing):
        any_holder = True
        is_account = not holder.user and not holder.qos
        if is_account and not holder.parent:
            root = holder
        try:
            for amount in holder.amounts():
                # An account's Max limit is the default of each user, yet has the use of all.
                is_default = is_account and amount.name.startswith("Max")
                is_wanted = amount.used is not None or amount[:2] in _BOUNDS
                if amount.value is not None and is_wanted and not is_default:
                    listing.add(_limit(holder, amount, amount.value, amount.used or 0))
        except ValueError as error:
            listing.skip("bad_value", f"{holder.qos or holder.account}: {error}")
    if root is None:
        if listing.skipped:
            raise CollectionError(f"the root account cannot be read: {listing.first_problem}")
        raise hidden(HIDDEN) if any_holder else NotApplicable(NO_ACCOUNTING)
    return listing, "GrpSubmitJobs=N(0)" not in root.text


def parse_holders(chunks: Iterable[bytes], problems: Listing[Any]) -> Iterator[Holder]:
    lines = streams.lines(chunks)
    if _HEADING not in lines:  # also passes over any banner
        raise CollectionError("output holds no associations")
    names: dict[str, str] = {}  # before 23.02, a QOS lists its users by uid
    for line in lines:
        if match := _ASSOCIATION.match(line):
            if match["user"]:
                names[match["uid"]] = match["user"]
            yield Holder(
                match["limits"],
                account=match["account"],
                user=match["user"] or "",
                queue=match["partition"],
                parent=match["parent"] or "",
            )
        elif match := _QOS.match(line):
            qos = match["name"]
            yield Holder(match["limits"], qos=qos)
            for member in _MEMBER.finditer(match["accounts"]):
                yield Holder(member["limits"], qos=qos, account=member["name"])
            for member in _MEMBER.finditer(match["users"]):
                user = names.get(member["name"], member["name"])
                yield Holder(member["limits"], qos=qos, user=user)
        elif line.strip() and not line.startswith(_NO_RECORD):
            problems.skip("malformed", f"unexpected line {line[:80]!r}")


def counts_time(name: str) -> bool:
    """Whether a limit of this name is in minutes, or in a resource times minutes."""
    return "Mins" in name or "Wall" in name


def _amount(name: str, entry: str) -> Amount:
    match = _AMOUNT.fullmatch(entry)
    if not match:
        raise ValueError(f"{entry[:40]!r} in {name} is not a limit")
    resource = match["resource"] or ("wall" if "Wall" in name else "")
    unit = (60 if counts_time(name) else 1) * (MIB if resource == "mem" else 1)
    return Amount(
        name=name,
        resource=resource,
        value=None if match["value"] == "N" else int(match["value"]) * unit,
        used=None if match["used"] is None else float(match["used"]) * unit,
    )


def _limit(holder: Holder, amount: Amount, value: float, used: float) -> Limit:
    return Limit(
        name=amount.name,
        resource=amount.resource,
        account=holder.account,
        user=holder.user,
        qos=holder.qos,
        queue=holder.queue,
        value=value,
        used=used,
        is_budget=amount.name in BUDGETS,
        bounds=_BOUNDS.get(amount[:2], ""),
    )
