"""The installed program on real OAR, with OAR's own database giving the expected values."""

import json
import re
import subprocess
import time
from contextlib import contextmanager
from datetime import timedelta

import pytest

from tests.support.program import eventually

LAB = {"name": "lab", "scheduler": "oar", "interval": "1s"}
JSON_MODULE, SYCK_MODULE = "JSON.pm", "YAML/Syck.pm"

HELD = """FROM assigned_resources JOIN resources USING (resource_id)
    WHERE moldable_job_id = assigned_moldable_job"""
ASKED = """FROM moldable_job_descriptions WHERE moldable_job_id = job_id"""
ACTIVE = f"""(SELECT job_id, job_user, project, queue_name, start_time,
    CASE state WHEN 'Running' THEN 'running' WHEN 'Hold' THEN 'held' ELSE 'pending' END AS state,
    CASE WHEN state = 'Running' THEN (SELECT count(*) {HELD})
        ELSE substring(message FROM '^R=([0-9]+)')::int END AS cpus,
    CASE WHEN state = 'Running' THEN (SELECT nullif(count(DISTINCT gpu), 0) {HELD})
        ELSE (SELECT sum(res_job_value) FROM job_resource_descriptions
            JOIN job_resource_groups ON res_group_id = res_job_group_id
            WHERE res_job_resource_type = 'gpu'
            AND res_group_moldable_id IN (SELECT moldable_id {ASKED})) END AS gpus,
    (SELECT moldable_walltime {ASKED} ORDER BY moldable_id = assigned_moldable_job DESC,
        moldable_id IN (SELECT moldable_job_id FROM gantt_jobs_predictions_visu) DESC
        LIMIT 1) AS walltime,
    substring(message FROM 'Karma=(-?[0-9.]+)')::float AS karma
    FROM jobs WHERE state NOT IN ('Terminated', 'Error')) active"""
# What the lab's short jobs were made to do.
OUTCOMES = {
    "ended": "completed",
    "ended-long": "completed",
    "failed": "failed",
    "bad-directory": "failed",
    "late": "timeout",
    "deleted": "cancelled",
    "watched": "completed",
}


@pytest.fixture
def exporter(program_as, oar_lab):
    program = program_as("nobody")
    program.configure(LAB)
    return program


def grouped(lab, value, keys, source=ACTIVE):
    rows = lab.sql(f"SELECT {keys}, {value} FROM {source} GROUP BY {keys}")
    found = {tuple(key) if key[1:] else key[0]: n for *key, n in rows if n is not None}
    assert found
    return found


def time_reserved(lab, now):
    left = f"walltime - CASE WHEN state = 'running' THEN {int(now)} - start_time ELSE 0 END"
    return grouped(lab, f"sum({left})", "job_user")


def assert_reserved(lab, found, since):
    most, least = time_reserved(lab, since), time_reserved(lab, time.time())
    assert found.keys() == most.keys()
    assert all(least[user] <= seconds <= most[user] for user, seconds in found.items())


def assert_jobs(scrape, lab):
    labels, columns = ("user", "account", "queue", "state"), "job_user, project, queue_name, state"
    for name, value in (("", "count(*)"), ("_cpus", "sum(cpus)"), ("_gpus", "sum(gpus)")):
        assert scrape.by(f"hpc_jobs{name}", *labels) == grouped(lab, value, columns)
    karma = grouped(lab, "max(karma)", "job_user, queue_name")
    assert scrape.by("hpc_user_karma", "user", "queue") == karma
    assert min(karma.values()) < 0


def assert_capacity(scrape, lab):
    source = """(SELECT gpu, CASE WHEN resource_id IN (SELECT resource_id FROM assigned_resources
            WHERE assigned_resource_index = 'CURRENT') THEN 'allocated'
        WHEN state = 'Alive' AND drain = 'NO' THEN 'idle' ELSE 'unavailable' END AS use
        FROM resources) uses"""
    assert scrape.by("hpc_nodes_cpus", "state") == grouped(lab, "count(*)", "use", source)
    busy = grouped(lab, "count(DISTINCT gpu)", "use", source)["allocated"]
    assert scrape.total("hpc_nodes_gpus", state="allocated") == busy
    assert scrape.total("hpc_nodes_gpus") == 4
    assert scrape.total("hpc_nodes") == len(lab.run("oarnodes", "-l").split()) == 6


