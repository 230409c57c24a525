"""Partitions, licences, limits, shares and sdiag's calls, on captures from both releases."""

import math
import re

import pytest

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.policies import AccountShare, License
from hpc_collectors.slurm import account_shares, assoc_mgr, licenses, partitions, sdiag
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.slurm import CAPTURES

OLD, NEW = CAPTURES / "limits" / "22.05", CAPTURES / "limits" / "24.11"
DENIED = {"stderr": "slurm_load_partitions error: Access/permission denied\n", "code": 1}
SITE = {"AccountingStorageType": "accounting_storage/slurmdbd", "PrivateData": "none"}
MIB = 1 << 20


@pytest.fixture
def answering(replay):
    """Slurm.run, with this answer from the tool."""

    def make(*answer, tool="scontrol", **rest):
        replay.add(tool, *answer, **rest)
        return Slurm(replay.tools()).run

    return make


def never():
    raise AssertionError("one command is enough")


def figures(listing):
    assert not listing.skipped
    return {
        (r.account, r.user, r.qos, r.name, r.resource): (r.value, r.used) for r in listing.records
    }


@pytest.mark.parametrize("release", [OLD, NEW])
def test_states_of_partitions(answering, release):
    listing = partitions.queue_states(
        answering(release / "partitions.txt"), {"MaxMemPerCPU": "500"}
    )
    assert {queue.max_memory_per_cpu for queue in listing.records} == {500 * MIB}
    assert {queue.name: queue.state for queue in listing.records} == {
        **dict.fromkeys(("cpu", "secret", "gpu", "debug"), "up"),
        "closed": "down",
        "draining": "draining",
        "off": "inactive",
    }


def test_hidden_partitions_are_no_failure(answering):
    with pytest.raises(NotApplicable, match="AdminLevel=Operator"):
        partitions.queue_states(answering(**DENIED), {})


def test_licences_add_up_to_their_total(answering):
    assert licenses.licenses(answering(NEW / "licenses.txt")).records == [
        License(name="ansys", used=0, reserved=0, free=2),
        License(name="matlab", used=2, reserved=1, free=1),
        License(name="nastran@flex", used=20, reserved=0, free=5),  # 15 are used outside Slurm
    ]


@pytest.mark.parametrize(
    ("counts", "seats"),
    [
        ("Total=4 Used=4 Free=0 Reserved=2", (4, 0, 0)),
        ("Total=2 Used=3 Free=4294967295 Reserved=0", (2, 0, 0)),
        ("Total=4 Used=1 Free=3", (1, 0, 3)),
    ],
)
def test_odd_counts_of_licences(counts, seats):
    (found,) = licenses.parse_licenses([f"Welcome\nLicenseName=x {counts}\n".encode()]).records
    assert (found.used, found.reserved, found.free) == seats


@pytest.mark.parametrize(
    ("mode", "layers", "seats"),
    [
        (2, [(12, 4, "1-8"), (24, 4, "1-32"), (16, 4, "1-16"), (16, 0, "17-32")], [(4, 20)]),
        (3, [(40, 8, "1-8"), (40, 0, "9-16")], [(8, 72)]),
        (1, [(50, 0, "1-32"), (100, 4, "1-16"), (100, 0, "17-32")], [(4, 246)]),
        (2, [(24, 4, "1-32"), (2**32 - 1, 4, "1-16")], [(4, 20)]),
        (2, [(2**32 - 1, 4, "1-32"), (16, 4, "1-16")], []),
    ],
)
def test_a_hierarchical_resource_counts_each_seat_once(mode, layers, seats):
    lines = (
        f"LicenseName=x Total={total} Used={used} Free={total - used} Nodes=n[{span}] Mode={mode}\n"
        for total, used, span in layers
    )
    found = licenses.parse_licenses(line.encode() for line in lines).records
    assert [(each.used, each.free) for each in found] == seats


def test_no_licences_differ_from_no_answer_and_a_bad_line_costs_only_itself():
    assert licenses.parse_licenses([b"No licenses configured in Slurm.\n"]).records == []
    with pytest.raises(CollectionError):
        licenses.parse_licenses([b""])
    text = (OLD / "licenses.txt").read_bytes() + b"LicenseName=x Total=?\nLicenseName=y\n"
    listing = licenses.parse_licenses([text])
    assert (len(listing.records), listing.skipped) == (3, {"bad_value": 1, "malformed": 1})


def test_every_limit_with_its_use(answering):
    listing = assoc_mgr.limits(answering(OLD / "assoc-mgr.txt"), never)
    assert figures(listing) == {
        ("arts", "", "", "GrpTRESMins", "cpu"): (30 * 60, 0),
        ("biology", "", "", "GrpJobs", ""): (2, 2),
        ("labs", "carol.smith", "", "MaxJobs", ""): (1, 1),
        ("physics", "", "", "GrpTRES", "cpu"): (12, 8),
        ("physics", "", "", "GrpTRES", "mem"): (20480 * MIB, 2748 * MIB),
        ("physics", "", "", "GrpTRESMins", "cpu"): (2000 * 60, 11 * 60),
        ("physics", "", "", "GrpTRESMins", "billing"): (50000 * 60, 48 * 60),
        ("physics", "bob", "", "GrpTRESRunMins", "cpu"): (400 * 60, 58 * 60),
        ("", "alice", "gpupart", "MaxTRESPU", "gres/gpu"): (3, 1),
        ("", "bob", "gpupart", "MaxTRESPU", "gres/gpu"): (3, 2),
        ("", "", "short", "GrpTRES", "cpu"): (4, 1),
        ("", "alice", "short", "MaxJobsPU", ""): (1, 1),
        ("", "alice", "short", "MaxSubmitJobsPU", ""): (5, 3),
        ("", "", "budget", "GrpTRESMins", "cpu"): (100 * 60, 60),
        ("physics", "", "peracct", "MaxTRESPA", "cpu"): (1, 1),
        ("", "", "peracct", "MaxTRESPJ", "mem"): (1024 * MIB, 0),
        ("", "", "short", "MaxWallPJ", "wall"): (30 * 60, 0),
    }
    assert {r.name for r in listing.records if r.is_budget} == {"GrpTRESMins"}
    assert {r.name for r in listing.records if r.bounds} == {"MaxTRESPJ", "MaxWallPJ"}


