import random
from itertools import count

import pytest
from msgspec.structs import replace

from hpc_collectors.records import Ending, Job
from hpc_exporter.analysis import suspects
from hpc_exporter.analysis.suspects import Suspect, Verdicts
from tests.support.black_holes import (
    GUILTY,
    HOUR,
    INNOCENT,
    NOW,
    Workload,
    names,
    polled,
    verdicts_on,
)

USERS = ("ann", "bob", "cy")
START = NOW - HOUR
_ids = count()


def run(user, hosts, ended, state="failed", seconds=2, **fields):
    """Submitted before all the trouble."""
    fields = {"name": "work", "submitted": START - HOUR, "started": ended - seconds} | fields
    key, queue = str(next(_ids)), fields.pop("queue", "cpu")
    return Job(key, key, user, "a", queue, state, ended=ended, hosts=(*hosts.split(),), **fields)


def usual(each=30):
    """Every user completes jobs on the good nodes, all through the last two hours."""
    return [
        run(user, f"g{number % 8}", NOW - number * 2 * HOUR // each, "completed")
        for user in USERS
        for number in range(each)
    ]


def failures(hosts="bad", users=USERS, each=4, start=START, **fields):
    return [run(user, hosts, start + n, **fields) for n, user in enumerate(users * each)]


def accused(jobs):
    return names(verdicts_on(jobs).suspects)


@pytest.mark.parametrize("kind", GUILTY + INNOCENT)
def test_a_seeded_workload(kind):
    case = Workload(kind, 1)
    assert accused(case.jobs) == case.guilty


def test_the_evidence_counts_every_run_since_the_first_failure():
    others = [run("ann", "bad", START + 5, "completed"), run("bob", "g1", START - 3 * HOUR)]
    evidence = "12 of 13 jobs failed there, for 3 users; on other nodes, 1 of their 91 jobs failed."
    found = verdicts_on(usual() + failures() + others)
    assert found == Verdicts((Suspect("bad", START, 12, 3, evidence),))


def test_launches_that_were_requeued_count_even_for_users_with_no_other_run():
    never = Ending(state_word="REQUEUED", step="batch", step_state_word="CANCELLED")
    (suspect,) = verdicts_on(failures(each=5, state="requeued", ending=never)).suspects
    assert suspect.evidence.startswith("15 of 15 jobs failed to launch there")
    assert verdicts_on(usual() + failures(state="requeued", ending=Ending())) == Verdicts()
    assert not accused(failures(each=5, ending=Ending(cause="WORKING_DIRECTORY")))


@pytest.mark.parametrize(
    "weak",
    [
        failures(users=USERS[:2], each=20),
        failures(users=USERS[:1], each=20),
        failures(name="never worked", each=20),
        failures(users=("new", "to", "us"), each=20),
        failures("bad twin", each=20),
    ],
    ids=["two users", "one user", "broken scripts", "strangers", "always together"],
)
def test_weaker_evidence_is_a_hint(weak):
    found = verdicts_on(usual() + weak)
    assert not found.suspects and names(found.hints) == set(weak[0].hosts)


@pytest.mark.parametrize(
    "fields",
    [
        {"interactive": True, "ending": Ending(exit_code=1)},
        {"state": "node_fail"},
        {"provisional": True},
        {"hosts": " ".join(f"n{number}" for number in range(17))},
        {"start": NOW - 25 * HOUR},
    ],
)
def test_runs_that_say_nothing_of_a_node(fields):
    assert verdicts_on(usual() + failures(**fields)) == Verdicts()


def test_another_queue_is_no_comparison():
    assert not accused(usual() + failures(queue="debug"))


def test_a_neighbour_is_not_charged_with_the_failures_that_it_shares():
    shared = failures("bad neighbour", start=START + 20)
    assert accused(usual() + failures() + shared) == {"bad"}


def test_two_black_holes_do_not_hide_each_other():
    assert accused(usual() + failures(each=50) + failures("worse", each=50)) == {"bad", "worse"}


def test_an_earlier_black_hole_does_not_make_its_victims_look_careless():
    earlier = failures("mended", each=30, start=START - 5 * HOUR)
    mended = [run("ann", "mended", START - 4 * HOUR + n, "completed") for n in range(5)]
    assert accused(usual(each=4) + earlier + mended + failures()) == {"bad"}


def test_a_few_failures_prove_nothing_while_a_sixth_of_all_jobs_fail():
    jobs = usual(each=400) + failures(each=2)
    assert accused(jobs) == {"bad"}
    assert not accused(jobs + [run("dee", f"g{n % 8}", START - 30 * n) for n in range(60)])


def test_a_fault_of_the_whole_cluster_accuses_nobody():
    everywhere = [job for node in range(8) for job in failures(f"g{node}")]
    assert verdicts_on(usual() + everywhere) == Verdicts()


def test_one_script_must_go_on_working_elsewhere_and_have_a_name_of_its_own():
    here = [run("ann", "bad", START + 60 * n) for n in range(20)]
    there = [run("ann", f"g{n % 4}", START + 60 * n + 30, "completed") for n in range(20)]
    assert accused(here + there) == {"bad"}
    assert not accused(here + there + [run("ann", "g1", START + 100 * n) for n in range(2, 6)])
    assert not accused(here + [replace(job, started=START - 60) for job in there])
    assert not accused([replace(job, name="wrap") for job in here + there])
    assert accused([replace(job, name="wrap", array_id="7") for job in here + there]) == {"bad"}


def test_a_node_clears_after_five_runs_that_began_since():
    jobs = usual() + failures() + failures("bad g1", start=START + 20)
    good = [run("ann", "bad", START + 100 + n, "completed") for n in range(5)]
    assert accused(jobs + good[:4]) == {"bad"}
    assert accused(jobs + [replace(job, started=START - HOUR) for job in good * 4]) == {"bad"}
    assert not accused(jobs + good + [run("bob", "bad", START + 200)])


def test_a_node_that_kills_half_stays_accused_through_its_lucky_spells():
    case = Workload("half", 2)
    polls = [names(found.suspects) for _, found in polled(case.jobs, case.onset, 3600)]
    first = polls.index(case.guilty)
    assert 0 < first < 8 and polls == [set()] * first + [case.guilty] * (len(polls) - first)


def test_neither_the_order_of_the_runs_nor_the_quick_bound_changes_a_verdict(monkeypatch):
    jobs = Workload("multinode", 2).jobs
    *_, (_, followed) = polled(jobs, NOW - 10 * HOUR, 5 * HOUR)
    random.Random(1).shuffle(jobs)
    monkeypatch.setattr(suspects, "may_weigh", lambda runs: True)
    assert followed.suspects and verdicts_on(jobs) == followed
