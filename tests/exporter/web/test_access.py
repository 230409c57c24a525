"""Who is asking, and what each is told."""

import copy
import csv
import json
import random
import re

import pytest
from msgspec.structs import replace

from hpc_collectors.policies import Explanation
from hpc_collectors.records import Selection
from hpc_collectors.spans import Span
from hpc_exporter.cli.check_access import access_advice
from hpc_exporter.collection.collected import COLLECTORS
from hpc_exporter.config.access import Access
from hpc_exporter.config.schema import Config
from hpc_exporter.view import own_part, restricted
from hpc_exporter.view.asker import Asker
from hpc_exporter.view.other_runs import recent_runs
from hpc_exporter.view.view import View
from hpc_exporter.web import munge
from hpc_exporter.web.guard import Guard
from tests.exporter.web.secretive import ACCESS, DAY, LOGINS, Secretive, login
from tests.support import prying


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return Secretive(tmp_path_factory.mktemp("state"))


@pytest.fixture
def served(site, world, monkeypatch):
    """Here a credential is its user's name; tests/system/test_access.py has a real munged."""
    said = f" It needs job {world.job_of('dorit', 'pending').id}, in reservation dorit_1."
    monkeypatch.setattr(munge, "user_of", lambda credential, target: credential)
    monkeypatch.setattr(
        View, "explain", lambda view, job: Explanation(cause=job.reason_text + said)
    )
    fresh = copy.copy(world.collected)  # so that no page is kept from another test
    keys = {"snapshots": [fresh], "ledger": world.ledger, "config": world.config}
    site.published = site.published._replace(**keys)
    site.configure(basic_auth_users=LOGINS)
    site.start()
    return site


def by_munge(user):
    return {"Authorization": f"MUNGE {user}"}


def with_access(site, access):
    site.published = site.published._replace(config=replace(site.published.config, access=access))


def answer(site, user, question):
    reply = site.ask(f"/api/v1/{question}", login("portal", user))
    assert reply.status == 200, reply.body
    return json.loads(reply.body)


def view_of(world, user):
    return restricted.view_for(Asker(user), world.collected, world.ledger)


def pry(site, world, user):
    """Gives each question with the secrets in its answer."""
    chance, client, secrets = random.Random(user), site.client(), world.secrets_from(user)
    jobs = [world.job_of("annika", state) for state in ("failed", "cancelled", "pending")]
    jobs += [world.job_of("carlos", "failed", account) for account in ("astro", "chem")]
    values = {
        "user": ["carlos", "annika,dorit"],
        "account": ["physics", "chem"],
        "department": ["physics", "root"],
        "queue": ["batch"],
        "node": ["n1"],
        "name": ["*"],
        "job_id": [job.id for job in jobs],
    }
    for target in prying.targets(chance, "alpha", values):
        is_by_munge = target != "/" and chance.random() < 0.5
        headers = by_munge(user) if is_by_munge else login("portal", user)
        reply = site.ask(target, headers, client=client)
        assert reply.status in (200, 303, 400, 404), (target, reply.body)
        yield target, prying.leaks(target, reply.body + str(reply.headers).encode(), secrets)


@pytest.mark.slow
@pytest.mark.parametrize("user", ["annika", "boris"])
def test_no_answer_has_a_name_or_id_that_the_asker_may_not_see(served, world, user):
    assert {target: told for target, told in pry(served, world, user) if told} == {}


def test_without_the_check_that_search_finds_the_secrets(served, world, monkeypatch):
    monkeypatch.setattr(restricted, "RestrictedView", lambda whole: whole)
    unlisted = {job.id for job in world.jobs if job.state == "pending" or job.user == "fritz"}
    unfound = world.secrets_from("annika") - unlisted - {"alignbyfritz"}
    for _, told in pry(served, world, "annika"):
        if not (unfound := unfound - told):
            return
    assert not unfound


def test_each_sees_their_own_runs_and_those_of_the_accounts_they_lead(served, world):
    def ids(user, more=""):
        (found,) = answer(served, user, f"runs?{more}")
        assert [run["ended"] for run in found["runs"]] == sorted(r["ended"] for r in found["runs"])
        return sorted(run["job_id"] for run in found["runs"])

    def expected(*members):
        return [j.id for j in world.jobs if j.ended and (j.user, j.account) in members]

    annika, carlos, erik = ("annika", "astro"), ("carlos", "astro"), ("erik", "physics")
    assert ids("annika") == ids("annika", "account=astro") == expected(annika)
    assert ids("annika", "user=carlos") == ids("stranger") == []
    assert ids("boris") == expected(annika, ("boris", "chem"), carlos, erik)
    assert ids("boris", "user=carlos") == expected(carlos)
    assert ids("boris", "account=chem,physics") == expected(("boris", "chem"), erik)
    assert len(ids("ada")) == 30


