"""The page at `/` and that of `usage --html`, as Chromium shows them."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from http.client import HTTPConnection
from itertools import pairwise

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Capacity, Node
from hpc_exporter.reports import status
from tests.exporter.reports.test_usage import DECEMBER, EUROS, Command, job
from tests.exporter.web import conftest as web
from tests.exporter.web.test_page import board_with, publish, raising, running
from tests.support.history import DAY, Site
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
# The pieces of text that are cut off, or lie outside the window, other than in what scrolls.
CLIPPED = """
return [...document.querySelectorAll("main :is(td, th, dd, li, text):not(.scroll *)")].filter(e => {
  const {left, right} = e.getBoundingClientRect();
  return left < 0 || right > innerWidth || (e.offsetWidth && e.scrollWidth > e.clientWidth);
}).map(e => e.textContent);
"""
TAB, ENTER = "\ue004", "\ue007"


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

    def press(self, *keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._call("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def printed(self):
        """The text of each page."""
        pdf = base64.b64decode(self._call("/print"))
        text = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True)
        return text.stdout.decode().split("\f")[:-1]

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
    for scheme, width in (("light", 1280), ("dark", 1280), ("dark", 1000), ("light", 320)):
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
    links = browser.each(".site a, #demo-oar a, #demo-slurm .advice a", "e.href")
    assert {link.removeprefix(daemon.url).split("/")[1] for link in links} > {"jobs", "reports"}
    assert [link for link in set(links) if http_get(link)[0] != 200] == []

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


@pytest.fixture
def serve(tmp_path):
    """Gives the address of a server that shows these boards."""
    site = web.Site(tmp_path)

    def address(*boards):
        site.published = publish(*boards)
        site.start()
        return site.server.url

    yield address
    site.close()


def test_every_cluster_is_seen_at_once_though_two_are_failing(browser, serve):
    nodes = [Node("n1", "mixed", cpus=Capacity(8, 24, 0))]
    boards = [board_with([running("ann", 8)], nodes, name) for name in "abcd"]
    for board in boards[2:]:
        for collector in ("queue", "nodes", *(f"other{n}" for n in range(10))):
            board.run(collector, raising(CollectionError("Unable to contact slurm controller")))
    assert_readable(browser, url := serve(*boards))
    browser.open(url)
    lines = [" ".join(line.split()) for line in browser.each(".overview tr")]
    assert [line.partition(" figures as of")[0] for line in lines] == [
        *(f"{name} 12 of 12 collectors failing" for name in "cd"),
        *(f"{name} Working 25% of CPUs 1 running, 0 waiting" for name in "ab"),
    ]
    assert browser.each(".overview", "e.getBoundingClientRect().bottom")[0] < 400
    assert browser.each("#c .remark", "e.checkVisibility()") == [True] * 3 + [False] * 9


def test_like_names_and_long_figures_are_whole_at_any_width(browser, serve):
    names = ["christopher.anderson", "christopher.andrews", "student2041", "student2087"]
    jobs = [running(name, 38_800 - n, 0.25, str(n)) for n, name in enumerate(names)]
    jobs[0].gpus = (("a100", 1024),)
    url = serve(board_with(jobs))
    for width in (320, 390, 1280):
        browser.open(url, width=width)
        assert browser.each(".name") == names + names[1:]  # a GPU job may leave CPUs idle
        assert browser.run(CLIPPED) == []
        assert not any(browser.each("html, .panel", "e.scrollWidth > e.clientWidth")), width


def test_the_keyboard_can_pause_the_reloading_that_would_drop_its_focus(browser, serve):
    browser.open(serve(board_with([])))
    browser.press(TAB, TAB, TAB)
    assert browser.each(":focus-visible") == ["Pause reloading"]
    browser.press(ENTER)
    eventually(lambda: browser.each("main nav a") == ["Reload every 30 s"])
    assert browser.each("meta[http-equiv=refresh]") == []


def test_it_reloads_at_a_cluster_too_and_stays_there(browser, serve, monkeypatch):
    def hurried(*args, page=status.page):
        return page(*args).replace('content="30', 'content="1')

    def is_reloaded_at_the_cluster():
        kind, top = browser.run(
            "return [performance.getEntriesByType('navigation')[0].type,"
            " document.getElementById('c')?.getBoundingClientRect().top]"
        )
        return kind == "reload" and top == pytest.approx(0, abs=1)

    monkeypatch.setattr(status, "page", hurried)
    browser.open(serve(*(board_with([], name=name) for name in "abcdefgh")) + "/#c")
    eventually(is_reloaded_at_the_cluster, seconds=30)
    browser.open("about:blank")


@pytest.fixture
def usage_page(tmp_path, capsys):
    """Gives the address of the page for a month with a job for each of that many users."""

    def address(users, cpus=4):
        site, file = Site(tmp_path), tmp_path / f"{users}.html"
        site.reload(price_per_service_unit=EUROS)
        site.jobs = [
            job(n, DECEMBER + n % 30 * DAY, 20, user=f"student{n}", cpus=cpus, cpu_used=60)
            for n in range(users)
        ]
        Command(site, capsys).text("--html", file, "--top", users)
        return file.as_uri()

    return address


def test_the_page_of_usage_on_a_phone(browser, usage_page):
    assert_readable(browser, usage_page(30, cpus=900_000))
    assert "20,000,000" in browser.each("svg text", "e.textContent")
    assert browser.run(CLIPPED) == []
    boxes = [box for box in browser.each("svg text", "e.getBoundingClientRect()") if box["width"]]
    assert min(box["height"] for box in boxes) >= 11
    days = [box for box in boxes if box["top"] == boxes[-1]["top"]]
    assert len(days) == 3 and all(a["right"] < b["left"] for a, b in pairwise(days))
    assert min(box["left"] for box in boxes) >= browser.each("h2", "e.offsetLeft")[0] - 1
    scrolls = browser.each(".scroll", "[e.scrollWidth > e.clientWidth, e.tabIndex]")
    assert [True, 0] in scrolls and [True, -1] not in scrolls
    assert "gradient" in browser.each(".scroll", "getComputedStyle(e).backgroundImage")[0]


@pytest.mark.parametrize("users", [4, 13, 20])
def test_the_footer_of_usage_is_never_alone_on_paper(browser, usage_page, users):
    browser.open(usage_page(users), "dark")
    last = browser.printed()[-1]
    assert "Made on" in last and "student" in last
