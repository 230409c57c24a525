"""`usage` on real Slurm and OAR, against `sacct -T` and OAR's own database."""

import json
import re
import struct
import time
from collections import Counter
from datetime import datetime, timedelta, timezone

from tests.support.program import eventually

DAY = 86400


class Midnight:
    """Gives the program a time zone in which a day begins at `moment`."""

    def __init__(self, program, moment):
        offset = (DAY // 2 - moment) % DAY - DAY // 2
        header = struct.pack(">4s16x6l", b"TZif", 0, 0, 0, 0, 1, 4)
        (program.folder / "Lab").write_bytes(header + struct.pack(">lbb4s", offset, 0, 0, b"LAB"))
        program.env["PYTHONTZPATH"] = str(program.folder)
        self._program = program
        self.today = datetime.fromtimestamp(moment, timezone(timedelta(seconds=offset))).date()
        self.yesterday = self.today - timedelta(days=1)

    def usage(self, *args):
        done = self._program.run("usage", "--timezone", "Lab", "--json", *args)
        assert done.returncode == 0, done.stderr
        (report,) = json.loads(done.stdout)
        return report

    def both_days(self, *args):
        before = self.usage("-s", self.yesterday, "-e", self.yesterday, *args)
        return before, self.usage("-s", self.today, *args)


def span_of(report):
    return [int(datetime.fromisoformat(report[edge]).timestamp()) for edge in ("start", "end")]


def figures_of(report):
    """By user and account, with hours as seconds."""
    found = Counter()
    for row in report["rows"]:
        found[row["user"], row["account"], "jobs"] = row["jobs"]
        for column in ("cpu_hours", "gpu_hours", "service_units"):
            found[row["user"], row["account"], column] = round(row[column] * 3600)
    return +found


def wait_until(moment):
    eventually(lambda: time.time() >= moment)


def by_sacct(lab, start, end):
    wait_until(end + 1.1)  # sacct adds a second to an end that is the current second
    expected = Counter()
    sacct = ("sacct", "-aXDnP", "-S", f"uts{start}", "-E", f"uts{end}")
    # With -T, a suspension that has not ended counts as run time. Without it, it does not.
    suspended = {
        job: max(0, min(end, int(started) + int(seconds)) - max(start, int(started)))
        for job, state, started, seconds in lab.rows(*sacct, "-o", "JobID,State,Start,ElapsedRaw")
        if state == "SUSPENDED"
    }
    fields = "JobID,User,Account,ElapsedRaw,AllocTRES"
    for job, user, account, seconds, held in lab.rows(*sacct, "-T", "-o", fields):
        seconds = suspended.get(job, seconds)
        counts = dict(re.findall(r"([\w/]+)=(\d+)", held))
        for column, name in (
            ("cpu_hours", "cpu"),
            ("gpu_hours", "gres/gpu"),
            ("service_units", "billing"),
        ):
            expected[user, account, column] += int(counts.get(name, 0)) * int(seconds)
    for user, account, started, held in lab.rows(*sacct, "-o", "User,Account,Start,AllocTRES"):
        has_run = bool(held) and started.isdecimal()
        expected[user, account, "jobs"] += has_run and start <= int(started) < end
    return +expected


def running_cpus(lab):
    return {(job, int(cpus)) for job, cpus in lab.rows("squeue", "-ah", "-t", "R", "-o", "%i|%C")}


def test_slurm_with_jobs_across_midnight(program_as, loaded_lab):
    lab, program = loaded_lab, program_as("root", loaded_lab.env)
    # Without Slurm's log of events, utilisation is of what the daemon sees.
    no_log = ["sh", "-c", 'case "$*" in *event*) exit 1; esac; exec sacctmgr "$@"', "sh"]
    cluster = {"name": "lab", "scheduler": "slurm", "interval": "1s"}
    program.configure(cluster | {"commands": {"sacctmgr": no_log}})

    def started(cpus, user):
        job = lab.submit("sleep 600", "-c", cpus, "--mem=10", user=user)
        lab.wait_for(job, "RUNNING")
        return job

    def cancel(*jobs):
        lab.run("scancel", *jobs)
        for job in jobs:
            lab.wait_for(job, "CANCELLED")

    def agree(*reports):
        for report in reports:
            assert report["problems"] == []
            assert figures_of(report) == by_sacct(lab, *span_of(report))

    early, across, lasting = started(2, "bob"), started(3, "alice"), started(5, "carol.smith")
    requeued = started(7, "bob")
    try:
        cancel(early)
        midnight = int(time.time()) + 2
        wait_until(midnight + 2)
        lab.run_again(requeued)
        lab.wait_for(requeued, "RUNNING")
        cancel(across, started(11, "alice"))
        days = Midnight(program, midnight)
        eventually(lambda: not agree(*days.both_days("--by", "user,account")))
        before, after = days.both_days("--by", "user,account")
        assert span_of(before) == [midnight - DAY, midnight]
        assert min(before["total"]["gpu_hours"], after["total"]["gpu_hours"]) > 0
        assert after["utilisation"] is None

        at_first, daemon = running_cpus(lab), program.serve()

        def watched():
            report = days.usage("-s", days.today, "--by", "user,account", "--html", "page.html")
            assert report["utilisation"]
            return report

        report = eventually(watched)
        agree(report)  # now from the ledger
        assert daemon.stop() == 0
        assert "<svg" in (program.folder / "page.html").read_text()
        nodes = dict(lab.rows("sinfo", "-ahN", "-o", "%N|%c"))
        # The lab's own jobs may start or end meanwhile; if none does, the bounds are equal.
        at_last = running_cpus(lab)
        least, most = (sum(n for _, n in jobs) for jobs in (at_first & at_last, at_first | at_last))
        held = report["utilisation"]["cpu_allocated"] * sum(map(int, nodes.values()))
        assert least - 0.001 < held < most + 0.001
    finally:
        lab.run("scancel", early, across, lasting, requeued)


def test_oar_with_jobs_across_midnight(program_as, oar_lab):
    lab, program = oar_lab, program_as("nobody")
    program.configure({"name": "lab", "scheduler": "oar"})
    job = lab.submit("--project", "edge", "-l", "core=1,walltime=0:10", "sleep 600")
    times = f"SELECT state, start_time FROM jobs WHERE job_id = {job}"
    try:
        eventually(lambda: lab.sql(times)[0][0] == "Running", seconds=120, pause=0.5)
        # OAR dates a start by its scheduler's clock, which runs up to two seconds ahead.
        midnight = max(int(time.time()), int(lab.sql(times)[0][1])) + 1
        wait_until(midnight + 2)
    finally:
        lab.run("oardel", job)
    eventually(lambda: lab.sql(times)[0][0] in ("Error", "Terminated"), seconds=120, pause=0.5)

    for report in Midnight(program, midnight).both_days("--by", "user,account"):
        start, end = span_of(report)
        stop = f"CASE WHEN jobs.state = 'Running' THEN {end} ELSE least(stop_time, {end}) END"
        expected = Counter()
        for user, project, started, seconds, cores, gpus in lab.sql(
            f"""SELECT job_user, project, start_time,
                greatest(0, {stop} - greatest(start_time, {start})), count(*), count(DISTINCT gpu)
            FROM jobs JOIN assigned_resources ON moldable_job_id = assigned_moldable_job
                JOIN resources USING (resource_id)
            WHERE jobs.state IN ('Running', 'Terminated', 'Error') GROUP BY job_id"""
        ):
            expected[user, project, "jobs"] += start <= started < end
            expected[user, project, "cpu_hours"] += cores * seconds
            expected[user, project, "service_units"] += cores * seconds
            expected[user, project, "gpu_hours"] += gpus * seconds
        assert expected["oaruser1", "edge", "cpu_hours"] > 0
        assert figures_of(report) == +expected
