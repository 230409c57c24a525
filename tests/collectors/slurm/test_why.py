"""Why a job waits, in cases that the system tests do not set up on real Slurm.

The limits are those captured from 22.05, where alice's account physics has 8 of 12 CPUs in use.
"""

import re
import time

import pytest

from hpc_collectors.errors import CommandFailed
from hpc_collectors.records import Capacity, Job, Listing, Node
from hpc_collectors.slurm.scheduler import Slurm
from hpc_collectors.slurm.why.limits import named_limit
from tests.support.slurm import CAPTURES, MadeToOrder, config_text

NOW, HOUR, GIB = 1798218000, 3600, 1 << 30
LAB = CAPTURES / "limits" / "22.05"
SETTINGS = {
    "SLURM_VERSION": "22.05.8",
    "AccountingStorageEnforce": "associations,limits,qos,safe",
    "PriorityType": "priority/basic",
    "PriorityDecayHalfLife": "7-00:00:00",
    "PriorityUsageResetPeriod": "NONE",
}


def host(name, free_cpus=8, free_gib=8, state="mixed", **fields):
    cpus, memory = (
        Capacity.of(8, 8 - free_cpus, True),
        Capacity.of(8 * GIB, (8 - free_gib) * GIB, True),
    )
    return Node(name, state, fields.pop("queues", ("cpu",)), cpus, memory, **fields)


class Site:
    """Answers as Slurm did; a test changes what it is about."""

    def __init__(self):
        self.settings = dict(SETTINGS)
        self.terms = dict.fromkeys(("normal", "short", "gpupart", "budget"), "||1.000000")
        self.limits = (LAB / "assoc-mgr.txt").read_text()
        partitions = (LAB / "partitions.txt").read_text()
        self.partitions = re.sub(
            r"TotalCPUs=\d+ TotalNodes=\d+", "TotalCPUs=16 TotalNodes=2", partitions
        )
        self.queue, self.windows, self.answers = [], [], {}
        self.hosts = [host("n1"), host("n2")]

    def why(self, reason, tres="cpu=1,node=1", row=(), **fields):
        fields = {"account": "physics", "queue": "cpu", "qos": "normal", "nodes": 1} | fields
        fields = {"time_limit": 600, "reason": reason, "reason_text": reason} | fields
        own = {"JobID": "50", "tres-alloc": tres, "PriorityLong": "100", "QOS": fields["qos"]}
        waiting = {"State": "PENDING", "Partition": "cpu"}
        names = ("JobID", "JobArrayID", "PriorityLong", "Reason", "ReqNodes")
        terms = "".join(f"{name}|{terms}\n" for name, terms in self.terms.items())
        answers = {
            "squeue": [own | dict(row)],
            "squeue -a --local -t PD": [
                waiting | dict(zip(names, r, strict=False)) for r in self.queue
            ],
            "sacctmgr": terms or CommandFailed("sacctmgr failed: Connection refused", 1, ""),
            "scontrol show config": config_text(**self.settings),
            "scontrol -o show assoc_mgr": self.limits,
            "scontrol -a -o show partition": self.partitions,
            "scontrol -o show reservation": "".join(self.windows) or "No reservations\n",
        }
        slurm = Slurm(MadeToOrder(answers | self.answers))
        slurm.nodes = lambda: Listing(self.hosts)
        found = slurm.explain(Job("50", "50", "alice", state="pending", **fields))
        self.text = " ".join((found.cause, *found.details))
        return found


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    return Site()


@pytest.mark.parametrize(
    ("reason", "limit"),
    [
        ("AssocGrpMemLimit", ("GrpTRES", "mem", False)),
        ("QOSGrpMemoryRunMinutes", ("GrpTRESRunMins", "mem", True)),
        ("AssocGrpBillingMinutes", ("GrpTRESMins", "billing", False)),
        ("AssocGrpWallLimit", ("GrpWall", "", False)),
        ("AssocMaxWallDurationPerJobLimit", ("MaxWallPJ", "", False)),
        ("QOSMaxCpuMinutesPerJobLimit", ("MaxTRESMinsPJ", "cpu", True)),
        ("AssocMaxGRESPerNode", ("MaxTRESPN", "gres/", False)),
        ("QOSMinCpuNotSatisfied", ("MinTRESPJ", "cpu", True)),
        ("QOSMinGRES", ("MinTRESPJ", "gres/", True)),
        ("MaxJobsPerAccount", ("MaxJobsPA", "", True)),
        ("MaxLicenseRunMinsPerUser", ("MaxTRESRunMinsPU", "license/", True)),
        ("QOSGrpUnknown", ("GrpTRES", "", True)),
        ("MaxMemPerLimit", None),
        ("QOSNotAllowed", None),
    ],
)
def test_the_limit_that_a_reason_names(reason, limit):
    assert named_limit(reason) == limit