def test_an_answer_says_when_it_leaves_others_out(served):
    def is_cut(user, question):
        found = answer(served, user, question)[0]
        return "not_yours" in [missing["kind"] for missing in found["missing"]]

    assert is_cut("annika", "users") and is_cut("boris", "runs") and is_cut("annika", "usage")
    assert not is_cut("annika", "users?user=annika") and not is_cut("annika", "efficiency")
    assert not is_cut("boris", "runs?account=astro") and not is_cut("ada", "users")
    assert not is_cut("annika", "balance") and not is_cut("annika", "reliability")


@pytest.mark.parametrize("has_listing", [True, False])
def test_someone_elses_job_answers_as_one_that_does_not_exist(served, world, has_listing):
    if not has_listing:
        data = {name: each for name, each in world.collected.data.items() if name != "queue"}
        unlisted = type(world.collected)(world.config, world.collected.cluster, world.now, data)
        served.published = served.published._replace(snapshots=[unlisted])

    def told(route, job_id):
        served.ask(route + job_id, login("portal", "ada"))  # which must be kept for nobody else
        reply = served.ask(route + job_id, login("portal", "annika"))
        undated = re.sub(rb"(Made (by hpc-exporter )?on) [^<]*", rb"\1", reply.body)
        return reply.status, undated.replace(job_id.encode(), b"ID")

    for route in (
        "/api/v1/why?job_id=",
        "/api/v1/efficiency?job_id=",
        "/jobs/alpha/",
        "/jobs/?id=",
    ):
        for state in ("pending", "running", "failed"):
            assert told(route, world.job_of("carlos", state).id) == told(route, "7319999")


def test_balances_count_everybody_and_only_leads_learn_who_used_them(served, world):
    def rows(user, question):
        found = answer(served, user, question)[0]["rows"]
        return {row["account"]: row for row in found if row["source"] == "config"}

    own = rows("annika", "balance?all=true")
    # Each member has six runs of 16 CPUs for 4 hours.
    assert {name: row["used"] for name, row in own.items()} == {"astro": 768, "physics": 1152}
    assert own == {name: rows("ada", "balance?all=true")[name] for name in own}
    for user, parts in (("annika", {"annika"}), ("boris", {"annika", "carlos", "erik"})):
        found = rows(user, "balance?account=physics")["physics"]
        assert ({part["user"] for part in found["users"]}, found["used"]) == (parts, 1152)
    assert rows("stranger", "balance") == rows("annika", "balance?user=boris") == {}


def test_verdicts_on_nodes_and_jobs_are_the_same_for_everyone(served, world):
    def figures(user):
        (found,) = answer(served, user, "reliability")
        rows = [row | {"last_reason": ""} for row in found["nodes"]]
        return found | {"nodes": rows, "missing": [each["kind"] for each in found["missing"]]}

    assert figures("annika") == figures("ada")
    assert figures("annika")["total"]["planned_outages"] == 1
    question = f"why?job_id={world.job_of('carlos', 'failed', 'astro').id}"
    endings = [answer(served, user, question)["ended"][0] for user in ("ada", "boris", "carlos")]
    clues = [[line for line in each["details"] if "other user" in line] for each in endings]
    assert clues[0] and clues[0] == clues[1] == clues[2]
    assert len({each["fault"] for each in endings}) == 1


def test_who_took_a_node_out_is_for_leads_and_admins(served, world):
    def first(user):
        row = next(csv.DictReader(served.ask(target, by_munge(user)).body.decode().splitlines()))
        return row["reason_by"], row["reason"].replace("(withheld)", "_")

    target, told = "/api/v1/nodes?format=csv", "_'s job _ filled /tmp, says _; _ killed _"
    assert [first("annika"), first("boris")] == [("", told), ("gwen", told)]
    assert first("ada") == ("gwen", world.gossip)


@pytest.mark.parametrize(
    ("said", "told"),
    [
        ("It needs job OWN to end (afterany); that job is running.", None),
        (
            "It needs job OTHER to end (afterany); that job is running.",
            "It needs job _ to end (afterany).",
        ),
        ("Job 99.srv must end; PBS does not show it as active.", "Job _ must end."),
        ("It waits for job OWN, OTHER to end.", "It waits for job OWN, _ to end."),
        ("It reads: afterok:OTHER:OWN", "It reads: afterok:_:OWN"),
        ("Reservation carlos_12 is from 10:00.", "Reservation __12 is from 10:00."),
        ("GrpJobs on user annika in account astro is 1000, with 1000 in use.", None),
    ],
)
def test_why_a_job_waits_is_told_without_others(world, monkeypatch, said, told):
    def filled(text):
        own, other = (world.job_of(user, "running").id for user in ("annika", "carlos"))
        return text.replace("OWN", own).replace("OTHER", other)

    found = Explanation(cause=filled(said), details=(filled(said),))
    monkeypatch.setattr(View, "explain", lambda view, job: found)
    shown = view_of(world, "annika").explain(world.job_of("annika", "pending"))
    assert {text.replace("(withheld)", "_") for text in (shown.cause, *shown.details)} == {
        filled(told or said)
    }