def test_metrics_match_the_database(exporter, oar_lab):
    since = time.time()
    scrape = exporter.once()
    assert_reserved(oar_lab, scrape.by("hpc_user_reserved_seconds", "user"), since)
    assert_jobs(scrape, oar_lab)
    assert_capacity(scrape, oar_lab)
    assert scrape.total("hpc_jobs") == len(json.loads(oar_lab.run("oarstat", "--json"))) == 19
    assert scrape.total("hpc_queue_pending_jobs", reason="Reservation") == 1
    assert scrape.total("hpc_queue_pending_jobs", reason="Dependency") == 1
    assert scrape.total("hpc_jobs_memory_bytes") is None
    assert scrape.total("hpc_user_cpu_efficiency_ratio") is None


def test_ended_jobs_are_counted_once(exporter, oar_lab):
    ended = f"""(SELECT job_user, job_name, stop_time - start_time AS seconds,
        (SELECT count(*) {HELD}) AS cpus, (SELECT count(DISTINCT gpu) {HELD}) AS gpus
        FROM jobs WHERE state IN ('Terminated', 'Error')) ended"""
    exporter.once()
    scrape = exporter.once()
    jobs = grouped(oar_lab, "count(*)", "job_user", ended)
    assert scrape.by("hpc_finished_jobs_total", "user") == jobs
    for state in ("failed", "timeout"):
        expected = list(OUTCOMES.values()).count(state)
        assert scrape.total("hpc_finished_jobs_total", state=state) == expected
    for kind in ("cpu", "gpu"):
        used = grouped(oar_lab, f"nullif(sum(seconds * {kind}s), 0)", "job_user", ended)
        assert scrape.by(f"hpc_{kind}_allocated_seconds_total", "user") == used


def test_without_a_config_the_cluster_is_found(program_as, oar_lab, open_folder):
    tools = open_folder()  # the other schedulers' tools stay out of reach
    for tool in ("oarstat", "oarnodes", "setpriv"):
        (tools / tool).symlink_to(f"/usr/bin/{tool}")
    scrape = program_as("nobody", {"PATH": str(tools)}).once()
    (info,) = scrape.select("hpc_cluster_info", scheduler="oar")
    assert info.labels["cluster"] == oar_lab.run("hostname", "-s").strip()
    assert f": {info.labels['version']} " in oar_lab.run("oarstat", "--version")
    assert_jobs(scrape, oar_lab)


def test_users(exporter, oar_lab):
    expected = oar_lab.sql(f"""SELECT job_user, queue_name, sum((state = 'running')::int),
        sum(cpus), coalesce(sum(gpus), 0), max(karma) FROM {ACTIVE} GROUP BY 1, 2 ORDER BY 1, 2""")
    since = time.time()
    users = json.loads(exporter.run("users", "--json").stdout)
    plain = exporter.run("users", "--plain", "-l", "WARNING").stdout

    assert_reserved(oar_lab, {user["user"]: user["reserved_seconds"] for user in users}, since)
    assert expected == [
        (user["user"], queue, use["running"], use["resources"], use["gpus"], use["karma"])
        for user in users
        for queue, use in user["queues"].items()
    ]

    heading = r"User (\w+) :: Total Time Reserved: (?:(\d+) days?, )?(\d+):(\d\d):(\d\d)\n"
    reserved = {
        user: timedelta(int(days or 0), int(h) * 3600 + int(m) * 60 + int(s)).total_seconds()
        for user, days, h, m, s in re.findall(heading, plain)
    }
    assert_reserved(oar_lab, reserved, since)
    line = "\t{} - Running {}, Resources: {}, GPUs: {}, Karma: {}\n"
    assert re.sub(heading, r"\1\n", plain) == "".join(
        f"{user}\n"
        + "".join(line.format(*row[1:5], float(row[5])) for row in expected if row[0] == user)
        + "\n"
        for user in ("oaruser1", "oaruser2")
    )


