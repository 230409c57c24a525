"""A daemon that 20 clients ask for users' pages, and one for a year's usage by department.

python -m tests.bench.questions [STATE_FOLDER [RUNS]]

A folder that is named keeps its ledger for the next time. The run fails if a target is missed.
"""

import base64
import gzip
import http.client
import json
import random
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import bcrypt

from hpc_collectors.records import Selection
from hpc_collectors.slurm import squeue
from hpc_exporter.ledger import runs
from tests.bench import usage, years
from tests.bench.measure import cpu_seconds, peak_mib, spread
from tests.support.program import Program, eventually
from tests.support.replay import Replay
from tests.support.site_runs import DAY, FIRST_ID, USERS
from tests.support.slurm import add_table
from tests.system.service import DEPLOY, own_variables, settings

CLIENTS, READING_SECONDS = 20, 1  # each asks again, on average, this long after an answer
RUNNING, WAITING, INTERVAL = 10_000, 40_000, 30
PAGE_MS, SCRAPE_MS, GROWTH_MIB = 100, 50, 100
UNUSED = "usage fairshare controller queue_states licenses reservations limits account_shares"
LOGIN = {"Authorization": f"Basic {base64.b64encode(b'portal:secret').decode()}"}
SUCCESS = re.compile(
    rb'^hpc_collector_last_success\w+{[^}]*collector="(queue|nodes|history|runs|ledger|capacity)"'
    rb"[^}]*} (\S+)",
    re.MULTILINE,
)


def listed_jobs(first_id, now):
    chance = random.Random(1)
    for number in range(RUNNING + WAITING):
        user, submitted = number % USERS, now - chance.randrange(3600, DAY)
        row = dict.fromkeys(squeue.FIELDS, "N/A") | {
            **dict.fromkeys(["JobID", "JobArrayID"], first_id + number),
            **dict.fromkeys(["SubmitTime", "EligibleTime"], submitted),
            **dict.fromkeys(["NodeList", "Reservation", "Licenses", "admin_comment"], ""),
            "UserName": f"user{user}",
            "Account": f"account{user % 200}",
            "Name": "train",
            "Partition": "short",
            "QOS": "normal",
            "TimeLimit": "2-00:00:00",
            "BatchFlag": 1,
            "State": "PENDING",
            "Reason": "Priority",
            "TimeUsed": "0:00",
            "PriorityLong": 9,
            "tres-alloc": f"cpu={chance.choice((1, 4, 8))},mem={chance.choice((2, 8))}G,node=1",
        }
        if number < RUNNING:
            row |= {"State": "RUNNING", "Reason": "None", "NodeList": f"node{number % 500:04}"}
            row |= {"StartTime": now - 3000, "TimeUsed": "50:00"}
        yield row


def start(folder, state, first_id):
    now, program, tools = int(time.time()), Program(folder), Replay(folder / "bin")
    usage.add_site(tools, now - 365 * DAY)
    add_table(tools, "squeue", squeue, listed_jobs(first_id, now))
    tools.script("squeue", usage.SQUEUE, when=" -j ")
    tools.script("sacct", usage.SACCT)
    tools.add("sprio")
    cluster = {"name": years.CLUSTER, "scheduler": "slurm", "commands": tools.commands}
    cluster |= {"interval": f"{INTERVAL}s", "collectors": dict.fromkeys(UNUSED.split(), False)}
    access = {"proxies": ["portal"], "admins": ["root"]}
    program.configure(cluster, access=access, state_dir=str(state), keep_runs="1000d")
    password = bcrypt.hashpw(b"secret", bcrypt.gensalt(10)).decode()
    (folder / "web.yml").write_text(json.dumps({"basic_auth_users": {"portal": password}}))
    as_service = own_variables(settings(DEPLOY / "systemd/hpc-exporter.service"))
    return program.serve("--web.config.file", "web.yml", env=as_service, ready=False)


