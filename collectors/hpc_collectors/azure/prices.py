"""Azure's Retail Prices API, and which of its rows is a Linux VM's hourly rate."""

import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from hpc_collectors.azure.vm import Vm
from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import Web

URL = "https://prices.azure.com/api/retail/prices"
MAX_PAGES = 20  # one size has about a dozen rows

_API_VERSION = "2023-01-01-preview"
_OTHER_PRODUCT = re.compile(r"\bwin(dows)?\b|cloud ?services|dedicated ?host|promo", re.IGNORECASE)
_SIZE_NAME = re.compile(r"(standard|basic)_([a-z]+)(\d[^_]*)(.*)")
_CHIP = re.compile(r"(?!v\d\d?$)[a-z]+\d\w*|ndr")  # A100, V620 or MI300X, but not v5 or cc
_WAIT_HEADERS = ("x-ms-ratelimit-retailprices-retry-after", "Retry-After")
_USUAL_WAIT, _LONGEST_WAIT = 60, 86400


class Price(NamedTuple):
    per_hour: float
    meter: str = ""
    meter_id: str = ""
    category: str = ""


class Throttled(CollectionError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the price API answered 429, and wants a pause of {seconds:.0f} s")
        self.seconds = seconds


class Row(msgspec.Struct, rename="camel"):
    arm_region_name: str
    arm_sku_name: str
    type: str
    unit_of_measure: str
    retail_price: float
    currency_code: str
    product_name: str
    meter_name: str
    sku_name: str = ""
    meter_id: str = ""
    service_name: str = ""
    effective_start_date: str | None = None
    effective_end_date: str | None = None
    is_primary_meter_region: bool | None = None


class _Page(msgspec.Struct, rename="pascal"):
    items: list[Any]
    next_page_link: str | None = None


def parse_rows(items: Iterable[Any]) -> list[Row]:
    """A row that cannot be read is no price, and must not hide the others."""
    rows = []
    for item in items:
        with suppress(msgspec.ValidationError):
            rows.append(msgspec.convert(item, Row))
    return rows


def pick(rows: Iterable[Row], vm: Vm, currency: str, now: float) -> Price | None:
    """Spot and on-demand never stand in for each other, and rows that disagree give no price."""
    left = [row for row in rows if row.currency_code == currency and _is_rate_of(row, vm)]
    if len(left) > 1:
        moment = datetime.fromtimestamp(now, timezone.utc).isoformat()
        left = [row for row in left if _rank(row)[0] <= moment < (row.effective_end_date or "9")]
        best = max(map(_rank, left), default=None)
        left = [row for row in left if _rank(row) == best]
    if len({row.retail_price for row in left}) != 1:
        return None
    row = min(left, key=lambda row: row.meter_id)
    return Price(row.retail_price, row.meter_name, row.meter_id, row.service_name)


def azure_spelling(sku: str) -> str:
    """A size's name in the letter case of Azure's naming rules, as in Standard_NC24ads_A100_v4."""
    if not (match := _SIZE_NAME.fullmatch(sku.lower())):
        return sku
    tier, family, features, suffixes = match.groups()
    words = (
        word.capitalize() if word == "promo" else word.upper() if _CHIP.fullmatch(word) else word
        for word in suffixes.split("_")
    )
    return f"{tier.capitalize()}_{family.upper()}{features}{'_'.join(words)}"


def _is_rate_of(row: Row, vm: Vm) -> bool:
    names = f"{row.meter_name} {row.sku_name}".lower()
    return (
        row.arm_region_name.strip().lower() == vm.region
        and row.arm_sku_name.strip().lower() == vm.sku.lower()
        and row.type == "Consumption"  # a reservation also says "1 Hour", with its whole price
        and row.unit_of_measure == "1 Hour"
        and row.retail_price > 0
        and not _OTHER_PRODUCT.search(row.product_name)
        and "low priority" not in names
        and ("spot" in names.split()) == vm.spot
    )


def _rank(row: Row) -> tuple[str, bool]:
    return row.effective_start_date or "", bool(row.is_primary_meter_region)


class RetailPrices:
    def __init__(self, url: str, currency: str, web: Web) -> None:
        self._url = url
        self._currency = currency
        self._web = web
        self._quiet_until = 0.0
        self._azures_time: float | None = None

    def fetch(self, region: str, sku: str) -> tuple[dict[Vm, Price], int]:
        """The on-demand and the spot price of a size, as far as Azure lists them, and their time.

        That is no later than Azure's own clock, so that a wrong one here dates no price ahead.
        """
        rows = self._rows(region, sku)
        if not rows and (spelling := azure_spelling(sku)) != sku:  # the filter minds the case
            rows = self._rows(region, spelling)
        vms = (Vm(region, sku, spot) for spot in (False, True))
        now = int(min(time.time(), self._azures_time or math.inf))
        return {vm: price for vm in vms if (price := pick(rows, vm, self._currency, now))}, now

    def _rows(self, region: str, sku: str) -> list[Row]:
        """All pages or nothing, since the right row may be on any of them."""
        query = {
            "api-version": _API_VERSION,
            "currencyCode": f"'{self._currency}'",
            "$filter": "serviceName eq 'Virtual Machines'"
            f" and armRegionName eq '{region}' and armSkuName eq '{sku}'",
        }
        url = f"{self._url}?{urlencode(query, safe='$', quote_via=quote)}"
        rows = []
        for _ in range(MAX_PAGES):
            page = self._page(url)
            rows += parse_rows(page.items)
            if not page.next_page_link:
                return rows
            url = page.next_page_link
            if _origin(url) != _origin(self._url):
                raise CollectionError(f"the price API's next page is on another host: {url[:80]}")
        raise CollectionError(f"the price API sent more than the limit of {MAX_PAGES} pages")

    def _page(self, url: str) -> _Page:
        if (left := self._quiet_until - time.monotonic()) > 0:
            raise Throttled(left)
        reply = self._web.get(url)
        if reply.status == 429:  # good replies carry the header too
            seconds = _wait(reply.headers)
            self._quiet_until = time.monotonic() + seconds
            raise Throttled(seconds)
        self._azures_time = _moment(reply.headers.get("Date", ""))
        return reply.document(_Page)


def _origin(url: str) -> tuple[str, str | None, int] | None:
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None
    # URL parsers disagree on where a host ends if there is a backslash.
    return None if "\\" in parts.netloc else (parts.scheme, parts.hostname, port)


def _wait(headers: Mapping[str, str]) -> float:
    waits: list[float] = []
    for text in filter(None, map(headers.get, _WAIT_HEADERS)):
        if text.strip().isdecimal():
            waits.append(float(text))
        elif moment := _moment(text):
            waits.append(moment - time.time())
    return min(max(1, max(waits, default=_USUAL_WAIT)), _LONGEST_WAIT)


def _moment(http_date: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        return parsedate_to_datetime(http_date).timestamp()
    except (ValueError, OverflowError):
        return None