def test_leaderboard(exporter, oar_lab):
    def matches():
        top = time.mktime((*time.localtime()[:4], 0, 0, 0, 0, -1))
        board = json.loads(exporter.run("leaderboard", "--json").stdout)
        expected = grouped(oar_lab, "count(*)", "job_user, state")
        for user, name in oar_lab.sql(f"""SELECT job_user, job_name FROM jobs
                WHERE state IN ('Terminated', 'Error') AND {top} <= coalesce(nullif(stop_time, 0),
                (SELECT max(date) FROM event_logs WHERE job_id = jobs.job_id))"""):
            key = (user, OUTCOMES[name])
            expected[key] = expected.get(key, 0) + 1
        found = {(row["user"], state): n for row in board for state, n in row["states"].items()}
        assert found == expected

    eventually(matches, seconds=10)  # the hour may turn between the two answers


def test_why_and_nodes(exporter, oar_lab):
    held = oar_lab.job_id("held")
    assert f"oarresume {held}" in exporter.run("why", held).stdout
    ((after, required),) = oar_lab.sql("SELECT job_id, job_id_required FROM job_dependencies")
    (answer,) = exporter.json("why", after)["waiting"]
    assert answer["details"] == [f"Job {required} must end; it is running."]

    busy = """resources WHERE resource_id IN (SELECT resource_id FROM assigned_resources
        WHERE assigned_resource_index = 'CURRENT')"""
    nodes = {node["node"]: node["cpus"] for node in exporter.json("nodes")}
    assert {name: sum(cpus.values()) for name, cpus in nodes.items()} == grouped(
        oar_lab, "count(*)", "network_address", "resources"
    )
    assert {name: n for name, cpus in nodes.items() if (n := cpus["allocated"])} == grouped(
        oar_lab, "count(*)", "network_address", busy
    )


def test_efficiency_knows_time_only(program_as, oar_lab):
    program = program_as("oaruser1")
    program.configure(LAB)
    (report,) = program.json("efficiency")
    ((seconds,),) = oar_lab.sql("SELECT stop_time - start_time FROM jobs WHERE job_name = 'ended'")
    (job,) = (job for job in report["jobs"] if job["name"] == "ended")
    assert {job["user"] for job in report["jobs"]} == {"oaruser1"}
    assert (job["cpus"], job["time_efficiency"]) == (6, seconds / 3600)
    assert (job["cpu_efficiency"], job["memory_efficiency"]) == (None, None)
    (advice,) = (each for each in report["suggestions"] if each["name"] == "ended")
    assert advice["options"] == "-l core=6,walltime=0:10:00"


def test_check_passes_and_names_a_stopped_database(exporter, oar_lab):
    done = exporter.run("check", "--json")
    items = {item["name"]: item for item in json.loads(done.stdout)}
    items.pop("gpus", None)  # OAR does not measure them
    assert (done.returncode, {item["status"] for item in items.values()}) == (0, {"ok"})
    assert items["queue"]["detail"].startswith("19 records")
    with oar_lab.database_stopped():
        done = exporter.run("check")
    assert done.returncode == 1
    assert re.search(r"failed +queue +oarstat .*DB connection error", done.stdout)


@pytest.mark.parametrize(
    "hidden", [[JSON_MODULE], [JSON_MODULE, SYCK_MODULE]], ids=["Syck", "YAML"]
)
def test_yaml_gives_the_same_figures(program_as, oar_lab, hidden):
    """In a mount namespace of their own, the tools find these Perl modules empty."""
    if subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("no mount namespace can be made here")
    program = program_as("root")
    empty = program.folder / "empty.pm"
    empty.touch(0o644)
    paths = [oar_lab.run("perl", "-e", f"require '{m}'; print $INC{{'{m}'}}") for m in hidden]
    script = "".join(f"mount --bind {empty} {path} && " for path in paths) + 'exec "$@"'
    wrapper = ["unshare", "-m", "sh", "-c", script, "sh"]
    program.configure(LAB | {"commands": {t: [*wrapper, t] for t in ("oarstat", "oarnodes")}})
    scrape = program.once()
    assert_jobs(scrape, oar_lab)
    assert_capacity(scrape, oar_lab)
    assert scrape.total("hpc_finished_jobs_total", state="timeout") == 1
    assert "libjson-perl" in program.run("check").stdout


