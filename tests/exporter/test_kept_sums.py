"""A listing that is read with reuse, and the sums that are kept from it, equal fresh ones."""

import random
from collections import Counter, defaultdict

import pytest
from msgspec.structs import astuple

from hpc_collectors import limits, packed, reuse
from hpc_collectors.errors import CollectionError, TooMuch
from hpc_collectors.records import Job, Listing
from hpc_collectors.slurm import squeue
from hpc_collectors.units import clock_text
from hpc_exporter.collection.active_jobs import active_jobs
from hpc_exporter.collection.collected import Collected
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.config.waste import Queue
from hpc_exporter.metrics import allocated, efficiency, jobs, licenses, queues
from hpc_exporter.view.known_job import known_job
from hpc_exporter.view.rights import picked
from hpc_exporter.view.snapshot import Snapshot
from tests.support.slurm import printed, table_of

NOW = 1_800_000_000
CHOICES = {
    "UserName": ["ann", "ann", "bob", "cy"],
    "Partition": ["cpu", "gpu", "cpu,gpu"],
    "tres-alloc": ["cpu=4,mem=1G,node=2", "cpu=1,mem=0,gres/gpu=2", "cpu=2"],
    "TimeLimit": ["1:00:00", "0:00", "UNLIMITED"],
    "Reason": ["Priority", "Resources", "Dependency"],
    "PriorityLong": [0, 7, 8, 9],
    "Licenses": ["N/A", "matlab:2"],
    "QOS": ["normal", "high"],
    "State": ["PENDING", "PENDING", "PENDING", "RUNNING", "REQUEUE_HOLD", "CONFIGURING"],
    "StartTime": [NOW - 10, NOW - 1000, NOW - 4000],
    "behind": [0, 0, 0, 1, 5, None],  # the seconds that its age lacks; None if that is unknown
    "SubmitTime": [*range(NOW - 20, NOW), "unreadable"],
}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(reuse, "_PACK_AFTER", 3)
    for module in (packed, reuse):
        monkeypatch.setattr(module, "PAGE_JOBS", 8)


class Site:
    """A Slurm whose jobs come, change, start, are requeued and go."""

    def __init__(self, seed):
        self.random, self.rows, self.last_id = random.Random(seed), [], 0
        self.known, self.is_cut_off, self.now = reuse.Known(), False, NOW

    def churn(self):
        choose, chance = self.random.choice, self.random.random
        self.now += 60
        leaving = choose([0, 0.05, 0.05, 0.3, 0.9])
        self.rows = [row for row in self.rows if chance() >= leaving]
        for row in self.rows:
            if chance() < 0.1:
                name = choose(list(CHOICES))
                row[name] = choose(CHOICES[name])
        for _ in range(choose([0, 1, 6])):
            script = {name: choose(values) for name, values in CHOICES.items()}
            for _ in range(choose([1, 1, 1, 17])):
                self.last_id = number = self.last_id + 1
                own = {"JobID": number, "JobArrayID": number, "Name": f"é\n{number}"}
                self.rows.append(script | own | {"EligibleTime": NOW + choose(range(-900, 90))})
        if chance() < 0.2:
            self.random.shuffle(self.rows)
        if self.rows and chance() < 0.1:
            self.rows.append(dict(choose(self.rows)))

    def output(self):
        rows = [{"JobID": 0, "JobArrayID": "0_[1-9]"} | FIRST, *self.rows]
        return printed(squeue, dict.fromkeys(squeue.FIELDS, "N/A"), *map(self._aged, rows))

    def _aged(self, row):
        if row["behind"] is None:
            return row
        return row | {"TimeUsed": clock_text(self.now - row["StartTime"] - row["behind"])}

    def queue(self):
        reading = reuse.Reading(Listing(), self.known)
        output = self.output()
        squeue.parse_jobs(table_of(squeue), [output[:-5] if self.is_cut_off else output], reading)
        return reading.finish()

    def hidden_jobs(self, part):
        return None


FIRST = {name: values[0] for name, values in CHOICES.items()}


def collected(queue, ended=(), rates=None):
    data = {"queue": queue, "history": Listing(list(ended))}
    return Collected(Config(), ClusterConfig("c", "slurm", queues=rates or {}), NOW, data)


def metrics(queue, ended, rates=None):
    snapshot = Snapshot.of(collected(queue, ended, rates))
    groups = [g for each in (jobs, queues, licenses, allocated, efficiency) for g in each.GROUPS]
    return {f.name: dict(series) for group in groups for f, series in group.build(snapshot).items()}


