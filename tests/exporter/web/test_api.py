"""The API and `--server` give what the command prints from the same data."""

import json
import os
import pwd
import socket
from functools import cache
from urllib.parse import urlsplit

import pytest

from hpc_exporter.reports.catalog import SERVED
from tests.support import frozen, served
from tests.support.program import http_get

TODAY = "2027-01-15"
SLURM, OAR = "--cluster demo-slurm", "--cluster demo-oar"
# A command line for each report, and the same as parameters.
ASKED = {
    "users": ("--top 3", "top=3"),
    "leaderboard": ("--queue batch,gpu", "queue=batch&queue=gpu"),
    "nodes": (f"--gpus {SLURM}", "gpus=true&cluster=demo-slurm"),
    "reliability": (f"-s {TODAY} {SLURM}", f"start={TODAY}&cluster=demo-slurm"),
    "why": (f"ENDED {SLURM}", "job_id=ENDED&cluster=demo-slurm"),
    "waste": (f"-s {TODAY} {SLURM}", f"start={TODAY}&end=&cluster=demo-slurm"),
    "efficiency": (f"--all-users -s {TODAY} {OAR}", f"all-users=1&start={TODAY}&cluster=demo-oar"),
    # Not on Slurm, whose log gives a command the cluster's size for five minutes more.
    "usage": (
        f"-s {TODAY} --by user,queue {OAR}",
        f"start={TODAY}&by=user,queue&cluster=demo-oar",
    ),
    "runs": (f"-s {TODAY} --timezone Etc/GMT+2", f"start={TODAY}&timezone=Etc/GMT%2B2"),
    "balance": (f"--all {SLURM}", "all=true&cluster=demo-slurm"),
}


class Demo:
    def __init__(self, process, folder):
        self.folder, self._process = folder, process
        self.url, self.public_url = process.submit(served.serve, folder).result()
        self.here = cache(self.run)
        (document,) = self.json(f"runs?start={TODAY}&state=failed&cluster=demo-slurm")
        self.ended = document["runs"][-1]["job_id"]

    def run(self, line, **env):
        line = line.replace("ENDED", self.ended)
        return self._process.submit(served.run, self.folder, line, env).result()

    def there(self, line, **env):
        return self.run(f"{line} --server {self.url}", **env)

    def get(self, target):
        status, body = http_get(f"{self.url}/api/v1/{target}")
        return status, body.decode()

    def json(self, target):
        return json.loads(self.get(target)[1])


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with frozen.new_process(HISTORY_SECONDS=12 * 3600, SHORT_JOBS_KEPT=10) as process:
        yield Demo(process, tmp_path_factory.mktemp("demo"))


@pytest.mark.parametrize("name", SERVED)
def test_the_api_equals_the_command(demo, name):
    flags, parameters = ASKED[name]
    for form in ["json"] if name == "why" else ["json", "csv"]:
        printed = demo.here(f"{name} {flags} --{form}").out
        assert printed.count("\n") > 1
        target = f"{name}?{parameters.replace('ENDED', demo.ended)}&format={form}"
        assert demo.get(target) == (200, printed)


@pytest.mark.parametrize(
    "line",
    [
        *(f"{name} {ASKED[name][0]}" for name in SERVED),
        f"runs {ASKED['runs'][0]} --csv",
        f"usage {ASKED['usage'][0]} --json",
        "users --plain",
        f"nodes --queue none {SLURM}",
        "usage -s 2027-03-01",
    ],
)
def test_a_command_prints_the_same_through_the_server(demo, line):
    assert demo.there(line) == demo.here(line)


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_colours_are_those_of_the_callers_terminal(demo, no_colour):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": no_colour}
    done = demo.there(f"efficiency ENDED {SLURM}", **terminal)
    assert done == demo.run(f"efficiency ENDED {SLURM}", **terminal)
    assert "\x1b[2mJob" in done.out and ("\x1b[3" in done.out) != bool(no_colour)


def test_the_page_of_usage_is_written_by_the_command(demo):
    line, page = f"usage -s {TODAY} {OAR} --html page.html", demo.folder / "page.html"
    there = demo.there(line), page.read_text()
    page.unlink()
    assert there == (demo.run(line), page.read_text())


@pytest.mark.parametrize(
    ("line", "lack"),
    [
        ("why 7 --cluster demo-oar", "does not know job 7 yet"),
        ("efficiency 7 --cluster demo-oar", "does not know every job yet"),
        ("runs -s 2027-01-02 --cluster demo-oar --csv", "lacks a part of the range (demo-oar: "),
    ],
)
def test_what_the_daemon_lacks_is_asked_of_the_scheduler(demo, line, lack):
    there, here = demo.there(line), demo.here(line)
    first, _, rest = there.err.partition("\n")
    assert first.startswith(f"hpc-exporter: the daemon at {demo.url} {lack}")
    assert first.endswith("; asking the scheduler") and there._replace(err=rest) == here


