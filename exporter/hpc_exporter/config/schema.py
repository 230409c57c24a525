"""The keys of the config file; docs/configuration.md explains them."""

import os
import re
from datetime import timezone, tzinfo
from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from hpc_exporter.config.access import Access
from hpc_exporter.config.accounts import Account, Allocation, check_tree
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.energy import Energy
from hpc_exporter.config.gpu_metrics import GpuMetrics
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.section import Amount, Name, Section, Words, check_currency
from hpc_exporter.config.values import Address, Duration, Pattern, Period, Size
from hpc_exporter.config.waste import Queue, Waste

DROPPABLE_LABELS = ("user", "account")


class Timer(Section, frozen=True):
    interval: Period | None = None
    timeout: Period | None = None


class UnitPrice(Section, frozen=True):
    amount: Amount
    currency: str

    def __post_init__(self) -> None:
        check_currency(self.currency)


class ClusterConfig(Section, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=64)]
    scheduler: str
    interval: Period = Period(60)
    timeout: Period = Period(30)
    stale_after: Period | None = None
    backfill: Duration = Duration(86400)
    ssh: Name | None = None
    commands: dict[str, Name | Words] = {}
    collectors: dict[str, bool | Timer] = {}
    queues: dict[str, Queue] = {}
    azure: Azure | None = None
    # The scheduler's own keys, which stand beside the others in the file.
    settings: Any = None
    price_per_service_unit: UnitPrice | None = None
    gpu_metrics: GpuMetrics | None = None
    accounts: dict[Name, Account] = {}
    energy: Energy = Energy()
    planned_reasons: tuple[Pattern, ...] = ()

    def __post_init__(self) -> None:
        check_tree(self.accounts)
        if self.ssh and not re.fullmatch(r"[^\s-]\S*", self.ssh):
            raise ValueError(
                "`ssh` must be one destination, such as user@host;"
                " give options as `commands: {ssh: [ssh, -p, '2222']}`"
            )

    @property
    def allocations(self) -> list[Allocation]:
        return [each for account in self.accounts.values() for each in account.allocations]

    def timer(self, collector: str) -> Timer:
        """Empty unless the collector has one of its own."""
        timer = self.collectors.get(collector)
        return timer if isinstance(timer, Timer) else Timer()


class Graphite(Section, frozen=True):
    address: Address = Address("localhost:2003")
    prefix: str = "hpc"
    interval: Period = Period(60)


class Config(Section, frozen=True):
    listen: Address = Address("127.0.0.1:10342")
    state_dir: Name | None = None
    drop_labels: frozenset[str] = frozenset()
    max_job_series: Annotated[int, Meta(ge=0)] = 200
    max_node_series: Annotated[int, Meta(ge=0)] = 5000
    keep_runs: Duration = Duration(400 * 86400)
    max_ledger_size: Size = Size(8 << 30)
    new_series_delay: Duration = Duration(120)
    clusters: tuple[ClusterConfig, ...] = ()
    waste: Waste = Waste()
    mail: Mail | None = None
    graphite: Graphite | None = None
    report_timezone: tzinfo = timezone.utc
    doubts: tuple[str, ...] = ()  # a sentence on each ambiguous value of the file
    access: Access | None = None

    not_keys: ClassVar = ("doubts",)

    @property
    def state_folder(self) -> Path:
        # systemd joins several state directories with colons.
        chosen = self.state_dir or os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
        xdg = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        return Path(os.path.expanduser(chosen or f"{xdg}/hpc-exporter"))
