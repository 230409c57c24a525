"""What a scheduler offers the exporter; docs/development.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from msgspec import Struct

from hpc_collectors.budgets import Budgets
from hpc_collectors.errors import NotApplicable
from hpc_collectors.packed_runs import PackedRuns
from hpc_collectors.policies import (
    AccountParent,
    AccountShare,
    Explanation,
    License,
    Limit,
    QueueState,
    Reservation,
)
from hpc_collectors.records import (
    Advice,
    Edit,
    HiddenJobs,
    Identity,
    Job,
    Listing,
    Node,
    Outage,
    PastCapacity,
    Request,
    Selection,
    Share,
    Statistic,
    Usage,
)
from hpc_collectors.tools import Tools

# Values by the names in `Scheduler.statistics`.
Statistics = Mapping[str, float | Mapping[str, float]]
Part = Literal["queue", "history"]  # active jobs, or ended ones

# Why nothing is known of the time before `history_kept`. It holds for a new cluster too.
BEFORE_HISTORY = "the scheduler's history does not reach back that far"
USE_PROMETHEUS = "give a Prometheus that scrapes the GPU nodes as `gpu_metrics`; see docs/gpus.md"


def in_own_words(job: Job) -> Explanation:
    words = job.reason_text or job.reason
    return Explanation(
        cause=f"The scheduler says: {words}" if words else "The scheduler gives no reason."
    )


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """Config keys that only this scheduler's clusters take; __post_init__ may raise ValueError."""


class Scheduler(ABC):
    """Each collector has an instance of its own, so an instance never sees two threads.

    A method returns data, or raises CollectionError or NotApplicable.
    """

    name: ClassVar[str]
    tool_names: ClassVar[tuple[str, ...]]  # those that `commands:` may override
    settings_type: ClassVar[type[Settings]] = Settings
    statistics: ClassVar[tuple[Statistic, ...]] = ()  # what `controller` may return
    # The statistic that counts ended jobs not yet visible to `history`, if they can be late.
    backlog_statistic: ClassVar[str | None] = None
    # Said with advice to take fewer CPUs, when `request_options` cannot spell that out safely.
    fewer_cpus_warning: ClassVar[str] = ""

    def __init__(self, tools: Tools, settings: Any = None) -> None:
        self.tools = tools
        self.settings = settings or self.settings_type()

    @property
    def collectors(self) -> tuple[str, ...]:
        """The methods below that this cluster can answer."""
        return ("info", "queue", "nodes", "history")

    @property
    def history_source(self) -> str:
        """Names a fuller source of `history` than the usual one, if the config has chosen one."""
        return ""

    @abstractmethod
    def detect(self) -> str | None:
        """The cluster's name, even while its server is down; None if its tools are not here."""

    @abstractmethod
    def info(self) -> Identity: ...

    @abstractmethod
    def queue(self) -> Listing[Job]:
        """Every active job, with its use so far if the listing holds that."""

    @abstractmethod
    def nodes(self) -> Listing[Node]:
        """Every node, once."""

    @abstractmethod
    def history(self, start: int, end: int) -> Listing[Job]:
        """The runs with start <= ended <= end. More may come along; none may be missing."""

    @abstractmethod
    def job(self, job_id: str) -> list[Job]:
        """One job, active or ended, with its use; a record for each task or part of it.

        Asks about that job alone, and raises UnknownJob if there is none.
        """

    def runs_of(self, job_id: str) -> list[Job]:
        """`job`, with the earlier runs of what was requeued or resized too, oldest first."""
        return self.job(job_id)

    def outages(self, start: int, end: int) -> Listing[Outage]:
        """The nodes' outages that overlap this time, uncut, from the scheduler's own log."""
        raise NotApplicable("this scheduler keeps no log of its nodes' outages")

    def outages_from(self, oldest: int) -> int:
        """Since when that log lacks nothing, given the start of the oldest outage seen in it."""
        return oldest

    def past_capacity(self, start: int, end: int) -> Listing[PastCapacity]:
        """Cut to this time, and to that for which the scheduler's own log is whole."""
        raise NotApplicable("this scheduler keeps no log of the cluster's size")

    def usage(self, jobs: Sequence[Job], age: float) -> Listing[Usage]:
        """Use by running jobs that `queue` listed `age` seconds ago, the largest first."""
        raise NotApplicable("the queue listing holds all that is known of use")

    def fairshare(self) -> Listing[Share]:
        raise NotApplicable("this scheduler reports no fair share")

    def controller(self) -> Statistics:
        """Figures about the scheduler's own health."""
        raise NotApplicable("this scheduler reports no statistics")

    def queue_states(self) -> Listing[QueueState]:
        raise NotApplicable("this scheduler reports no states of queues")

    def licenses(self) -> Listing[License]:
        raise NotApplicable("this scheduler reports no licences")

    def reservations(self) -> Listing[Reservation]:
        raise NotApplicable("this scheduler reports no reservations")

    def limits(self) -> Listing[Limit]:
        raise NotApplicable("this scheduler reports no limits")

    def account_shares(self) -> Listing[AccountShare]:
        raise NotApplicable("this scheduler reports no shares of accounts")

    def account_tree(self) -> Listing[AccountParent]:
        raise NotApplicable("this scheduler has no tree of accounts")

    def budgets(self, user: str = "") -> Budgets:
        """Those that it keeps itself. Given a user, it may leave out the other users' own."""
        return Budgets()

    def history_of(self, start: int, end: int, selection: Selection) -> Listing[Job]:
        """`history`, for a scheduler that can itself leave out what is not selected."""
        return self.history(start, end)

    def packed_history(self, start: int, end: int) -> PackedRuns:
        """`history`, for a scheduler that can pack the runs while it reads them."""
        return PackedRuns.of(self.history(start, end))

    def history_across(self, moment: int, selection: Selection) -> Listing[Job] | None:
        """The runs with started < moment <= ended; more may come along.

        None if only reading `history` from then until now can find them.
        """
        return None

    def history_kept(self) -> int | None:
        """How many seconds `history` reaches back just now; None if unknown or to the first job."""
        return None

    def history_lifetime(self) -> int | None:
        """For how many seconds a job that ends now will stay in `history`; None if unlimited."""
        return self.history_kept()

    def hidden_jobs(self, part: Part) -> HiddenJobs | None:
        """None if whoever runs the tools sees everybody's jobs there. It is cheap to ask."""
        return None

    def privacy_setting(self) -> str | None:
        """The setting that hides others' jobs or use from ordinary users, even if not from us."""
        return None

    def forget(self) -> None:  # noqa: B027 (most have nothing to forget)
        """Drops what it remembers of the site's settings and nodes, as after a reload."""

    def explain(self, job: Job) -> Explanation:
        """Why this waiting job, as `job` gave it, has not started."""
        return in_own_words(job)

    @classmethod
    def drain_command(cls, node: str) -> list[str]:
        """The words that keep new jobs off a node that kills them, and let running ones end."""
        return []

    @classmethod
    def request_options(cls, job: Job, request: Request) -> str | None:
        """Submit options for this request that hold however `job` asked; None if unsure."""
        return None

    @classmethod
    def request_edit(cls, job: Job, request: Request) -> Edit | None:
        """The whole request as a change to the script, if `request_options` cannot give it all."""
        return None

    def advice(self) -> list[Advice]:
        """Settings of the site that make our figures incomplete."""
        return []

    def gpu_use_advice(self) -> Advice | None:
        """Why the scheduler gives no mean use of GPUs; None if it is set up to."""
        return Advice("the scheduler does not measure GPU use", USE_PROMETHEUS)
