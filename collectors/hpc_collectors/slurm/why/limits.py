"""A job that an association or QOS limit holds back."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from hpc_collectors.slurm.assoc_mgr import BUDGETS, counts_time
from hpc_collectors.slurm.site import has_word
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.binding import Binding, Bindings, bindings_of, owner_has_a_part
from hpc_collectors.slurm.why.cluster import COMPETING
from hpc_collectors.slurm.why.fit import Fit
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.obstacle import UNTIL_JOBS_END, UNTIL_SOMEONE_ACTS, Obstacle, Remedy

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


def explain_limits(inquiry: Inquiry) -> list[Obstacle]:
    """The limits that Slurm's reason names, then any other that the job can never meet."""
    named = named_limit(inquiry.job.reason)
    if not named and not has_word(inquiry.cluster.settings, "AccountingStorageEnforce", "limits"):
        return []
    of_each = {each: bindings_of(each) for each in inquiry.components}
    bindings = of_each[inquiry]
    trials = {
        binding: _Trial(inquiry, binding, named, _counted_together(inquiry, binding, of_each))
        for binding in dict.fromkeys(chain.from_iterable(bindings.by_choice))
    }
    fitting = [trial for trial in trials.values() if trial.is_named]
    causes = [trial for trial in fitting if trial.blocks]
    if not causes and len(fitting) == 1 and bindings.complete:
        causes = fitting
    # One partition and QOS in which it could start is enough.
    lasting = [[trials[b] for b in some if trials[b].is_hopeless] for some in bindings.by_choice]
    hopeless = dict.fromkeys(chain.from_iterable(lasting) if all(lasting) else ())
    found = [trial.explained(never=trial in hopeless) for trial in causes]
    if named and not causes:
        holder = "a QOS" if named.of_qos else "its account or user"
        cause = f"Slurm says that it is held back by the limit {named.name} of {holder}."
        found.append(Obstacle(cause, tuple(trial.figures for trial in fitting)))
    # Resources shows that all limits are passed, but any component may have that reason untested.
    reasons = [each.job.reason for each in inquiry.components]
    told = [other for other in map(named_limit, reasons) if other and other != named]
    for trial in hopeless:
        is_told = trial in causes or any(other.fits(trial.limit) for other in told)
        if not is_told and reasons != ["Resources"]:
            found.append(_unnamed(trial.explained(never=True), inquiry.job.reason))
    return found


def _unnamed(obstacle: Obstacle, reason: str) -> Obstacle:
    if reason not in (*COMPETING, "ReqNodeNotAvail", "ReservedForMaintenance"):
        exception = "Only an administrator can exempt a job from that."
        return obstacle._replace(details=(*obstacle.details, exception))
    # Slurm would name the limit, unless it has yet to reach the job.
    doubt = "Slurm has not stopped it there so far; an administrator may have exempted it."
    return Obstacle(obstacle.cause, (*obstacle.details, doubt))


def _counted_together(
    inquiry: Inquiry, limit: Binding, bindings: Mapping[Inquiry, Bindings]
) -> list[Inquiry]:
    """Components start at once, so Slurm adds up those that a limit on use binds."""
    is_summed = limit.used is not None and limit.resource not in ("node", "wall")
    return [
        each
        for each, own in bindings.items()
        if each is inquiry or (is_summed and all(limit in some for some in own.by_choice))
    ]


