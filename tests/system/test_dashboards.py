"""Every query of every dashboard, and the alerts, against real Prometheus scraping the demo.

Each Prometheus also writes to one VictoriaMetrics, as docs/prometheus.md describes.
"""

import math
import re
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from typing import NamedTuple

import pytest
import yaml

from tests.grafana.boards import (
    BOARDS,
    FOLDER,
    colours,
    fill,
    number_format,
    target_of,
    targets,
    variables,
)
from tests.support.program import Program, eventually, free_port
from tests.support.scrape import Scrape
from tests.system.prometheus import Prometheus, Server

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)

# Rates need jobs to end, which takes hours. So the program runs with its clock held at one moment,
# then again at later ones. The demo is a function of the time, so each run sees the same jobs.
FIRST = 1_748_825_700  # 2 June 2025, 00:55 UTC
LAST = FIRST + 12 * 3600
SHORTLY_BEFORE = LAST - 1800  # idle VMs are not counted across a long gap
HOLD_CLOCK = "import os, time; time.time = lambda: float(os.environ['HELD_CLOCK'])"
DEMO = ("--demo", "--state-dir", "state")

RULES = FOLDER.parent / "deploy" / "prometheus" / "hpc-alerts.yml"
SITES = {"alpha": [], "beta": ["user", "account"]}  # and their drop_labels
SCHEDULERS = {"slurm": "Slurm", "pbs": "PBS", "oar": "OAR", "gridengine": "Grid Engine"}
EVERY_SERIES = 'count({__name__=~"hpc_.*", job_id="", cluster=~"%s-.*"})'
# Queries whose answers depend on which daemon was scraped, and when.
BY_TIMING = r"\$__|rate\(|duration|instance"


class Site(NamedTuple):
    server: Server
    scrape: Scrape
    at: float

    def options(self, variable, chosen):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        return self.server.api(f"label/{label}/values", **{"match[]": fill(selector, chosen)})

    def everything(self, board):
        """The selection that a dashboard opens with."""
        chosen = {}
        for name, variable in variables(board).items():
            chosen[name] = variable.get("allValue") or self.options(variable, chosen)[0]
        return chosen

    def single_choices(self, board):
        """Each way to pick one value of every variable, from what the earlier ones leave."""
        choices = [{}]
        for name, variable in variables(board).items():
            choices = [c | {name: value} for c in choices for value in self.options(variable, c)]
        return choices

    def run(self, target, chosen):
        """The last value of each series, by its labels. NaN is no data."""
        return _answer(self.server, fill(target["expr"], chosen), target["instant"], self.at)


@cache
def _answer(server, query, instant, at):
    if instant:
        result = server.api("query", query=query, time=at)["result"]
    else:
        result = server.api("query_range", query=query, start=at - 2, end=at, step=1)["result"]
    values = {
        frozenset(series["metric"].items()): float(
            series.get("values", [series.get("value")])[-1][1]
        )
        for series in result
    }
    return {labels: value for labels, value in values.items() if math.isfinite(value)}


def _writing_to(store, name):
    """The settings in the docs. Every demo has the same clusters, so they get the site's name."""
    page = (FOLDER.parent / "docs" / "prometheus.md").read_text()
    (example,) = (block for block in page.split("```") if "remote_write:" in block)
    settings = yaml.safe_load(example.removeprefix("yaml"))
    settings["global"]["external_labels"]["site"] = name
    (writer,) = settings["remote_write"]
    renamed = {"source_labels": ["cluster"], "regex": "demo(.*)", "target_label": "cluster"}
    writer["write_relabel_configs"].append(renamed | {"replacement": name + "$1"})
    writer |= {"url": f"{store.url}/api/v1/write", "queue_config": {"batch_send_deadline": "1s"}}
    return settings


@pytest.fixture(scope="module")
def sites(tmp_path_factory, victoria_metrics):
    """The demo as it is, and without users and accounts."""
    with ExitStack() as stack:
        setups = []
        for name, dropped in SITES.items():
            program, port = Program(tmp_path_factory.mktemp("demo")), free_port()
            stack.callback(program.close)
            _make_history(program, dropped)
            setups.append((name, program, port))
        rules, servers, scrapes = (
            _rules_without_thresholds(tmp_path_factory.mktemp("rules")),
            [],
            [],
        )
        for name, program, port in setups:
            folder, settings = program.folder / "prometheus", _writing_to(victoria_metrics, name)
            with _serving_files(program.folder, port):
                servers.append(
                    Prometheus(folder, [f"127.0.0.1:{port}"], rule_files=[rules], **settings)
                )
                stack.callback(servers[-1].stop)
                _wait_for_scrape(servers[-1], after=0)
            scrapes.append(program.serve(*DEMO, env={"HELD_CLOCK": str(LAST)}, port=port).scrape())
        ready = time.time()
        for server in servers:
            _wait_for_scrape(server, after=ready)
        at = int(time.time()) + 3  # a graph's query looks 2 seconds back
        for server in servers:
            _wait_for_scrape(server, after=at)
            eventually(lambda s=server: s.query(f"timestamp(hpc:runbook) > {at}"))  # the rules too
        for _, program, _ in setups:
            program.close()  # every query is for that moment
        yield [Site(server, scrape, at) for server, scrape in zip(servers, scrapes, strict=True)]


