"""A cluster as a pure function of a seed and the time, so that all processes see the same one.

It has a fixed number of lanes. Each lane holds one job at a time, and gets the next as the last
one ends. The first lanes own a seat on a node, where their jobs run after a wait; the jobs of
the others wait until they are cancelled.
"""

import random
from collections.abc import Iterator
from functools import lru_cache
from itertools import starmap
from typing import NamedTuple

from msgspec.structs import replace

from hpc_collectors.records import Capacity, Job, Node, Outage
from hpc_exporter.demo import troubles

SEATS_PER_NODE = 4
MEMORY_PER_CPU = 4 << 30
HISTORY_SECONDS = 63 * 86400  # enough for all of last month; older jobs have been purged
# So that reports take seconds, a lane keeps only its last jobs, unless they ran for a day or so.
SHORT_JOBS_KEPT = 12
QUEUES = ("batch", "long", "gpu", "short")

_EPOCH = 1_735_689_600
_HOUR = 3600
_DAY = 86400
_NAMES = "ada grace linus mei omar priya sven tomas uma wanjiru yuki zoe"
_ACCOUNTS = ("astro", "bio", "chem", "climate", "ml")
_PROGRAMS = ("lammps", "wrf run", "train|v2", "blast", "gromacs", "cfd-mesh", "données")
_PERIODS = (2 * _HOUR, 6 * _HOUR, 6 * _HOUR, 24 * _HOUR, 24 * _HOUR, 72 * _HOUR)
_QUICK_LANES = 2  # these turn over in minutes, so that a newcomer sees the figures move
_OUTCOMES = ("completed",) * 14 + ("failed", "failed", "cancelled", "timeout", "out_of_memory")
_FAULTS = {3: ("down", "no reply to ping"), 6: ("drained", "disk replacement")}
_FAULT_EVERY = 200  # nodes
_FEWEST_HOSTS = 8
_KEPT_JOBS = 4096


class Host(NamedTuple):
    name: str
    queue: str
    gpu_type: str  # one GPU per seat, or "" for none
    fault: tuple[str, str] | None


class _Lane(NamedTuple):
    period: int
    offset: int
    host: Host | None