def test_a_reason_without_figures_is_given_in_slurms_words(site):
    found = site.why("Other", reason_text="Something new")
    assert (found.cause, found.details, found.remedies) == ("Slurm says: Something new", (), ())


@pytest.mark.parametrize(("terms", "never"), [("||1.000000", True), ("|2.000000|1.000000", False)])
def test_a_qos_that_scales_limits_leaves_never_unsaid(site, terms, never):
    site.terms["normal"] = terms
    assert site.why("AssocGrpCpuLimit", "cpu=13").never_starts == never
    assert "account physics is 12 CPUs" in site.text


def test_without_slurmdbd_the_figures_still_come(site):
    site.terms = {}
    assert not site.why("AssocGrpCpuLimit", "cpu=13").never_starts
    assert "12 CPUs, with 8 CPUs in use" in site.text
    assert "Connection refused" in site.text


def test_a_qos_limit_overrides_the_associations(site):
    site.limits = site.limits.replace("GrpTRES=cpu=4(1)", "GrpTRES=cpu=40(1)")
    assert site.why("JobHeldUser", "cpu=13").never_starts
    assert not site.why("JobHeldUser", "cpu=13", qos="short").never_starts


@pytest.mark.parametrize(("flags", "never"), [("", True), ("OverPartQOS", False)])
def test_the_partitions_qos_goes_first_unless_the_jobs_says_otherwise(site, flags, never):
    site.limits = site.limits.replace("MaxTRESPU=cpu=N(4),", "MaxTRESPU=gres/gpu=8(1),")
    site.terms["normal"] = f"{flags}||1.000000"
    assert site.why("JobHeldUser", "cpu=1,gres/gpu=4", queue="gpu").never_starts == never


def test_a_job_that_fits_one_of_its_partitions_may_start(site):
    both = {"queue": "gpu", "candidate_queues": ("gpu", "cpu")}
    assert not site.why("QOSMaxGRESPerUser", "cpu=1,gres/gpu=4", **both).never_starts
    assert site.why("JobHeldUser", queue="debug", time_limit=3 * HOUR).never_starts
    both = {"queue": "debug", "candidate_queues": ("debug", "cpu")}
    assert not site.why("PartitionTimeLimit", time_limit=3 * HOUR, **both).never_starts


def test_limits_that_are_not_enforced_stop_nothing(site):
    site.settings["AccountingStorageEnforce"] = "associations"
    assert not site.why("JobHeldUser", "cpu=13").never_starts


def test_a_minimum_time_or_a_qos_gets_a_job_past_max_time_but_not_past_max_wall(site):
    long = {"qos": "short", "time_limit": HOUR}
    assert site.why("JobHeldUser", **long).never_starts
    assert site.why("JobHeldUser", row={"MinTime": "20:00"}, **long).never_starts
    debug = {"queue": "debug", "time_limit": 3 * HOUR}
    assert not site.why("JobHeldUser", row={"MinTime": "20:00"}, **debug).never_starts
    site.terms["normal"] = "PartitionTimeLimit||1.000000"
    assert not site.why("JobHeldUser", queue="debug", time_limit=3 * HOUR).never_starts


@pytest.mark.parametrize(
    ("changed", "never"),
    [
        ({}, False),
        ({"PriorityDecayHalfLife": "00:00:00"}, True),
        ({"PriorityDecayHalfLife": "00:00:00", "PriorityUsageResetPeriod": "MONTHLY"}, False),
    ],
)
def test_a_spent_budget_is_final_only_if_use_never_fades(site, changed, never):
    site.limits = site.limits.replace("cpu=30(0)", "cpu=30(30)")
    site.settings |= changed
    assert site.why("AssocGrpCPUMinutesLimit", account="arts").never_starts == never


