import json
import random
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors.azure.prices import MAX_PAGES, Price, RetailPrices, Throttled, parse_rows, pick
from hpc_collectors.azure.vm import Vm
from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import Reply, Unreachable, Web
from tests.support.azure import F2, F2_SPOT, HB, MockAzure, decoys, row
from tests.support.program import free_port
from tests.support.replay import SHARED_SAMPLES, needs_shared_samples

NOW = 1_800_000_000  # in January 2027
SAMPLES = SHARED_SAMPLES / "azure"


def rate(items, vm=F2):
    price = pick(parse_rows(items), vm, "USD", NOW)
    return price and price.per_hour


def client(azure, timeout=20, currency="USD"):
    return RetailPrices(azure.prices_url, currency, Web(timeout))


def rates(api):
    return {vm: price.per_hour for vm, price in api.fetch(F2.region, F2.sku)[0].items()}


@given(st.permutations([*decoys(F2), *decoys(F2_SPOT), row(F2, 3), row(F2_SPOT, 1), row(HB, 9)]))
def test_the_linux_row_is_picked_in_any_order(items):
    assert (rate(items), rate(items, F2_SPOT)) == (3, 1)


def test_no_other_row_stands_in():
    assert rate([*decoys(F2), row(F2_SPOT, 1), row(F2, 2, currencyCode="EUR")]) is None
    assert rate([row(F2, 3)], F2_SPOT) is None


def test_unreadable_rows_hide_no_other():
    assert rate([5, {}, row(F2, "free"), row(F2, 3, armSkuName=" standard_f2s_V2 ")]) == 3


def test_of_several_rows_the_latest_in_effect_wins_and_a_tie_is_no_price():
    def dated(price, year, **changes):
        return row(F2, price, effectiveStartDate=f"{year}-01-01T00:00:00Z", **changes)

    lapsed = dated(4, 2026, effectiveEndDate="2026-06-01T00:00:00Z")
    assert rate([dated(1, 2020), dated(2, 2025), dated(3, 2030), lapsed]) == 2
    assert rate([dated(1, 2025), dated(2, 2025, isPrimaryMeterRegion=True)]) == 2
    assert rate([dated(1, 2025), dated(2, 2025)]) is None


@needs_shared_samples
def test_real_rows_in_any_order():
    entries = json.loads((SAMPLES / "expected.json").read_text())
    assert len(entries) == 32
    for entry in entries:
        items = json.loads((SAMPLES / entry["file"]).read_text())["Items"]
        vm = Vm(entry["region"], entry["sku"], entry["spot"])
        right = entry["rate"] and Price(
            entry["rate"], entry["meter"], entry["meterid"], "Virtual Machines"
        )
        for seed in range(10):
            random.Random(seed).shuffle(items)
            assert pick(parse_rows(items), vm, entry["currency"] or "USD", NOW) == right, entry


@needs_shared_samples
def test_real_pages(azure):
    names = ("paged-1", "paged-2", "empty", "row-missing")
    pages = ((SAMPLES / "prices" / f"{name}.json").read_text() for name in names)
    azure.faults = [(200, page.replace("{BASE_URL}", azure.url)) for page in pages]
    prices, _ = client(azure, currency="GBP").fetch("uksouth", "Standard_D2as_v5")
    assert [price.per_hour for price in prices.values()] == [0.077842, 0.010119]
    assert rates(client(azure)) == {}
    assert F2 not in rates(client(azure))


def test_every_page_is_read_without_a_pause(azure):
    azure.page_size = 5
    assert rates(client(azure)) == {F2: 0.097, F2_SPOT: 0.02}
    assert len(azure.requests) == 3
    assert azure.requests[0].query == {
        "api-version": "2023-01-01-preview",
        "currencyCode": "'USD'",
        "$filter": "serviceName eq 'Virtual Machines' and armRegionName eq 'westeurope'"
        " and armSkuName eq 'Standard_F2s_v2'",
    }


