"""Every report prints what it did when it was released. What it says on stderr is no promise."""

import re

import pytest

from tests.released.golden import assert_golden, words_of
from tests.support import cranked, frozen
from tests.support.azure import F2, HB, MockAzure, usage

DEMO = "--demo --demo.jobs 40"
TODAY = "-s 2027-01-15"
SLURM, PBS, OAR, GRID = (f"--cluster demo-{k}" for k in ("slurm", "pbs", "oar", "gridengine"))
FLAGS = {"txt": "", "json": "--json", "csv": "--csv"}
ALL, NO_CSV, TEXT = tuple(FLAGS), ("txt", "json"), ("txt",)
MAIL = """\
mail:
  from: HPC team <hpc@example.org>
  to: "{user}@example.org"
  help: Ask us.
  rules: [low_cpu, excess_memory, idle_gpu, excess_time]
  finished_every: 12h
  digest_to: admins@example.org
  digest_every: 12h
"""

# A golden's name, the command, and its forms.
REPORTS = {
    "users": ("users", ALL),
    "users-plain": ("users --plain", TEXT),
    "users-filtered": (f"users {SLURM} --account bio,astro --queue batch --top 2", ALL),
    "leaderboard": ("leaderboard", ALL),
    "leaderboard-filtered": (f"leaderboard {PBS} --user ada,grace,mei --top 2", NO_CSV),
    "nodes": ("nodes", ALL),
    "nodes-gpus": ("nodes --gpus", TEXT),
    "nodes-filtered": (f"nodes {SLURM} --queue batch --top 1", ALL),
    "why-slurm-resources": (f"why 29744 {SLURM}", NO_CSV),
    "why-slurm-priority": (f"why 9910 {SLURM}", NO_CSV),
    "why-slurm-held": (f"why 29746 {SLURM}", NO_CSV),
    "why-running": (f"why 9885 {SLURM}", NO_CSV),
    "why-ended": (f"why 357203 {SLURM}", NO_CSV),
    "why-pbs": (f"why 29777 {PBS}", NO_CSV),
    "why-oar": (f"why 9905 {OAR}", NO_CSV),
    "why-gridengine": (f"why 29748 {GRID}", NO_CSV),
    "watch-slurm": (f"watch 357294 {SLURM} --interval 45m", NO_CSV),
    "watch-gpu": (f"watch 119091 {SLURM} --interval 3h", NO_CSV),
    "watch-pbs": (f"watch 119043 {PBS} --interval 1h", NO_CSV),
    "watch-oar": (f"watch 119009 {OAR}", NO_CSV),
    "watch-gridengine": (f"watch 119047 {GRID}", NO_CSV),
    "waste": (f"waste {TODAY}", ALL),
    "waste-running": (f"waste {PBS} --running --user ada,grace --top 1", NO_CSV),
    "waste-mail": ("waste --top 1 --config.file mail.yml", TEXT),
    "efficiency": (f"efficiency {TODAY} --top 3", ALL),
    "efficiency-filtered": (f"efficiency {SLURM} {TODAY} --queue gpu --timezone Asia/Tokyo", ALL),
    "efficiency-user": (f"efficiency {OAR} {TODAY} --user ada --account bio --top 2", TEXT),
    "efficiency-ids": (f"efficiency 357162 119051,9885 {SLURM}", ALL),
    "efficiency-ids-pbs": (f"efficiency 119010 119004 {PBS}", NO_CSV),
    "usage": (f"usage {TODAY}", ALL),
    "usage-days": (f"usage {SLURM} -s 2027-01-14 --by day,queue --timezone Europe/Paris", ALL),
    "usage-filtered": (f"usage {PBS} {TODAY} --by user,qos --account bio,ml --top 3", ALL),
    "usage-periods": (f"usage {GRID} {TODAY} --by month --by queue --user ada", TEXT),
    "cost": ("cost -o out", NO_CSV),
    "cost-filtered": ("cost -o out --account astro --timezone Asia/Tokyo", NO_CSV),
}
FAILURES = {
    f"why 1 {SLURM}": 1,
    f"watch 1 {SLURM}": 1,
    f"efficiency 1 {SLURM}": 1,
    "users --cluster nowhere": 2,
    "usage -s 2027-01-16": 2,
    "usage --by colour": 2,
    "usage --timezone Paris": 2,
    "leaderboard --top 0": 2,
    "nodes --json --csv": 2,
    "waste --send": 2,
    f"efficiency 357162 {TODAY}": 2,
    f"cost -o out {PBS}": 2,
    "cost": 2,
}


@pytest.fixture
def run(in_frozen_time, tmp_path):
    def run(line, code=0):
        (tmp_path / "mail.yml").write_text(MAIL)
        done = in_frozen_time(frozen.run, tmp_path, f"{line} {DEMO}")
        assert done.code == code, done.err
        return done.out

    return run


@pytest.mark.parametrize(
    "golden", [f"{name}.{form}" for name, (_, forms) in REPORTS.items() for form in forms]
)
def test_a_report(run, golden):
    name, form = golden.split(".")
    assert_golden(golden, run(f"{REPORTS[name][0]} {FLAGS[form]}"))


@pytest.mark.parametrize(("line", "code"), FAILURES.items())
def test_a_failure_has_its_exit_code_and_prints_no_report(run, line, code):
    assert run(line, code) == ""


def test_the_page_of_usage(run, tmp_path):
    run(f"usage {SLURM} -s 2027-01-14 --top 3 --html usage.html")
    words = words_of((tmp_path / "usage.html").read_text())
    assert_golden("usage-html.txt", re.sub(r"\S+ \d\d:\d\d by hpc", "TIME by hpc", words))


def test_the_files_of_cost(run, tmp_path):
    times = [f"2027-01-15T0{hour}:00:00Z" for hour in range(3)]
    with MockAzure() as azure:
        azure.usage["total"] = [usage(times[0], times[2], htc=[(F2, 2, 8), (HB, 120, 120)])]
        azure.usage["hourly"] = [
            usage(times[0], times[1], htc=[(F2, 2, 6)]),
            usage(times[1], times[2], htc=[(F2, 2, 2), (HB, 120, 120)]),
        ]
        login = azure.autoscale_json(tmp_path).name
        out = run(f"cost -o all -c {login} --prices-url {azure.prices_url} --json")
    assert_golden("cost-partitions.json", out)
    for name in ("jobs.csv", "partition.csv", "partition_hourly.csv"):
        assert_golden(f"cost-{name}", (tmp_path / "all" / name).read_bytes().decode())
    run("cost -o some -f jobid,user,jobname,state --queue gpu,long")
    assert_golden("cost-fmt-jobs.csv", (tmp_path / "some" / "jobs.csv").read_bytes().decode())


@pytest.mark.slow
def test_the_status_page(in_frozen_time, tmp_path):
    ((_, page),) = in_frozen_time(cranked.serve, tmp_path, DEMO, [cranked.Step(frozen.NOW)])
    words = words_of(page)
    # Which collectors there are, and how long ago each ran, is no promise.
    assert_golden("status-page.txt", re.sub(r"(?m)^\w+ (ok .*ago|off\b.*)\n", "", words))