@pytest.mark.parametrize(("reset", "never"), [("NONE", True), ("MONTHLY", False)])
def test_a_reset_renews_even_a_budget_that_does_not_decay(site, reset, never):
    spent = r"\g<1>cpu=30(30)"
    site.limits = re.sub(r"(QOS=budget\(.*? GrpTRESMins=)cpu=\w+\(\d+\)", spent, site.limits)
    site.terms["budget"] = "NoDecay||1.000000"
    site.settings["PriorityUsageResetPeriod"] = reset
    assert site.why("QOSGrpCPUMinutesLimit", qos="budget").never_starts == never


def test_a_budget_that_only_the_minimum_time_fits_gets_a_remedy_and_no_verdict(site):
    job = {"account": "arts", "time_limit": HOUR, "row": {"MinTime": "10:00"}}
    found = site.why("AssocGrpCPUMinutesLimit", **job)
    assert found.remedies[0].endswith("TimeLimit=00:30:00") and not found.never_starts


@pytest.mark.parametrize(("tasks", "never"), [("1", True), ("12", False)])
def test_tasks_may_spread_out_under_a_limit_on_each_node(site, tasks, never):
    site.limits = site.limits.replace("MaxTRESPN=", "MaxTRESPN=cpu=4")
    found = site.why("QOSMaxCpuPerNode", "cpu=6", row={"NumTasks": tasks}, cpus=6)
    assert found.never_starts == never
    assert found.remedies == ("Submit it again with at most 4 CPUs on each node.",)


def test_running_jobs_have_a_claim_on_a_budget(site):
    found = site.why("QOSGrpCPUMinutesLimit", qos="budget", time_limit=HOUR)
    assert "1 CPU minute spent and 58 CPU minutes set aside" in site.text
    assert found.remedies[0].endswith("JobId=50 TimeLimit=00:41:00")


def test_a_limit_that_has_room_again_is_not_called_full(site):
    found = site.why("AssocGrpCpuLimit")
    assert (found.cause, found.remedies) == (
        "Slurm last stopped it at a limit on account physics.",
        (),
    )


def test_place_counts_tasks_and_not_jobs_that_cannot_start(site):
    site.queue = [
        ("7", "7_[1-10]", "200", "Resources"),
        ("8", "8", "900", "Dependency"),
        ("9", "9", "900", "QOSMaxCpuPerJobLimit"),
        ("10", "10", "900", "PartitionTimeLimit"),
        ("11", "11", "900", "Priority", "n2"),
        ("12", "12+0", "900", "None"),
        ("13", "12+1", "900", "None"),
        ("14", "14_[1-90%2]", "900", "Priority"),
        ("49", "49", "100", "Priority"),
        ("50", "50", "100", "Priority"),
        ("51", "51", "100", "Priority"),
    ]
    site.hosts[1].state = "drained"
    site.why("Priority")
    assert "number 15 of 16 in partition cpu" in site.text
    assert "leaves out 3 jobs" in site.text


def window(name, hours, hosts, flags="MAINT", licenses="(null)"):
    start = NOW + hours * HOUR
    return (
        f"ReservationName={name} StartTime={start} EndTime={start + HOUR} Duration=01:00:00"
        f" Nodes={hosts} NodeCnt=1 Flags={flags} TRES=cpu=16 Licenses={licenses}"
        f" State={'INACTIVE' if hours > 0 else 'ACTIVE'}\n"
    )


def test_the_maintenance_that_counts_leaves_too_few_nodes(site):
    site.windows = [window("first", 1, "n1"), window("second", 3, "n2"), window("far", 9, "n1")]
    job = {"time_limit": 5 * HOUR, "row": {"StartTime": str(NOW + 60)}}
    found = site.why("ReservedForMaintenance", **job)
    assert found.cause.endswith("maintenance second.")
    assert found.remedies[0].endswith("TimeLimit=02:57:00")
    assert found.expected_start is None
    assert site.why("ReservedForMaintenance", nodes=2, **job).cause.endswith("maintenance first.")
    site.why("Priority", time_limit=2 * HOUR)
    assert "maintenance" not in site.text


def test_only_figures_prove_that_a_job_is_too_large(site):
    assert site.why("PartitionConfig", cpus=17).never_starts
    assert "partition cpu has 16 CPUs in all" in site.text
    assert site.why("PartitionNodeLimit", queue="debug", nodes=2).never_starts
    site.hosts[0].state = "down"
    assert not site.why("PartitionNodeLimit", nodes=2).never_starts
    assert "n1 is down" in site.text


