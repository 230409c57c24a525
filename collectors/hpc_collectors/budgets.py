"""The budgets that a scheduler itself keeps, and the terms on which it counts against them.

An amount is a resource, as `Limit` names it, times seconds.
"""

from dataclasses import dataclass, field

from msgspec import Struct

from hpc_collectors.policies import AccountParent
from hpc_collectors.records import Listing


class Budget(Struct, gc=False, kw_only=True):
    """Of an account with all below it, of one user in an account, or of a QOS."""

    account: str = ""
    user: str = ""
    qos: str = ""
    queue: str = ""
    resource: str
    granted: float
    used: float
    committed: float | None  # what running jobs may still take
    decays: bool = True  # if any does; a reset spares none


class Member(Struct, gc=False, kw_only=True):
    """A user in an account."""

    user: str
    account: str
    used: dict[str, float]  # by resource, as it counts against budgets


@dataclass(eq=False)
class Budgets(Listing[Budget]):
    """With `failures`, nothing is known of QOS but their budgets."""

    members: list[Member] = field(default_factory=list)
    parents: list[AccountParent] = field(default_factory=list)
    # The QOS that each user and account may use; known only if some QOS has a budget.
    allowed_qos: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    usage_factors: dict[str, float] = field(default_factory=dict)  # by QOS
    half_life: int = 0  # 0 if use does not decay
    reset: str = ""  # daily, weekly, monthly, quarterly or yearly
    sets_aside: bool = False  # a job starts only if it fits beside all that is committed
    not_counted: str = ""  # why
    hidden: str = ""  # why some are missing
