"""What is known of one cluster at one moment. Metrics, reports, mail and the page all read this."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from hpc_collectors.records import Job, Listing, Record
from hpc_exporter.analysis import leaderboard, waste
from hpc_exporter.analysis.node_resources import memory_per_cpu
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

    @cached_property
    def running(self) -> list[Job]:
        """With what they have used, whichever collector measured it."""
        jobs = [job for job in records(self.queue) if job.state == "running"]
        if used := {usage.run: usage for usage in records(self.usage)}:
            jobs = [u.applied_to(job) if (u := used.get(job.run)) else job for job in jobs]
        if self.gpu_metrics and (tallies := self.gpu_metrics.tallies):
            jobs = [t.applied_to(j) if j.gpus and (t := tallies.get(j.run)) else j for j in jobs]
        return jobs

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
        )

    @property
    def findings(self) -> list[waste.Finding]:
        """About running jobs."""
        return self._judged[0]

    @property
    def rule_faults(self) -> waste.Faults:
        """The rules that raised while they judged the running jobs, each with its exception."""
        return self._judged[1]

    @cached_property
    def _judged(self) -> tuple[list[waste.Finding], waste.Faults]:
        faults: waste.Faults = {}
        return list(waste.findings(self.running, self.waste_policy, faults)), faults

    @cached_property
    def todays_tariff(self) -> Tariff:
        """From the latest prices alone, so that a full disk does not hide what is being spent."""
        config = self.cluster.azure or Azure()
        latest = {sighting.vm: [sighting] for sighting in records(self.prices)}
        sizes = self.cost.vm_sizes if self.cost else VmSizes()
        if not self.cost:
            sizes.note_partitions(records(self.nodes), config)
            for job in (*records(self.history), *records(self.queue)):
                sizes.note_comment(job)
        return Tariff(self.cluster, Rates(config, {}, latest.get), sizes)

    @cached_property
    def burn(self) -> live.Burn:
        """Its unpriced jobs include those that ended in this month."""
        now = live.burn(self.todays_tariff, records(self.queue), records(self.nodes))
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


def still_hold(answers: Answers, collected: Collected) -> bool:
    """Whether a snapshot of `collected` would answer as an earlier one did."""
    return all(question(collected) == answer for question, answer in answers.items())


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