def test_my_own_jobs_are_the_default_at_a_daemon_that_asks_no_name(demo):
    done = demo.run(f"efficiency -s {TODAY} {SLURM} --server {demo.public_url}")
    assert f"finished jobs of {pwd.getpwuid(os.getuid()).pw_name} from" in done.out


def test_waste_looks_back_as_far_as_the_sites_mail(demo):
    (waste,) = json.loads(demo.run(f"waste --json {SLURM} --server {demo.public_url}").out)
    (document,) = demo.json(f"runs?start={TODAY}&cluster=demo-slurm")
    recent = [run for run in document["runs"] if run["ended"] >= f"{TODAY}T06:20"]
    assert 0 < waste["finished_jobs"] == len(recent) < len(document["runs"])


def test_the_variable_leaves_the_demo_alone(demo):
    line = "users --top 3"
    assert demo.run(line, HPC_EXPORTER_SERVER="no URL") == demo.here(line)


@pytest.mark.parametrize(
    ("target", "status", "said"),
    [
        ("users?top=0", 400, "top: expected a number from 1 up"),
        ("users?top=1&top=2", 400, "top: given more than once"),
        ("users?usr=ann", 400, "unknown parameter `usr` (did you mean `user`?)"),
        ("users?cluster=x", 400, "cluster: unknown cluster `x`"),
        ("nodes?gpus=maybe", 400, "gpus: expected true or false"),
        ("usage?start=2027-03-01", 400, "start: 2027-03-01 is in the future"),
        ("runs?end=2027-03-01", 400, "end: 2027-03-01 is in the future"),
        ("waste?end=0001-01-01", 400, "end: 0001-01-01 is more than five years ago"),
        (f"users?top={'9' * 30}", 400, "top: expected a number from 1 up"),
        ("usage?timezone=../../etc/passwd", 400, "timezone: expected a time zone"),
        ("usage?html=page.html", 400, "unknown parameter `html`"),
        ("usage?for_page=1", 400, "unknown parameter `for_page`"),
        ("waste?send=true", 400, "unknown parameter `send`"),
        ("runs?node=n[1-999][1-999]", 400, "node: a list of more than 100,000 nodes"),
        ("runs?node=a[1-50000]&node=b[0-50000]", 400, "node: more than 100,000 names"),
        ("why", 400, "job_id: is required"),
        ("why?job_id=7&format=csv", 400, "format: unknown value `csv`"),
        ("why?job_id=7", 404, "demo-slurm: "),
        ("efficiency?job_id=7", 404, "demo-slurm: "),
        ("watch?job_id=7", 404, "unknown report `watch`"),
        ("cost", 404, "unknown report `cost`"),
    ],
)
def test_a_wrong_request_is_told_why(demo, target, status, said):
    got, body = demo.get(target)
    assert got == status and json.loads(body)["error"].startswith(said)


def test_a_stream_has_no_chunks_for_an_old_client(demo):
    """nginx speaks HTTP/1.0 unless it is told otherwise."""
    target, address = f"runs?start={TODAY}&format=csv", urlsplit(demo.url)
    with socket.create_connection((address.hostname, address.port)) as client:
        client.sendall(f"GET /api/v1/{target} HTTP/1.0\r\n\r\n".encode())
        reply = client.makefile("rb").read().decode()
    assert reply.partition("\r\n\r\n")[2] == demo.get(target)[1]


def fits(value, schema):
    """The part of JSON Schema that the description uses; no key may be left undescribed."""
    if "anyOf" in schema:
        return any(fits(value, each) for each in schema["anyOf"])
    kinds = {"string": [str], "integer": [int], "number": [int, float], "boolean": [bool]}
    kinds |= {"null": [type(None)], "array": [list], "object": [dict]}
    if schema and type(value) not in kinds[schema["type"]]:
        return False
    if known := schema.get("properties"):
        return value.keys() == known.keys() and all(fits(value[k], known[k]) for k in known)
    if "additionalProperties" in schema:
        return all(fits(each, schema["additionalProperties"]) for each in value.values())
    if "prefixItems" in schema:
        return all(map(fits, value, schema["prefixItems"]))
    if "items" in schema:
        return all(fits(each, schema["items"]) for each in value)
    return value in schema.get("enum", [value])


@pytest.mark.parametrize("name", SERVED)
def test_the_description_fits_the_answers(demo, name):
    described = demo.json("openapi.json")["paths"][f"/api/v1/{name}"]["get"]
    flags, parameters = ASKED[name]
    names = {each["name"] for each in described["parameters"]}
    assert names > {pair.partition("=")[0] for pair in parameters.split("&")}
    schema = described["responses"]["200"]["content"]["application/json"]["schema"]
    answer = json.loads(demo.here(f"{name} {flags} --json").out)
    assert fits(answer, schema) and not fits([{"cluster": 1}], schema)
