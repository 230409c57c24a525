"""Disks, subnets, containers, quotas and reservations on real OAR, against its own database."""

import time
from pathlib import Path

import pytest

from hpc_collectors.oar.scheduler import Oar
from hpc_collectors.process import ProcessTools
from hpc_collectors.records import Selection
from tests.support.program import eventually
from tests.system.oar_lab import change

NAP = "sleep 86400"
FINAL = ("Terminated", "Error")
RUNNING = "('Running')"
AS_NOBODY = {tool: ["runuser", "-u", "nobody", "--", tool] for tool in Oar.tool_names}
EXTRA = "FROM resources WHERE host = 'extra'"
BUSY = "SELECT resource_id FROM assigned_resources WHERE assigned_resource_index = 'CURRENT'"


@pytest.fixture
def oar():
    return Oar(ProcessTools(120, commands=AS_NOBODY))


@pytest.fixture
def lab(oar_lab):
    """The lab, from which the jobs and resources that a test adds are removed again."""
    ((last_job, last_resource),) = oar_lab.sql(
        "SELECT max(job_id), (SELECT max(resource_id) FROM resources) AS last FROM jobs"
    )
    yield oar_lab
    active = f"SELECT job_id FROM jobs WHERE job_id > {last_job} AND state NOT IN {FINAL}"
    if ids := [str(job_id) for (job_id,) in oar_lab.sql(active)]:
        oar_lab.run("oardel", *ids, user="root")
        wait_for(oar_lab, f"job_id > {last_job}", FINAL)
    change(f"DELETE FROM jobs WHERE job_id > {last_job}")
    change(f"DELETE FROM resources WHERE resource_id > {last_resource}")


def wait_for(lab, jobs, states):
    def there():
        assert not lab.sql(
            f"SELECT job_id, message FROM jobs WHERE {jobs} AND state NOT IN {states}"
        )

    eventually(there, seconds=180)


def free_cores(lab, count):
    """A filter for cores whose use leaves the best-effort job alone."""
    rows = lab.sql(f"""SELECT core FROM resources WHERE state = 'Alive' AND drain = 'NO'
        AND type = 'default' AND resource_id NOT IN ({BUSY}) ORDER BY core LIMIT {count}""")
    assert len(rows) == count
    return f"{{core IN ({','.join(str(core) for (core,) in rows)})}}"


def queue(oar):
    return {job.id: job for job in oar.queue().records}


def assert_each_core_is_held_once(oar, lab):
    ((busy,),) = lab.sql(
        f"SELECT count(*) FROM resources WHERE type = 'default' AND resource_id IN ({BUSY})"
    )
    assert sum(job.cpus for job in queue(oar).values() if job.started) == busy
    assert sum(node.cpus.allocated for node in oar.nodes().records) == busy


def test_disks_subnets_and_containers(oar, lab, program_as):
    change("""INSERT INTO resources (type, network_address, state_num)
        SELECT CASE WHEN i < 2 THEN 'disk' ELSE 'subnet' END, '', 1 FROM generate_series(0, 9) i""")
    since = int(time.time())
    others = "{type='disk'}/resource_id=2+{type='subnet'}/resource_id=8"
    request = f"{free_cores(lab, 4)}/core=4+{others},walltime=0:20"
    outer = lab.submit("--project", "nested", "-t", "container", "-l", request, NAP)
    held = lab.submit("--hold", "-l", f"core=3+{others}", NAP)
    inside = ("--project", "nested", "-t", f"inner={outer}")
    inner = lab.submit(*inside, "-l", "core=3,walltime=0:10", NAP)
    wait_for(lab, f"job_id IN ({outer}, {inner})", RUNNING)

    jobs = queue(oar)
    found = [(jobs[id_].cpus, jobs[id_].resources) for id_ in (outer, inner, held)]
    assert found == [(1, 14), (3, 3), (3, 13)]
    assert oar.job(outer)[0].cpus == 1
    assert_each_core_is_held_once(oar, lab)
    program = program_as("nobody")
    program.configure({"name": "lab", "scheduler": "oar"})
    assert program.once().total("hpc_jobs_cpus", account="nested") == 4

    lab.run("oardel", inner, outer)
    wait_for(lab, f"job_id IN ({outer}, {inner})", FINAL)
    (start, stop), (inner_start, inner_stop) = lab.sql(
        f"SELECT start_time, stop_time FROM jobs WHERE job_id IN ({outer}, {inner}) ORDER BY job_id"
    )
    project = Selection(accounts=frozenset(["nested"]))
    ended = {job.id: job for job in oar.history_of(since, int(time.time()), project).records}
    assert ended.keys() == {outer, inner}
    left = 4 - 3 * (min(stop, inner_stop) - inner_start) / (stop - start)
    assert abs(ended[outer].cpus - left) <= 0.5 and ended[inner].cpus == 3
    assert outer in {job.id for job in oar.history_across(start + 1, project).records}
    assert oar.history_across(start, project).records == []


