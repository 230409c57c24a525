"""Does what the program advises on real OAR, as the job's owner, and looks at what happens."""

import random
import re
import shlex
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from hpc_collectors.oar.scheduler import Oar
from hpc_collectors.process import ProcessTools
from tests.support.program import eventually
from tests.system import gpu_exporters
from tests.system.oar_lab import change

LAB = {"name": "lab", "scheduler": "oar", "interval": "1s"}
QUOTAS = Path("/etc/oar/scheduler_quotas.conf")
NAP = "sleep 86400"
ACTIVE = "state NOT IN ('Terminated', 'Error')"


class Way(NamedTuple):
    """How a job asks: by the #OAR lines of its script, and on the command line."""

    lines: tuple = ()
    typed: tuple = ()

    def following(self, advice):
        if edit := advice["edit"]:
            remove, add = edit["remove"], edit["add"]
        else:
            assert not any(line.startswith(("-l", "--resource")) for line in self.lines)
            remove, add = ["-l"], advice["options"]
        lines = [line for line in self.lines if line.split()[0] not in remove]
        typed = [option for option in self.typed if option.split()[0] not in remove]
        (lines if add.startswith("#OAR ") else typed).append(add.removeprefix("#OAR "))
        return Way(tuple(lines), tuple(typed))

    def submit(self, lab, name, command):
        """Gives the id of its first task."""
        script = lab.folder / "work" / f"{name}-{time.monotonic_ns()}.sh"
        script.write_text("\n".join(["#!/bin/sh", *(f"#OAR {x}" for x in self.lines), command, ""]))
        script.chmod(0o755)
        return lab.submit("-n", name, *shlex.split(" ".join(self.typed)), "-S", script)


@pytest.fixture(scope="module")
def empty_lab(oar_lab):
    with oar_lab.emptied():
        yield oar_lab


@pytest.fixture
def lab(empty_lab):
    yield empty_lab
    if ids := empty_lab.sql(f"SELECT job_id FROM jobs WHERE {ACTIVE}"):
        empty_lab.run("oardel", *(str(job_id) for (job_id,) in ids), user="root")
    until_none(empty_lab, ACTIVE)


@pytest.fixture
def owner(program_as, lab):
    program = program_as("oaruser1")
    program.configure(LAB)
    return program


def until_none(lab, condition):
    def none():
        left = lab.sql(f"SELECT job_id, job_name, state, message FROM jobs WHERE {condition}")
        if left:  # by itself, OAR may rest for ten seconds between two passes
            lab.run("/usr/sbin/oarnotify", "-e", "default", user="root")
        assert not left

    eventually(none, seconds=240, pause=1)


def given(lab, job_id):
    """For each task: its cores, nodes and GPUs, and whether all lie on node3."""
    return lab.sql(f"""SELECT count(*) AS cores, count(DISTINCT host) AS nodes,
        count(DISTINCT gpu) AS gpus, bool_and(host = 'node3') AS third
        FROM jobs JOIN assigned_resources ON moldable_job_id = assigned_moldable_job
        JOIN resources USING (resource_id) WHERE array_id = {job_id} GROUP BY job_id""")


def walltimes(lab, job_id):
    query = (
        f"SELECT moldable_walltime FROM moldable_job_descriptions WHERE moldable_job_id = {job_id}"
    )
    return [seconds for (seconds,) in lab.sql(query)]


def schedule(lab):
    """Returns once a pass that began after this call has been over all the jobs."""
    last = lab.submit("-q", "long", "-t", "postpone=2030-01-01", "true", user="oaruser2")
    until_none(lab, f"job_id = {last} AND message NOT LIKE '%Karma%'")


@contextmanager
def drained(lab, cores):
    change(f"UPDATE resources SET drain = 'YES' WHERE {cores}")
    try:
        yield
    finally:
        change("UPDATE resources SET drain = 'NO'")


# Each with the cores, nodes and GPUs that it must be given again; None where OAR may choose.
WAYS = {
    "cores": (Way(("-l core=3,walltime=2",)), (3, None, None)),
    "typed": (Way(typed=("-l nodes=2/core=2,walltime=2",)), (4, 2, None)),
    "default": (Way(), (1, 1, None)),
    "time-only": (Way(("--resource walltime=3",)), (1, 1, None)),
    "whole": (Way(("-l host=1,walltime=2",)), (8, 1, None)),
    "sockets": (Way(("-l host=2/cpu=1",)), (8, 2, None)),
    "gpus": (Way(("-l host=1/gpu=2,walltime=2", "-p gpu > 0")), (8, 1, 2)),
    "groups": (Way(("-l {gpu > 0}/gpu=1+{gpu IS NULL}/core=2,walltime=2",)), (6, None, 1)),
    "third-by-filter": (Way(("-l {host = 'node3'}/core=2,walltime=2",)), (2, 1, 0)),
    "third-typed": (Way(typed=("-l \"{host = 'node3'}/core=1,walltime=2\"",)), (1, 1, 0)),
    "third-by-property": (Way(("-p host = 'node3'", "-l core=1,walltime=2")), (1, 1, 0)),
    "moldable": (Way(("-l core=1,walltime=9", "-l core=2,walltime=2")), (2, None, None)),
    "both": (Way(("-l core=1,walltime=9",), ("-l core=2,walltime=2",)), (2, None, None)),
    "array": (Way(("--array 2", "-l core=2,walltime=2")), (2, None, None)),
    "too-short": (Way(("-l core=1,walltime=0:0:2",)), (1, 1, None)),
}


