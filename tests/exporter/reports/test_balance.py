"""The expected figures are worked out in the comments, or by a simulation in the test."""

import math
from datetime import date
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace
from pytest import approx

from hpc_collectors.budgets import Budget, Budgets, Member
from hpc_collectors.errors import CommandFailed, Unreadable
from hpc_collectors.policies import AccountParent
from hpc_collectors.records import HiddenJobs
from hpc_collectors.slurm.scheduler import Slurm
from hpc_exporter.config.accounts import Account
from hpc_exporter.render.terminal import print_layout
from hpc_exporter.reports import balance, usage
from hpc_exporter.reports.balance.budgets import reset_period
from tests.support.allocations import Allocated, allocation, daily, running
from tests.support.history import DAY, HOUR, NOW, Listed, azure_at, run
from tests.support.slurm import CAPTURES, MadeToOrder, config_text


@pytest.fixture
def site(tmp_path):
    return Allocated(tmp_path)


def test_a_row_adds_up_the_account_and_all_below_it(site):
    # 240 CPU hours a day for 14 days and 8 hours, and a job of 4 CPUs that is 1 of 3 hours in.
    site.jobs += [*daily(40), run(900, NOW - DAY, account="ml", cpus=1000)]
    site.active += [running(901, account="life", user="ben")]
    (row,) = site.rows()
    assert (row.first, row.last, row.source) == ("2027-01-01", "2027-01-31", "config")
    assert (row.granted, row.used, row.committed, row.left) == approx((5000, 3444, 8, 1548))
    assert row.pace == approx(3444 / 5000 / (344 / 744), abs=1e-5)
    # 1,556 hours at 3,444 in 344 hours take 6 days and 11 hours.
    assert (row.outlook, row.runs_out) == ("runs_out", "2027-01-21")
    (row,) = site.rows(account=("life",))
    assert [(p.user, p.account, p.used) for p in row.users] == [
        ("ada", "bio", 3440),
        ("ben", "life", 4),
    ]


def test_used_equals_usage_in_the_reports_time_zone(tmp_path):
    site = Allocated(tmp_path, report_timezone=ZoneInfo("America/Chicago"))
    site.grant(allocation("2026-12-20", "2027-01-04", service_units=1, cpu_hours=1, gpu_hours=1))
    site.jobs += daily(40, gpus=(("", 2),), billing=33.0)
    site.jobs[10] = replace(
        site.jobs[10], elapsed=DAY // 2
    )  # suspended; it spans the period's last 22 hours
    query = usage.Query(start=date(2026, 12, 20), end=date(2027, 1, 4))
    total = site.document(usage, query).total
    assert total["cpu_hours"] == 10 * (16 * 24 - 22 + 12)
    rows = site.rows()
    assert {row.resource: row.used for row in rows} == approx(
        {r.resource: total[r.resource] for r in rows}
    )
    assert [(row.outlook, row.runs_out) for row in rows] == [("ended", None)] * 3


@pytest.mark.parametrize(
    ("days", "granted", "outlook", "day"),
    [
        (40, 7400, "runs_out", "2027-01-31"),
        (40, 7500, "lasts", None),  # January takes 7,440
        (40, 3440, "spent", "2027-01-15"),
        (2, 500, "too_early", None),
        (4, 1440, "runs_out", "2027-01-17"),  # the days before its first use do not slow it
    ],
)
def test_the_outlook(site, days, granted, outlook, day):
    site.grant(allocation(cpu_hours=granted))
    site.jobs += daily(days)
    assert [(row.outlook, row.runs_out) for row in site.rows()] == [(outlook, day)]


def test_the_pace_is_that_of_the_last_two_weeks(site):
    site.grant(allocation("2026-12-01", cpu_hours=50_000))
    site.jobs += [*daily(20), run(900, NOW - 30 * DAY, cpus=2_000_000)]
    assert site.rows()[0].used_per_day == approx(240)


@pytest.mark.parametrize("lack", [{"kept": 5 * DAY}, {"hidden": HiddenJobs("private", "ada")}])
def test_a_period_with_missing_runs_has_no_forecast(site, lack, capsys):
    site.jobs += daily(40)
    vars(site).update(lack)
    document = site.document(balance, balance.Query())
    (row,) = document.rows
    assert (row.complete, row.runs_out, row.pace, row.outlook) == (False, None, None, "unknown")
    assert any("may be missing" in missing.text for missing in document.missing)
    print_layout(balance.layout(document, balance.Query()))
    assert f">{row.used:,.0f}" in capsys.readouterr().out
    site.jobs.clear()
    assert site.rows()[0].used is None


def test_which_periods_are_shown_and_what_is_committed_to_each(site):
    days = ("2026-12-01", "2026-12-31"), ("2027-01-01", "2027-01-15"), ("2027-01-16", "2027-02-28")
    site.grant(*(allocation(*period, cpu_hours=99) for period in days))
    site.active += [running(1, time_limit=21 * HOUR), running(2, time_limit=None)]
    document = site.document(balance, balance.Query())
    # Of its 20 hours to come, 16 are today's.
    shown = [(row.first, row.used, row.committed) for row in document.rows]
    assert shown == [("2027-01-01", 8, 64), ("2027-01-16", 0, 16)]
    assert "leaves out 1 running job without a time limit" in document.missing[0].text