def test_why_jobs_wait(oar, lab):
    capped = lab.submit("--project", "capped", "-l", "core=3,walltime=0:10", NAP)
    seized = lab.submit("-l", "host=6,walltime=1", NAP)
    lab.run("oarhold", seized, user="root")
    wait_for(lab, f"job_id = {seized}", "('Hold')")

    def reasons():
        jobs = queue(oar)
        assert (jobs[capped].reason, jobs[seized].reason) == ("Limit", "JobHeldAdmin")
        return jobs

    jobs = eventually(reasons, seconds=180)
    quota = oar.explain(jobs[capped])
    assert quota.cause == "The job would pass the quota for project capped and each user."
    assert quota.details[0] == "The quota is 2 resources; with this job there would be 3."
    assert quota.never_starts
    assert "held by root" in oar.explain(jobs[seized]).cause

    ((after, required),) = lab.sql("SELECT job_id, job_id_required FROM job_dependencies")

    def is_planned_after_its_dependency():  # the plan is rewritten at each pass
        found = oar.explain(jobs[str(after)])
        assert found.details == (f"Job {required} must end; it is running.",)
        assert [(found.expected_start,)] == lab.sql(f"""SELECT start_time
            FROM gantt_jobs_predictions_visu JOIN moldable_job_descriptions moldable
            ON gantt_jobs_predictions_visu.moldable_job_id = moldable_id
            WHERE moldable.moldable_job_id = {after}""")

    eventually(is_planned_after_its_dependency)


def test_a_stopped_queue(oar, oar_lab):
    assert oar.queue_states().records == []
    (job,) = oar.job(oar_lab.job_id("moldable-waiting"))
    oar_lab.run("/usr/sbin/oarnotify", "-d", "long", user="root")
    try:
        assert [(queue.name, queue.state) for queue in oar.queue_states().records] == [
            ("long", "down")
        ]
        assert oar.explain(job).cause == "Queue long is stopped: it starts no jobs."
    finally:
        oar_lab.run("/usr/sbin/oarnotify", "-e", "long", user="root")


def test_reservations(oar, oar_lab):
    ((job_id, start),) = oar_lab.sql(
        "SELECT job_id, start_time FROM jobs WHERE reservation = 'Scheduled'"
    )
    (found,) = oar.reservations().records
    assert (found.name, found.start, found.end) == (str(job_id), start, start + 7200)
    assert (found.cpus, len(found.hosts)) == (8, 1)
    assert oar.explain(oar.job(found.name)[0]).expected_start == start


def test_endings_are_those_that_the_jobs_were_given(oar, oar_lab):
    runs = {job.name: job for job in oar.history(1, int(time.time())).records}
    ends = {name: runs[name].ending for name in ("ended", "failed", "late", "deleted")}
    assert {name: (e.state_word, e.exit_code, e.cancelled_by) for name, e in ends.items()} == {
        "ended": ("Terminated", 0, ""),
        "failed": ("Terminated", 3, ""),
        "late": ("Error", None, ""),
        "deleted": ("Error", None, "root"),
    }
    assert "WALLTIME" in ends["late"].cause.split()
    assert "WORKING_DIRECTORY" in runs["bad-directory"].ending.cause.split()
    assert Path(ends["failed"].output_path).name.endswith(f".{runs['failed'].id}.stdout")
    assert Path(ends["failed"].output_path).exists()
    assert Path(ends["failed"].error_path).exists()