class _Trial:
    """One job against one limit."""

    def __init__(
        self, inquiry: Inquiry, limit: Binding, named: Named | None, counted: list[Inquiry]
    ) -> None:
        self._inquiry = inquiry
        self.limit = limit
        self.is_named = bool(named and named.fits(limit))  # Slurm's reason is of this kind of limit
        self._counted = counted
        self._asked = sum(
            1 if limit.resource in ("", "wall") else each.wish.resources.get(limit.resource, 0)
            for each in self._counted
        )
        # The least that it will be given: for each second, where the limit counts time.
        self._rate = self._asked
        if (
            self.is_named
            and inquiry.takes_whole_nodes
            and limit.resource.startswith(("cpu", "gres/"))
        ):
            self._rate = max(self._asked, Fit(inquiry).least_on_whole_nodes(limit.resource))
        self._demand = self._demand_at(self._rate)
        self._room = limit.value - (limit.used or 0) - limit.promised

    def _demand_at(self, rate: int) -> int:
        inquiry, limit = self._inquiry, self.limit
        if limit.resource == "wall":  # tested before backfill can cut a job down to --time-min
            return inquiry.job.time_limit or 0
        if counts_time(limit.name):
            return rate * (self._full_time if self.is_named else self._shortest_time)
        if limit.name.endswith("PN"):
            each = {need.resource: need.each for need in Fit(inquiry).needs}
            nodes = (inquiry.job.nodes or 1) if rate > self._asked else inquiry.most_nodes
            return max(rate // nodes, each.get(limit.resource, 0))
        return rate

    @property
    def _full_time(self) -> int:
        return min(each.job.time_limit or 0 for each in self._counted)

    @property
    def _shortest_time(self) -> int:
        return min(each.wish.shortest_time or 0 for each in self._counted)

    @property
    def blocks(self) -> bool:
        limit = self.limit
        if limit.name == "MinTRESPJ":
            return self._demand < limit.value
        if limit.name in BUDGETS and not self._budgets_must_suffice:
            return bool(self._rate) and (limit.used or 0) >= limit.value
        return bool(self._rate) and self._demand > self._room

    @property
    def is_hopeless(self) -> bool:
        """Whether it is sure to block for good, whichever nodes the job is given."""
        inquiry, limit = self._inquiry, self.limit
        if not self._is_lasting:
            return False
        may_be_cut = "Mins" in limit.name and self._shortest_time < self._full_time
        if may_be_cut and self._rate * self._shortest_time <= limit.value:
            return False
        if limit.name == "MinTRESPJ":
            return self.is_named and not self._may_grow_enough and self._request_is_sure
        # No factor scales a QOS's limit on what is held at once.
        is_plain = limit.used is None or (limit.qos and not counts_time(limit.name))
        if self.is_named and is_plain and not inquiry.has_choices:
            return self._request_is_sure
        # Without the partitions, a limit that Slurm does not name may be overridden by their QOS.
        if not self.is_named and (not inquiry.partitions or limit.name == "MaxTRESPN"):
            return False
        if not self.is_named and limit.resource == "wall" and inquiry.time_may_be_exempt:
            return False
        return self._request_is_sure and not self._may_be_scaled

    @property
    def _may_grow_enough(self) -> bool:
        """To meet a minimum: by whole nodes, more nodes, or whole cores of two threads."""
        inquiry, limit = self._inquiry, self.limit
        may_spread = inquiry.most_nodes > (inquiry.job.nodes or 1) and limit.resource != "cpu"
        unit = inquiry.cluster.settings.get("SelectTypeParameters", "").upper()
        may_round_up = "CR_SOCKET" in unit or (
            "CR_CORE" in unit and 2 * self._demand >= limit.value
        )
        grows_with_cpus = limit.resource in ("cpu", "mem", "billing")
        return inquiry.takes_whole_nodes or may_spread or (may_round_up and grows_with_cpus)

    @property
    def _request_is_sure(self) -> bool:
        """Slurm fills in a waiting job's request by its first partition, node and licence."""
        inquiry, resource = self._inquiry, self.limit.resource
        if resource in ("mem", "billing"):
            return not inquiry.queues[1:] and inquiry.wish.memory_per_node != 0
        if resource == "cpu" and inquiry.queues[1:]:  # MaxMemPerCPU adds CPUs
            return not any(partition.max_memory_per_cpu for partition in inquiry.partitions)
        return not (resource.startswith("license/") and "|" in inquiry.wish.licenses)

    @property
    def _may_be_scaled(self) -> bool:
        inquiry = self._inquiry
        for name in (*inquiry.wish.qos_names, *(p.qos for p in inquiry.partitions if p.qos)):
            terms = inquiry.cluster.qos_terms.get(name)
            if not terms:
                return True
            if terms.scales_limits and (
                self.limit.name != "MaxWallPJ" or "UsageFactorSafe" in terms.flags
            ):
                return True
        return False

    @property
    def _is_lasting(self) -> bool:
        """Whether it would block even after all other jobs have ended, and use has decayed."""
        limit = self.limit
        if not self.blocks or limit.used is None:
            return self.blocks
        if limit.name not in BUDGETS:
            return self._demand > limit.value
        left = limit.value - (0 if self._use_fades else limit.used)
        return left <= 0 or (self._budgets_must_suffice and self._demand > left)

    @property
    def _outlasts_jobs(self) -> bool:
        """Whether it would block even after all other jobs have ended."""
        if self.limit.name in BUDGETS:
            return self.blocks and self._demand > self._room + self.limit.promised
        return self._is_lasting

    @property
    def figures(self) -> str:
        limit = self.limit
        text = f"{limit.name} on {limit.place} is {self._text(limit.value)}"
        if limit.used is not None:
            verb = "spent" if limit.name in BUDGETS else "in use"
            text += f", with {self._text(limit.used)} {verb}"
        if limit.promised and self._budgets_must_suffice:
            text += f" and {self._text(limit.promised)} set aside for running jobs"
        return f"{text}."

    def explained(self, never: bool) -> Obstacle:
        limit = self.limit
        details = [self.figures]
        if limit.name == "MaxTRESPN" and not self.blocks:
            cause = f"Slurm would put more of it on one node than {limit.place} allows."
            spread = f"Submit it again with at most {self._text(limit.value)} on each node."
            return Obstacle(cause, (self.figures,), (Remedy(spread),))
        if limit.resource and (self._demand or limit.name == "MinTRESPJ"):
            each = " on each node" if limit.name.endswith("PN") else ""
            details.append(f"The job asks for {self._text(self._demand_at(self._asked))}{each}.")
            if self._rate > self._asked:
                details.append(
                    "It takes whole nodes, and all that they have counts:"
                    f" at least {self._text(self._demand)}{each}."
                )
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
        return Obstacle(
            cause=cause,
            details=tuple(details),
            remedies=tuple(self._remedies(never)) if self.blocks else (),
            until=UNTIL_SOMEONE_ACTS if self.is_named and self._outlasts_jobs else UNTIL_JOBS_END,
            never=never,
        )

    def _remedies(self, never: bool) -> list[Remedy]:
        inquiry, limit = self._inquiry, self.limit
        if limit.name == "MinTRESPJ":
            return [Remedy(f"Submit it again with at least {self._text(limit.value)}.")]
        remedies = []
        most = limit.value if never else self._room
        if counts_time(limit.name) and self._room // self._rate >= 60:
            remedies.append(inquiry.shorten(self._room // self._rate))
        if limit.name in BUDGETS:
            remedies.append(Remedy("Ask an administrator for a larger budget."))
        elif limit.used and self._demand <= limit.value:
            cancel = ", or cancel yours" if owner_has_a_part(inquiry, limit) else ""
            remedies.append(Remedy(f"Wait for jobs that count against the limit to end{cancel}."))
        if self._rate > self._asked and self._demand_at(self._asked) <= most:
            how = "without --exclusive"
            if any(partition.gives_whole_nodes for partition in inquiry.partitions):
                how = "to a partition that shares its nodes"
            remedies.append(Remedy(f"Submit it again {how}."))
        elif limit.resource and not counts_time(limit.name) and most > 0:
            each = " on each node" if limit.name.endswith("PN") else ""
            shared = ", and not on whole nodes" if self._rate > self._asked else ""
            remedies.append(
                Remedy(f"Submit it again with at most {self._text(most)}{each}{shared}.")
            )
        return remedies or [Remedy("Ask an administrator, or use another account or QOS.")]

    @property
    def _budgets_must_suffice(self) -> bool:
        """Otherwise a job starts as long as anything is left, and is killed when that is spent."""
        return has_word(self._inquiry.cluster.settings, "AccountingStorageEnforce", "safe")

    @property
    def _use_fades(self) -> bool:
        settings = self._inquiry.cluster.settings
        terms = self._inquiry.cluster.qos_terms.get(self.limit.qos) if self.limit.qos else None
        decays = settings.get("PriorityDecayHalfLife") != "00:00:00"
        is_reset = settings.get("PriorityUsageResetPeriod") != "NONE"
        return is_reset or (decays and not (terms and "NoDecay" in terms.flags))

    def _text(self, number: float) -> str:
        return words.amount(number, self.limit.resource, over_time=counts_time(self.limit.name))
