"""What goes out when: rules, arrays, reminders, finished jobs and the digest."""

import time
from unittest.mock import patch

import msgspec
import pytest

from hpc_exporter.config import values
from hpc_exporter.config.mail import Mail
from hpc_exporter.ledger import notices, runs
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.outputs import mail_outbox
from hpc_exporter.outputs.mail import send_new
from hpc_exporter.outputs.mail_transport import MailError
from tests.support import history
from tests.support.jobs import HOUR, just_ended, running, view_of
from tests.support.smtp import MailServer

DAY = 24 * HOUR
IDLE = running(cpu_used=0)
IDLE_GPU = running("2", user="ben", gpus=(("", 2),), gpu_used=0)


class Site:
    def __init__(self, server, folder):
        self.server, self.cluster = server, history.Site(folder)
        self.ledger = self.cluster.ledger
        self.start = self.now = self.cluster.now = int(time.time())
        self.cluster.restart(name="alpha", backfill=30 * DAY)

    def store(self, *jobs):
        """Lets the collectors read all history, up to the last of these jobs."""
        self.cluster.jobs += jobs
        self.cluster.now = max([self.cluster.now, *(job.ended for job in jobs)])
        self.cluster.once()

    def send(self, day, *jobs, **keys):
        """The letters that this sending brought."""
        self.now, before = self.start + int(day * DAY), len(self.server.letters)
        config = msgspec.convert(self.server.config | keys, Mail, dec_hook=values.decode)
        with patch("time.time", lambda: self.now):
            send_new(config, [view_of(*jobs, ledger=self.ledger, now=self.now)], self.ledger)
        return self.server.letters[before:]


@pytest.fixture
def site(tmp_path, monkeypatch):
    with MailServer() as server:
        site = Site(server, tmp_path)
        monkeypatch.setattr(mail_outbox, "now", lambda: site.now)
        yield site


def short_jobs(name, day=0, **fields):
    return [just_ended(f"{name}{n}", HOUR - day * DAY, name=name, **fields) for n in range(3)]


def task(number):
    return running(f"7_{number}", array_id="7", cpu_used=0, submitted=number, started=2000 + number)


def test_new_rules_are_mailed_only_once_they_are_listed(site):
    site.store(*short_jobs("ocean", user="cat"))
    assert [letter.recipients for letter in site.send(0, IDLE, IDLE_GPU)] == [["ann@example.org"]]
    assert not site.send(0, running("3", cpu_used=0), rules=[])
    (letter,) = site.send(0, IDLE, IDLE_GPU, rules=["low_cpu", "idle_gpu"])
    assert letter.recipients == ["ben@example.org"] and "idle GPUs" in letter.body


def test_an_array_is_mailed_once_while_its_tasks_come_and_go(site):
    (letter,) = site.send(0, task(1), task(2))
    assert letter.body.count("idle CPUs") == 1 and "Array 7 in queue" in letter.body
    assert not site.send(1, task(3))


def test_a_notice_about_one_task_from_an_earlier_release_covers_the_array(site):
    notices.confirm(site.ledger, [Notice("alpha", "7_2/2/2002", "low_cpu")], site.now)
    assert not site.send(0, task(1), task(2))
    assert not site.send(1, task(3))
    assert site.send(7, task(3), remind_after="7d")


def test_reminders(site):
    weekly = {"remind_after": "7d"}
    assert "(reminder)" not in site.send(0, IDLE, **weekly)[0].body
    assert not site.send(6.9, IDLE, **weekly)
    site.server.refused = {"ann@example.org"}
    with pytest.raises(MailError):
        site.send(7, IDLE, **weekly)
    site.server.refused = set()
    assert "idle CPUs (reminder)" in site.send(7, IDLE, **weekly)[0].body
    assert not site.send(13.9, IDLE, **weekly)
    assert not site.send(60, IDLE)


def test_finished_jobs_are_mailed_at_most_weekly_and_read_at_most_daily(site, monkeypatch):
    readings, read = [], runs.overlapping
    monkeypatch.setattr(runs, "overlapping", lambda *args: readings.append(1) or read(*args))
    rules = {"rules": ["excess_time", "low_cpu"]}
    site.store(*short_jobs("ocean"))
    readings.clear()  # those of the collectors
    site.send(0)
    assert not readings
    (letter,) = site.send(0, **rules)
    assert "3 jobs named ocean since" in letter.body and "limit of 02:30:00" in letter.body
    assert "running jobs" not in letter.body
    assert not site.send(0.5, **rules) and len(readings) == 1
    (letter,) = site.send(0.5, IDLE, **rules)
    assert "time limit far too long" not in letter.body
    site.store(*short_jobs("air", day=2), *short_jobs("ice", day=2, user="ben"))
    assert [letter.recipients for letter in site.send(3, **rules)] == [["ben@example.org"]]
    (letter,) = site.send(7, **rules)
    assert "named air" in letter.body and "ocean" not in letter.body


def test_the_digest_names_who_wasted_most_once_a_week(site):
    keys = {"digest_to": "admins@example.org", "rules": []}
    jobs = short_jobs("ocean", user="cat", cpu_used=8 * HOUR)  # each wastes 24 of 32 CPU hours
    site.cluster.jobs += jobs
    with site.cluster.clock():  # the backfill is yet to be read
        site.cluster.cluster.collect_once(catch_up_seconds=0)
    assert not site.send(0, IDLE, IDLE_GPU, **keys)
    site.store()
    (letter,) = site.send(0, IDLE, IDLE_GPU, running("3", user="dan"), **keys)
    assert letter.recipients == ["admins@example.org"]
    assert letter.message["Subject"] == "Who wasted most on alpha"
    assert [line.split() for line in letter.body.splitlines() if line.startswith("  ")][1:] == [
        ["cat", "72", "-", "excess_time,", "past_low_cpu"],
        ["ann", "32", "-", "low_cpu"],
        ["ben", "-", "4.00", "idle_gpu"],
    ]
    assert not site.send(6.9, IDLE, **keys)
    assert site.send(7, IDLE, **keys)