def test_a_node_that_fails_under_a_job_and_is_then_taken_out(oar, lab, program_as):
    since = int(time.time())
    change("""INSERT INTO resources (network_address, host, core, cpuset, state_num, drain)
        SELECT 'extra', 'extra', 100 + i, i, 1, 'NO' FROM generate_series(0, 1) i""")
    only_there = ("-l", "{host = 'extra'}/core=1,walltime=0:10")
    signalled = lab.submit(*only_there, "kill -SEGV $$")
    wait_for(lab, f"job_id = {signalled}", FINAL)
    (run,) = oar.runs_of(signalled)
    assert (run.ending.exit_code, run.ending.signal) == (None, 11)
    lost = lab.submit("--hold", *only_there, NAP)
    with lab.unreachable("extra"):
        lab.run("oarresume", lost)
        wait_for(lab, f"job_id = {lost}", FINAL)
    (run,) = oar.runs_of(lost)
    assert (run.state, run.ending.failed_node) == ("node_fail", "extra")
    for state in ("Dead", "Alive"):
        time.sleep(1)  # the log has whole seconds
        lab.run("oarnodesetting", "-h", "extra", "-s", state, user="root")
        eventually(lambda state=state: lab.sql(f"SELECT DISTINCT state {EXTRA}") == [(state,)])
    logged = lab.sql("""SELECT max(date_start) AS start, min(date_stop) AS stop, value
        FROM resource_logs JOIN resources USING (resource_id)
        WHERE host = 'extra' AND attribute = 'state' AND value <> 'Alive' GROUP BY value""")
    # The lab's other nodes lack single cores, which is no outage.
    suspected, dead = outages = oar.outages(since, int(time.time())).records
    assert [(o.start, o.end, o.reason.partition(":")[0]) for o in outages] == sorted(logged)
    assert (suspected.node, dead.node, dead.reason) == ("extra", "extra", "Dead")
    assert suspected.reason.startswith("Suspected: ")
    exporter = program_as("root")
    exporter.configure({"name": "lab", "scheduler": "oar"})
    exporter.once()
    (stay,) = exporter.outages(since).outages
    assert (stay[0].start, stay[-1].end) == (min(logged)[0], max(logged)[1])
    assert [phase.reason for phase in stay] == [suspected.reason, "Dead"]

    killed = lab.submit(*only_there, NAP)  # OAR will record only that it deleted this one
    wait_for(lab, f"job_id = {killed}", RUNNING)
    times = f"SELECT start_time, stop_time FROM jobs WHERE job_id = {killed}"
    # OAR dates a start ahead of the clock, and outages that lie within 5 seconds are one.
    eventually(lambda: time.time() > max(lab.sql(times)[0][0], stay[-1].end + 5) + 1)
    for state in ("Dead", "Alive"):
        lab.run("oarnodesetting", "-h", "extra", "-s", state, user="root")
        wait_for(lab, f"job_id = {killed}", FINAL)
        eventually(lambda state=state: lab.sql(f"SELECT DISTINCT state {EXTRA}") == [(state,)])
    ((seconds_out,),) = lab.sql(f"""SELECT sum(date_stop - date_start) / 2 FROM resource_logs
        WHERE resource_id IN (SELECT resource_id {EXTRA}) AND date_start >= {since}
        AND attribute = 'state' AND value <> 'Alive'""")
    eventually(lambda: time.time() > lab.sql(times)[0][1] + 1)  # the range ends before now
    (node,) = exporter.json("reliability")[0]["nodes"]
    assert (node["node"], node["killed_jobs"]) == ("extra", 2)
    assert node["out_seconds"] == pytest.approx(seconds_out, abs=7)  # it joins across 5 seconds


def test_history_begins_at_the_oldest_job_that_was_not_purged(oar, oar_lab):
    assert oar.history_kept() is oar.hidden_jobs("history") is None
    change("CREATE TABLE purged AS SELECT * FROM jobs WHERE job_id = 1")
    try:
        change("DELETE FROM jobs WHERE job_id = 1")
        ((oldest,),) = oar_lab.sql("SELECT min(stop_time) FROM jobs WHERE stop_time > 0")
        assert oar.history_kept() == pytest.approx(time.time() - oldest, abs=5)
    finally:
        change("INSERT INTO jobs SELECT * FROM purged; DROP TABLE purged")
