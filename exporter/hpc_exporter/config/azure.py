"""A cluster's `azure:` section."""

import sys
from functools import lru_cache
from typing import Annotated, Literal

from msgspec import Meta

from hpc_collectors.azure import prices
from hpc_collectors.azure.vm import Host, Vm, VmName
from hpc_collectors.http_client import is_base_url
from hpc_exporter.config.section import Amount, Name, Section, Words, check_currency
from hpc_exporter.config.values import Size

ShareRule = Literal["cpus", "largest"]

MADE_UP_REGION = "made-up"  # of the demo's rates


class _Size(Section, frozen=True, kw_only=True):
    region: VmName
    sku: VmName
    spot: bool = False

    @property
    def vm(self) -> Vm:
        return Vm.of(self.region, self.sku, self.spot)


class Rate(_Size, frozen=True, kw_only=True):
    per_hour: Amount


class PartitionVm(_Size, frozen=True, kw_only=True):
    cpus: Annotated[int, Meta(ge=1)]
    gpus: Annotated[int, Meta(ge=0)] | None = None
    memory: Size | None = None


@lru_cache(maxsize=256)
def _host(size: PartitionVm) -> Host:
    return Host(size.vm, size.cpus, gpus=size.gpus, memory=size.memory and int(size.memory))


class Azure(Section, frozen=True):
    currency: str = "USD"
    prices_url: str | None = prices.URL  # None: never ask
    discount: Annotated[float, Meta(ge=0, lt=1)] = 0
    rates: tuple[Rate, ...] = ()
    partitions: dict[str, PartitionVm] = {}
    cyclecloud_config: Name | None = None
    cyclecloud_ca_file: Name | None = None
    cyclecloud_insecure: bool = False
    only_partitions: Words | None = None
    share: ShareRule = "cpus"
    budgets: dict[Name, Annotated[float, Meta(gt=0, le=sys.float_info.max)]] = {}  # by account

    def covers(self, queue: str) -> bool:
        """Whether that partition's nodes are Azure's."""
        return self.only_partitions is None or queue in self.only_partitions

    def host_of(self, queue: str) -> Host | None:
        """The size that `partitions` gives for that partition's nodes."""
        size = self.partitions.get(queue)
        return _host(size) if size and self.covers(queue) else None

    def __post_init__(self) -> None:
        check_currency(self.currency)
        url = self.prices_url
        if url is not None and not is_base_url(url):
            raise ValueError(f"`prices_url` must be a URL without a query, such as {prices.URL}")
        if self.cyclecloud_ca_file and self.cyclecloud_insecure:
            raise ValueError("`cyclecloud_ca_file` and `cyclecloud_insecure` exclude each other")
        seen = set()
        for vm in (rate.vm for rate in self.rates):
            if (key := vm._replace(sku=vm.sku.lower())) in seen:
                raise ValueError(f"`rates` has {vm.sku} in {vm.region} twice")
            seen.add(key)
