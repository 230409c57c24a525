"""A seeded site whose every kind of record names people and jobs, behind a proxy and MUNGE."""

import base64
import random
import time
from collections import Counter

import bcrypt

from hpc_collectors.budgets import Budget, Budgets, Member
from hpc_collectors.policies import AccountParent, AccountShare, Limit, Reservation
from hpc_collectors.records import Capacity, Ending, Job, Listing, Node, Outage, Share, Usage
from hpc_collectors.spans import Span
from hpc_exporter.analysis.suspects import Suspect, Verdicts
from hpc_exporter.collection.collected import Collected, Health
from hpc_exporter.config.access import Access
from hpc_exporter.config.accounts import Account, Allocation, Day
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger import outages, progress, runs
from hpc_exporter.ledger.store import Ledger

HOUR, DAY, GIB = 3600, 86400, 1 << 30
# boris leads physics, and so astro. fritz has left, and gwen only looks after the nodes.
MEMBERS = [
    ("annika", "astro"),
    ("boris", "chem"),
    ("carlos", "astro"),
    ("carlos", "chem"),
    ("dorit", "dorit"),
    ("erik", "physics"),
]
PEOPLE = {"annika", "boris", "carlos", "dorit", "erik", "fritz", "gwen"}
PARENTS = {"astro": "physics", "dorit": "chem"}
PROGRAMS = ("align", "relax")
NODES = ("n1", "n2", "n3")
ACCESS = Access(munge=True, proxies=("portal",), admins=("ada",))
LOGINS = {
    name: bcrypt.hashpw(b"pw", bcrypt.gensalt(4)).decode() for name in ("portal", "ada", "annika")
}


def login(name, user=None):
    headers = {"Authorization": "Basic " + base64.b64encode(f"{name}:pw".encode()).decode()}
    return headers | ({"X-Remote-User": user} if user else {})