class World:
    def __init__(self, seed: int, jobs: int, seat_cpus: int = 16, users: int = 0) -> None:
        """`jobs` records are always active, with a node per 10 and by default a user per 50."""
        self.seed = seed
        self.seat_cpus = seat_cpus
        names = _NAMES.split()
        self.users = [
            f"{names[n % len(names)]}{n // len(names) or ''}"
            for n in range(users or max(12, jobs // 50))
        ]
        self.hosts = [_host(number) for number in range(max(_FEWEST_HOSTS, jobs // 10))]
        seats = [host for host in self.hosts if not host.fault for _ in range(SEATS_PER_NODE)]
        chance = random.Random(seed)
        self._lanes = []
        self._seated = min(jobs, len(seats))
        for lane in range(jobs):
            period = 300 if lane < _QUICK_LANES else chance.choice(_PERIODS)
            host = seats[lane] if lane < len(seats) else None
            offset = chance.randrange(period)
            if host and host.name in troubles.PERIODS:
                period = troubles.PERIODS[host.name]
                offset = 0 if host.name == troubles.REPEAT_OFFENDER else offset % period
            self._lanes.append(_Lane(period, offset, host))
        # Tools ask for the same job again and again, and one that has ended stays as it is.
        self._ended_job = lru_cache(_KEPT_JOBS)(lambda lane, turn: self._make(lane, turn, 1 << 62))

    def accounts_of(self, user_number: int) -> tuple[str, ...]:
        count = 2 if user_number % 4 == 0 else 1
        return tuple(_ACCOUNTS[(user_number + n) % len(_ACCOUNTS)] for n in range(count))

    def active(self, now: int) -> Iterator[Job]:
        for lane in range(len(self._lanes)):
            yield self._job(lane, self._turn(lane, now), now)

    def running_on_gpus(self, now: int) -> Iterator[Job]:
        for number, lane in enumerate(self._lanes):
            has_gpu = lane.host and lane.host.gpu_type
            if has_gpu and (job := self._job(number, self._turn(number, now), now)).started:
                yield job

    def between(self, start: int, end: int, now: int) -> Iterator[Job]:
        """Jobs that existed at some time from start to end, as they stand now."""
        end = min(end, now)
        for lane in range(len(self._lanes)):
            if (since := max(start, self._kept_since(lane, now))) <= end:
                for turn in range(self._turn(lane, since - 1), self._turn(lane, end) + 1):
                    yield self._job(lane, turn, now)

    def ended(self, start: int, end: int, now: int, only_started: bool = False) -> Iterator[Job]:
        end = min(end, now)
        for lane in range(self._seated if only_started else len(self._lanes)):
            since = max(start, self._kept_since(lane, now))
            for turn in range(self._turn(lane, since - 1), self._turn(lane, end)):
                yield self._ended_job(lane, turn)

    def oldest(self, now: int) -> Job:
        """The first to have ended, of the jobs that ran and are still kept."""
        turns = {n: self._turn(n, self._kept_since(n, now)) for n in range(self._seated)}
        return min(starmap(self._ended_job, turns.items()), key=lambda job: job.ended or 0)

    def find(self, number: int, now: int) -> Job | None:
        turn, lane = divmod(number, len(self._lanes))
        newest = self._turn(lane, now)
        known = self._turn(lane, self._kept_since(lane, now)) <= turn <= newest
        return self._job(lane, turn, now) if known else None

    def seat_of(self, job: Job) -> tuple[Host, int]:
        """The node of a job that has started, and which of its seats the job has."""
        lane = int(job.raw_id) % len(self._lanes)
        host = self._lanes[lane].host
        assert host
        return host, lane % SEATS_PER_NODE

    def nodes(self, now: int) -> Iterator[Node]:
        running: dict[str, list[Job]] = {host.name: [] for host in self.hosts}
        for number, lane in enumerate(self._lanes):
            if lane.host and (job := self._job(number, self._turn(number, now), now)).started:
                running[lane.host.name].append(job)
        for host in self.hosts:
            yield self._node(host._replace(fault=self.fault_of(host, now)), running[host.name])

    def fault_of(self, host: Host, now: int) -> tuple[str, str] | None:
        """Its state and the reason, while it is out of service."""
        out = host.name == troubles.REPEAT_OFFENDER and troubles.outage_at(now - now % _DAY)
        return (out.state, out.reason) if out and now < (out.end or 0) else host.fault

    def death_of(self, job: Job) -> str | None:
        """How a job ended, where that says more than its state; see troubles.py."""
        turn, lane = divmod(int(job.raw_id), len(self._lanes))
        if not job.ended or len(self.hosts) <= _FEWEST_HOSTS:
            return None
        if job.hosts:
            return troubles.death(job.hosts[0], lane % SEATS_PER_NODE, turn, job.ended)
        return troubles.death_in_the_queue(job, turn + lane)

    def outages(self, now: int) -> Iterator[Outage]:
        """The lasting faults have been there since the demo's time began."""
        for host in self.hosts:
            if host.fault:
                state, reason = host.fault
                yield Outage(node=host.name, start=_EPOCH, end=None, state=state, reason=reason)
            elif host.name == troubles.REPEAT_OFFENDER:
                midnights = range(now - now % _DAY - HISTORY_SECONDS, now + 1, _DAY)
                for out in filter(None, map(troubles.outage_at, midnights)):
                    yield replace(out, end=None) if now < (out.end or 0) else out

    def _node(self, host: Host, jobs: list[Job]) -> Node:
        total = self.seat_cpus * SEATS_PER_NODE
        cpus = sum(job.cpus or 0 for job in jobs)
        memory = sum(job.memory or 0 for job in jobs)
        busy = "allocated" if cpus == total else "mixed" if cpus else "idle"
        state, reason = host.fault or (busy, "")
        gpus = Capacity.of(SEATS_PER_NODE, len(jobs), not host.fault)
        return Node(
            host.name,
            state,
            (host.queue,),
            Capacity.of(total, cpus, not host.fault),
            Capacity.of(total * MEMORY_PER_CPU, memory, not host.fault),
            ((host.gpu_type, gpus),) if host.gpu_type else (),
            reason,
        )

    def _turn(self, lane: int, moment: int) -> int:
        period, offset, _ = self._lanes[lane]
        return (moment - _EPOCH - offset) // period

    def _kept_since(self, lane: int, now: int) -> int:
        period, _, host = self._lanes[lane]
        if host and period >= _DAY:
            return now - HISTORY_SECONDS
        span = SHORT_JOBS_KEPT * min(period, 6 * _HOUR if host else 2 * _HOUR)
        purged_every = min(_DAY, 3 * span)  # seldom, so that two commands see the same past
        return max(now - HISTORY_SECONDS, (now - span) // purged_every * purged_every)

    def _job(self, lane: int, turn: int, now: int) -> Job:
        has_ended = turn < self._turn(lane, now)
        return self._ended_job(lane, turn) if has_ended else self._make(lane, turn, now)

    def _make(self, lane: int, turn: int, now: int) -> Job:
        period, offset, host = self._lanes[lane]
        number = turn * len(self._lanes) + lane
        chance = random.Random(number * 1009 + self.seed)
        user = int(len(self.users) * chance.random() ** 2)
        home = host or chance.choice(self.hosts)
        cpus = max(1, self.seat_cpus >> chance.choice((0, 0, 0, 1, 2, 4)))
        memory_mib = (self.seat_cpus * MEMORY_PER_CPU >> 20) >> chance.choice((0, 0, 1, 2, 3))
        submitted = _EPOCH + offset + turn * period
        job = Job(
            id=str(number),
            raw_id=str(number),
            user=self.users[user],
            account=chance.choice(self.accounts_of(user)),
            queue=home.queue,
            state="pending",
            name=f"{chance.choice(_PROGRAMS)}-{chance.randrange(10_000)}",
            cpus=cpus,
            memory=(memory_mib - chance.randrange(64) * 16) << 20,
            nodes=1,
            gpus=((home.gpu_type, 1),) if home.gpu_type else (),
            submitted=submitted,
            eligible=submitted,
            elapsed=0,
            time_limit=(period * chance.randrange(100, 300) // 6000 + 1) * 60,
            reason=chance.choice(("Priority", "Priority", "Resources")),
            karma=round(user * 37 % 200 / 100 - 0.4, 3),
            qos="high" if number % 7 == 0 else "normal",
        )
        if host:
            death = troubles.death(host.name, lane % SEATS_PER_NODE, turn, submitted + period)
            started = submitted + int(period * 0.4 * chance.random() ** 2)
            if death in troubles.AT_ONCE:
                started = submitted + period - 1
            elif death == "time_limit":
                job.time_limit = (submitted + period - started) // 60 * 60
                started = submitted + period - job.time_limit
            elif host.name == troubles.REPEAT_OFFENDER and (out := troubles.outage_at(submitted)):
                started = max(started, out.end or 0)
            self._run(job, chance, started, submitted + period, now)
            if death and job.ended:
                job.state = troubles.final_state(death)
                job.memory_used = job.memory if death == "out_of_memory" else job.memory_used
            job.hosts = (host.name,) if job.started else ()
        else:
            self._wait(job, chance, submitted + period, now)
        return job

    def _run(self, job: Job, chance: random.Random, started: int, end: int, now: int) -> None:
        if idle := chance.random() < 0.25:  # a program of its own, or the others would excuse it
            job.name += "-test"
        if now < started:
            return
        assert job.cpus and job.memory
        job.state, job.reason, job.started = "running", "", started
        job.elapsed = min(now, end) - started
        busy = chance.uniform(0.02, 0.3) if idle else chance.uniform(0.7, 0.99)
        job.cpu_used = float(int(job.elapsed * job.cpus * busy))
        job.memory_used = int(job.memory * chance.uniform(0.03, 0.95)) >> 10 << 10
        if now >= end:
            job.state, job.ended = chance.choice(_OUTCOMES), end

    def _wait(self, job: Job, chance: random.Random, cancelled: int, now: int) -> None:
        kind = chance.random()
        if kind < 0.15:
            job.reason, job.eligible = chance.choice(("JobHeldUser", "Dependency")), None
        elif kind < 0.17:
            job.count = chance.randrange(2, 6)
        if now >= cancelled:
            job.state, job.reason, job.ended = "cancelled", "", cancelled


def _host(number: int) -> Host:
    queue = QUEUES[(0, 0, 2, 0, 1, 3, 0, 1)[number % 8]]
    gpu_type = ("a100", "h100")[number // 8 % 2] if queue == "gpu" else ""
    return Host(f"node{number:05}", queue, gpu_type, _FAULTS.get(number % _FAULT_EVERY))
