"""What the collectors have brought of one cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hpc_collectors.policies import AccountShare, License, Limit, QueueState, Reservation
from hpc_collectors.records import Identity, Job, Listing, Node, Share, Usage
from hpc_exporter.config.schema import ClusterConfig, Config


@dataclass(frozen=True)
class Health:
    up: bool
    duration: float
    last_success: float | None = None
    errors: int = 0
    last_error: str = ""
    error_type: type[Exception] | None = None  # None for a listing that only lacks a part
    skipped: Mapping[str, int] = field(default_factory=dict)
    first_problem: str = ""  # of the skipped records


@dataclass(frozen=True)
class Collected:
    """A collector's data is None until it has succeeded, and again once it is stale."""

    config: Config
    cluster: ClusterConfig
    now: float
    data: Mapping[str, Any]
    health: Mapping[str, Health] = field(default_factory=dict)
    not_applicable: Mapping[str, str] = field(default_factory=dict)  # and why

    @property
    def info(self) -> Identity | None:
        return self.data.get("info")

    @property
    def queue(self) -> Listing[Job] | None:
        return self.data.get("queue")

    @property
    def nodes(self) -> Listing[Node] | None:
        return self.data.get("nodes")

    @property
    def history(self) -> Listing[Job] | None:
        """The runs that ended lately: at least since the top of the hour."""
        return self.data.get("history")

    @property
    def usage(self) -> Listing[Usage] | None:
        return self.data.get("usage")

    @property
    def fairshare(self) -> Listing[Share] | None:
        return self.data.get("fairshare")

    @property
    def controller(self) -> Mapping[str, float] | None:
        return self.data.get("controller")

    @property
    def queue_states(self) -> Listing[QueueState] | None:
        return self.data.get("queue_states")

    @property
    def licenses(self) -> Listing[License] | None:
        return self.data.get("licenses")

    @property
    def reservations(self) -> Listing[Reservation] | None:
        return self.data.get("reservations")

    @property
    def limits(self) -> Listing[Limit] | None:
        return self.data.get("limits")

    @property
    def account_shares(self) -> Listing[AccountShare] | None:
        return self.data.get("account_shares")