def test_the_daemon_rides_out_a_stopped_database(exporter, oar_lab):
    exporter.configure(LAB | {"interval": "2s", "stale_after": "6s"})
    daemon = exporter.serve()

    def up(collector):
        return daemon.scrape().total("hpc_collector_up", collector=collector)

    eventually(lambda: up("queue") == up("ledger") == 1)
    ((finished,),) = oar_lab.sql("SELECT count(*) FROM jobs WHERE state IN ('Terminated', 'Error')")
    eventually(lambda: daemon.scrape().total("hpc_finished_jobs_total") == finished)
    with oar_lab.database_stopped():
        eventually(lambda: up("queue") == up("nodes") == 0)
        eventually(lambda: daemon.scrape().total("hpc_jobs") is None)
        assert daemon.scrape().total("hpc_queue_jobs") is None  # not an empty queue
        assert daemon.scrape().total("hpc_finished_jobs_total") == finished >= 6
    assert "DB connection error" in daemon.log
    eventually(lambda: up("queue") == up("nodes") == up("history") == 1)
    assert_jobs(daemon.scrape(), oar_lab)
    assert_capacity(daemon.scrape(), oar_lab)
    assert daemon.scrape().total("hpc_finished_jobs_total") == finished


@contextmanager
def watching(program, job_id, output):
    """Gives the process, and a function that waits for a poll with the given fields."""

    def reaches(**fields):
        def latest():
            *polls, _ = output.read_text().split("\n")
            assert polls
            poll = json.loads(polls[-1])
            assert {key: poll.get(key) for key in fields} == fields
            return poll

        return eventually(latest)

    argv = program.argv("watch", job_id, "--json", "--interval", "1")
    with output.open("w") as file:
        process = subprocess.Popen(argv, env=program.environment(), cwd="/", stdout=file)
    try:
        yield process, reaches
    finally:
        process.kill()
        process.wait()


def test_watch_follows_a_job_from_hold_to_its_end(exporter, oar_lab, tmp_path):
    # A free core, so that the best-effort job is left alone.
    ((core,),) = oar_lab.sql("""SELECT max(core) FROM resources WHERE state = 'Alive'
        AND drain = 'NO' AND gpu IS NULL AND resource_id NOT IN (SELECT resource_id
        FROM assigned_resources WHERE assigned_resource_index = 'CURRENT')""")
    request = f"{{core = {core}}}/core=1,walltime=0:10"
    command = oar_lab.folder / "work" / "wait.sh"
    command.write_text("#!/bin/sh\nuntil [ -e finish ]; do sleep 0.2; done\n")
    command.chmod(0o755)
    job_id = oar_lab.submit("-n", "watched", "--hold", "-l", request, command)
    with watching(exporter, job_id, tmp_path / "polls") as (process, reaches):
        assert "oarresume" in reaches(state="held", time_limit_seconds=600)["reason"]
        with oar_lab.database_stopped():
            eventually(lambda: "DB connection error" in (reaches(state="held")["error"] or ""))
        reaches(error=None)
        oar_lab.run("oarresume", job_id)
        reaches(state="running", cpu_efficiency=None, memory_efficiency=None)
        eventually(lambda: reaches(state="running")["elapsed_seconds"] >= 2)
        (oar_lab.folder / "work" / "finish").touch()
        assert process.wait(60) == 0
        ((seconds,),) = oar_lab.sql(
            f"SELECT stop_time - start_time FROM jobs WHERE job_id = {job_id}"
        )
        reaches(state="completed", elapsed_seconds=seconds, time_ratio=seconds / 600)


def test_watch_says_why_a_job_waits(exporter, oar_lab, tmp_path):
    ((job_id, required),) = oar_lab.sql("SELECT job_id, job_id_required FROM job_dependencies")
    with watching(exporter, job_id, tmp_path / "polls") as (_, reaches):
        reaches(state="pending", reason=f"runs after job {required}")


def test_watch_sums_up_an_ended_job_and_refuses_an_unknown_one(exporter, oar_lab):
    for name in ("failed", "late", "deleted"):
        done = exporter.run("watch", oar_lab.job_id(name))
        assert (done.returncode, done.stdout.count("\n")) == (0, 1)
        assert f"ended: {OUTCOMES[name]}" in done.stdout
    done = exporter.run("watch", "99999999999")
    assert (done.returncode, done.stdout) == (1, "")
    assert "OAR knows no job 99999999999" in done.stderr
