"""GrpTRESMins and GrpWall, with all that decides how Slurm counts against them."""

import re
from collections.abc import Iterable, Mapping

from hpc_collectors import streams
from hpc_collectors.budgets import Budget, Budgets, Member
from hpc_collectors.errors import CollectionError, Unreadable
from hpc_collectors.policies import AccountParent
from hpc_collectors.slurm import assoc_mgr
from hpc_collectors.slurm.access import hidden
from hpc_collectors.slurm.assoc_mgr import BUDGETS, Holder
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.site import has_word
from hpc_collectors.slurm.values import parse_limit

_RESETS = ("daily", "weekly", "monthly", "quarterly", "yearly")
_FACTOR = re.compile(r"\d{1,9}(\.\d+)?")


def budgets(run: Runner, settings: Mapping[str, str], user: str) -> Budgets:
    only = [f"users={user}"] if user else []
    found = assoc_mgr.ask(run, lambda: settings, parse_budgets, *only)
    try:
        found.half_life = parse_limit(settings.get("PriorityDecayHalfLife", "")) or 0
    except ValueError as error:
        raise Unreadable(f"scontrol: PriorityDecayHalfLife: {error}") from None
    reset = settings.get("PriorityUsageResetPeriod", "").lower()
    found.reset = reset if reset in _RESETS else ""
    found.sets_aside = has_word(settings, "AccountingStorageEnforce", "safe")
    if not has_word(settings, "AccountingStorageEnforce", "limits"):
        found.not_counted = "AccountingStorageEnforce lacks `limits`"
    elif "multifactor" not in settings.get("PriorityType", ""):
        found.not_counted = "PriorityType is not priority/multifactor"
    try:
        if found.records:
            _add_qos_terms(run, found, [f"cluster={settings.get('ClusterName')}", *only])
    except CollectionError as error:  # slurmctld goes on counting without slurmdbd
        found.failures.append(str(error))
    return found


def parse_budgets(chunks: Iterable[bytes]) -> Budgets:
    found = Budgets(hidden=str(hidden(assoc_mgr.HIDDEN)))
    for holder in assoc_mgr.parse_holders(chunks, found):
        if holder.parent:
            found.parents.append(AccountParent(account=holder.account, parent=holder.parent))
        elif not holder.user and not holder.qos:  # the root, which PrivateData would hide
            found.hidden = ""
        try:
            _add_holder(found, holder)
        except ValueError as error:
            found.skip("bad_value", f"{holder.qos or holder.account}: {error}")
    return found


def _add_holder(found: Budgets, holder: Holder) -> None:
    amounts = [a for a in holder.amounts(unset_too=True, names=BUDGETS) if a.used is not None]
    if holder.user and not holder.qos:
        used = {amount.resource: amount.used for amount in amounts if amount.used}
        found.members.append(Member(user=holder.user, account=holder.account, used=used))
    for amount in amounts:
        if amount.value is not None:
            budget = Budget(
                account=holder.account,
                user=holder.user,
                qos=holder.qos,
                queue=holder.queue,
                resource=amount.resource,
                granted=amount.value,
                used=amount.used or 0,
                committed=holder.committed(amount.resource),
                decays=not holder.qos,  # until its flags are known
            )
            found.add(budget)


def _add_qos_terms(run: Runner, found: Budgets, whose: list[str]) -> None:
    lasting = set()
    for name, flags, factor in _rows(run, "qos", "format=Name,Flags,UsageFactor"):
        if _FACTOR.fullmatch(factor):
            found.usage_factors[name] = float(factor)
        elif factor:
            found.skip("bad_value", f"{name}: {factor!r} is not a UsageFactor")
        if "NoDecay" in flags.split(","):
            lasting.add(name)
    for budget in found.records:
        budget.decays = budget.qos not in lasting
    if any(budget.qos for budget in found.records):
        for user, account, allowed in _rows(run, "assoc", *whose, "format=User,Account,QOS"):
            found.allowed_qos.setdefault((user, account), []).extend(allowed.split(","))


def _rows(run: Runner, *what: str) -> list[list[str]]:
    lines = run("sacctmgr", ["-n", "-P", "show", *what], streams.text).splitlines()
    return [line.split("|") for line in lines if line.count("|") == 2]
