"""What a real OpenPBS printed in a trial; expected values are from how the jobs were set up.

Each remedy here was followed on that server, and freed its job.
"""

import json
import re
import time

import pytest
from msgspec.structs import replace

from hpc_collectors.pbs.jobs import has_ended, parse_jobs
from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.records import Job, Listing, Request, Selection
from hpc_exporter.analysis.ceilings import Ceilings
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.needs import Needs
from hpc_exporter.analysis.users import use_by_user
from hpc_exporter.ledger import runs
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.view.lost_runs import lost_runs_note
from tests.support import nqstat
from tests.support.replay import FIXTURES, Replay
from tests.support.scrape import Scrape

TRIAL = FIXTURES / "pbs" / "trial"
FIVE_PM = 1798218000  # date -ud "2026-12-25 17:00" +%s
CAPTURED_AT = {
    "waits": 1798687656,
    "maintenance": 1798688334,
    "maintenance-of-host": 1798688486,
    "maintenance-begun": 1798688564,
    "before-restart": 1798688412,
    "after-restart": 1798688442,
    "dependency-deleted": 1798688800,
}
GIB = 1 << 30


class Site:
    """Replays one folder, with each of `changes` made to its text."""

    def __init__(self, folder, capsys, monkeypatch):
        self._folder, self._capsys, self._monkeypatch = folder, capsys, monkeypatch
        self.replay = Replay(folder / "bin")

    def at(self, case, changes=()):
        def text(name, fallback=""):
            file = TRIAL / case / f"{name}.txt"
            said = file.read_text() if file.exists() else fallback
            for old, new in dict(changes).items():
                said = said.replace(old, new)
            return said

        self._monkeypatch.setattr(time, "time", lambda: CAPTURED_AT.get(case, FIVE_PM))
        self._monkeypatch.setattr(time, "localtime", time.gmtime)
        add, active, ended = self.replay.add, text("qstat-f"), text("qstat-x")
        add("qstat", active)
        add("qstat", ended, when="-x")
        add("qstat", text("qstat-Bf", (TRIAL / "waits" / "qstat-Bf.txt").read_text()), when="-Bf")
        add("qstat", text("qstat-Qf"), when="-Qf")
        add("qstat", "pbs_version = 23.06.06\n", when="--version")
        add("pbsnodes", text("pbsnodes"))
        add("pbs_rstat", text("pbs_rstat"))
        add("qselect", _ids(ended, "FX"))
        for states in ("QHWT", "R", "SUE"):
            add("qselect", _ids(active, states), when=f"-s {states}")
        self.pbs = Pbs(self.replay.tools())
        return self

    def jobs(self):
        """By name; of an array, its last subjob."""
        return {job.name: job for job in self.pbs.queue().records}

    def why(self, name):
        return self.pbs.explain(self.jobs()[name])

    def run(self, line):
        cluster = {"name": "c", "scheduler": "pbs", "commands": self.replay.commands}
        return nqstat.run(self._folder, self._capsys, {"clusters": [cluster]}, *line.split())

    def scrape(self):
        return Scrape(self.run("once")[1])


def _ids(text, states):
    jobs = re.findall(r"(?s)Job Id: (\S+).*?job_state = (.)", text)
    return "".join(f"{id_}\n" for id_, state in jobs if state in states and "[]" not in id_)


@pytest.fixture
def site(tmp_path, capsys, monkeypatch):
    return Site(tmp_path, capsys, monkeypatch)


def ended_jobs(case):
    return parse_jobs([(TRIAL / case / "qstat-x.txt").read_bytes()], 0, has_ended).records


def test_a_restart_of_the_server_changes_no_ended_job():
    """Two jobs and two subjobs were requeued, and deleted while they waited."""
    before = ended_jobs("before-restart")
    assert before == ended_jobs("after-restart")
    assert [(job.state, job.started, job.hosts) for job in before] == [("cancelled", None, ())] * 4
    assert [job.lost_runs for job in before] == [1] * 4


def test_an_array_whose_dependency_failed_is_cancelled():
    ends = [(job.state, reason_of(job)) for job in ended_jobs("array-dependency-failed")]
    assert ends == [("cancelled", "dependency")] * 3


