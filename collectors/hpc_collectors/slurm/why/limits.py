"""A job that an association or QOS limit holds back."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from hpc_collectors.policies import Explanation
from hpc_collectors.slurm.assoc_mgr import BUDGETS, counts_time
from hpc_collectors.slurm.site import has_word
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.binding import Binding, Bindings, bindings_of
from hpc_collectors.slurm.why.inquiry import Inquiry

# How the resources in a reason begin as TRES; `Unknown` stands for any other.
_RESOURCES = {
    "cpu": "cpu",
    "mem": "mem",
    "memory": "mem",
    "node": "node",
    "gres": "gres/",
    "billing": "billing",
    "license": "license/",
    "energy": "energy",
    "bb": "bb/",
}
_REASON = re.compile(
    r"(?P<scope>Assoc|QOS)?(?P<kind>Grp|Max|Min)"
    rf"(?:(?P<jobs>Jobs)|(?P<wall>Wall)(?:Duration)?|(?P<tres>(?i:{'|'.join(_RESOURCES)}|Unknown)))"
    r"(?P<minutes>(?P<run>Run)?Min(?:ute)?s)?(?:Per(?P<per>Job|Node|User|Account))?"
    r"(?:Limit|NotSatisfied)?"
)


class Named(NamedTuple):
    """The kind of limit that a pending reason names. It never says where that is set."""

    name: str
    resource: str  # how it begins
    of_qos: bool

    def fits(self, binding: Binding) -> bool:
        same = binding.name == self.name and bool(binding.qos) == self.of_qos
        return same and binding.resource.startswith(self.resource)


def named_limit(reason: str) -> Named | None:
    match = _REASON.fullmatch(reason)
    if not match:
        return None
    per = "Job" if match["kind"] == "Min" else match["per"]
    parts = (
        match["kind"],
        match["jobs"] or match["wall"] or "TRES",
        match["run"] or "",
        "Mins" if match["minutes"] else "",
        f"P{per[0]}" if per else "",
    )
    return Named(
        name="".join(parts),
        resource=_RESOURCES.get((match["tres"] or "").lower(), ""),
        of_qos=match["scope"] != "Assoc",
    )


def explain_limits(inquiry: Inquiry) -> list[Explanation]:
    """The limits that Slurm's reason names, then any other that the job can never meet."""
    named = named_limit(inquiry.job.reason)
    if not named and not has_word(inquiry.settings, "AccountingStorageEnforce", "limits"):
        return []
    bindings = bindings_of(inquiry)
    every = list(dict.fromkeys(binding for some in bindings.by_queue for binding in some))
    fitting = [binding for binding in every if named and named.fits(binding)]
    causes = [binding for binding in fitting if _Trial(inquiry, binding).blocks]
    if not causes and len(fitting) == 1 and bindings.complete:
        causes = fitting
    hopeless = _hopeless(inquiry, bindings, causes)
    found = [_Trial(inquiry, binding).explained(binding in hopeless) for binding in causes]
    if named and not causes:
        figures = tuple(_Trial(inquiry, binding).figures for binding in fitting)
        holder = "a QOS" if named.of_qos else "its account or user"
        cause = f"Slurm says that it is held back by the limit {named.name} of {holder}."
        found.append(Explanation(cause=cause, details=figures))
    for binding in hopeless:
        if binding not in causes:
            explanation = _Trial(inquiry, binding).explained(never=True)
            exception = "Only an administrator can exempt a job from that."
            found.append(replace(explanation, details=(*explanation.details, exception)))
    return found


def _hopeless(inquiry: Inquiry, bindings: Bindings, causes: list[Binding]) -> list[Binding]:
    """The limits that waiting cannot cure, if the job meets one in each of its partitions."""

    def is_certain(binding: Binding) -> bool:
        # Without the partitions, a limit that Slurm does not name may be overridden by their QOS.
        if binding not in causes and not inquiry.partitions:
            return False
        if binding.used is None and binding in causes:
            return True
        involved = [inquiry.job.qos, *(p.qos for p in inquiry.partitions if p.qos)]
        terms = [inquiry.qos_terms.get(name) for name in involved]
        is_scaled = any(each and each.scales_limits for each in terms)
        return all(terms) and (binding.name == "MaxWallPJ" or not is_scaled)

    by_queue = [
        [binding for binding in some if _Trial(inquiry, binding).is_lasting and is_certain(binding)]
        for some in bindings.by_queue
    ]
    return list(dict.fromkeys(b for some in by_queue for b in some)) if all(by_queue) else []


