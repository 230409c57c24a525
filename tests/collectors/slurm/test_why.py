"""Why a job waits, in cases that tests/system/test_limits.py does not set up on real Slurm.

The limits are those captured from 22.05, where alice's account physics has 8 of 12 CPUs in use.
"""

import time
from contextlib import contextmanager

import pytest

from hpc_collectors.errors import CommandFailed
from hpc_collectors.policies import Reservation
from hpc_collectors.records import Capacity, Job, Listing, Node
from hpc_collectors.slurm.scheduler import Slurm
from hpc_collectors.slurm.why import inquiry, place
from hpc_collectors.slurm.why.explain import explain
from hpc_collectors.slurm.why.limits import named_limit
from hpc_collectors.tools import Output, Tools
from tests.support.slurm import CAPTURES

NOW, HOUR = 1798218000, 3600
LAB = CAPTURES / "limits" / "22.05"
SETTINGS = {
    "PrivateData": "none",
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "AccountingStorageEnforce": "associations,limits,qos,safe",
    "PriorityType": "priority/basic",
    "PriorityDecayHalfLife": "7-00:00:00",
    "PriorityUsageResetPeriod": "NONE",
}


class Site(Tools):
    """Answers as Slurm did; a test changes what it is about."""

    def __init__(self):
        self.settings = dict(SETTINGS)
        self.terms = dict.fromkeys(("normal", "short", "gpupart", "budget"), "||1.000000")
        self.limits = (LAB / "assoc-mgr.txt").read_text()
        self.queue, self.windows = [], []
        self.hosts = [Node(name, "idle", ("cpu",), Capacity(0, 8, 0)) for name in ("n1", "n2")]

    def why(self, reason, tres="cpu=1,node=1", row=(), **fields):
        fields = {"account": "physics", "queue": "cpu", "qos": "normal", "nodes": 1} | fields
        fields = {"time_limit": 600, "reason": reason, "reason_text": reason} | fields
        self._row = dict.fromkeys(inquiry.FIELDS, "N/A") | {"ReqNodes": "", "PriorityLong": "100"}
        self._row |= {"JobID": "50", "tres-alloc": tres, **dict(row)}
        slurm = Slurm(self)
        slurm.nodes, slurm.reservations = lambda: Listing(self.hosts), lambda: Listing(self.windows)
        found = explain(Job("50", "50", "alice", state="pending", **fields), slurm, slurm.run)
        self.text = " ".join((found.cause, *found.details))
        return found

    @contextmanager
    def start(self, command):
        yield Output([self._answer(command.tool, command.args).encode()])

    def _answer(self, tool, args):
        if tool == "squeue":
            end = args[-1].rpartition(":")[2]
            rows = [inquiry.FIELDS, self._row.values()]
            rows = rows if "-j" in args else [place.QUEUE_FIELDS, *self.queue]
            return "".join("".join(f"{cell}{end}" for cell in row) + "\n" for row in rows)
        if tool == "sacctmgr" and not self.terms:
            raise CommandFailed("sacctmgr failed: Connection refused", 1, "Connection refused")
        if tool == "sacctmgr":
            return "".join(f"{name}|{terms}\n" for name, terms in self.terms.items())
        if "config" in args:
            return "".join(f"{key} = {value}\n" for key, value in self.settings.items())
        return self.limits if "assoc_mgr" in args else (LAB / "partitions.txt").read_text()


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


def test_a_job_may_pass_a_limit_by_its_minimum_time_or_its_qos(site):
    long = {"qos": "short", "time_limit": HOUR}
    assert site.why("JobHeldUser", **long).never_starts
    assert not site.why("JobHeldUser", row={"MinTime": "20:00"}, **long).never_starts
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
        ("49", "49", "100", "Priority"),
        ("50", "50", "100", "Priority"),
        ("51", "51", "100", "Priority"),
    ]
    site.why("Priority")
    assert "number 12 of 13 in partition cpu" in site.text


def window(name, hours, *hosts):
    start = NOW + hours * HOUR
    return Reservation(name=name, kind="maintenance", start=start, end=start + HOUR, hosts=hosts)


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


def test_no_command_cuts_the_running_tasks_of_an_array(site):
    found = site.why("PartitionTimeLimit", queue="debug", time_limit=3 * HOUR, array_id="50")
    assert found.remedies == ("If 02:00:00 is enough, submit it again with --time=02:00:00.",)


def test_only_figures_prove_that_a_job_is_too_large(site):
    assert site.why("PartitionConfig", cpus=17).never_starts
    assert "partition cpu has 16 CPUs in all" in site.text
    assert site.why("PartitionNodeLimit", queue="debug", nodes=2).never_starts
    site.hosts[0].state = "down"
    assert not site.why("PartitionNodeLimit", nodes=2).never_starts
    assert "n1 is down" in site.text