def test_a_qos_may_lift_the_partitions_limit_on_nodes(site):
    site.terms["normal"] = "PartitionMaxNodes||1.000000"
    assert not site.why("PartitionNodeLimit", queue="debug", nodes=2).never_starts


def test_nodes_that_sinfo_hides_are_not_taken_to_be_missing(site):
    site.hosts = [host("n1", state="down")]
    assert site.why("PartitionNodeLimit").cause == "Slurm says: PartitionNodeLimit"


@pytest.mark.parametrize(
    ("submitted", "script", "never"),
    [
        ("sbatch -t 180 job.sh", "", True),
        ("sbatch -t 5 -t 180 --wrap bwa -t 8", "", True),
        ("sbatch --time=2:59:30 job.sh", "", True),
        ("sbatch job.sh", "#!/bin/sh\n#SBATCH --time 0-3\n", True),
        ("sbatch -t5 job.sh", "#!/bin/sh\n#SBATCH --time 0-3\n", False),
        ("sbatch job.sh", "#!/bin/sh\n#SBATCH -t 59:00\n", False),
        ("sbatch --time-min=180 job.sh", "#!/bin/sh\n", False),
    ],
)
@pytest.mark.parametrize("limited", [{"queue": "debug"}, {"qos": "short"}])
def test_a_time_limit_that_was_raised_since_is_exempt(site, submitted, script, never, limited):
    site.answers = {"sacct ": submitted, "scontrol write": script}
    found = site.why("JobHeldUser", time_limit=3 * HOUR, **limited)
    assert found.never_starts == never == ("TimeLimit" in "".join(found.remedies))


@pytest.mark.parametrize("reason", ["Priority", "Resources", "None"])
def test_a_job_that_slurm_lets_compete_gets_no_verdict(site, reason):
    assert not site.why(reason, "cpu=13", queue="debug", time_limit=3 * HOUR).never_starts
    assert "MaxTime" not in site.text
    assert ("physics is 12 CPUs" in site.text) == (reason != "Resources")


def test_one_qos_of_several_in_which_it_fits_is_enough(site):
    long = {"time_limit": HOUR, "qos": "short"}
    assert not site.why(
        "QOSMaxWallDurationPerJobLimit", row={"QOS": "normal,short"}, **long
    ).never_starts
    assert "MaxWallPJ on QOS short is 00:30:00" in site.text


@pytest.mark.parametrize(("siblings", "never"), [("lab", True), ("lab,two", False)])
def test_a_federated_job_may_start_elsewhere(site, siblings, never):
    site.answers["scontrol -o show job"] = f"JobId=50 FedOrigin=lab FedViableSiblings={siblings}\n"
    assert site.why("AssocGrpCpuLimit", "cpu=13").never_starts == never


@pytest.mark.parametrize(
    ("unit", "cpus", "never"), [("CR_CPU", 3, True), ("CR_CORE", 3, False), ("CR_CORE", 1, True)]
)
def test_whole_cores_may_lift_a_job_to_a_minimum(site, unit, cpus, never):
    site.settings["SelectTypeParameters"] = unit
    site.limits = site.limits.replace("MinTRESPJ=", "MinTRESPJ=cpu=4")
    assert site.why("QOSMinCpuNotSatisfied", f"cpu={cpus}").never_starts == never


def test_only_a_user_whose_jobs_count_is_told_to_cancel_them(site):
    assert "cancel yours" in "".join(site.why("AssocGrpCpuLimit", "cpu=8").remedies)
    site.limits = re.sub(r"(UserName=alice.*? GrpTRES=cpu=\w+)\(\d+\)", r"\1(0)", site.limits)
    remedies = "".join(site.why("AssocGrpCpuLimit", "cpu=8").remedies)
    assert "Wait for jobs" in remedies and "cancel" not in remedies


@pytest.mark.parametrize(
    ("row", "sentence"),
    [
        ("166|0|0|0|167|0|0|0|0|", "is 166: fair share 166."),
        (
            "500|0|11|0|167|14|200|0|-100|cpu=10",
            "is 500: age 11, fair share 166, job size 14, partition 199, nice 100, cpu 10.",
        ),
        ("1|0|0|0|167|0|0|0|9000|", "Its priority is 1."),
    ],
)
def test_the_parts_of_a_priority_add_up(site, row, sentence):
    site.settings["PriorityType"] = "priority/multifactor"
    site.answers["sprio"] = f"50|cpu|{row}\n" * 2
    site.why("Priority")
    assert site.text.count(sentence) == 1


