"""How a collector is declared, and what it is made from."""

import time
from collections.abc import Callable, Container, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar, cast, overload

from hpc_collectors.registry import SCHEDULERS
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.tools import Tools
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger.store import Ledger, LedgerError

Data = TypeVar("Data")


@dataclass
class Source:
    """All that one collector works with. Each has its own, so none sees two threads."""

    config: Config
    cluster: ClusterConfig
    tools: Tools
    optional_ledger: Ledger | None
    # For how long one collection may go on with old history; None in the daemon, which decides.
    catch_up_seconds: float | None = None
    closed: bool = False
    _made: dict[object, object] = field(default_factory=dict, init=False)

    @cached_property
    def scheduler(self) -> Scheduler:
        return SCHEDULERS[self.cluster.scheduler](self.tools, self.cluster.settings)

    @property
    def ledger(self) -> Ledger:
        if self.optional_ledger is None:
            raise LedgerError("there is no state folder")
        return self.optional_ledger

    def own(self, make: Callable[["Source"], Data]) -> Data:
        """What `make` gave when first asked, so that `stored` and the collections share it."""
        if make not in self._made:
            self._made[make] = make(self)
        return cast(Data, self._made[make])

    def now(self) -> int:
        return int(time.time())

    def forget(self) -> None:
        """Has the scheduler ask anew for what it remembers of the site."""
        if "scheduler" in vars(self):
            self.scheduler.forget()

    def close(self) -> None:
        """Ends the commands under way."""
        self.closed = True
        self.tools.close()


@dataclass(eq=False)
class Collector(Generic[Data]):
    """One kind of data. As an attribute of a snapshot it gives that data, or None.

    `make` returns the function that collects. That gets the cluster's latest snapshot, and returns
    data or raises CollectionError or NotApplicable.
    """

    make: Callable[[Source], Callable[[Any], Data]]
    _: KW_ONLY
    every: int = 1  # in cluster intervals
    # Its `interval` says how long an answer lasts, and it looks for new questions every cycle.
    caches_answers: bool = False
    follows: "Collector[Any] | None" = None  # it has no timer or switch: it runs after this one
    needs: Sequence["Collector[Any]"] = ()  # it is off when one of these is
    after: Sequence["Collector[Any]"] = ()  # like the two above, it first runs once these have
    when: Callable[[ClusterConfig], object] | None = None  # by default, if the scheduler offers it
    uses_ledger: bool = False  # it is left out of commands that store nothing
    for_questions: bool = False  # it runs only where the config has `access`
    # What to show until it has first run. Such data comes from the ledger, and never goes stale.
    stored: Callable[[Source], Data | None] | None = None
    # The config that its data depends on, beside how the scheduler is reached.
    settings: Callable[[Config, ClusterConfig], object] = lambda config, cluster: None
    fix: str | None = None  # for `check`, where the usual advice on a failure does not fit
    name: str = field(default="", init=False)

    @property
    def required(self) -> tuple["Collector[Any]", ...]:
        return (*self.needs, self.follows) if self.follows else tuple(self.needs)

    @property
    def earlier(self) -> tuple["Collector[Any]", ...]:
        return (*self.required, *self.after)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, snapshot: None, owner: type) -> "Collector[Data]": ...
    @overload
    def __get__(self, snapshot: object, owner: type) -> Data | None: ...
    def __get__(self, snapshot: Any, owner: type) -> "Collector[Data] | Data | None":
        return self if snapshot is None else cast(Data | None, snapshot.read(self._data_in))

    def was_read(self, questions: Container[object]) -> bool:
        """Given those that a snapshot has noted."""
        return self._data_in in questions

    def _data_in(self, collected: Any) -> object:
        return collected.data.get(self.name)


def asks(question: Callable[[Scheduler], Data], *, every: int = 1) -> Collector[Data]:
    """A collector that is one call to the scheduler."""
    return Collector(lambda source: lambda _: question(source.scheduler), every=every)
