"""A command, the page, a mail and /metrics agree, and a daemon's age changes none of its figures.

Each seed picks a moment and a size of the demo, whose Slurm has a Prometheus and Azure.
"""

import csv
import json
import os
import random
import re
from collections import Counter, defaultdict
from itertools import accumulate, pairwise

import pytest
from pytest import approx

from hpc_collectors.records import WAITING_STATES
from hpc_exporter.analysis.waste import all_rules
from tests.released.golden import words_of
from tests.support import cranked, frozen, restless
from tests.support.restless import MONTHS_END
from tests.support.scrape import Scrape

SEEDS = (1, 2)
LONG_SEEDS = range(1, 1 + int(os.environ.get("LONG_SEEDS", "1")))  # set it for a longer search
SKIPPED = ("usage", "gpu_metrics", "nodes", "history", "cost", "queue")
CLUSTERS = [f"demo-{kind}" for kind in ("slurm", "pbs", "oar", "gridengine")]
HOUR = 3600
CONFIG = """\
new_series_delay: 0s
mail:
  from: hpc@example.org
  rules: [low_cpu, excess_memory, idle_gpu, low_gpu, stranded_gpus, idle_session]
"""
GPU_RULES = {"idle_gpu", "low_gpu", "stranded_gpus"}
# These tell of the process itself, or add up what it saw between polls.
OF_WATCHING = re.compile("hpc_collector_(duration|last_success)|reload|hpc_azure_idle_cost_total")


class Site:
    """The demo at one moment, after a daemon has watched since the month began."""

    def __init__(self, call, folder, seed):
        chance = random.Random(seed)
        self.now = MONTHS_END + chance.randrange(2 * HOUR, 6 * HOUR)
        self.options = f"--demo --demo.jobs {chance.randrange(40, 70)} --config.file config.yml"
        self.folder, self._call = folder, call
        (folder / "config.yml").write_text(CONFIG)
        steps = [cranked.Step(MONTHS_END), cranked.Step(self.now)]
        *_, (metrics, page) = call(cranked.serve, folder, f"{self.options} --state-dir .", steps)
        self.metrics = Scrape(metrics)
        self.cards = dict(zip(CLUSTERS, re.split(r"demo-\w+\n", words_of(page))[1:], strict=True))

    def text(self, line, state="."):
        line = f"{line} {self.options} --state-dir {state}"
        done = self._call(frozen.run, self.folder, line, self.now)
        assert done.code == 0, done.err
        return done.out

    def json(self, line, **keywords):
        return json.loads(self.text(f"{line} --json", **keywords))


@pytest.fixture(scope="module")
def call():
    # For Azure's cost a daemon first reads the whole month, so the demo's past is cut short.
    with frozen.new_process(HISTORY_SECONDS=96 * HOUR, SHORT_JOBS_KEPT=90) as process:
        yield lambda *call: process.submit(*call).result()


@pytest.fixture(scope="module", params=SEEDS)
def site(request, call, tmp_path_factory):
    return Site(call, tmp_path_factory.mktemp("site"), request.param)


def sums(pairs):
    totals = defaultdict(float)
    for key, value in pairs:
        totals[key] += value or 0
    return positive(totals)


def positive(amounts):
    return {key: amount for key, amount in amounts.items() if amount}


def test_findings_in_the_command_the_metrics_and_the_mail(site):
    found = [(d["cluster"], f) for d in site.json("waste --running") for f in d["findings"]]
    counted = Counter((cluster, f["user"], f["rule"]) for cluster, f in found)
    assert {rule for _, _, rule in counted} >= {"low_cpu", "idle_gpu"}
    assert counted == site.metrics.by("hpc_wasteful_jobs", "cluster", "user", "rule")
    letters = site.text("waste --running").split("\nTo: ")[1:]
    mailed = {letter.split()[0]: " ".join(letter.split()) for letter in letters}
    assert sum(text.count(" on demo-") for text in mailed.values()) == len(found)
    headings = {rule.name: rule.heading for rule in all_rules()}
    for _, f in found:
        title = f["title"].replace(f["rule"], headings[f["rule"]])
        assert " ".join(f"{title} {f['figures']} {f['advice']}".split()) in mailed[f["user"]]


def test_waste_on_the_page(site):
    for document in site.json("waste --running"):
        jobs = {f["job_id"]: f for f in document["findings"] if f["rule"] not in GPU_RULES}
        wasted = sums((f["user"], f["service_units"]["wasted"]) for f in jobs.values())
        table = site.cards[document["cluster"]].partition("Units wasted\n")[2]
        rows = re.findall(r"(?m)^(\w+) .*% ([\d,]+)$", table.partition("Idle GPU hours")[0])
        worst = sorted(wasted.items(), key=lambda pair: -pair[1])[:6]
        assert rows == [(user, f"{units:,.0f}") for user, units in worst]


def test_the_pages_tiles(site):
    for cluster, card in site.cards.items():

        def total(name, cluster=cluster, **labels):
            return site.metrics.total(f"hpc_{name}", cluster=cluster, **labels)

        assert f"{total('nodes_cpus', state='allocated'):.0f} of {total('nodes_cpus'):.0f}" in card
        assert f"\n{total('jobs', state='running'):.0f} running\n" in card
        for kind in ("cpu", "gpu"):
            held, tile = total(f"running_{kind}_measured_seconds"), f"{kind.upper()} efficiency"
            shown = re.findall(rf"{tile} (\d+%)", card)
            assert shown == (
                [f"{total(f'running_{kind}_used_seconds') / held:.0%}"] if held else []
            )
    assert f"{site.metrics.total('hpc_azure_cost_per_hour'):.2f} USD" in site.cards["demo-slurm"]
    assert "GPU efficiency" in site.cards["demo-slurm"]