def test_users_are_shown_what_they_use_or_lead(site):
    granted = (allocation(cpu_hours=9),)
    accounts = {name: Account(allocations=granted) for name in ("life", "ml", "root")}
    accounts |= {
        "bio": Account("life", allocations=granted),
        "ml": Account(None, ("lea",), granted),
    }
    site.restart(accounts=accounts)
    site.jobs += daily(1)

    def shown(asker, **query):
        return [row.account for row in site.rows(asker, **query)]

    assert shown("ada") == shown("root", user=("ada",)) == ["bio", "life", "root"]
    assert shown("lea") == shown("ada", account=("ml",)) == ["ml", "root"]
    assert shown("root") == shown("new") == shown("ada", all=True) == sorted(accounts)
    assert shown("root", user=("new",)) == []


def test_an_azure_budget_is_for_the_month(site):
    site.grant()
    site.restart(azure=azure_at(2.0, budgets={"life": 1000}))
    site.jobs += daily(40, cpus=4)
    site.active += [running(901)]
    (row,) = site.rows()
    assert (row.source, row.resource, row.currency, row.last) == (
        "azure",
        "cost",
        "USD",
        "2027-01-31",
    )
    assert (row.used, row.committed, row.runs_out) == (approx(690), approx(4), "2027-01-21")


def with_budget(site, monkeypatch, granted, decays=True, **terms):
    """The account `life` has used 1,000 CPU hours, and `bio` goes on with 10 CPUs."""
    amounts = {"granted": granted * HOUR, "used": 1000 * HOUR, "committed": 0}
    kept = Budgets([Budget(account="life", resource="cpu", decays=decays, **amounts)], **terms)
    kept.members = [Member(user="ada", account="bio", used={})]
    kept.parents = [AccountParent(account="bio", parent="life")]
    monkeypatch.setattr(Listed, "budgets", lambda *_: kept)
    site.grant()
    site.jobs += daily(20, qos="high")
    assert not site.rows("ben")
    return site.rows("ada")[0]


def test_the_forecast_of_a_decaying_budget_agrees_with_stepping_it(site, monkeypatch):
    used, seconds = 1000, 0
    while used < 4000:  # as slurmctld does, every five minutes, with a UsageFactor of 2
        used, seconds = used * 0.5 ** (300 / (7 * DAY)) + 2 * 10 * 300 / HOUR, seconds + 300
    row = with_budget(site, monkeypatch, 4000, half_life=7 * DAY, usage_factors={"high": 2})
    assert (row.runs_out_at - NOW, row.pace) == (approx(seconds, abs=900), None)


def test_a_hidden_tree_does_not_hide_the_allocation_above_a_user(site, monkeypatch):
    with_budget(site, monkeypatch, 4000)
    monkeypatch.setattr(Listed, "collectors", (*Listed.collectors, "account_tree"))  # it declines
    site.restart(accounts={"life": Account(allocations=(allocation(cpu_hours=5000),))})
    _, row = site.rows("ada")
    assert (row.source, row.used, row.complete) == ("config", 3440, False)


@pytest.mark.parametrize(
    ("granted", "terms", "outlook"),
    [
        (1.01 * 1680 / math.log(2), {"half_life": 7 * DAY}, "decays"),
        (0.99 * 1680 / math.log(2), {"half_life": 7 * DAY}, "runs_out"),
        (9000, {"reset": "monthly"}, "lasts"),
        (9000, {"reset": "quarterly"}, "runs_out"),
        (9000, {"half_life": DAY, "decays": False}, "runs_out"),
        (9000, {"reset": "monthly", "decays": False}, "lasts"),
        (9000, {"not_counted": "no limits"}, "unknown"),
    ],
)
def test_decay_and_resets(site, monkeypatch, granted, terms, outlook):
    assert with_budget(site, monkeypatch, granted, **terms).outlook == outlook


@pytest.mark.parametrize(
    ("reset", "first", "last"),
    [
        ("daily", "2028-02-29", "2028-02-29"),
        ("weekly", "2028-02-27", "2028-03-04"),
        ("monthly", "2028-02-01", "2028-02-29"),
        ("quarterly", "2028-01-01", "2028-03-31"),
        ("yearly", "2028-01-01", "2028-12-31"),
    ],
)
def test_the_periods_between_resets(reset, first, last):
    assert tuple(map(str, reset_period(reset, date(2028, 2, 29))[:2])) == (first, last)


def test_slurms_budgets_are_known_while_slurmdbd_is_down():
    answers = {
        "scontrol": config_text(ClusterName="lab"),
        "scontrol -o show assoc_mgr": (CAPTURES / "limits/24.11/assoc-mgr.txt").read_text(),
        "sacctmgr": CommandFailed("Connection refused", 1, ""),
    }
    kept = Slurm(MadeToOrder(answers)).budgets()
    of_physics = [b for b in kept.records if b.account == "physics"]
    minutes = {b.resource: [n / 60 for n in (b.granted, b.used, b.committed)] for b in of_physics}
    assert minutes == {"cpu": [2000, 7, 207], "billing": [50000, 55, 893]}
    assert (kept.failures, kept.hidden) == (["sacctmgr: Connection refused"], "")


def test_terms_of_slurms_budgets_that_cannot_be_read():
    answers = {
        "scontrol": config_text(),
        "scontrol -o show assoc_mgr": (CAPTURES / "limits/24.11/assoc-mgr.txt").read_text(),
        "sacctmgr": "",
        "sacctmgr -n -P show qos": "half||0.500000\nunset||\na||nan\nb||inf\nc||-1\n",
    }
    kept = Slurm(MadeToOrder(answers)).budgets()
    assert (kept.usage_factors, kept.skipped) == ({"half": 0.5}, {"bad_value": 3})
    answers["scontrol"] = config_text(PriorityDecayHalfLife="a week")
    with pytest.raises(Unreadable, match="PriorityDecayHalfLife: 'a week' is not a duration"):
        Slurm(MadeToOrder(answers)).budgets()