def _make_history(program, dropped):
    """Fills the ledger, and leaves the first moment's scrape in the file `metrics`."""
    (program.folder / "sitecustomize.py").write_text(HOLD_CLOCK)
    program.env |= {"PYTHONPATH": str(program.folder), "TZ": "UTC"}
    program.configure(drop_labels=dropped)
    for moment, file in ((FIRST, "metrics"), (SHORTLY_BEFORE, "unused")):
        program.once(*DEMO, "-o", file, env={"HELD_CLOCK": str(moment)})


def _rules_without_thresholds(folder):
    """The shipped alerts, set to be raised by any figure."""
    rules = re.sub(r'("hpc:threshold:\w+", expr: )[^}]+', r"\g<1>-1", RULES.read_text())
    (folder / "rules.yml").write_text(rules)
    return str(folder / "rules.yml")


@contextmanager
def _serving_files(folder, port):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", port), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _wait_for_scrape(server, after):
    server.wait_until_ready()
    eventually(lambda: server.query(f"max(timestamp(hpc_cluster_info)) > {after}"))


@pytest.fixture
def site(sites):
    return sites[0]


@each_board
def test_every_query_has_data_with_all_selected(site, board):
    chosen = site.everything(board)
    for variable in variables(board).values():
        assert site.options(variable, chosen), variable["name"]
    for panel, target in targets(board):
        found = site.run(target, chosen)
        assert found, (panel["title"], target["legendFormat"])
        in_legend = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
        legends = [tuple(dict(labels)[name] for name in in_legend) for labels in found]
        if panel["type"] != "table":
            assert len(set(legends)) == len(legends), f"{panel['title']}: two lines, one name"
        if in_legend == ["state"]:
            assert {state for (state,) in legends} <= set(colours(panel)), panel["title"]


@each_board
def test_every_query_has_data_with_one_value_selected(site, board):
    choices = site.single_choices(board)
    for panel, target in targets(board):
        chosen = next((choice for choice in choices if site.run(target, choice)), None)
        assert chosen, (panel["title"], target["legendFormat"])
        for labels in site.run(target, chosen):
            assert all(chosen.get(name, value) == value for name, value in labels), panel["title"]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_panel_is_empty_only_for_a_scheduler_that_its_description_leaves_out(site, scheduler):
    name, wrong = SCHEDULERS[scheduler], []
    for board in (board for uid, board in BOARDS.items() if uid != "hpc-azure-cost"):
        chosen = site.everything(board) | {"cluster": f"demo-{scheduler}"}
        for panel, target in targets(board):
            about = panel["description"]
            is_column = panel["type"] == "table" and target["refId"] != "A"  # it may be blank
            if not is_column and "Needs " not in about:  # that depends on the site
                only = re.search(r"([\w ]+) only\.", about)
                applies = name in only[1] if only else f"Not on {name}." not in about
                if bool(site.run(target, chosen)) != applies:
                    wrong.append(panel["title"])
    assert not wrong


@each_board
def test_what_is_shown_without_decimals_is_whole(site, board):
    for panel, target in targets(board):
        if number_format(panel, target)[1] == 0:
            values = site.run(target, site.everything(board)).values()
            assert all(value.is_integer() for value in values), panel["title"]


@pytest.mark.parametrize("top", [2, 5])
def test_a_ranking_has_the_chosen_length(site, top):
    chosen = site.everything(BOARDS["hpc-users"]) | {"top": str(top)}
    assert len(site.run(target_of("hpc-users", "CPU hours by user"), chosen)) == top


@each_board
def test_a_table_has_its_first_column_in_every_row(site, board):
    chosen = site.everything(board)
    for panel, target in targets(board):
        if panel["type"] == "table":
            rows = site.run(panel["targets"][0], chosen)
            assert site.run(target, chosen).keys() <= rows.keys(), panel["title"]


@pytest.mark.parametrize("narrowed", [{}, {"user": "ada"}, {"account": "bio", "queue": "batch"}])
def test_headlines_are_the_exporters_figures(site, narrowed):
    def shown(uid, title):
        (value,) = site.run(target_of(uid, title), site.everything(BOARDS[uid]) | narrowed).values()
        return pytest.approx(value)

    def total(name, **labels):
        return site.scrape.total(name, **labels, **narrowed)

    assert shown("hpc-overview", "Running jobs") == total("hpc_jobs", state="running")
    used, held = (total(f"hpc_running_cpu_{part}_seconds") for part in ("used", "measured"))
    assert shown("hpc-efficiency", "CPU efficiency") == used / held
    assert shown("hpc-azure-cost", "Per hour now, $currency") == total("hpc_azure_cost_per_hour")


