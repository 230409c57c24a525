"""PBS's accounting log: the lab's own with its true runs, and lines to write others from."""

import csv
import time

from tests.support.replay import FIXTURES

LAB_LOG = FIXTURES / "pbs-log" / "20261229"
LAB_CAPTURED = 1_798_511_225
# Each user's runs, CPU seconds and GPU seconds, counted apart from the program.
LAB_TOTALS = {
    "ann": (30, 5052, 0),
    "ben": (21, 1894, 0),
    "cai": (11, 1163, 946),
    "dan": (20, 1334, 20),
    "eve": (2, 473, 0),
    "fay": (1, 0, 0),
}


def lab_runs():
    with LAB_LOG.with_name("runs.csv").open() as file:
        return list(csv.DictReader(file))


def line(at, kind, job_id, text, zone=0):
    return f"{time.strftime('%m/%d/%Y %T', time.gmtime(at + zone))};{kind};{job_id};{text}\n"


def life(job_id, submitted, start, end, *, user="ann", account=None, held=2, note=None):
    """The Q, S and E of a job that asks for 2 CPUs, as (moment, type, id, text)."""
    charged = "" if account is None else f' account="{account}"'
    job = (
        f"user={user} group=domain users{charged} project=p1 jobname=model queue=workq"
        f" ctime={submitted} qtime={submitted} etime={submitted}"
    )
    request = "Resource_List.ncpus=2 Resource_List.select=1:ncpus=2"
    request += f" Resource_List.note={note}" if note else ""
    run = f"{job} start={start} exec_host=n1/0*2 exec_vnode=(n1:ncpus=2) {request}"
    used = f"Exit_status=0 resources_used.walltime={end - start} run_count=1"
    return [
        (submitted, "Q", job_id, f"{job} {request} "),
        (start, "S", job_id, f"{run} resource_assigned.ncpus={held} "),
        (end, "E", job_id, f"{run} session=7 end={end} {used}"),
    ]


def write(folder, records, zone=0):
    """Appends each record to its day's file. `zone` may be a function of the moment."""
    for record in sorted(records, key=lambda record: record[0]):
        ahead = zone(record[0]) if callable(zone) else zone
        with (folder / time.strftime("%Y%m%d", time.gmtime(record[0] + ahead))).open("a") as file:
            file.write(line(*record, ahead))