def test_users_the_leaderboard_and_nodes(site):
    metrics, users = site.metrics, site.json("users")
    uses = [((u["cluster"], u["user"], q), use) for u in users for q, use in u["queues"].items()]
    by_state = metrics.by("hpc_jobs", "cluster", "user", "queue", "state")
    for name, states in (("running", ["running"]), ("waiting", WAITING_STATES)):
        expected = sums((key[:3], jobs) for key, jobs in by_state.items() if key[3] in states)
        assert sums((key, use[name]) for key, use in uses) == expected
    reserved = {(u["cluster"], u["user"]): u["reserved_seconds"] for u in users}
    assert reserved == metrics.by("hpc_user_reserved_seconds", "cluster", "user")
    ranks = site.json("leaderboard")
    jobs = {(r["cluster"], r["user"], s): n for r in ranks for s, n in r["states"].items()}
    assert jobs == positive(metrics.by("hpc_leaderboard_jobs", "cluster", "user", "state"))
    nodes = site.json("nodes")
    cpus = sums(((n["cluster"], state), k) for n in nodes for state, k in n["cpus"].items())
    assert cpus == positive(metrics.by("hpc_nodes_cpus", "cluster", "state"))


def test_a_running_job_in_efficiency_and_in_the_metrics(site):
    for kind in ("cpu", "memory", "gpu"):
        name = f"hpc_job_{kind}_efficiency_ratio"
        ratios = site.metrics.by(name, "job_id", cluster="demo-slurm")
        (document,) = site.json(f"efficiency --cluster demo-slurm {' '.join(ratios)}")
        assert {job["job_id"]: job[f"{kind}_efficiency"] for job in document["jobs"]} == approx(
            ratios
        )


def test_the_months_cost_in_usage_cost_and_the_metrics(site):
    expected = positive(site.metrics.by("hpc_azure_cost_month_to_date", "account"))
    (usage,) = site.json("usage -s 2027-02-01 --cluster demo-slurm")
    assert sums((row["account"], row["cost"]) for row in usage["rows"]) == approx(expected)
    site.text("cost -s 2027-02-01 -o out")
    with (site.folder / "out" / "jobs.csv").open(encoding="utf-8") as file:
        jobs = [(row["account"], float(row["cost"] or 0)) for row in csv.DictReader(file)]
    assert sums(jobs) == approx(expected, rel=1e-4)


def test_a_report_is_the_same_from_the_ledger_as_from_the_scheduler(site):
    for line, key in (("usage --by user,queue", "rows"), ("efficiency", "total")):
        with_ledger, without = (site.json(f"{line} -s 2027-02-01", state=s) for s in ".x")
        for one, other in zip(with_ledger, without, strict=True):
            pairs = (
                zip(one[key], other[key], strict=True)
                if key == "rows"
                else [(one[key], other[key])]
            )
            assert one[key] and all(a == approx(b) for a, b in pairs)


def changes(world, moments):
    """What befell its jobs from each moment to the next."""
    seen = set()
    for before, after in pairwise({job.id: job for job in world.active(at)} for at in moments):
        seen |= {"came" for _ in after.keys() - before.keys()}
        for old in before.values():
            if not (new := after.get(old.id)):
                seen.add("ended" if old.started else "cancelled")
            elif old.started != new.started:
                seen.add("requeued" if old.started else "started")
            elif old.time_limit != new.time_limit:
                seen.add("altered")
    return seen


def figures(metrics):
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for sample in metrics.samples
        if not OF_WATCHING.search(sample.name)
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", LONG_SEEDS)
def test_a_long_running_daemon_equals_a_fresh_once(call, tmp_path, seed):
    chance = random.Random(seed)
    jobs = chance.randrange(36, 44)
    options = f"--demo --demo.jobs {jobs} --config.file config.yml --state-dir"
    waste = "waste: {grace: 2m, min_wasted_service_units: 1}"
    (tmp_path / "config.yml").write_text(f"{CONFIG}{waste}")
    # What a reload lets the daemon forget, the short cycles after it must keep up.
    first = MONTHS_END - chance.randrange(HOUR, 2 * HOUR)
    reloaded = MONTHS_END - chance.randrange(1, 600)
    pauses = chance.sample([15, 60, 60, 120, 200, 300], 6)
    *short, now = accumulate(pauses, initial=reloaded)
    steps = [cranked.Step(first), cranked.Step(reloaded, reloads=True)]
    steps += [cranked.Step(at, skips=tuple(chance.sample(SKIPPED, 2))) for at in short[1:]]
    steps.append(cranked.Step(now))
    assert reloaded < MONTHS_END < now
    for number, scheduler in enumerate(restless.SCHEDULERS, 1):
        seen = changes(restless.RestlessWorld(number, jobs), [*short, now])
        assert seen == {"came", "started", "requeued", "altered", "ended", "cancelled"}, scheduler

    *_, (served, _) = call(restless.serve, tmp_path, f"{options} .", steps)
    metrics = Scrape(served)
    assert metrics.total("hpc_finished_jobs_total", state="requeued")
    assert metrics.total("hpc_wasteful_jobs")
    fresh = call(restless.call, frozen.run, tmp_path, f"once {options} .", now)
    assert figures(metrics) == approx(figures(Scrape(fresh.out)))
    # That one took the daemon's word for what it had charged.
    line = f"usage -s 2027-02-01 --cluster demo-slurm --json {options} empty"
    (usage,) = json.loads(call(restless.call, frozen.run, tmp_path, line, now).out)
    charged = positive(metrics.by("hpc_azure_cost_month_to_date", "account"))
    costs = sums((row["account"], row["cost"]) for row in usage["rows"])
    assert charged and charged == approx(costs, abs=1e-5)  # the report rounds
