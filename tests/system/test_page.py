"""The page at `/`, as Chromium shows it."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from http.client import HTTPConnection

import pytest

from tests.support.program import eventually, free_port, http_get
from tests.system.slurm_lab import SPARE_NODE

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
USER = "<img src=x onerror=document.title=1>"
REASON = '</li><script>document.title=2</script><h1 id="fan">&lt;'

# For each piece of text: itself, its colour, and the colour behind it.
COLOURS = """
const clear = element => getComputedStyle(element).backgroundColor == "rgba(0, 0, 0, 0)";
const ground = element => clear(element) ? ground(element.parentElement) : element;
return [...document.body.querySelectorAll("*")]
  .filter(e => [...e.childNodes].some(node => node.nodeType == 3 && node.data.trim()))
  .map(e => [e.innerText, getComputedStyle(e).color, getComputedStyle(ground(e)).backgroundColor]);
"""


class Browser:
    """The little of the WebDriver protocol that these tests need."""

    def __init__(self, port, profile):
        self._port, self._path = port, "/session"
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        wanted = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
        self._path += "/" + self._call("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def open(self, url, scheme="light", width=1280):
        colours = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        for command, settings in (("EmulatedMedia", colours), ("DeviceMetricsOverride", screen)):
            self._call("/goog/cdp/execute", cmd=f"Emulation.set{command}", params=settings)
        self._call("/url", url=url)

    def run(self, script, *args):
        return self._call("/execute/sync", script=script, args=args)

    def each(self, selector, expression="e.innerText"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.run(script, selector)

    def _call(self, path, **body):
        driver = HTTPConnection("127.0.0.1", self._port, timeout=90)
        driver.request("POST", self._path + path, json.dumps(body))
        reply = driver.getresponse()
        value = json.load(reply)["value"]
        driver.close()
        assert reply.status == 200, value
        return value


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    port = free_port()
    argv = ["chromedriver", f"--port={port}", "--silent"]
    with subprocess.Popen(argv, start_new_session=True) as driver:
        try:
            eventually(lambda: http_get(f"http://127.0.0.1:{port}/status")[0] == 200)
            yield Browser(port, tmp_path_factory.mktemp("profile"))
        finally:
            os.killpg(driver.pid, signal.SIGKILL)


def luminance(colour):
    """As WCAG defines it."""
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    linear = [p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts]
    return sum(p * weight for p, weight in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))


def assert_readable(browser, url):
    for scheme, width in (("light", 1280), ("dark", 1280), ("dark", 1000), ("light", 400)):
        browser.open(url, scheme, width)
        pieces = browser.run(COLOURS)
        assert len(pieces) > 30
        for text, *colours in pieces:
            ink, ground = map(luminance, colours)
            assert (ground > ink) == (scheme == "light"), (scheme, text)
            assert (max(ink, ground) + 0.05) / (min(ink, ground) + 0.05) >= 4.5, (scheme, text)
        assert not any(browser.each("html, .panel", "e.scrollWidth > e.clientWidth")), width
        assert browser.run("return performance.getEntriesByType('resource')") == []


def test_the_demo_in_light_and_dark(browser, program_as):
    daemon = program_as("nobody").serve("--demo")
    assert_readable(browser, daemon.url)
    assert browser.each("h2") == ["demo-slurm", "demo-pbs", "demo-oar", "demo-gridengine"]
    assert browser.each(".verdict") == ["All collectors work"] * 4
    assert [http_get(link)[0] for link in browser.each("a", "e.href")] == [200] * 3

    def cost_agrees():
        browser.open(daemon.url)
        cost = daemon.scrape().total("hpc_azure_cost_per_hour")
        assert f"{cost:,.2f} USD\nestimate at made-up rates" in browser.each(".tiles")[0]

    eventually(cost_agrees, seconds=20)
    cpus = list(map(int, browser.each("#demo-slurm .top td:nth-child(3)")))
    bars = browser.each("#demo-slurm .bar i", "e.getBoundingClientRect().width")
    assert bars[0] > 50
    assert bars == pytest.approx([bars[0] * count / cpus[0] for count in cpus], abs=1)


def test_markup_from_real_slurm_stays_text(browser, program_as, slurm_lab):
    program = program_as("nobody", slurm_lab.env)
    # useradd refuses such a name, but a directory service would not.
    renaming = ["sh", "-c", f"squeue \"$@\" | sed 's/alice/{USER}/g'", "squeue"]
    failing = ["sh", "-c", f"echo '{USER}' >&2; exit 1"]
    commands = {"squeue": renaming, "sdiag": failing}
    program.configure({"name": "lab", "scheduler": "slurm", "interval": "1s", "commands": commands})
    slurm_lab.run("scontrol", "update", f"node={SPARE_NODE}", "state=drain", f"reason={REASON}")
    try:
        daemon = program.serve()
        assert_readable(browser, daemon.url)
    finally:
        slurm_lab.run("scontrol", "update", f"node={SPARE_NODE}", "state=resume")
    assert USER in browser.each(".top .name")
    assert USER in browser.each(".top .name span", "e.title")
    (spare,) = [line for line in browser.each(".unavailable li") if line.startswith(SPARE_NODE)]
    assert spare.endswith(f": {REASON}")
    assert browser.each(".verdict") == ["Not working: controller"]
    assert USER in browser.each(".failing ~ .remark")[0]
    assert browser.each("img, script, #fan") == []
    assert browser.run("return document.title") == "hpc-exporter"

    def states_agree():
        browser.open(daemon.url)
        states = Counter(slurm_lab.run("squeue", "-ahr", "-o%T").lower().split())
        assert set(browser.each(".jobs li")) == {f"{n:,} {state}" for state, n in states.items()}

    eventually(states_agree, seconds=30)