def test_a_time_limit_is_advised_however_the_job_asked(lab, owner, program_as):
    for name, (way, _) in WAYS.items():
        way.submit(lab, name, NAP if name == "too-short" else "sleep 1")
    stranger = program_as("nobody")  # to whom OAR does not show the oarsub line
    stranger.configure(LAB)
    until_none(lab, ACTIVE)

    def suggestions(program):
        (report,) = program.json("efficiency", "--user", "oaruser1", "--top", "99")
        return {each["name"]: each for each in report["suggestions"] if each["name"] in WAYS}

    followed = {}
    for advised in map(suggestions, (owner, stranger)):
        assert advised.keys() == WAYS.keys()
        for name, advice in advised.items():
            followed[name, WAYS[name][0].following(advice)] = advice["time_limit_seconds"]
    again = {way.submit(lab, name, "sleep 3"): (name, t) for (name, way), t in followed.items()}
    until_none(lab, ACTIVE)
    assert not lab.sql(f"""SELECT job_name FROM jobs WHERE job_id >= {min(map(int, again))}
        AND (state <> 'Terminated' OR exit_code <> 0)""")
    for job_id, (name, limit) in again.items():
        assert walltimes(lab, job_id) == [limit], name
        tasks, expected = given(lab, job_id), (*WAYS[name][1], name.startswith("third") or None)
        assert len(tasks) == 1 + (name == "array")
        for task in tasks:
            assert all(a in (None, b) for a, b in zip(expected, task, strict=True)), (name, task)
    assert suggestions(owner) == {}


# Each way, how busy it keeps its GPUs, and the cores and GPUs that the advice must give it.
GPU_WAYS = [
    {
        "level": (Way(("-l gpu=1,walltime=2", "-p gpu > 0")), 0, (4, 0)),
        "filter": (Way(typed=("-l '{gpu > 0}/core=2,walltime=2'",)), 0, (2, 0)),
        "two": (Way(("-l {gpu > 0}/host=1/gpu=2,walltime=2",)), 20, (4, 1)),
    },
    {
        "node": (Way(("-l host=1,walltime=2", "-p gpu IS NOT NULL")), 0, (8, 0)),
        "named": (Way(("-l host=1,walltime=2", "-p host = 'node6'")), 20, (4, 1)),
    },
]


@pytest.mark.parametrize("ways", GPU_WAYS)
def test_fewer_gpus_or_none_are_advised_however_the_job_asked(lab, owner, prometheus, ways):
    gpus = []
    low = {"after": "4s", "min_wasted_gpu_hours": 0}
    waste = {"grace": "0s", "rules": {"idle_gpu": {"after": "4s"}, "low_gpu": low}}

    def start(jobs):
        """Each job's work is spread over the GPUs that it gets."""
        ids = {name: jobs[name].submit(lab, name, NAP) for name in reversed(jobs)}
        until_none(lab, f"{ACTIVE} AND state <> 'Running'")
        held = {name: given(lab, job_id)[0][2] for name, job_id in ids.items()}
        gpus[:] = [(ids[n], ways[n][1] * 2 / held[n]) for n in ids for _ in range(held[n])]
        return ids

    def findings():
        (report,) = owner.json("waste", "--running")
        return {each["job_id"]: each for each in report["findings"]}

    with gpu_exporters.exporter("dcgm", gpus) as address:
        source = {"url": prometheus(address).url, "exporter": "dcgm"}
        timers = {"gpu_metrics": {"interval": "10m"}}
        owner.configure(LAB | {"gpu_metrics": source, "collectors": timers}, waste=waste)
        ids = start({name: way for name, (way, _, _) in ways.items()})
        found = eventually(lambda: len(now := findings()) == len(ways) and now, pause=1)
        lab.run("oardel", *ids.values())
        until_none(lab, ACTIVE)
        ids = start({name: ways[name][0].following(found[ids[name]]) for name in ways})
        for name, job_id in ids.items():
            ((cores, _, held, _),) = given(lab, job_id)
            assert ((cores, held), walltimes(lab, job_id)) == (ways[name][2], [7200]), name

        def judged():
            scrape = owner.once()
            means = scrape.by("hpc_job_gpu_efficiency_ratio", "job_id")
            assert means == pytest.approx({job_id: 0.4 for job_id, _ in gpus})
            assert scrape.total("hpc_running_gpu_measured_seconds") > 4

        eventually(judged, pause=1)
        assert findings() == {}


def why(owner, job_id):
    (answer,) = owner.json("why", job_id)["waiting"]
    return answer


def follow(lab, remedy):
    lab.run(*shlex.split(remedy.partition(": ")[2]))