class _Trial:
    """One job against one limit."""

    def __init__(self, inquiry: Inquiry, limit: Binding) -> None:
        self._inquiry = inquiry
        self._limit = limit
        wish = inquiry.wish
        # For each second, where the limit counts time.
        self._rate = 1 if limit.resource in ("", "wall") else wish.resources.get(limit.resource, 0)
        self._demand: int = self._rate
        if counts_time(limit.name):
            self._demand *= wish.shortest_time or 0
        elif limit.name.endswith("PN"):
            self._demand //= wish.resources.get("node") or 1
        self._room = limit.value - (limit.used or 0) - limit.promised

    @property
    def blocks(self) -> bool:
        limit = self._limit
        if limit.name == "MinTRESPJ":
            return self._demand < limit.value
        if limit.name in BUDGETS and not self._budgets_must_suffice:
            return bool(self._rate) and (limit.used or 0) >= limit.value
        return bool(self._rate) and self._demand > self._room

    @property
    def is_lasting(self) -> bool:
        """Whether it would block even after all other jobs have ended, and use has decayed."""
        limit = self._limit
        if not self.blocks or limit.used is None:
            return self.blocks
        if limit.name not in BUDGETS:
            return self._demand > limit.value
        left = limit.value - (0 if self._use_fades else limit.used)
        return left <= 0 or (self._budgets_must_suffice and self._demand > left)

    @property
    def figures(self) -> str:
        limit = self._limit
        text = f"{limit.name} on {limit.place} is {self._text(limit.value)}"
        if limit.used is not None:
            verb = "spent" if limit.name in BUDGETS else "in use"
            text += f", with {self._text(limit.used)} {verb}"
        if limit.promised and self._budgets_must_suffice:
            text += f" and {self._text(limit.promised)} set aside for running jobs"
        return f"{text}."

    def explained(self, never: bool) -> Explanation:
        limit = self._limit
        details = [self.figures]
        if limit.resource and (self._demand or limit.name == "MinTRESPJ"):
            each = " on each node" if limit.name.endswith("PN") else ""
            details.append(f"The job asks for {self._text(self._demand)}{each}.")
        if limit.name == "MinTRESPJ":
            cause = f"It asks for less than {limit.place} demands."
        elif limit.name in BUDGETS:
            cause = f"The budget of {limit.place} has too little left for it."
        elif limit.used is None or self._demand > limit.value:
            cause = f"It asks for more than the limit on {limit.place} allows."
        else:
            cause = f"It would pass a limit on {limit.place}, with the jobs that already run."
        if not self.blocks:
            cause = f"Slurm last stopped it at a limit on {limit.place}."
        return Explanation(
            cause=cause,
            details=tuple(details),
            remedies=tuple(self._remedies(never)) if self.blocks else (),
            never_starts=never,
        )

    def _remedies(self, never: bool) -> list[str]:
        limit = self._limit
        if limit.name == "MinTRESPJ":
            return [f"Submit it again with at least {self._text(limit.value)}."]
        remedies = []
        if limit.name in BUDGETS:
            remedies.append("Ask an administrator for a larger budget.")
        elif limit.used and not never:
            remedies.append("Wait for jobs that count against the limit to end, or cancel yours.")
        if counts_time(limit.name):
            if self._room // self._rate >= 60:
                remedies.insert(0, self._inquiry.shorten(self._room // self._rate))
        elif limit.resource and (most := limit.value if never else self._room) > 0:
            each = " on each node" if limit.name.endswith("PN") else ""
            remedies.append(f"Submit it again with at most {self._text(most)}{each}.")
        return remedies or ["Ask an administrator, or use another account or QOS."]

    @property
    def _budgets_must_suffice(self) -> bool:
        """Otherwise a job starts as long as anything is left, and is killed when that is spent."""
        return has_word(self._inquiry.settings, "AccountingStorageEnforce", "safe")

    @property
    def _use_fades(self) -> bool:
        settings = self._inquiry.settings
        terms = self._inquiry.qos_terms.get(self._limit.qos) if self._limit.qos else None
        decays = settings.get("PriorityDecayHalfLife") != "00:00:00"
        is_reset = settings.get("PriorityUsageResetPeriod") != "NONE"
        return (decays or is_reset) and not (terms and "NoDecay" in terms.flags)

    def _text(self, number: float) -> str:
        return words.amount(number, self._limit.resource, over_time=counts_time(self._limit.name))