def test_a_job_that_waits_for_a_deleted_one_never_starts(site):
    found = site.at("dependency-deleted").why("deparr")
    assert (
        found.never_starts and "157.srv must end without an error; it has ended" in found.details[0]
    )
    site.replay.add("qstat", when="-x")  # it may be hidden, or on another server
    assert not site.why("deparr").never_starts


def test_a_restart_of_the_server_counts_nothing_again(site):
    for case in ("before-restart", "after-restart"):
        assert site.at(case).scrape().by("hpc_finished_jobs_total", "state")["cancelled"] == 4


def test_the_ledger_has_a_requeued_job_once_and_knows_which_runs_it_lacks(tmp_path):
    job, other, *_ = ended_jobs("before-restart")
    as_released = replace(job, started=job.submitted, lost_runs=0)
    from_log = replace(other, started=other.submitted, state="requeued", lost_runs=0)
    ledger = Ledger(tmp_path)
    assert lost_runs_note(ledger, "c", [job, other]).startswith("2 earlier runs")
    with ledger.transaction() as db:
        runs.add(db, "c", [as_released, job, from_log, other], Listing())
        assert [len(runs.with_raw_id(db, "c", each.id)) for each in (job, other)] == [1, 2]
    assert lost_runs_note(ledger, "c", [job, other]) == ""


def test_a_report_says_that_a_run_is_missing_and_gives_no_wait(site):
    code, out, err = site.at("rerun-lost-run").run("usage -s 2026-12-25 --by user --csv")
    row = dict(zip(*(line.split(",") for line in out.splitlines()[:2]), strict=True))
    assert (code, row["jobs"], row["cpu_hours"]) == (0, "1", "0.05")  # 4 CPUs for 45 s
    assert {text for key, text in row.items() if "wait" in key} == {""}
    assert "1 earlier run of requeued jobs, such as 6.srv, is missing" in err
    assert "1 earlier run" in site.run("efficiency 6")[2]
    assert not site.scrape().total("hpc_job_wait_seconds_count")


def test_a_requeued_job_waits_from_its_requeue(site):
    (job,) = site.at("requeued-oldest-pending").jobs().values()
    assert job.eligible == FIVE_PM - 4
    assert "1 earlier run" in site.run("usage -s 2026-12-25")[2]
    jobs = site.at("waits").jobs()
    assert (jobs["rr2"].wait, jobs["rr2"].lost_runs) == (0, 1)  # it ran again at once
    assert jobs["rrarr"].eligible is None  # PBS does not say when a subjob was requeued
    assert jobs["mq1"].lost_runs == 0


def test_a_job_that_pbs_has_purged_comes_from_the_ledger(site):
    site.at("efficiency-id-ignores-ledger").scrape()
    site.replay.add("qstat", when="-x")
    code, out, _ = site.run("efficiency 0 --json")
    assert (code, [job["job_id"] for job in json.loads(out)[0]["jobs"]]) == (0, ["0.srv"])


@pytest.mark.parametrize(
    ("case", "note"),
    [("hidden-jobs-usage", "query_other_jobs"), ("history-just-enabled", "does not reach back")],
)
def test_usage_says_what_pbs_does_not_show(site, case, note):
    assert note in site.at(case).run("usage -s 2026-12-25")[2]


def test_the_history_of_one_user_is_asked_for_alone(site):
    for user, is_passed in (("ben", True), ("-a,b", False)):
        site.at("rerun-lost-run").pbs.history_of(0, FIVE_PM, Selection(frozenset([user])))
        assert site.replay.calls("qselect")[-1].endswith(f"-u {user}") == is_passed


def test_a_queue_has_only_its_own_vnodes(site):
    scrape = site.at("vnode-of-one-queue").scrape()
    cpus = scrape.by("hpc_queue_cpus", "queue", "state")
    assert [cpus[q, s] for q in ("workq", "gpu") for s in ("allocated", "idle")] == [14, 2, 1, 7]
    assert scrape.by("hpc_queue_gpus", "queue") == {"gpu": 4}
    assert scrape.by("hpc_queue_memory_bytes", "queue") == {"workq": 32 * GIB, "gpu": 16 * GIB}
    assert (scrape.total("hpc_nodes"), scrape.total("hpc_nodes_cpus")) == (1, 24)
    (node,) = json.loads(site.run("nodes --queue gpu --json")[1])
    assert node["cpus"] == {"allocated": 1, "idle": 7, "unavailable": 0}