def test_a_view_holds_no_secret_whatever_a_report_would_read(world):
    view, span = view_of(world, "annika"), Span(world.now - 30 * DAY, world.now)
    held = [
        dict(view.now.data),
        view.now.health,
        view.now.not_applicable,
        view.now.findings,
        view.outages(span),
    ]
    held += [list(view.runs(span, Selection(), running=True)), view.budgets()]
    held += [replace(j, account="") for j in view.counted_runs(span, Selection())]
    text = re.sub(r"AccountParent\(.*?\)", "", repr(held)).encode()
    assert prying.leaks("", text, world.secrets_from("annika")) == set()


def test_a_leads_advice_allows_for_the_owners_runs_elsewhere_without_their_ids(world):
    own = [world.job_of("carlos", "running", "astro")]
    told, whole = (
        list(recent_runs(view, own)) for view in (view_of(world, "boris"), view_of(world, "carlos"))
    )
    assert [(job.name, job.elapsed) for job in told] == [(job.name, job.elapsed) for job in whole]
    assert len(told) == 10 and world.secrets_from("boris").isdisjoint(job.id for job in told)


def test_every_collector_has_been_thought_of():
    cut = {name for name in COLLECTORS if hasattr(own_part.OwnData, f"_{name}")}
    only_for_metrics = {"controller", "ledger", "capacity", "outages"}
    assert set(COLLECTORS) == {*cut, *own_part.FOR_ALL, *only_for_metrics}


def test_only_a_listed_proxy_may_name_a_user(served):
    def users(headers):
        reply = served.ask("/api/v1/users", headers)
        return (
            [row["user"] for row in json.loads(reply.body)] if reply.status == 200 else reply.status
        )

    assert users(login("portal", "dorit")) == ["dorit"]
    assert users(login("annika")) == users(login("annika", "ada")) == ["annika"]
    assert len(users(login("ada"))) == len(users(login("portal", "ada"))) == 5
    assert users(login("portal")) == 403
    assert users({"X-Remote-User": "ada"}) == users(login("dorit")) == 401
    client = served.client()
    client.putrequest("GET", "/api/v1/users")
    for header in (*login("portal", "ada").items(), ("X-Remote-User", "annika")):
        client.putheader(*header)
    client.endheaders()
    assert client.getresponse().status == 403


def test_metrics_are_for_logins_and_admins(served):
    people = (login("annika"), login("portal", "ada"), login("portal", "boris"), login("portal"))
    assert [served.ask("/metrics", each).status for each in people] == [200, 200, 403, 403]
    assert b"dorit" in served.ask("/", login("annika")).body
    for visitor in (login("portal", "annika"), login("portal")):
        page = served.ask("/", visitor)
        assert page.status == 200 and b"alpha" in page.body and b"dorit" not in page.body
    released = ("/metrics", "/", "/-/ready")
    assert {served.ask(path, by_munge("ada")).status for path in released} == {401}
    with_access(served, replace(ACCESS, munge=False))
    assert served.ask("/api/v1/users", by_munge("ada")).status == 401


def test_an_open_port_believes_no_header(served):
    served.server.guard.protection = served.server.guard.protection._replace(passwords=None)
    for claim in ({}, {"X-Remote-User": "ada"}, login("ada"), login("portal", "ada")):
        assert [served.ask(path, claim).status for path in ("/me", "/metrics")] == [403, 200]
    assert served.ask("/metrics", by_munge("annika")).status == 403
    with_access(served, Access(public=True))
    assert len(json.loads(served.ask("/api/v1/users").body)) == 5


def test_check_warns_where_the_port_gives_away_what_access_keeps(site, monkeypatch):
    def problems(file=None, drop=(), **keys):
        config = Config(access=Access(**keys), drop_labels=frozenset(drop))
        return " ".join(advice.problem for advice in access_advice(config, Guard(file)))

    site.configure(basic_auth_users=LOGINS)
    assert "/metrics" in problems() and "/metrics" in problems(drop=["account"])
    assert problems(site.file, proxies=("portal",)) == problems(drop=["user", "account"]) == ""
    assert problems(public=True) == "" and "`public`" in problems(public=True, drop=["user"])
    assert "the proxy porter is no login" in problems(site.file, proxies=("porter",))
    monkeypatch.setenv("PATH", str(site.folder))
    assert "munge is not on PATH" in problems(site.file, munge=True)
