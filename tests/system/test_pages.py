"""`/me`, a job's page and the reports' pages, as Chromium shows them."""

import json
import re

import pytest

from tests.support.program import eventually, http_get
from tests.system import test_page
from tests.system.test_page import COLOURS, luminance

browser = test_page.browser

TAB, ENTER = "\ue004", "\ue007"
NAME = "<img src=x onerror=document.title=1>"


def press(browser, keys):
    actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
    browser._call("/actions", actions=[{"type": "key", "id": "keys", "actions": actions}])


def tab_to(browser, selector):
    for _ in range(40):
        press(browser, TAB)
        assert browser.each(":focus", "getComputedStyle(e).outlineStyle") != ["none"]
        if browser.each(f"{selector}:focus"):
            return
    raise AssertionError(f"the keyboard does not reach {selector}")


def assert_readable(browser, url):
    for scheme, width in (("light", 1280), ("dark", 320)):
        browser.open(url, scheme, width)
        for text, *colours in {tuple(piece) for piece in browser.run(COLOURS)}:
            darker, lighter = sorted(map(luminance, colours))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, (url, scheme, text)
        assert not any(browser.each("html, .card", "e.scrollWidth > e.clientWidth")), (url, width)
    assert len(browser.each("h1")) == 1
    assert browser.each("script, img, input:not([aria-label], label *)") == []
    assert browser.run("return performance.getEntriesByType('resource')") == []
    # On paper, which is about 680 px wide, from a dark screen.
    browser.open(url, "dark", 680)
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    media = {"media": "print", "features": dark}
    browser._call("/goog/cdp/execute", cmd="Emulation.setEmulatedMedia", params=media)
    assert not any(browser.each("html, .scroll", "e.scrollWidth > e.clientWidth")), url
    assert not any(browser.each("nav, form", "e.offsetHeight"))
    assert luminance(browser.each("h1", "getComputedStyle(e).color")[0]) < 0.1


def test_the_demo(browser, program_as):
    daemon = program_as("nobody").serve("--demo")

    def has_history():
        browser.open(f"{daemon.url}/me")
        assert len(browser.each(".ended li:first-child a")) == 4

    eventually(has_history, pause=1)
    assert browser.each("h1") == ["Jobs of ada"]
    assert {"Running", "Ended lately", "Balances"} <= set(browser.each("#demo-slurm h3"))
    jobs = browser.each(".rows:not(.balances) li:first-child a", "e.href")
    assert len(jobs) >= 8
    assert {http_get(link)[0] for link in jobs} == {200}
    browser.open(f"{daemon.url}/reports/")
    reports = [f"{link}?cluster=demo-slurm" for link in browser.each(".catalog a", "e.href")]
    assert len(reports) == 10
    for url in (f"{daemon.url}/me", f"{daemon.url}/reports/", *jobs[:3], *reports):
        assert_readable(browser, url)

    browser.open(f"{daemon.url}/reports/runs?cluster=demo-slurm")
    tab_to(browser, "[name=user]")
    press(browser, f"mei{ENTER}")
    eventually(lambda: set(browser.each("td:nth-child(2)")) == {"mei"})
    first = browser.each("td a")[0]
    tab_to(browser, "td a")
    press(browser, ENTER)
    eventually(lambda: browser.run("return document.title").startswith(f"Job {first} on"))


def test_real_slurms_jobs(browser, program_as, slurm_lab):
    program = program_as("nobody", slurm_lab.env)
    cluster = {"name": "lab", "scheduler": "slurm", "interval": "1s"}
    program.configure(cluster, access={"public": True})
    failed = slurm_lab.submit("sleep 2; exit 3", "-J", NAME, "-c", "2")
    alike = [slurm_lab.submit("true", "--hold", "-t", "77") for _ in range(3)]
    array = slurm_lab.submit("true", "--hold", "--array", "1-9")
    try:
        daemon = program.serve()

        def shows_its_end():
            browser.open(f"{daemon.url}/jobs/?id={failed}")
            assert "It exited with code 3." in browser.each("#why p")
            # Slurm first shows so short a job as a stub, which it names "allocation".
            assert browser.each("h1") == [f"Job {failed} {NAME}"]

        eventually(shows_its_end, seconds=120, pause=0.5)
        assert browser.each("img") == []
        ((seconds, node),) = slurm_lab.rows("sacct", "-PnXj", failed, "-o", "CPUTimeRAW,NodeList")
        assert browser.each(".facts a")[-1] == node

        def stored_hours():
            runs = json.loads(daemon.get("/api/v1/runs?user=alice&state=failed")[1])[0]["runs"]
            return [run["cpu_hours"] for run in runs if run["job_id"] == failed]

        (hours,) = eventually(stored_hours, seconds=60, pause=0.5)
        assert hours == pytest.approx(int(seconds) / 3600)
        assert browser.each("#cost .tiles b")[0] == f"{hours:.2f}"
        for job_id in (alike[-1], f"{array}_5"):
            browser.open(f"{daemon.url}/jobs/?id={job_id}")
            assert browser.each(".title .state") == ["pending"]
            assert re.search(r"scontrol release \d", browser.each("#why")[0])
        assert_readable(browser, f"{daemon.url}/me?user=alice")
    finally:
        slurm_lab.run("scancel", *alike, array)
