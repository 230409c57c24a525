import re
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from html import unescape
from pathlib import Path

import pytest
from msgspec.structs import replace as struct_replace

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.policies import License, Limit, QueueState, Reservation
from hpc_collectors.records import Capacity, Identity, Job, Listing, Node
from hpc_collectors.spans import Span
from hpc_exporter.analysis.balance import Grant, Use, balance_of
from hpc_exporter.collection.board import Board
from hpc_exporter.collection.run_reader import Gap
from hpc_exporter.collection.run_writer import Backlog
from hpc_exporter.config.azure import Azure, PartitionVm, Rate
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.config.waste import Ignore, Waste
from hpc_exporter.cost.figures import Costs, month_start
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.reports import waste as waste_report
from hpc_exporter.view.asker import Asker
from hpc_exporter.view.view import View
from hpc_exporter.web.page import Page
from hpc_exporter.web.published import Published

HOUR = 3600
NOBODY, ADMIN = Asker(), Asker("ada", sees_all=True)
MARKUP = "\"'><img src=x>&amp;"


def running(user, cpus, efficiency=None, job_id="770077"):
    used = None if efficiency is None else efficiency * cpus * 10 * HOUR
    sizes = {"cpus": cpus, "elapsed": 10 * HOUR, "time_limit": 100 * HOUR, "cpu_used": used}
    return Job(job_id, job_id, user, "genomics", "batch", "running", nodes=1, started=1, **sizes)


def raising(error):
    def collect():
        raise error

    return collect


def board_with(jobs=None, nodes=None, name="alpha", azure=None, listings=None, **config):
    board = Board(Config(**config), ClusterConfig(name, "slurm", azure=azure))
    for collector, records in {"queue": jobs, "nodes": nodes, **(listings or {})}.items():
        if records is not None:
            board.run(collector, partial(Backlog if collector == "runs" else Listing, records))
    return board


def publish(*boards):
    exposition = Exposition()
    snapshots = exposition.update([board.snapshot() for board in boards])
    return Published(exposition.body, True, snapshots, Ledger(Path("/nowhere")))


def render(published, asker=NOBODY):
    return Page().body(published, asker).plain.decode()


def text(published, asker=NOBODY):
    body = render(published, asker).partition("<body>")[2]
    return " ".join(unescape(re.sub("<[^>]*>", " ", body)).split())


def troubled(user="beatrix", words="beatrix of genomics, job 770077", **config):
    """With `words` in every text that a scheduler's tools supply."""
    nodes = [Node("n1", "drained", reason=words)]
    listings = {
        "reservations": [Reservation(name=f"{user}_1", kind="use", start=0, end=None)],
        "limits": [
            Limit(name="MaxJobs", user=user, value=1, used=1),
            Limit(name="GrpTRESMins", account="genomics", value=1, used=1, is_budget=True),
            Limit(name="GrpJobs", qos="long", value=1, used=1),
        ],
    }
    board = board_with([running(user, 8, 0.25)], nodes, listings=listings, **config)
    skipping = Listing()
    skipping.skip("malformed", words)
    board.run("usage", raising(CollectionError(words)))
    board.run("history", raising(CollectionError(words)))
    board.run("history", lambda: skipping)
    board.run("fairshare", raising(NotApplicable(words)))
    return board


def test_figures():
    waiting = Job("9_[1-1500]", "9", "cy", "lab", "long", "pending", count=1500, cpus=1)
    jobs = [running("ann", 8, 0.25), running("bo", 16, 1, "2"), running("bo", 16, 0.125), waiting]
    nodes = [Node("n1", "mixed", cpus=Capacity(40, 24, 0))]
    nodes += [Node("n2", "down", cpus=Capacity(0, 0, 16), reason="no power")]
    published = publish(board_with(jobs, nodes))
    page = text(published)
    assert "CPUs allocated 50% 40 of 80 16 on nodes that are out" in page
    assert "CPU efficiency 50%" in page  # (2 + 16 + 2) / 40
    assert "Jobs by state 1,500 pending 3 running Nodes 1 mixed 1 down" in page
    assert "Waiting bo 32 2 0 ann 8 1 0 cy 0 0 1,500 Worst" in page
    assert "alpha Working 50% of CPUs, 20% out 3 running, 1,500 waiting alpha slurm" in page
    assert re.search("wasted bo idle CPUs ×1 12% 140 Job .* ann idle CPUs ×1 25% 60 Job", page)
    assert "n2 down: no power" in page
    assert "All collectors work" in page
    bars = re.findall(r'"running" style="width:(.*?)%', render(published))
    assert bars == ["100.0", "25.0", "0.0"]


