"""Verdicts on the lab's job 21: ge.carol asks all.q for 7 slots of smp, with 1G each."""

import pytest


def explain(lab, *rules, enabled="TRUE"):
    lines = (
        "{",
        "   name  site",
        f"   enabled  {enabled}",
        *(f"   limit  {r}" for r in rules),
        "}",
    )
    lab.answer("qconf", "-srqs", "\n".join(lines).encode())
    scheduler = lab.scheduler()
    return scheduler.explain(next(job for job in scheduler.queue().records if job.id == "21"))


@pytest.mark.parametrize(
    ("rules", "never"),
    [
        (["to slots=6"], True),
        (["to slots=7"], False),
        (["users {ann, \\\n    ge.*} to gpu=1,h_vmem=6G"], True),
        (["users {*} hosts {*} pes smp queues all.q to s=6"], True),
        (["users ge.carol to slots=7", "users {*} to slots=1"], False),  # the first rule counts
        (["users *,!ge.carol to slots=7", "users {*} to slots=1"], True),
        (["projects * to slots=1"], False),  # it has no project
        (["users @staff to slots=99", "users {*} to slots=1"], False),
        (["hosts @small to slots=1"], False),
        (["hosts {*} to slots=$num_proc"], False),
    ],
)
def test_never_only_by_a_quota_that_is_sure_to_hold(lab, rules, never):
    assert explain(lab, *rules).never_starts == never


def test_a_quota_goes_by_the_name_that_qquota_gives_it(lab):
    cause = explain(lab, "users ann to slots=1", "name few users {*} to slots=6").cause
    assert cause == "It needs slots=7, and the quota site/few allows slots=6."
    assert not explain(lab, "to slots=6", enabled="FALSE").never_starts


@pytest.mark.parametrize(
    ("limit", "never"), [("512M", True), ("1G", False), ("512M,[@big=2G]", False)]
)
def test_never_only_if_no_host_of_the_queue_allows_it(lab, limit, never):
    lab.edit("queues.txt", "h_vmem                INFINITY", f"h_vmem {limit}")
    assert explain(lab).never_starts == never


def test_small_hosts_are_named_but_a_larger_one_may_come(lab):
    lab.edit("capacities.txt", "h_vmem=32G", "h_vmem=6G")
    said = explain(lab)
    assert said.cause.endswith("too small: it needs h_vmem=7G on one host.")
    assert not said.never_starts


def test_without_the_quotas_it_gives_the_schedulers_words(lab):
    lab.answer("qconf", "-srqs", failure="denied")
    scheduler = lab.scheduler()
    said = scheduler.explain(next(job for job in scheduler.queue().records if job.id == "21"))
    assert said.cause == "What it asks for is not on offer to it at present."