def test_both_releases_name_the_same_limits_whatever_a_comment_holds():
    old, _ = assoc_mgr.parse_limits([(OLD / "assoc-mgr.txt").read_bytes()])
    text = (NEW / "assoc-mgr.txt").read_text()
    text = text.replace("Comment=(null)", "Comment=was GrpJobs=3(1) MinPrioThresh= x")
    new, _ = assoc_mgr.parse_limits([text.replace("biology", "life science").encode()])
    renamed = {(a.replace("biology", "life science"), *rest) for a, *rest in figures(old)}
    assert set(figures(new)) == renamed


def test_where_slurm_enforces_nothing_only_budgets_have_a_use(answering):
    text = re.sub(
        r"GrpSubmitJobs=N\(\d+\)", "GrpSubmitJobs=N(0)", (OLD / "assoc-mgr.txt").read_text()
    )
    for enforced, count in (("associations", 4), ("associations,limits", 17)):
        settings = {"AccountingStorageEnforce": enforced}
        assert len(assoc_mgr.limits(answering(text), settings.copy).records) == count


def test_trimmed_limits_are_absent(answering):
    with pytest.raises(NotApplicable, match=r"PrivateData.*AdminLevel=Operator"):
        assoc_mgr.limits(answering(OLD / "assoc-mgr-private.txt"), never)


def test_a_broken_answer_is_a_refusal_only_under_private_data(answering):
    error = "scontrol: error: Malformed RPC of type RESPONSE_ASSOC_MGR_INFO(2044) received\n"
    run = answering(stderr=error, code=1)
    with pytest.raises(NotApplicable, match="AdminLevel=Operator"):
        assoc_mgr.limits(run, (SITE | {"PrivateData": "users"}).copy)
    with pytest.raises(CollectionError, match="Malformed"):
        assoc_mgr.limits(run, SITE.copy)


def test_shares_of_nested_accounts(answering):
    listing = account_shares.account_shares(answering(OLD / "sshare.txt", tool="sshare"), never)
    found = {share.account: share for share in listing.records}
    assert {name: share.parent for name, share in found.items()} == {
        **dict.fromkeys(("arts", "science"), "root"),
        **dict.fromkeys(("biology", "labs", "physics"), "science"),
    }
    assert found["physics"] == AccountShare(
        account="physics", parent="science", shares=0.6, usage=0.937776, level_factor=0.639812
    )
    assert (found["arts"].level_factor, found["labs"].level_factor) == (math.inf, None)


def test_trimmed_shares_are_absent(answering):
    own_row = "|".join(account_shares.FIELDS) + "\nbiology|bob|0.500000|0.413254|0.500000|1.2\n"
    run = answering(own_row, tool="sshare")
    with pytest.raises(NotApplicable, match="AdminLevel=Operator"):
        account_shares.account_shares(run, (SITE | {"PrivateData": "jobs,usage"}).copy)
    with pytest.raises(CollectionError, match="lacks the root"):
        account_shares.account_shares(run, SITE.copy)


def test_calls_and_why_cycles_stop():
    pending = b"\tREQUEST_TERMINATE_JOB                   ( 6011) count:7     \n"
    found = sdiag.parse_statistics([(NEW / "sdiag.txt").read_bytes(), pending])
    assert len(found["rpc_calls_total"]) == 21
    assert found["rpc_calls_total"]["ACCOUNTING_UPDATE_MSG"] == 14
    assert found["rpc_seconds_total"]["REQUEST_JOB_INFO"] == 0.005444
    assert found["rpc_user_calls_total"] == {"root": 174, "alice": 36, "carol.smith": 13, "bob": 4}
    assert found["schedule_exits"]["end_of_job_queue"] == 135
    assert found["backfill_exits"]["timeout_bf_max_time"] == 0
    assert found["backfill_last_cycle_timestamp_seconds"] == 1798218847
    assert "schedule_exits" not in sdiag.parse_statistics([(OLD / "sdiag.txt").read_bytes()])


def test_a_number_that_no_float_holds_is_passed_over():
    huge = "9" * 400
    text = (NEW / "sdiag.txt").read_text().replace("count:174 ", f"count:{huge} ")
    assert "root" not in sdiag.parse_statistics([text.encode()])["rpc_user_calls_total"]
    text = re.sub(r"GrpJobs=\d+", f"GrpJobs={huge}", (NEW / "assoc-mgr.txt").read_text(), count=1)
    assert assoc_mgr.parse_limits([text.encode()])[0].skipped == {"bad_value": 1}


def test_a_user_with_a_long_name_and_two_users_with_one():
    rows = [("a.very.long.name.indeed", 1234567890), ("nobody", 7), ("nobody", 8)]
    text = "Server thread count: 1\nRemote Procedure Call statistics by user\n" + "".join(
        f"\t{name:<16}({uid:8}) count:1234567 ave_time:1      total_time:5\n" for name, uid in rows
    )
    calls = sdiag.parse_statistics([text.encode()])["rpc_user_calls_total"]
    assert calls == {"a.very.long.name.indeed": 1234567, "nobody": 2469134}
