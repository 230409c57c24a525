"""A server on loopback that plays Azure's Retail Prices API and CycleCloud's usage API."""

import base64
import csv
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import pytest

from hpc_collectors.azure.vm import Vm

F2 = Vm("westeurope", "Standard_F2s_v2", False)
F2_SPOT = F2._replace(spot=True)
HB = Vm("eastus", "Standard_HB120rs_v3", False)
USERNAME, PASSWORD = "cyclecloud_access", "s3cret-pässword-密"
CLUSTER_NAME = "My Cluster/1"
_FILTER_TERM = re.compile(r"(serviceName|armRegionName|armSkuName|priceType) eq '([^']*)'")


def comment(vm=F2, cpus=2, **changes):
    """An AdminComment for a hyper-threaded VM."""
    node = {"name": "c1-htc-1", "location": vm.region, "vm_size": vm.sku, "spot": vm.spot}
    node |= {"nodearray": "htc", "cpus": cpus, "pcpu_count": max(1, cpus // 2), "vcpu_count": cpus}
    return json.dumps([node | {"gpu_count": 0, "memgb": 4.0} | changes])


def row(vm, price, **changes):
    meter = vm.sku.removeprefix("Standard_").replace("_", " ") + " Spot" * vm.spot
    fields = {"armRegionName": vm.region, "armSkuName": vm.sku, "retailPrice": price}
    fields |= {"meterName": meter, "skuName": meter, "meterId": f"id-{meter}"}
    fields |= {"productName": "Virtual Machines Series", "serviceName": "Virtual Machines"}
    fields |= {"type": "Consumption", "unitOfMeasure": "1 Hour", "currencyCode": "USD"}
    return fields | changes


def decoys(vm):
    """Rows that look like the VM's Linux rate, and are not."""
    products = ("Series Windows", "Srs Win", "Cloud Services", "CloudServices", "Dedicated Host")
    return [
        *(row(vm, 50 + n, productName=f"F {name}") for n, name in enumerate(products)),
        row(vm, 800, type="Reservation"),
        row(vm, 0.001, type="DevTestConsumption"),
        row(vm, 0.002, meterName="F Low Priority", skuName="F Low Priority"),
        row(vm, 70, unitOfMeasure="1/Month"),
        row(vm, 0),
    ]


def usage(start, end, **nodearrays):
    """An interval; each nodearray is a list of (vm, cores of one VM, core hours)."""

    def detail(vm, cores, hours):
        size = {"vm_size": vm.sku, "region": vm.region, "core_count": cores, "os": "Linux"}
        return size | {"priority": "Spot" if vm.spot else "Regular", "hours": hours}

    items = [{"category": "node", "node": "scheduler", "details": [detail(F2, 2, 99)]}]
    for name, uses in nodearrays.items():
        items.append({"category": "nodearray", "node": name, "details": [detail(*u) for u in uses]})
    return {"start": start, "end": end, "breakdown": items}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Request(NamedTuple):
    at: float
    target: str
    query: dict


class MockAzure:
    """`faults` holds the answers to the next requests.

    Each is None (as usual), "stall", "trickle", or (status, body) with headers if wanted.
    `fault` answers every request after those.
    """

    def __init__(self, tls=None):
        self.rows = [*decoys(F2), row(F2, 0.097), row(F2_SPOT, 0.02), row(HB, 3.6)]
        self.page_size = 1000
        self.usage = {"total": [], "hourly": []}
        self.faults, self.fault = [], None
        self.requests = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self._server.handle_error = lambda *_: None  # clients leave in the middle of a stall
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        self.prices_url = f"{self.url}/api/retail/prices"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def autoscale_json(self, folder, **changes):
        login = {"username": USERNAME, "password": PASSWORD, "cluster_name": CLUSTER_NAME}
        path = folder / "autoscale.json"
        path.write_text(json.dumps({"url": self.url, "logging": {}} | login | changes))
        return path

    def answer(self, target, headers):
        parts = urlsplit(target)
        query = dict(parse_qsl(parts.query))
        self.requests.append(Request(time.monotonic(), target, query))
        if fault := self.faults.pop(0) if self.faults else self.fault:
            return fault
        if parts.path == "/api/retail/prices":
            return self._prices(parts.query, query)
        login = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
        if headers.get("Authorization") != f"Basic {login}":
            return 401, "who?"
        if parts.path != "/clusters/My%20Cluster%2F1/usage":
            return 404, "what?"
        return 200, json.dumps({"usage": self.usage[query["granularity"]]})

    def _prices(self, query_text, query):
        """The filter takes only the documented terms, and minds the letter case of values."""
        terms = [_FILTER_TERM.fullmatch(term) for term in query["$filter"].split(" and ")]
        if not all(terms):
            return 400, json.dumps({"Error": {"Code": "BadRequest", "Message": "Invalid OData"}})
        wanted = {"type" if term[1] == "priceType" else term[1]: term[2] for term in terms}
        wanted["currencyCode"] = query["currencyCode"].strip("'")
        rows = [row for row in self.rows if wanted.items() <= row.items()]
        start = int(query.get("$skip", 0))
        end = start + self.page_size
        link = f"{self.prices_url}?{query_text.partition('&$skip')[0]}&$skip={end}"
        page = {"Items": rows[start:end], "NextPageLink": link if end < len(rows) else None}
        return 200, json.dumps(page), {"x-ms-ratelimit-retailprices-retry-after": "60"}


@pytest.fixture
def azure(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with MockAzure() as mock:
        yield mock


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mock = self.server.mock
        answer = mock.answer(self.path, self.headers)
        if answer == "stall":
            mock.closing.wait()
        elif answer == "trickle":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            while not mock.closing.wait(0.05):
                self.wfile.write(b" ")
        else:
            status, body, headers = (*answer, {})[:3]
            self.send_response(status)
            for header in ({"Content-Length": len(body.encode())} | headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