def test_each_remedy_removes_the_obstacle_that_it_names(lab, owner):
    held = lab.submit("--hold", "true")
    array = lab.submit("--hold", "--array", "3", "true")
    first = lab.submit("--hold", "true")
    second = lab.submit("-a", first, "true")
    with drained(lab, "host = 'node1'"):
        seized = lab.submit("-p", "host = 'node1'", "true")
        lab.run("oarhold", seized, user="root")
        until_none(lab, f"job_id = {seized} AND state <> 'Hold'")
    for job_id in (held, array, second, seized):
        answer = why(owner, job_id)
        assert answer["expected_start"] is None and not answer["never_starts"]
        follow(lab, answer["remedies"][-1])
    until_none(lab, f"job_id >= {held} AND state <> 'Terminated'")


def test_why_leads_with_the_obstacle_that_lasts_longest(lab, owner):
    running = lab.submit("-l", "{host = 'node2'}/core=1,walltime=1", NAP)
    until_none(lab, f"job_id = {running} AND state <> 'Running'")
    tomorrow = int(time.time()) + 86400
    date = time.strftime("%F %T", time.localtime(tomorrow))
    with drained(lab, "host = 'node2'"):
        needs_node = lab.submit("-a", running, "-l", "host=6,walltime=1", "true")
        too_large = lab.submit("-a", running, "--project", "capped", "-l", "core=3", "true")
        postponed = lab.submit("-a", running, "-t", f"postpone={date}", "true")
        late = lab.submit("-t", f"deadline={date}", "-l", "walltime=48", "true")
        schedule(lab)
        states = {node["node"]: node["state"] for node in owner.json("nodes")}
        assert states["node2"] == "draining"
        node, quota = why(owner, needs_node), why(owner, too_large)
    assert "in service" in node["cause"] and not node["never_starts"]
    assert node["details"][0] == "node2 has 8 of 8 cores out of service: drain."
    assert "quota" in quota["cause"] and quota["never_starts"]

    def is_postponed():  # the plan is rewritten at each pass
        answer = why(owner, postponed)
        assert (answer["reason"], answer["expected_start"]) == ("BeginTime", tomorrow)
        assert "postponed" in answer["cause"]
        return answer

    for answer in (node, quota, eventually(is_postponed)):
        assert f"Job {running} must end; it is running." in answer["details"]
    assert date in why(owner, late)["details"][0]

    lab.run("oardel", running)
    until_none(lab, f"job_id = {needs_node} AND state <> 'Terminated'")


def random_request(chance):
    levels = ["core={n}", "host=1/core={n}", "host=1", "host=1", "cpu=1", "core=BEST"]
    levels += ["{{host = 'node2'}}/core=1", "{{gpu > 0}}/gpu=1"]
    choices = [chance.choice(levels) for _ in range(chance.choice([1, 1, 2]))]
    spelt = (f"{c.format(n=chance.randint(1, 8))},walltime={chance.randint(1, 4)}" for c in choices)
    return [word for choice in spelt for word in ("-l", choice)]


def test_a_job_that_can_never_start_waits_whichever_nodes_are_free(lab):
    chance, oar = random.Random(5), Oar(ProcessTools(120))
    change("""INSERT INTO resources (network_address, host, cpu, core, cpuset, state_num)
        SELECT 'small', 'small', 99, 100 + i, i, 1 FROM generate_series(0, 1) i""")
    choices = ([-1, 1, 2, 3, 6], [-1] * 7 + [0], [-1, -1, 3, 12])
    quotas = {f"p{n}": [chance.choice(each) for each in choices] for n in range(30)}
    with QUOTAS.open("a") as file:
        for project, quota in quotas.items():
            rule = f"$Gantt_quotas->{{'*'}}->{{'{project}'}}->{{'*'}}->{{'/'}}"
            file.write(f"{rule} = {quota}; # oar-lab\n")

    def waiting():
        """Those for which OAR finds no time at all."""
        schedule(lab)
        return {job.id: job for job in oar.queue().records if job.reason_text.startswith("No ")}

    with drained(lab, "host IN ('node2', 'small')"):
        for project in quotas:
            lab.submit("--project", project, *random_request(chance), "true")
        jobs = waiting()
        answers = {job_id: oar.explain(job) for job_id, job in jobs.items()}
    never = {job_id for job_id, answer in answers.items() if answer.never_starts}
    assert never <= waiting().keys()
    with drained(lab, "host <> 'small'"):
        left = waiting().keys()
    assert len(never) >= 5 and never <= left
    assert any("quota" in answers[job_id].cause for job_id in jobs.keys() - left)

    remedied = []
    for job_id in sorted(never):
        for remedy in answers[job_id].remedies:
            most = {
                unit: int(n) for n, unit in re.findall(r"(\d+) (resources|resource hours)", remedy)
            }
            cores = min(jobs[job_id].cpus or 1, most.get("resources", 99))
            seconds = min(jobs[job_id].time_limit, most.get("resource hours", 99) * 3600 // cores)
            request = f"core={cores},walltime=0:0:{seconds}"
            remedied.append(lab.submit("--project", jobs[job_id].account, "-l", request, "true"))
    until_none(lab, f"job_id IN ({','.join(remedied)}) AND state <> 'Terminated'")