@pytest.mark.parametrize(
    ("region", "basis"),
    [("westeurope", "list-price estimate"), ("made-up", "estimate at made-up rates")],
)
def test_cost_says_what_it_rests_on(region, basis):
    name = "demo-a"  # a real cluster may have any name
    vm = {"region": region, "sku": "Standard_F8s_v2"}
    sizes = {"batch": PartitionVm(**vm, cpus=8)}
    azure = Azure("EUR", None, rates=(Rate(**vm, per_hour=0.5),), partitions=sizes)
    jobs = [running(user, cpus, job_id=user) for user, cpus in (("ann", 8), ("bo", 16), ("cy", 8))]
    jobs[1].nodes = 2
    jobs[2].queue = "unlisted"
    page = text(publish(board_with(jobs, name=name, azure=azure)))
    assert f"running jobs 1.50 EUR {basis} unpriced jobs this month: 1" in page
    assert f"running jobs - {basis}" in text(publish(board_with(name=name, azure=azure)))
    assert "Cost" not in text(publish(board_with(jobs)))


def test_lists_are_cut_to_the_worst():
    jobs = [running(f"u{n}", 10 + n, 0) for n in range(50)]
    nodes = [Node(f"n{n}", "down", reason=f"rack {n // 3}") for n in range(30)]
    page = text(publish(board_with(jobs, nodes)))
    assert re.findall(r"\bu(\d+)", page) == [str(n) for n in range(49, 43, -1)] * 2
    assert "and 12 more" in page  # six lines of three nodes each are listed


def test_powered_down_nodes_do_not_dilute_the_headline():
    on = Node("n0", "mixed", cpus=Capacity(14, 18, 0), gpus=(("a100", Capacity(3, 1, 0)),))
    sizes = {"cpus": Capacity(0, 32, 0), "gpus": (("a100", Capacity(0, 4, 0)),)}
    off = [Node(f"cloud{n}", "powered_down", **sizes) for n in range(3)]
    page = text(publish(board_with([], [on, *off])))
    assert "CPUs allocated 44% 14 of 32 that are on 96 powered down" in page
    assert "GPUs allocated 75% 3 of 4 that are on 12 powered down" in page
    assert "Unavailable" not in page
    assert "CPUs allocated - 0 of 0 that are on 96" in text(publish(board_with([], off)))


def test_gpu_waste_is_listed_apart():
    def on_gpus(user, gpus, busy):
        job = running(user, 8, 1, job_id=user)
        job.gpus = (("a100", gpus),)
        job.gpu_used = None if busy is None else busy * gpus * 10 * HOUR
        return job

    jobs = [on_gpus("ann", 4, 0.05), on_gpus("bo", 2, 0), on_gpus("cy", 2, 0.9)]
    page = text(publish(board_with([*jobs, on_gpus("unmeasured", 8, None)])))
    assert "GPU efficiency 25%" in page  # (0.2 + 0 + 1.8) / 8
    assert "Worst waste User Jobs with GPU use Idle GPU hours ann low GPU use ×1 5% 38 Job" in page
    assert "bo idle GPUs ×1 0% 20 Job bo (idle GPUs): Check" in page


def test_nodes_in_trouble_are_folded_and_the_latest_come_first():
    def out(name, state, hours, reason):
        return Node(name, state, reason=reason, unavailable_since=int(time.time() - hours * HOUR))

    nodes = [out("a1", "drained", 80, "disk"), Node("b1", "unknown"), Node("c1", "maintenance")]
    rack = out("n", "down", 5.5, "no power")
    nodes += [struct_replace(rack, name=f"n{n:02}") for n in range(1, 41)]
    nodes += [Node(f"odd{n}", "down") for n in range(1, 200, 2)]
    assert (
        "Unavailable nodes n[01-40] down for 5 h: no power a1 drained for 3 d: disk"
        " b1 unknown odd1 and 99 more down Collectors"
    ) in text(publish(board_with([], nodes, max_node_series=0)))