def test_the_demos_troubles_show_on_the_reliability_dashboard(site):
    def shown(title):
        chosen = site.everything(BOARDS["hpc-reliability"]) | {"cluster": "demo-slurm"}
        return site.run(target_of("hpc-reliability", title), chosen)

    assert [dict(row)["node"] for row in shown("Nodes that kill jobs")] == ["node00009"]
    failed = {dict(row)["node"]: count for row, count in shown("Nodes that failed").items()}
    assert failed == {"node00003": 1, "node00006": 1, "node00008": 4}  # 0, 9, 18 and 27 days ago
    for title in ("Suspects", "Failed repeatedly"):
        assert list(shown(title).values()) == [1]
    (repair,) = shown("Time to repair").values()
    assert repair == pytest.approx(3 * 3600)  # that of the night, the only one in the range


def test_an_unknown_count_is_not_shown_as_zero(site):
    board, running = BOARDS["hpc-overview"], target_of("hpc-overview", "Running jobs")
    assert list(site.run(running, site.everything(board) | {"user": "idle"}).values()) == [0]
    assert not site.run(running, site.everything(board) | {"cluster": "unread"})


def test_the_alerts_match_the_exporters_own_series(site):
    """promtool's cases bring their own series, so only this shows that the real ones join up."""
    (group,) = site.server.api("rules")["groups"]
    assert [rule["name"] for rule in group["rules"] if rule["health"] == "err"] == []
    expected = {
        rule["name"]
        for rule in group["rules"]
        if rule["type"] == "alerting" and "hpc:threshold:" in rule["query"]
    }
    expected -= {"HpcHistoryBehind", "HpcAzureAccountOverspending"}  # they go by the real clock
    expected -= {"HpcAzureBudgetNearlySpent"}  # it gives way to HpcAzureBudgetSpent

    def all_are_raised():
        raised = site.server.by("max by (alertname) (last_over_time(ALERTS[1h]))", "alertname")
        assert not expected - set(raised)

    eventually(all_are_raised, seconds=10)


def test_totals_survive_drop_labels(sites):
    full, private = sites
    assert not any({"user", "account"} & set(sample.labels) for sample in private.scrape.samples)
    empty = set()
    for board in BOARDS.values():
        for panel, target in targets(board):
            found = private.run(target, private.everything(board))
            if not found:
                empty.add(panel["title"])
            # The others name people, or go with the labels.
            elif not re.search(r"by \([^)]*(user|account)|_limit_|_budget", target["expr"]):
                expected = full.run(target, full.everything(board))
                # A node's reason is emptied, and a reservation goes by its start.
                if re.search("hpc_node_unavailable|hpc_reservation", target["expr"]):
                    assert sorted(found.values()) == sorted(expected.values()), panel["title"]
                elif not re.search(BY_TIMING, target["expr"]):
                    # A sample of use is dated by the listing's age, which passes in real time.
                    assert found == pytest.approx(expected, rel=1e-3), panel["title"]
    assert empty == {
        *("Fair share", "Karma", "Largest running jobs", "Largest running GPU jobs"),
        *("Budgets", "Fullest budget", "Shares of accounts"),
        *("Burn-down of allocations", "Allocations in force"),
        "Budgets of accounts this month, $currency",
    }


@pytest.fixture(scope="module")
def central(sites, victoria_metrics):
    """The store, once it has all that both sites had at their moment."""
    store, at = victoria_metrics, sites[0].at

    def has_everything():
        store.flush()
        for name, site in zip(SITES, sites, strict=True):
            sent = site.server.api("query", query=EVERY_SERIES % "demo", time=at)["result"]
            stored = store.api("query", query=EVERY_SERIES % name, time=at)["result"]
            assert [s["value"][1] for s in stored] == [s["value"][1] for s in sent]

    eventually(has_everything, pause=0.5)
    return Site(store, None, at)


@each_board
def test_one_store_answers_for_each_site_as_its_own_prometheus_does(sites, central, board):
    for name, site in zip(SITES, sites, strict=True):
        chosen = site.everything(board)
        for panel, target in targets(board):
            found = central.run(target, chosen | {"cluster": f"{name}-.*"})
            expected = site.run(target, chosen)
            if "job_id" in target["expr"]:  # those series stay at the site
                assert not found
            elif re.search(BY_TIMING + "|topk", target["expr"]):  # which of equals is kept varies
                assert found or not expected, panel["title"]
            else:
                as_at_site = {
                    frozenset((k, v.replace(f"{name}-", "demo-")) for k, v in labels): value
                    for labels, value in found.items()
                }
                assert as_at_site == pytest.approx(expected), panel["title"]


def test_one_store_adds_up_the_sites(sites, central):
    board = BOARDS["hpc-overview"]
    clusters = central.options(variables(board)["cluster"], {})
    assert set(clusters) == {f"{name}-{kind}" for name in SITES for kind in SCHEDULERS}
    (shown,) = central.run(
        target_of("hpc-overview", "Running jobs"), central.everything(board)
    ).values()
    assert shown == sum(site.scrape.total("hpc_jobs", state="running") for site in sites) > 0