class Crowd:
    def __init__(self, address):
        self.address, self.done = address, threading.Event()
        self.times, self.successes = defaultdict(list), defaultdict(set)

    def get(self, connection, kind, path, user="root"):
        began, headers = time.monotonic(), {"X-Remote-User": user, "Accept-Encoding": "gzip"}
        connection.request("GET", path, headers=LOGIN | headers)
        reply = connection.getresponse()
        body = reply.read()
        self.times[kind].append((time.monotonic() - began) * 1000)
        assert reply.status == 200, (path, reply.status, body)
        return body

    def browse(self, seed, ids):
        """As another user each time, so that hardly a page is one that the daemon has kept."""
        chance = random.Random(seed)
        while not self.done.wait(chance.uniform(0, 2 * READING_SECONDS)):
            job_ids = ids[user := chance.randrange(USERS)]
            job_page = ("a job's page", f"/jobs/{years.CLUSTER}/{chance.choice(job_ids)}")
            connection = http.client.HTTPConnection(self.address)  # as a proxy does
            self.get(connection, *chance.choice([("/me", "/me"), job_page]), f"user{user}")
            connection.close()

    def scrape(self):
        connection = http.client.HTTPConnection(self.address)
        while not self.done.wait(0.1):
            body = self.get(connection, "a scrape", "/metrics")
            if len(self.times["a scrape"]) % 50 == 0:
                for name, moment in SUCCESS.findall(gzip.decompress(body)):
                    self.successes[name].add(float(moment))

    def ask_for_a_year(self):
        first = time.strftime("%F", time.gmtime(time.time() - 365 * DAY))
        path = f"/api/v1/usage?by=department&start={first}"
        (report,) = json.loads(self.get(http.client.HTTPConnection(self.address), "year", path))
        assert len(report["rows"]) == 20, report["rows"]
        return report["total"]["jobs"]


def jobs_of(ledger, read, count, user):
    """Ids of a week's finished runs, of running jobs and of waiting ones."""
    who, week = Selection(frozenset([f"user{user}"])), (read.read_to - 7 * DAY, read.read_to)
    ended = [job.id for job in runs.overlapping(ledger, years.CLUSTER, *week, who, count)]
    return ended[-25:] + [FIRST_ID + count + n for n in range(user, RUNNING + WAITING, USERS)]


def measure(daemon, ids):
    pid, crowd = daemon.process.pid, Crowd(daemon.address)
    eventually(lambda: daemon.get("/-/ready", LOGIN)[0] == 200, seconds=600, pause=1)
    time.sleep(3 * INTERVAL)  # for its usual peak of memory
    usual, cpu_before = peak_mib(pid), sum(cpu_seconds(pid))
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        clients = [pool.submit(crowd.scrape)]
        clients += [pool.submit(crowd.browse, seed, ids) for seed in range(CLIENTS)]
        began = time.monotonic()
        try:
            counted = crowd.ask_for_a_year()
            took = time.monotonic() - began
            time.sleep(max(0, 3 * INTERVAL - took))
        finally:
            crowd.done.set()
    for client in clients:
        client.result()
    cpu, growth = sum(cpu_seconds(pid)) - cpu_before, peak_mib(pid) - usual
    assert len(crowd.successes) == 6, daemon.log
    moments = ([*sorted(each), time.time()] for each in crowd.successes.values())
    longest = max(later - earlier for each in moments for earlier, later in pairwise(each))
    print(f"a year by department: {counted:,} jobs in {took:.0f} s; the daemon's CPU {cpu:.0f} s")
    for kind in ("/me", "a job's page", "a scrape"):
        print(f"{kind}: {spread(crowd.times[kind])}")
    print(f"longest between two collections: {longest:.1f} s, at an interval of {INTERVAL} s")
    print(f"peak memory: {usual:.0f} MiB before, and {growth:.0f} MiB more")
    assert statistics.median(crowd.times["/me"]) < PAGE_MS
    assert statistics.median(crowd.times["a job's page"]) < PAGE_MS
    assert statistics.quantiles(crowd.times["a scrape"], n=100)[98] < SCRAPE_MS
    assert longest < 1.5 * INTERVAL  # one that is missed makes it two
    assert growth < GROWTH_MIB


def main(state=None, count=10_000_000):
    with tempfile.TemporaryDirectory() as folder:
        state, count = Path(state or Path(folder, "ledger")).absolute(), int(count)
        ledger, read = years.fill(state, count)
        ids = [jobs_of(ledger, read, count, user) for user in range(USERS)]
        daemon = start(Path(folder), state, FIRST_ID + count)
        try:
            measure(daemon, ids)
        finally:
            daemon.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