def test_an_offline_vnode_of_a_working_host_is_in_trouble(site):
    scrape = site.at("offline-vnode-unseen").scrape()
    assert scrape.by("hpc_node_unavailable", "node", "reason") == {("srv[4]", "bad DIMM"): 1}
    assert scrape.total("hpc_node_unavailable_since_timestamp_seconds") == FIVE_PM - 64
    assert scrape.total("hpc_nodes") == scrape.total("hpc_nodes", state="mixed") == 1
    assert re.search(r"srv\[4\] +drained +2026-12-25 16:58 .* bad DIMM", site.run("nodes")[1])


def test_a_queue_may_be_named_as_a_reservation_is(site):
    pbs = site.at("waits").pbs
    states = {queue.name for queue in pbs.queue_states().records}
    assert (site.jobs()["g1"].queue, "M40" in states, "R32" in states) == ("M40", True, False)
    assert len(site.replay.calls("pbs_rstat")) == 1


def test_limits_on_queued_jobs_count_running_and_waiting_ones(site):
    more = {"max_run = [g:PBS_GENERIC=1]": "queued_jobs_threshold_res.ncpus = [o:PBS_ALL=9]"}
    pbs = site.at("waits", more).pbs
    for _ in range(2):
        assert {(m.name, m.queue, m.user): (m.used, m.value) for m in pbs.limits().records} == {
            ("resources_available", "", ""): (2, 2),
            ("max_run_res", "M40", ""): (2, 4),
            ("max_queued", "mq", "ann"): (2, 2),
            ("queued_jobs_threshold_res", "glim", ""): (1 + 3, 9),
        }
    site.at("waits", more | {"Resource_List.ncpus = 3": "Resource_List.ncpus = 2"})  # qalter
    assert [m.used for m in pbs.limits().records if m.queue == "glim"] == [1 + 2]


def test_a_suspended_job_holds_no_cpus(site):
    jobs = site.at("waits").jobs()
    uses = use_by_user([jobs["victim"], jobs["urgent"]], ())
    assert [use.held_resources for user in uses.values() for use in user.queues.values()] == [0, 4]


@pytest.mark.parametrize(
    ("name", "reason", "words", "remedy"),
    [
        ("glwait", "Limit", "max_run of queue glim is 1 for each group", None),
        ("glgeo", "Limit", "is 2 for group geo, and this job needs 3", "than ncpus=2"),
        ("inroute", "Limit", "max_queued of queue mq is 2 for user ann: 2 in use", None),
        ("routearr", "Limit", "0 in use, and this job needs 3", "in parts"),
        ("inshut", "PartitionDown", "Queue shut is disabled", None),
        ("instop", "PartitionDown", "it routes no jobs", None),
        ("offhost", "Resources", "n2 is drained since 2026-12-31 03:17: fan broken", "naming"),
        ("offvnode", "Resources", "n2 is drained", "naming"),
        ("oldhost", "Resources", "n2 is drained", "naming"),
        ("needall", "Resources", "n2 is drained", None),
        ("offpart", "Resources", "srv[2] is draining since 2026-12-31 03:27: bad DIMM", None),
        ("g2", "Resources", "it needs 3, with 2 free of 4", None),
        ("licwait", "Limit", "it needs 1, with 0 free of 2", None),
        ("licnever", "NeverRuns", "it needs 3, and there are only 2", "Submit it again"),
        ("toomany", "NeverRuns", "it needs 99, and there are only 28", "Submit it again"),
        ("stagein", "StageInFailed", "in.dat@srv:/home/dan/missing", "qalter -a 200001010000"),
        ("latearr", "BeginTime", "before 2030-01-01", "qalter -a 200001010000 '38[].srv'"),
        ("victim", "Preempted", "waits to resume", None),
        ("susp", "Suspended", "only an operator or manager", None),
    ],
)
def test_why_a_job_waits(site, name, reason, words, remedy):
    job = site.at("waits").jobs()[name]
    found = site.pbs.explain(job)
    assert job.reason == reason and words in " ".join((found.cause, *found.details))
    assert [remedy in each for each in found.remedies] == ([True] if remedy else [])
    assert found.never_starts == (name in ("glgeo", "routearr", "licnever", "toomany"))
    assert ("out of service" in found.cause) == ("drain" in words)