def test_what_lasts_longest_leads(site):
    job = {"time_limit": 5 * HOUR, "row": {"ReqNodes": "n1", "EligibleTime": str(NOW + HOUR)}}
    assert site.why("BeginTime", **job).cause.startswith("It may not begin before")
    site.windows = [window("course", 2, "n1", flags="")]
    assert site.why("BeginTime", **job).cause.endswith("the reservation course.")
    site.hosts[0].state = "drained"
    assert site.why("BeginTime", **job).cause == "It asks for n1, out of service."
    assert site.why("BeginTime", "cpu=13", **job).cause.startswith(
        "It asks for more than the limit"
    )


def test_nodes_are_out_if_the_only_ones_with_its_feature_are(site):
    site.hosts[0].state = "drained"
    site.answers["sinfo"] = [
        {"NodeList": "n1", "Features": "ib,new"},
        {"NodeList": "n2", "Features": "ib"},
    ]
    for constraint, is_out in (
        ("ib&new", True),
        ("new|old", True),
        ("ib", False),
        ("[new*1&ib]", False),
    ):
        found = site.why("Priority", row={"Feature": constraint})
        assert ("out of service" in found.cause) == is_out
        assert ("By priority" in site.text) != is_out


def test_each_resource_may_be_free_but_not_on_one_node(site):
    site.hosts = [host("n1", free_cpus=1), host("n2", free_gib=2)]
    found = site.why("Resources", cpus=4, memory=4 * GIB)
    assert found.cause == "It waits for CPUs and memory to become free."
    assert "at most 1 CPU free" in site.text and "at most 2 GiB of memory free" in site.text
    spread = site.why("Resources", cpus=4, memory=4 * GIB, row={"NumTasks": "4", "MinMemory": "1G"})
    assert "short of" not in "".join(spread.details)


@pytest.mark.parametrize(
    ("job", "figures"),
    [
        (
            {"cpus": 12, "row": {"NumTasks": "12"}},
            "12 CPUs on up to 12 nodes.* at most 8 CPUs free",
        ),
        ({"cpus": 2, "nodes": 2}, "1 CPU on each of 2 nodes.* 1 node with that free"),
        ({"cpus": 4, "row": {"NumTasks": "4", "ReqNodes": "n1"}}, "finds less on n1"),
        ({"nodes": 2, "row": {"OverSubscribe": "NO"}}, "all the CPUs of 2 nodes.* 1 node with"),
    ],
)
def test_the_shortage_of_a_job_on_several_nodes(site, job, figures):
    site.hosts[0] = host("n1", free_cpus=0)
    site.why("Resources", **job)
    assert re.search(figures, site.text)


def test_a_reservation_counts_if_it_takes_the_only_free_nodes(site):
    site.hosts[1] = host("n2", free_cpus=0)
    site.windows = [window("course", 1, "n1", flags="")]
    assert site.why("Resources", time_limit=2 * HOUR).remedies[0].endswith("TimeLimit=00:57:00")
    site.windows = [window("course", 1, "n1", flags="MAGNETIC")]
    assert not site.why("Resources", time_limit=2 * HOUR).remedies


def test_of_two_time_limits_the_longer_comes_first(site):
    site.hosts = [host(name, queues=("debug",)) for name in ("n1", "n2")]
    found = site.why("PartitionTimeLimit", queue="debug", qos="short", time_limit=3 * HOUR)
    assert [remedy[-8:] for remedy in found.remedies] == ["02:00:00", "00:30:00"]


@pytest.mark.parametrize(
    ("wanted", "never", "is_short"),
    [
        ("a:5", True, True),
        ("a:5|b:1", False, False),
        ("a:5|b:2", False, True),
        ("flat:30", False, True),
    ],
)
def test_no_verdict_on_licences_that_have_alternatives_or_layers(site, wanted, never, is_short):
    site.answers["scontrol -o show licenses"] = (
        "LicenseName=a Total=4 Used=0 Free=4\nLicenseName=b Total=2 Used=1 Free=1\n"
        "LicenseName=flat Total=24 Used=0 Free=24 Nodes=n[1-2] Mode=2\n"
    )
    assert site.why("JobHeldUser", row={"Licenses": wanted}).never_starts == never
    assert ("Too few licences" in site.text) == is_short