def test_what_is_closed_used_up_or_set_aside():
    now = int(time.time())
    waiting = Job("9", "9", "cy", "lab", "batch", "pending", count=3, licenses=(("ansys", 2),))
    inside = running("ann", 8)
    inside.reservation = "course"
    budget = {"name": "GrpTRESMins", "resource": "cpu", "value": 1000, "is_budget": True}
    later = {"start": now + 60 * HOUR, "end": now + 70 * HOUR}
    listings = {
        "queue_states": [
            QueueState(name="batch", state="up"),
            QueueState(name="old", state="down"),
        ],
        "reservations": [
            Reservation(name="over", kind="use", start=0, end=now - 1),
            Reservation(name="course", kind="use", start=0, end=now + 7 * HOUR // 2, cpus=32),
            Reservation(name="cooling", kind="maintenance", hosts=("n1", "n2"), **later),
        ],
        "limits": [
            Limit(account="art", used=899, **budget),
            Limit(account="bio", used=999, **budget),
            Limit(account="geo", used=1200, **budget),
            Limit(name="MaxJobs", user="ann", qos="long", value=10, used=9),
            Limit(name="MaxTRES", resource="gres/gpu", user="bo", value=0, used=0),
        ],
        "licenses": [
            License(name="abaqus", used=1, reserved=0, free=1),
            License(name="ansys", used=3, reserved=1, free=0),
            License(name="comsol", used=99, reserved=0, free=1),
            License(name="matlab", used=89, reserved=0, free=11),
            License(name="retired", used=0, reserved=0, free=0),
        ],
        "runs": [Span(0, 72 * HOUR)],
    }
    page = text(publish(board_with([waiting, inside], listings=listings)))
    assert (
        "Closed queues old takes jobs, but starts none"
        " Reservations cooling for maintenance starts in 2 d; 2 nodes"
        " course ends in 3 h; 24 of 32 CPUs idle"
        " Budgets nearly spent account geo 120% of GrpTRESMins cpu"
        " account bio 99% of GrpTRESMins cpu"
        " Limits nearly reached user ann, QOS long 90% of MaxJobs"
        " Scarce licences ansys none of 4 free; pending jobs want 6 comsol 1 of 100 free Collectors"
    ) in page
    assert "3 d of the scheduler's history is still unread" in page
    published = publish(board_with([waiting, inside], listings=listings))
    of_one_user = text(published, Asker("cy", is_vouched_for=True))
    assert "course ends in 3 h" in of_one_user and not re.search("CPUs idle|jobs want", of_one_user)


def test_a_gap_in_the_ledger_is_named():
    board = board_with([])
    board.run("runs", lambda: Backlog(gaps=[Gap(0, HOUR, "PrivateData hid them", "hidden")]))
    said = "from 1970-01-01 00:00:00 to 1970-01-01 01:00:00 UTC may be missing: PrivateData hid"
    assert said in text(publish(board))


def test_a_quiet_cluster_has_no_notices():
    listings = {"queue_states": [QueueState(name="batch", state="up")], "runs": []}
    published = publish(board_with([running("ann", 8, 1)], [Node("n1", "idle")], listings=listings))
    assert 'class="notices"' not in render(published)
    assert not re.search("GPU|unread|powered", text(published))


def test_an_ignored_user_is_not_shamed():
    waste = Waste(ignore=Ignore(users=frozenset({"ann"})))
    assert "No running job breaks" in text(publish(board_with([running("ann", 8, 0)], waste=waste)))


def test_unknown_never_looks_like_idle_or_thrifty():
    failed = board_with()
    failed.run("queue", raising(CollectionError("squeue: no answer")))
    page = text(publish(failed))
    since = time.strftime(
        "%F %H:%M", time.localtime(failed.snapshot().health["queue"].first_failure)
    )
    assert f"Collectors queue failing since the start at {since} squeue: no answer" in page
    assert "alpha 1 of 1 collectors failing alpha slurm Not working: queue" in page
    assert page.count("No data.") == 4
    assert text(publish(board_with([]))).count("No active jobs.") == 2
    page = text(publish(board_with([running("ann", None)])))
    assert "ann - 1 0 Worst waste The use of running jobs is unknown." in page


def test_each_collector_has_its_state_age_and_last_error():
    board = troubled(words="WORDS")
    board.run("controller", dict, keep_for=-1)
    published = publish(board)
    (snapshot,) = published.snapshots
    page = text(published._replace(snapshots=[replace(snapshot, now=snapshot.now + 330)]))
    assert "Not working: controller, usage" in page
    assert re.search(r"usage failing since the start at [-\d]+ [:\d]+ WORDS", page)
    assert "controller failing last worked 5 min ago" in page
    assert "history ok 5 min ago Records skipped: 1. First: WORDS" in page
    assert "1 recovered; the last error was 5 min ago history 5 min ago: WORDS" in page
    next_day = replace(snapshot, now=snapshot.now + 25 * HOUR)
    assert "recovered" not in text(published._replace(snapshots=[next_day]))
    assert "fairshare off WORDS" in page


def test_a_cluster_in_trouble_comes_first():
    boards = (board_with([], name="a"), troubled(name="c"), board_with([], name="b"))
    assert re.findall("<h2>(.)", render(publish(*boards))) == ["c", "a", "b"]


def test_markup_stays_text():
    board = troubled(MARKUP, MARKUP + "\n\u202e", name=MARKUP)
    board.run("info", lambda: Identity("alpha", MARKUP))
    published = publish(board)
    assert "<img" not in render(published) + render(published, ADMIN)
    assert text(published).count(MARKUP) == 12
    assert text(published).count(r"\n\u202e") == 5


@pytest.mark.parametrize("dropped", [{"user"}, {"account"}, {"user", "account"}])
def test_no_names_under_drop_labels(dropped):
    names = "beatrix|genomics|770077"
    assert len(set(re.findall(names, render(publish(troubled()))))) == 3
    published = publish(troubled(drop_labels=frozenset(dropped)))
    assert not re.search(names, render(published) + render(published, ADMIN))
    assert "Top queues Queue CPUs Running Waiting batch 8 1 0" in text(published)
    assert "batch idle CPUs ×1 25% 60" in text(published)
    assert "usage failing" in text(published)
    assert "A reservation has no end Limits nearly reached QOS long 100% of" in text(published)


def test_a_qos_that_is_called_after_a_dropped_name_is_not_shown():
    board = troubled(drop_labels=frozenset(["account"]))
    board.put("limits", Listing([Limit(name="GrpJobs", qos="genomics_long", value=1, used=1)]))
    assert "genomics" not in render(publish(board))


def test_rendered_once_for_each_publication():
    page, board = Page(), board_with([running("ann", 8)])
    published = publish(board)
    assert page.body(published, NOBODY) is page.body(published, NOBODY)
    assert page.body(published, Asker("ann")) is page.body(published, Asker("bo"))
    board.run("queue", lambda: Listing([running("beatrix", 8)]))
    assert b"beatrix" in page.body(publish(board), NOBODY).plain


def test_waste_names_the_worst_jobs_with_the_figures_and_advice_of_the_report():
    jobs = [running("ann", 8, 0.25, "11"), running("ann", 16, 0.125, "12")]
    jobs += [running("ann", 4, 0.25, "13"), running("ann", 100, 0.9, "healthy")]
    published = publish(board_with(jobs))
    view = View(published.snapshots[0], published.ledger)
    found = waste_report.build(view, waste_report.Query(running=True)).findings
    assert sum(each.service_units["wasted"] for each in found) == 230  # (6 + 14 + 3) CPUs for 10 h
    advice = {each.job_id: each.advice.partition(" Replace any")[0] for each in found}
    assert advice["12"].startswith("Ask for 2 CPUs")
    assert (
        f"ann idle CPUs ×3 18% 230 Job 12 (idle CPUs): {advice['12']}"
        f" Job 11 (idle CPUs): {advice['11']} and 1 more So far, and only of the running jobs that"
    ) in text(published)


def test_azure_budgets_and_allocations_stand_with_the_schedulers():
    def page(**config):
        azure = Azure("EUR", None, budgets={"bio": 100, "art": 1000, "geo": 50})
        board = board_with([], azure=azure, listings={"allocations": [balance]}, **config)
        board.run(
            "cost",
            lambda: Costs(
                defaultdict(dict), month_start(now), spent, {}, VmSizes(), True, Listing()
            ),
        )
        return text(publish(board))

    now, vm = int(time.time()), ("westeurope", "F8", "false", "EUR")
    spent = {
        (*vm, "ann", "bio", "q"): 200,
        (*vm, "bo", "bio", "q"): 24,
        (*vm, "cy", "art", "q"): 899,
    }
    grant = Grant("config", "gpu_hours", 2000, None, "chem")
    balance = balance_of(grant, Use(1900, 0, True, None), now)
    assert (
        "Budgets nearly spent account bio 224% of 100 EUR on Azure this month"
        " account chem 95% of 2,000 GPU hours Collectors"
    ) in page()
    assert "Budgets" not in page(drop_labels=frozenset(["account"]))


def test_the_figures_of_a_failing_collector_are_dated_where_they_stand():
    board = board_with([running("ann", 8, 1)], [Node("n1", "down", cpus=Capacity(0, 0, 8))])
    assert "as of" not in text(publish(board))
    board.run("nodes", raising(CollectionError("sinfo: no answer")))
    published = publish(board)
    aged = replace(published.snapshots[0], ages={"queue": 20, "nodes": 200})
    page = text(published._replace(snapshots=[aged]))
    dated = re.findall(r"(\S+) as of 3 min ago", page)
    assert dated == ["figures", "out", "Nodes", "nodes"] and page.count("as of") == 4


def links(published, asker):
    return set(map(unescape, re.findall('<a href="(.*?)"', render(published, asker))))


def test_links_lead_only_where_the_asker_may_go():
    jobs = [running("ann", 8, 0.25, "1"), running("bo", 8, 0.25, "2")]
    published = publish(board_with(jobs, [Node("n1", "down")]))
    always = {"./", "./?paused", "#alpha", "-/healthy", "-/ready"}
    assert links(published, NOBODY) == always | {"metrics"}
    of_bo = {"jobs/alpha/2", "me?user=bo&cluster=alpha"}
    of_ann = links(published, ADMIN) - of_bo
    assert of_bo < links(published, ADMIN)
    assert {"./me", "jobs/alpha/1", "reports/waste?cluster=alpha"} < of_ann
    assert "reports/runs?cluster=alpha&node=n1" in of_ann
    with_password = links(published, Asker("ann"))  # is shown bo's job, but may not open it
    assert with_password == of_ann - {"jobs/alpha/1", "me?user=ann&cluster=alpha"}
    assert links(published, Asker("ann", is_vouched_for=True)) == of_ann - {"metrics"}
    assert links(published, Asker(is_vouched_for=True)) == always


def test_whoever_comes_through_a_proxy_gets_a_page_of_their_own():
    board = troubled()
    board.run("queue", lambda: Listing([running("beatrix", 8, 0.25), running("cyrus", 2, 1, "5")]))
    page, published = Page(), publish(board)
    cyrus, beatrix = (Asker(name, is_vouched_for=True) for name in ("cyrus", "beatrix"))
    for asker in (NOBODY, ADMIN, beatrix):
        assert b"Job 770077" in page.body(published, asker).plain
    for asker in (cyrus, Asker(is_vouched_for=True)):
        assert not re.search(b"beatrix|770077", page.body(published, asker).plain)
    assert b"cyrus" not in page.body(published, beatrix).plain
    assert page.body(published, cyrus) is page.body(published, cyrus)
    assert "Yours: 1 running, 0 waiting" in text(published, cyrus)


def test_the_server_starts_without_jinja2():
    script = "import sys, hpc_exporter.web.server; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
