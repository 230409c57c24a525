"""What is known of one cluster at one moment. Metrics, reports, mail and the page all read this."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from hpc_collectors.packed import unpacked
from hpc_collectors.records import Job, Listing, Record
from hpc_exporter.analysis import leaderboard, waste
from hpc_exporter.analysis.ceilings import Ceilings
from hpc_exporter.analysis.node_resources import memory_per_cpu, node_size
from hpc_exporter.collection.collected import Collected
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost import live
from hpc_exporter.cost.figures import Costs, month_start
from hpc_exporter.cost.rates import Rates
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.cost.vm_sizes import VmSizes

Answer = TypeVar("Answer")
Answers = Mapping[Callable[[Collected], Any], object]

_values = attrgetter(*(field.name for field in fields(Collected)))


class Snapshot(Collected):
    """The collectors' data, with what follows from it.

    It notes each question that it is asked, so nobody lists what a reader depends on. `now` is not
    noted: a reader that must follow the clock asks for what it makes of it, through `read`.
    """

    @classmethod
    def of(cls, collected: Collected) -> "Snapshot":
        return cls(*_values(collected))

    @cached_property
    def answers(self) -> dict[Callable[[Collected], Any], object]:
        return {}

    def read(self, question: Callable[[Collected], Answer]) -> Answer:
        """The reader then depends on this answer, and not on the data behind it."""
        self.answers[question] = answer = question(Collected(*_values(self)))
        return answer

    @property
    def started(self) -> Sequence[Job]:
        """The active jobs that have started, among some that wait."""
        return unpacked(records(self.queue))

    @cached_property
    def running(self) -> list[Job]:
        """With what they have used, whichever collector measured it."""
        return with_use(self, [job for job in self.started if job.state == "running"])

    @cached_property
    def waste_policy(self) -> waste.Policy:
        queues, nodes = self.cluster.queues, records(self.nodes)
        configured = {name: q.memory_per_cpu for name, q in queues.items() if q.memory_per_cpu}
        return waste.Policy(
            waste=self.config.waste,
            queues=queues,
            memory_per_cpu={**memory_per_cpu(nodes), **configured},
            nodes={node.name: node for node in nodes},
            scheduler=self.cluster.scheduler,
            ceilings=self.ceilings,
            sizes={node.name: node_size(node) for node in nodes},
        )

    @property
    def ceilings(self) -> Ceilings:
        # A snapshot that held a reference to itself would keep its listings until a full GC.
        twin = Snapshot.of(self)
        twin.answers = self.answers
        return Ceilings(
            lambda: records(twin.queue_states),
            lambda: records(twin.nodes),
            lambda: records(twin.limits),
        )

    @cached_property
    def flagged(self) -> waste.Flagged:
        """The running jobs that break a rule."""
        return waste.Flagged(self.running, self.waste_policy, {})

    @property
    def findings(self) -> list[waste.Finding]:
        """About those, with advice."""
        return list(self.flagged.findings(self.running))

    @property
    def rule_faults(self) -> waste.Faults:
        """The rules that raised while they judged the running jobs, each with its exception."""
        return self.flagged.faults

    @cached_property
    def todays_tariff(self) -> Tariff:
        """From the latest prices alone, so that a full disk does not hide what is being spent."""
        config = self.cluster.azure or Azure()
        latest = {sighting.vm: [sighting] for sighting in records(self.prices)}
        sizes = self.cost.vm_sizes if self.cost else VmSizes()
        if not self.cost:
            sizes.note_partitions(records(self.nodes), config)
            for job in (*records(self.history), *self.started):
                sizes.note_comment(job)
        return Tariff(self.cluster, Rates(config, {}, latest.get), sizes)

    @cached_property
    def burn(self) -> live.Burn:
        """Its unpriced jobs include those that ended in this month."""
        earlier = self.cost.placed_jobs if self.cost else None
        now = live.burn(self.todays_tariff, self.started, records(self.nodes), earlier)
        ended = costs.unpriced if (costs := self.this_months_cost) else {}
        unpriced = {why: count + int(ended.get(why, 0)) for why, count in now.unpriced.items()}
        return now._replace(unpriced=unpriced)

    @property
    def this_months_cost(self) -> Costs | None:
        """A ledger that fails over the turn of the month leaves the new one unknown."""
        return self.read(_this_months_cost)

    @property
    def known_queues(self) -> set[str]:
        """Empty ones too."""
        return self.read(_known_queues)

    @property
    def hour(self) -> int:
        """When the local hour began."""
        return self.read(_hour)


def weakly_held(answers: Answers) -> Answers:
    """For `still_hold`, without keeping alive a collector's data once that has been replaced."""
    return {question: _weakly(answer) for question, answer in answers.items()}


def _weakly(answer: object) -> object:
    equals_only_itself = type(answer).__eq__ is object.__eq__
    return weakref.ref(answer) if equals_only_itself and hasattr(answer, "__weakref__") else answer


def still_hold(answers: Answers, collected: Collected) -> bool:
    """Whether a snapshot of `collected` would answer as an earlier one did."""
    return all(_weakly(question(collected)) == answer for question, answer in answers.items())


def with_use(latest: Collected, jobs: list[Job]) -> list[Job]:
    if used := {usage.run: usage for usage in records(latest.usage)}:
        ids = {run.rsplit("/", 2)[0] for run in used}  # few are measured, and `run` is slow
        jobs = [u.applied_to(j) if j.raw_id in ids and (u := used.get(j.run)) else j for j in jobs]
    if latest.gpu_metrics and (tallies := latest.gpu_metrics.tallies):
        jobs = [t.applied_to(j) if j.gpus and (t := tallies.get(j.run)) else j for j in jobs]
    return jobs


def records(listing: Listing[Record] | None) -> list[Record]:
    return listing.records if listing else []


def _known_queues(latest: Collected) -> set[str]:
    known = {queue.name for queue in records(latest.queue_states)}
    return known.union(*(listing.queues for listing in (latest.queue, latest.nodes) if listing))


def _this_months_cost(latest: Collected) -> Costs | None:
    costs = latest.cost
    return costs if costs and costs.month == month_start(latest.now) else None


def _hour(latest: Collected) -> int:
    return leaderboard.top_of_hour(latest.now)