def test_a_destinations_limit_is_named_even_if_no_use_is_seen(site):
    site.at("waits").replay.add("qselect")
    (detail,) = site.why("inroute").details
    assert detail == "max_queued of queue mq is 2 for user ann, and this job needs 1."


def test_a_group_that_only_managers_see(site):
    found = site.at("why-group-limit").why("lim-q-group-never")
    assert "2 for group geo, and this job needs 3. If that is its group" in found.details[1]
    assert not found.never_starts
    site.at("why-group-limit", {"    project = p1": "    egroup = geo\n    project = p1"})
    found = site.why("lim-q-group-never")
    assert found.never_starts and "is 1 for group geo: 1 in use" in found.details[0]


@pytest.mark.parametrize(
    ("case", "name", "option"),
    [
        ("maintenance", "nowall", "walltime=01:20:00 '132.srv'"),
        ("maintenance", "long", "walltime=01:20:00 '133.srv'"),
        ("maintenance", "stf", "min_walltime=01:20:00 '135.srv'"),
        ("maintenance-of-host", "inmaint", "walltime=23:43:00 '159.srv'"),
    ],
)
def test_a_job_must_end_before_a_maintenance(site, case, name, option):
    found = site.at(case).why(name)
    assert found.details[0].startswith("Maintenance M1")
    assert [remedy.partition(", run: ")[2] for remedy in found.remedies] == [f"qalter -l {option}"]


def test_a_maintenance_is_the_reason_only_if_it_is_in_the_way(site):
    assert site.at("maintenance").jobs()["long"].reason == "Reservation"
    site.at("maintenance", {"walltime = 05:00:00": "walltime = 01:00:00"})
    assert (site.jobs()["long"].reason, site.why("long").details) == ("Priority", ())
    site.at("maintenance-of-host", {"select = 1:host=n2": "select = 1:host=n3"})
    assert site.why("inmaint").details == ()


def test_no_walltime_is_proposed_that_the_queue_refuses(site):
    site.at("maintenance", {"Queue: workq": "Queue: workq\n    resources_min.walltime = 02:00:00"})
    found = site.why("long")
    assert found.details and not found.remedies


def test_a_maintenance_that_has_begun(site):
    found = site.at("maintenance-begun").why("inmaint")
    assert found.details == ("Maintenance M164 holds nodes that it needs until 2026-12-31 04:12.",)


def test_advice_keeps_to_the_least_that_a_queue_demands(site):
    """qsub refused each of the three parts of `wanted`."""
    least = {"ncpus": 2, "mem": "4gb", "walltime": "00:20:00"}
    lines = "".join(f"\n    resources_min.{key} = {value}" for key, value in least.items())
    queues = site.at("waits", {"Queue: workq": f"Queue: workq{lines}"}).pbs.queue_states().records
    job = Job("1", "1", "ann", "", "workq", "running", cpus=4, memory=4 * GIB, time_limit=3600)
    wanted = Request(cpus=1, memory=GIB, time_limit=600)
    fit = Needs().fitted(job, wanted, Ceilings(lambda: queues))
    assert fit.request == Request(cpus=2, time_limit=1200)
    assert fit.limits[0].startswith("In queue workq it must ask for at least 2 CPUs")


def test_a_job_with_a_vnode_to_itself_gets_no_smaller_request(site):
    """It would hold that vnode whatever it asked for."""
    site.at("waits", {"Resource_List.place = free": "Resource_List.place = excl"})
    job = site.jobs()["g1"]
    assert (job.cpus, job.whole_nodes, job.is_exclusive) == (8, False, True)
    assert Pbs.request_edit(job, Request(cpus=1)) is None