def test_a_reply_may_begin_with_a_byte_order_mark():
    assert Reply("azure", 200, {}, "[1]".encode("utf-8-sig")).document(list[int]) == [1]


@pytest.mark.parametrize("good_pages", [0, 1])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((500, "oops"), "HTTP status 500"),
        ((200, "<html>"), "not JSON"),
        ((200, '{"Error": 1}'), "another shape"),
        ((200, '{"Items": [', {"Content-Length": 99}), "failed"),
    ],
)
def test_a_bad_page_gives_no_price_at_all(azure, good_pages, fault, message):
    azure.page_size, azure.faults = 11, [None] * good_pages + [fault]
    with pytest.raises(CollectionError, match=message):
        rates(client(azure))


@pytest.mark.parametrize("fault", ["stall", "trickle"])
def test_a_reply_that_never_ends_times_out(azure, fault):
    azure.fault = fault
    with pytest.raises(Unreachable, match=r"timed out after 0\.2 s"):
        rates(client(azure, timeout=0.2))


def test_a_closed_port_is_named(azure):
    api = RetailPrices(f"http://127.0.0.1:{free_port()}/", "USD", Web(20))
    with pytest.raises(Unreachable, match=r"cannot reach 127\.0\.0\.1:\d+: Connection refused"):
        rates(api)


def test_links_and_redirects_lead_to_no_other_server(azure):
    with MockAzure() as other:
        link = json.dumps({"Items": [], "NextPageLink": other.prices_url})
        azure.faults = [(200, link), (302, "", {"Location": other.prices_url})]
        for message in ("another host", "302"):
            with pytest.raises(CollectionError, match=message):
                rates(client(azure))
        assert other.requests == []


def test_pages_without_end_are_refused(azure):
    azure.fault = (200, json.dumps({"Items": [], "NextPageLink": azure.prices_url}))
    with pytest.raises(CollectionError, match="limit"):
        rates(client(azure))
    assert len(azure.requests) == MAX_PAGES


@pytest.mark.parametrize(
    ("name", "value", "seconds"),
    [
        ("x-ms-ratelimit-retailprices-retry-after", lambda: 200, 200),
        ("Retry-After", lambda: 300, 300),
        ("Retry-After", lambda: formatdate(time.time() + 400, usegmt=True), 400),
        ("Retry-After", lambda: "soon", 60),
    ],
)
def test_nothing_is_asked_during_the_wait_after_a_429(azure, name, value, seconds):
    azure.faults = [(429, "Too many requests", {name: value()})]
    api = client(azure)
    for _ in range(2):
        with pytest.raises(Throttled) as caught:
            rates(api)
        assert seconds - 20 < caught.value.seconds <= seconds
    assert len(azure.requests) == 1


def test_the_environments_proxy_is_used(azure, monkeypatch):
    with MockAzure() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert rates(client(azure))[F2] == 0.097
        assert proxy.requests[0].target.startswith(azure.prices_url)
    assert azure.requests == []


@pytest.mark.parametrize(
    "sku",
    [
        *("Standard_F2s_v2", "Standard_DS2_v2_Promo", "Standard_NC24ads_A100_v4", "Basic_A1"),
        *("Standard_E64-32s_v3", "Standard_DC4as_cc_v5", "Standard_NG8ads_V620_v1"),
    ],
)
@pytest.mark.parametrize("typed", [str.upper, str.lower, lambda sku: sku.replace("_v", "_V")])
def test_a_size_finds_its_price_in_any_letter_case(azure, sku, typed):
    azure.rows = [row(F2._replace(sku=sku), 0.5)]
    prices, _ = client(azure).fetch(F2.region, typed(sku))
    assert {vm.sku: price.per_hour for vm, price in prices.items()} == {typed(sku): 0.5}


def test_a_size_that_azure_itself_spells_oddly_is_asked_for_as_typed(azure):
    azure.rows = [row(F2._replace(sku="Standard_F2s_V2"), 0.5)]
    assert len(client(azure).fetch(F2.region, "Standard_F2s_V2")[0]) == len(azure.requests) == 1