class Secretive:
    def __init__(self, folder):
        self.now, self._chance, self.jobs = int(time.time()), random.Random(27), []
        for user, account in MEMBERS:
            for state in ("completed", "completed", "timeout", "cancelled", "failed"):
                self._add(user, account, state)
            self._add(user, account, "running")
            self._add(user, account, "pending")
        self._add("fritz", "chem", "node_fail", ago=9 * DAY)
        self.gossip = f"dorit's job {self.job_of('dorit', 'running').id} filled /tmp, says Fritz"
        self.gossip += f"; gwen killed {self.job_of('carlos', 'failed', 'chem').id}"
        for job in self.jobs:
            job.admin_comment = self.gossip
            job.reason_text = self.gossip.partition(";")[0] if job.state == "pending" else ""
        self.ledger = Ledger(folder)
        self._store()
        self.config, self.collected = self._collect()

    def job_of(self, user, state, account=None):
        own = (job for job in self.jobs if (job.user, job.state) == (user, state))
        return next(job for job in own if account in (None, job.account))

    def secrets_from(self, user):
        """Worked out from the issue's table, apart from the code."""
        led = ("physics", "astro") if user == "boris" else ()
        seen = [job for job in self.jobs if job.user == user or job.account in led]

        def words(jobs):
            return {word for job in jobs for word in (job.id, job.user, job.name)}

        known = {user, "gwen"} if led else {user}
        return (words(self.jobs) | PEOPLE | {"Fritz"}) - words(seen) - known

    def _add(self, user, account, state, ago=None):
        chance, number = self._chance, str(7_310_000 + 17 * len(self.jobs))
        job = Job(number, number, user, account, "batch", state, cpus=16, memory=64 * GIB, nodes=1)
        job.name, job.time_limit = f"{PROGRAMS[state == 'completed']}by{user}", 48 * HOUR
        job.submitted, job.elapsed, job.reason = self.now - 12 * DAY, 0, "Priority"
        if state != "pending":
            job.elapsed, job.hosts, job.reason = 4 * HOUR, (chance.choice(NODES),), ""
            job.started, job.reservation = self.now - job.elapsed, "dorit_1"
        if state not in ("pending", "running"):
            ago = ago or (
                chance.randrange(60, 600) if state == "failed" else chance.randrange(DAY, 5 * DAY)
            )
            job.started, job.ended = job.started - ago, self.now - ago
            job.cpu_used, job.memory_used = 1.0 * job.elapsed, GIB
            job.ending = Ending(exit_code=int(state == "failed"), output_path=f"/{user}/{number}")
            if state == "cancelled":
                job.ending.cancelled_by, job.ending.cause = "gwen", "deleted by gwen@head"
        self.jobs.append(job)

    def _store(self):
        read = progress.Progress.at(self.now)
        read.kept_from = self.now - 400 * DAY
        watched = outages.Coverage(seen=[Span(read.kept_from, self.now)], seen_at=self.now)
        out = {"start": self.now - 30, "end": None, "state": "drained", "reason_by": "gwen"}
        phases = [
            Outage(node="n1", reason=self.gossip, **out),
            Outage(node="n2", reason="upgrade 4711 for fritz", **out),
        ]
        with self.ledger.transaction() as db:
            runs.add(db, "alpha", [job for job in self.jobs if job.ended], Listing())
            progress.save(db, "alpha", read)
            outages.save(db, "alpha", phases, outages.SEEN)
            outages.save_coverage(db, "alpha", watched)

    def _collect(self):
        year = time.gmtime(self.now).tm_year
        period = {"first": Day(year - 1, 12, 1), "last": Day(year + 1, 1, 1)}
        grant = (Allocation(cpu_hours=10_000, **period),)
        accounts = {name: Account(allocations=grant) for name in ("astro", "chem", "dorit")}
        accounts["physics"] = Account(leads=("boris",), allocations=grant)
        cluster = ClusterConfig("alpha", "slurm", accounts=accounts, planned_reasons=(r"de \d",))
        config = Config(clusters=(cluster,), access=ACCESS)
        active = [job for job in self.jobs if not job.ended]
        full = {"name": "GrpTRES", "resource": "cpu", "value": 16, "used": 16}
        size = {"queues": ("batch",), "cpus": Capacity(32, 0, 32)}
        out = {"reason": self.gossip, "reason_by": "gwen", "unavailable_since": self.now - 30}
        found = {
            "queue": active,
            "history": [job for job in self.jobs if job.state == "failed"],
            "usage": [Usage(job.run, job.elapsed, 60.0, GIB) for job in active if job.started],
            "nodes": [Node("n1", "draining", **size, **out), Node("n2", "mixed", **size)],
            "fairshare": [Share(user, account, 0.5) for user, account in MEMBERS],
            "limits": [
                *(Limit(user=user, account=account, **full) for user, account in MEMBERS),
                *(Limit(account="dorit", **full), Limit(qos="for_fritz", **full)),
            ],
            "reservations": [Reservation(name="dorit_1", kind="use", start=self.now - 9, end=None)],
            "account_tree": [AccountParent(account=a, parent=p) for a, p in PARENTS.items()],
            "account_shares": [AccountShare(account=name, usage=0.2) for name in accounts],
        }
        problems = {"skipped": Counter(bad_value=1), "first_problem": self.gossip}
        data = {name: Listing(records, **problems) for name, records in found.items()}
        budget = {"resource": "gres/gpu", "granted": HOUR, "used": HOUR / 2, "committed": 0}
        data["budgets"] = Budgets(
            [
                *(Budget(user=user, account=account, **budget) for user, account in MEMBERS),
                *(Budget(account=name, **budget) for name in accounts),
                Budget(qos="for_fritz", **budget),
            ],
            members=[Member(user=u, account=a, used={"gres/gpu": 60}) for u, a in MEMBERS],
            parents=found["account_tree"],
            allowed_qos={("dorit", "dorit"): ["for_fritz"]},
            **problems,
        )
        data["suspects"] = Verdicts((Suspect("n1", self.now - HOUR, 9, 4, "Most jobs fail."),))
        health = {name: Health(True, 1, self.now, 1, self.gossip, **problems) for name in data}
        health["controller"] = Health(False, 1, None, 1, self.gossip)
        ages, off = dict.fromkeys(data, 1), self.gossip.partition(";")[0]
        return config, Collected(config, cluster, self.now, data, health, {"licenses": off}, ages)