def grown_job_by_job(records, rates):
    sums = defaultdict(Counter)
    for job in (job for job in records if job.elapsed is not None):
        owner = job.user, job.account, job.queue
        if job.time_limit is not None:
            left = max(0, job.time_limit - job.elapsed) * job.count
            sums["hpc_user_reserved_seconds"][(job.user,)] += left
        if job.state == "running":
            rate = job.cpus * (rates[job.queue].rate if job.queue in rates else 1)
            sums["hpc_service_units"][owner] += rate * job.elapsed / 3600
            if job.time_limit is not None:
                sums["hpc_service_units_at_limit"][owner] += rate * job.time_limit / 3600
            if not job.booting:
                sums["hpc_running_cpu_allocated_seconds"][owner] += job.cpus * job.elapsed
    return sums


def bag(records):
    return Counter(map(astuple, records))


@pytest.mark.parametrize("seed", range(3))
def test_under_churn_what_is_kept_is_what_a_first_listing_gives(seed):
    site, served, most_packed = Site(seed), [], 0
    for _ in range(30):
        site.churn()
        site.is_cut_off = site.random.random() < 0.15
        if site.is_cut_off:
            with pytest.raises(CollectionError, match="cut off"):
                site.queue()
            continue
        served = [
            *served[-2:],
            (site.queue(), squeue.parse_jobs(table_of(squeue), [site.output()])),
        ]
        # A slow reader may still have an earlier listing, and may never see some.
        kept, fresh = site.random.choice([*served, served[-1]])
        assert (bag(kept.records), kept.skipped) == (bag(fresh.records), fresh.skipped)
        one = site.random.choice(fresh.records)
        end = {"submitted": one.submitted, "ended": NOW}
        ended = [Job(one.id, one.raw_id, one.user, "", one.queue, "cancelled", **end)]
        rates = site.random.choice([{}] * 4 + [{"cpu": Queue(rate=0.1)}])  # as after a reload
        shown = metrics(kept, ended, rates)
        assert shown == metrics(fresh, ended, rates)
        for name, sums in grown_job_by_job(fresh.records, rates).items():
            assert shown[name] == pytest.approx(dict(sums)), name
        assert bag(known_job(collected(kept), [], one.id)) == bag(
            known_job(collected(fresh), [], one.id)
        )
        bobs = [job for job in fresh.records if job.user == "bob"]
        assert bag(picked(kept, lambda user, _: user == "bob")) == bag(bobs)
        most_packed = max(most_packed, len(kept.records) - len(packed.unpacked(kept.records)))
    assert most_packed > 16


def waiting(*numbers):
    return [FIRST | {"JobID": number, "JobArrayID": number} for number in numbers]


def test_a_packed_job_that_has_left_is_found_until_the_history_has_it():
    site = Site(0)
    site.rows = waiting(*range(1, 30))
    before = active_jobs(site, None)
    del site.rows[19]
    (job,) = known_job(collected(active_jobs(site, before)), [], "20")
    assert (job.id, job.user, job.state) == ("20", "ann", "completing")


def test_jobs_that_have_gone_are_not_held_for_ever():
    site = Site(0)
    for turn in range(1, 40):  # one job of each page stays
        site.rows = waiting(*range(8, 8 * turn, 8), *range(8 * turn, 8 * turn + 8))
        assert len(site.queue().records) == 1 + len(site.rows)
    assert sum(map(len, site.known.shelf.pages)) < 3 * len(site.rows)


def test_packed_jobs_count_towards_the_limit_of_a_listing(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORDS", 20)
    site = Site(0)
    site.rows = waiting(*range(1, 20))
    assert len(site.queue().records) == 20
    site.rows += waiting(20)
    with pytest.raises(TooMuch, match="limit of 20 records"):
        site.queue()


def test_a_minute_later_no_running_job_is_summed_again(monkeypatch):
    site = Site(0)
    site.rows = [row | {"State": "RUNNING"} for row in waiting(*range(1, 11))]
    assert metrics(site.queue(), ())["hpc_service_units"] == {("ann", "", "cpu"): 40 * 10 / 3600}
    site.now += 60
    monkeypatch.setattr(efficiency, "units_per_hour", None)
    assert metrics(site.queue(), ())["hpc_service_units"] == {("ann", "", "cpu"): 40 * 70 / 3600}


def test_karma_is_the_highest_of_the_jobs_that_are_left():
    known, seen = reuse.Known(), []
    for karmas in ([0.1] * 5 + [0.7, 0.3], [0.1] * 5 + [0.3], []):
        reading = reuse.Reading(Listing(), known)
        for key in enumerate(karmas):
            if not reading.relist(hash(key)):
                job = Job(str(key[0]), str(key[0]), "ann", "", "q", "pending", karma=key[1])
                reading.add_waiting(hash(key), job)
        seen.append(metrics(reading.finish(), ())["hpc_user_karma"])
    assert seen == [{("ann", "q"): 0.7}, {("ann", "q"): 0.3}, {}]
