"""Seeded workloads with and without a node that kills jobs.

24 nodes of 2 slots serve 12 users, 1 to 15% of whose jobs fail by themselves.
"""

import heapq
import random

from hpc_collectors.records import Job
from hpc_exporter.analysis.outcomes import Outcomes, window_start
from hpc_exporter.analysis.suspects import judge

NOW, HOUR = 1_768_478_400, 3600
# Hours before now. All but `recovered` last until now.
ONSET = {"fast": 1, "half": 12, "recent": 2, "multinode": 12, "array": 1, "recovered": 78}
GUILTY = ("fast", "half", "recent", "multinode", "array")
INNOCENT = (
    *("healthy", "broken_user", "confined_user", "debug", "outage", "recovered"),
    *("three_of_four", "pinned_script", "bad_sweep", "not_failures", "first_fit"),
)
NODES = [f"n{number:02}" for number in range(1, 25)]
USERS = [f"u{number:02}" for number in range(1, 13)]
_SHARES = [1 / (place + 2) for place in range(12)]
_ENDS = ("completed", "cancelled", "timeout", "out_of_memory")


class Workload:
    """`jobs` are by their ends, and `node` is the one on which the case centres."""

    def __init__(self, kind, seed, minutes=20):
        self._chance = chance = random.Random(f"{kind}/{seed}")
        self._kind, self.jobs = kind, []
        self._rates = {user: chance.choice((0.01, 0.02, 0.05, 0.08, 0.15)) for user in USERS}
        self.node = chance.choice(NODES)
        self.guilty = {self.node} if kind in GUILTY else set()
        self.onset = NOW - ONSET.get(kind, 0) * HOUR
        self._keep_busy(minutes)
        self._add_burst()
        self._add_others()
        self.jobs.sort(key=lambda job: job.ended)

    def _add(self, user, name, hosts, start, seconds, state, queue="batch", waited=30):
        state = {True: "failed", False: "completed"}.get(state, state)
        if -40 * HOUR < start + seconds <= 0:
            key, started = str(len(self.jobs)), NOW + int(start)
            job = Job(key, key, user, "acct", queue, state, name, hosts=tuple(hosts))
            job.submitted, job.started = started - waited, started
            job.ended = NOW + int(start + seconds)
            self.jobs.append(job)

    def _anyone(self):
        return self._chance.choices(USERS, _SHARES)[0]

    def _keep_busy(self, minutes):
        """The queue is never empty: a slot that is freed gets the next job."""
        chance, kind = self._chance, self._kind
        slots = sorted((-96 * HOUR + chance.uniform(0, 600), node) for node in NODES * 2)
        while slots[0][0] < 0:
            start, node = heapq.heappop(slots)
            user, hosts = self._anyone(), [node]
            seconds = min(12 * HOUR, 60 * minutes * chance.lognormvariate(0, 0.8))
            if chance.random() < 0.08:
                hosts += chance.sample([n for n in NODES if n != node], chance.choice((1, 1, 3)))
            state = chance.choices(_ENDS, (92, 4, 3, 1))[0]
            if chance.random() < self._rates[user]:
                state = "failed"
                seconds = chance.choice((chance.uniform(1, 60), seconds * chance.random()))
            if self.node in hosts and NOW + start >= self.onset:
                if kind == "fast" or (kind == "recovered" and start < -72 * HOUR):
                    state, seconds = "failed", chance.uniform(1, 8)
                if kind == "recent" or (kind == "half" and chance.random() < 0.5):
                    state, seconds = "failed", seconds * chance.uniform(0.2, 1)
                if kind == "multinode" and hosts[1:]:
                    state, seconds = "failed", chance.uniform(5, 120)
            if kind == "outage" and start < -HOUR + 600 and start + seconds > -HOUR:
                state, seconds = "failed", max(0, -HOUR - start) + chance.uniform(1, 20)
            if kind == "not_failures" and node == self.node:
                state = chance.choice((*_ENDS[1:], "preempted"))
            self._add(user, f"{user}-app{chance.randrange(3)}", hosts, start, seconds, state)
            heapq.heappush(slots, (start + seconds + chance.uniform(2, 20), node))

    def _add_burst(self):
        """One user's 200 jobs of the last hour."""
        chance, kind, focus = self._chance, self._kind, self.node
        for task in range(200):
            start, node, waited = -HOUR + 12 * task, chance.choice(NODES), 30 + 12 * task
            if kind == "array":
                node = focus if chance.random() < 0.2 else node
                seconds = chance.uniform(1, 8) if node == focus else chance.uniform(200, 400)
                fails = node == focus or chance.random() < 0.02
                self._add("u03", "sweep", [node], start, seconds, fails, waited=waited)
            elif kind == "broken_user":
                node = focus if chance.random() < 0.4 else node
                self._add("u03", "broken", [node], start, chance.uniform(0, 3), True, waited=waited)
            elif kind in ("confined_user", "pinned_script"):  # u01's other work is fine
                user = "u99" if kind == "confined_user" else "u01"
                self._add(user, "broken", [focus], start, chance.uniform(0, 3), True)
            elif kind == "bad_sweep":  # bad inputs fail at once, and reuse the one free slot
                is_bad = task >= 160
                node, seconds = (focus, 2) if is_bad else (node, chance.uniform(200, 400))
                self._add("u03", "sweep", [node], start, seconds, is_bad, waited=waited)

    def _add_others(self):
        chance, kind = self._chance, self._kind
        for _ in range(1200 if kind == "debug" else 0):  # the same users and names as in batch
            user = self._anyone()
            name, node = f"{user}-app{chance.randrange(3)}", chance.choice(("dbg1", "dbg2"))
            start, seconds = -chance.uniform(0, 96 * HOUR), chance.uniform(2, 300)
            self._add(user, name, [node], start, seconds, chance.random() < 0.6, "debug")
        for place, user in enumerate(chance.sample(USERS, 4) if kind == "three_of_four" else ()):
            start = -2 * HOUR + 1500 * place
            self._add(user, f"{user}-app0", ["n25"], start, chance.uniform(5, 600), place != 1)
        # Every small trial goes to the first node with room. People mend theirs until it works.
        for _ in range(40 if kind == "first_fit" else 0):
            user, start = self._anyone(), -chance.uniform(0, 30 * HOUR)
            name, fails = f"{user}-app{chance.randrange(3)}", True
            while fails and chance.random() < 0.9:
                fails, seconds = chance.random() < 0.6, chance.uniform(2, 120)
                self._add(user, name, ["n00"], start, seconds, fails, waited=1)
                start += seconds + chance.uniform(30, 600)


def verdicts_on(jobs, now=NOW):
    outcomes = Outcomes(window_start(now))
    outcomes.add(job for job in jobs if job.ended <= now)
    return judge(outcomes)


def polled(jobs, start, every):
    """The time and the verdicts of each poll from `start` on, as a daemon has them."""
    outcomes, given = Outcomes(0), 0
    for now in range(start, NOW + 1, every):
        if window_start(now) > outcomes.start:
            outcomes.forget_before(window_start(now))
        first = given
        while given < len(jobs) and jobs[given].ended <= now:
            given += 1
        outcomes.add(jobs[first:given])
        yield now, judge(outcomes)


def names(suspects):
    return {suspect.node for suspect in suspects}
