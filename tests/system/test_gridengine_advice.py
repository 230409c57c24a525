"""Does what the program advises, as the job's owner, and looks at what real Grid Engine does."""

import random
import re
import shlex
from typing import NamedTuple

import pytest

from hpc_collectors.gridengine.scheduler import GridEngine
from hpc_collectors.process import ProcessTools
from hpc_collectors.records import Request
from tests.support.program import eventually
from tests.system.gridengine_lab import empty_lab

LAB = {"name": "lab", "scheduler": "gridengine"}
OWNER = "ge-bob"
MIB = 1 << 20
# Sizes are sampled, so each process holds its 40 MB for a while.
SMALL = "perl -e '$x = q(a); $x x= 4e7; sleep 6'"
LARGE = f"{SMALL} & {SMALL} & {SMALL} & wait"
UNTIL_RELEASED = "until [ -e $JOB_NAME.end ]; do sleep 0.3; done"


@pytest.fixture(scope="module")
def gridengine_lab():
    """With no jobs. The name makes it wait for any other Grid Engine on this machine."""
    with empty_lab() as lab:
        resources = lab.run("qconf", "-sc") + "exclusive excl BOOL EXCL YES YES 0 0"
        for name, kind in (("mem_free", "YES"), ("virtual_free", "JOB")):
            resources = re.sub(rf"(?m)^({name}( +\S+){{4}} +)NO", rf"\1{kind}", resources)
        lab.qconf("-Mc", resources)
        host = lab.run("hostname", "-s").strip()
        sizes = "slots=64,gpu=4,h_vmem=64G,mem_free=64G,virtual_free=64G,exclusive=true"
        lab.run("qconf", "-rattr", "exechost", "complex_values", sizes, host)
        lab.run("qconf", "-mattr", "queue", "slots", "64", "all.q")
        lab.run("qconf", "-drqs", "per_user")
        lab.qconf("-Msconf", lab.run("qconf", "-ssconf").replace("0:0:2", "0:0:1"))
        lab.add_queue("small.q", h_rt="0:05:00", h_vmem="200M", slots=4)
        yield lab


@pytest.fixture
def lab(gridengine_lab):
    yield gridengine_lab
    delete_all_jobs(gridengine_lab)


def delete_all_jobs(lab):
    lab.run("sh", "-c", "qdel -u '*' || :")  # it fails if there are none
    eventually(lambda: not lab.queue())


@pytest.fixture
def program(program_as, lab):
    program = program_as(OWNER, lab.env)
    program.configure(LAB)
    return program


@pytest.fixture
def scheduler(lab, monkeypatch):
    for name, value in lab.env.items():
        monkeypatch.setenv(name, value)
    return GridEngine(ProcessTools(60))


def qsub(lab, name, body, options="", lines=""):
    """`lines` are the script's `#$` lines, with `;` between them."""
    script = lab.folder / f"{name}.sh"
    script.write_text("".join(f"#$ {line}\n" for line in lines.split(";") if line) + body + "\n")
    argv = ("qsub", "-terse", "-N", name, "-wd", lab.folder / "out", *shlex.split(options), script)
    return lab.run(*argv, user=OWNER).split()[-1].partition(".")[0]  # after any warning


def states(lab, number):
    return {row["state"] for row in lab.queue() if row["id"] == number}


def records(lab, numbers):
    """What qacct has of each of these jobs, once all have ended."""

    def all_have_ended():
        assert not {row["id"] for row in lab.queue()} & set(numbers)
        assert lab.accounting.exists()
        found = {each["jobnumber"]: each for each in lab.qacct()}
        assert found.keys() >= set(numbers)
        return [found[number] for number in numbers]

    return eventually(all_have_ended, 180, 0.5)


def asked(record):
    """The hard requests in a record of qacct's."""
    items = re.search(r"-l (\S+)", record["category"].partition("-soft")[0])[1]
    return dict(item.split("=") for item in items.split(","))


def size(text):
    return int(text[:-1]) << {"M": 20, "G": 30}[text[-1]]


class Way(NamedTuple):
    lines: str
    options: str = ""
    body: str = SMALL
    memory_resource: str = "h_vmem"
    gpus: str | None = None


WAYS = {
    "lines": Way("-pe smp 4;-l h_vmem=1G;-l h_rt=2:00:00"),
    "command": Way("", "-pe smp 4 -l h_vmem=1G,h_rt=7200"),
    "default": Way("-pe smp 2;-l h_rt=7200"),
    "range": Way("-pe smp 2-4;-l h_vmem=1G,h_rt=7200"),
    "mpi": Way("-pe mpi 2;-l h_vmem=64M,h_rt=7200"),
    "array": Way("-t 1-2;-pe smp 2;-l h_vmem=1G,h_rt=7200"),
    "gpus": Way("-pe smp 2;-l gpu=2,h_vmem=1G,h_rt=7200", gpus="2"),
    "wishes": Way("-l h_vmem=1G,h_rt=7200", "-soft -l arch=none"),
    "limits": Way("-pe smp 4;-l h_vmem=1G,s_vmem=30M,h_data=30M,h_rt=7200,s_rt=7000"),
    "free": Way("-pe smp 4;-l mf=100M,h_vmem=30M,h_rt=7200", memory_resource="mem_free"),
    "perjob": Way("-pe smp 4;-l vf=1G,h_vmem=30M,h_rt=7200", memory_resource="virtual_free"),
    "time": Way("-l h_vmem=128M,h_rt=2"),
    "softtime": Way("-l h_vmem=128M,s_rt=2,h_rt=60"),
    "onlysofttime": Way("-l h_vmem=128M,s_rt=2"),
    "memory": Way("-l h_vmem=100M,h_rt=600", body=LARGE),
    "softmemory": Way("-l h_vmem=128M,s_vmem=100M,h_rt=600", body=LARGE),
    "queuetime": Way("-q small.q;-l h_vmem=128M,s_rt=2,h_rt=60"),
    "queuememory": Way("-q small.q;-l h_vmem=110M,h_rt=300", body=LARGE),
}


def test_advised_requests_are_granted_and_end_the_advice(lab, program):
    def submit(name, advice=""):
        way = WAYS[name]
        lines = way.lines if "-q " in way.lines else f"-q all.q;{way.lines}"
        return qsub(lab, name, way.body, f"{way.options} {advice}", lines)

    def suggestions():
        found = {}
        for resource in {way.memory_resource for way in WAYS.values()}:
            program.configure(LAB | {"memory_resource": resource})
            (report,) = program.json("efficiency")
            named = {each["name"]: each for each in report["suggestions"]}
            ours = (name for name, way in WAYS.items() if way.memory_resource == resource)
            found |= {name: named[name] for name in ours if name in named}
        return found

    first = dict(zip(WAYS, records(lab, [submit(name) for name in WAYS]), strict=True))
    advised = suggestions()
    assert advised.keys() == WAYS.keys()
    numbers = [submit(name, advised[name]["options"]) for name in WAYS]
    for (name, way), record in zip(WAYS.items(), records(lab, numbers), strict=True):
        advice, slots, got = advised[name], int(record["slots"]), asked(record)
        assert (record["failed"], record["exit_status"]) == ("0", "0"), advice
        assert slots == (advice["cpus"] or int(first[name]["slots"])), advice
        assert got.get("gpu") == way.gpus
        if advice["time_limit_seconds"]:
            limits = [int(got[key]) for key in ("h_rt", "s_rt") if key in got]
            assert min(limits) == advice["time_limit_seconds"], advice
        if advice["memory_bytes"]:
            times = 1 if way.memory_resource == "virtual_free" else slots
            assert size(got[way.memory_resource]) * times == advice["memory_bytes"], advice
    assert suggestions() == {}


def test_the_advice_of_waste_ends_its_finding(lab, program):
    program.configure(LAB, waste={"grace": "1s"})

    def findings():
        (report,) = program.json("waste")
        return [each for each in report["findings"] if each["rule"] == "excess_memory"]

    lines = "-q all.q;-pe smp 2-3;-l h_vmem=8G,s_vmem=7G"
    number = qsub(lab, "hoard", UNTIL_RELEASED, lines=lines)
    (finding,) = eventually(findings, pause=1)
    lab.run("qdel", number, user=OWNER)
    eventually(lambda: not lab.queue())
    number = qsub(lab, "hoard", UNTIL_RELEASED, finding["options"], lines)
    eventually(lambda: re.search(r"maxvmem=\d", lab.run("qstat", "-j", number)))
    assert "hc:h_vmem=61.000G" in lab.run("qhost", "-F", "h_vmem")  # three slots' share is 3G
    assert findings() == []


def test_a_job_that_is_told_to_ask_for_no_gpu_gets_none(lab, scheduler):
    (job,) = scheduler.job(qsub(lab, "nogpu", "true", "-h", "-l gpu=2"))
    options = GridEngine.request_options(job, Request(gpus=0))
    number = qsub(lab, "nogpu", UNTIL_RELEASED, options, "-l gpu=2")
    eventually(lambda: states(lab, number) == {"r"})
    assert "hc:gpu=4.0" in lab.run("qhost", "-F", "gpu")


def test_an_exclusive_job_leaves_nothing_idle_and_keeps_its_slots(lab, program, scheduler):
    lines = "-q all.q;-pe smp 2;-l excl=true,h_rt=7200"
    number = qsub(lab, "alone", f"{UNTIL_RELEASED}; sleep 2", lines=lines)
    eventually(lambda: states(lab, number) == {"r"})
    other = qsub(lab, "other", "true", "-q all.q")
    eventually(lambda: "exclusive" in lab.run("qstat", "-j", other))
    (node,) = (each for each in program.json("nodes") if each["node"] != "ge-dead")
    assert node["state"] == "allocated"
    assert node["cpus"] == {"allocated": 64, "idle": 0, "unavailable": 0}
    assert node["memory_bytes"]["idle"] == node["gpus"][""]["idle"] == 0
    assert scheduler.job(number)[0].whole_nodes
    (lab.folder / "out" / "alone.end").touch()
    records(lab, [number, other])
    assert [scheduler.job(each)[0].whole_nodes for each in (number, other)] == [True, False]
    (advice,) = program.json("efficiency", number)[0]["suggestions"]
    assert advice["options"] == "-l h_rt=0:10:00"


def test_a_session_is_known_by_its_kind_and_not_its_name(lab, scheduler):
    qrsh = f"qrsh -N viewer -wd {lab.folder}/out '{UNTIL_RELEASED}' </dev/null >/dev/null 2>&1 &"
    lab.run("sh", "-c", qrsh, user=OWNER)
    qsub(lab, "INTERACTIVE", UNTIL_RELEASED)

    def are_told_apart(jobs):
        kinds = {job.name: job.interactive for job in jobs}
        assert (kinds.get("viewer"), kinds.get("INTERACTIVE")) == (True, False)

    eventually(lambda: are_told_apart(scheduler.queue().records) or True, pause=0.5)
    for name in ("viewer", "INTERACTIVE"):
        (lab.folder / "out" / f"{name}.end").touch()
    eventually(lambda: are_told_apart(scheduler.history(0, 1 << 32).records) or True, pause=0.5)


def why(program, number):
    (wait,) = program.json("why", number)["waiting"]
    assert wait["expected_start"] is None
    return wait


def test_each_remedy_removes_the_obstacle_that_it_names(lab, program):
    """One job has every obstacle at once, and they come in the order in which they would last."""
    before = qsub(lab, "before", "true", "-h -t 1-2")
    number = qsub(lab, "stuck", "[ -e mended ] || exit 100", "-q all.q")
    by_task = qsub(lab, "bytask", UNTIL_RELEASED, f"-t 1-2 -hold_jid_ad {before}")
    lab.run("qdel", f"{before}.1")
    eventually(lambda: states(lab, by_task) == {"r", "hqw"})
    eventually(lambda: states(lab, number) == {"Eqw"})
    lab.run("qalter", "-a", "203701010000", "-hold_jid", before, number, user=OWNER)
    lab.run("qhold", number, user=OWNER)
    lab.run("qhold", "-h", "o", number)
    assert "operator" in why(program, number)["cause"]
    lab.run("qrls", "-h", "o", number)
    (lab.folder / "out" / "mended").touch()
    for job, words in (
        (number, "error state"),
        (number, "user hold"),
        (number, "no earlier than 2037"),
        (number, f"waits for job {before}"),
        (by_task, f"waits for job {before}"),
    ):
        wait = why(program, job)
        assert words in wait["cause"]
        command = wait["remedies"][0].partition(", run: ")[2]
        # qmod -cj exits with 1 even when it works. What is in the way next shows that it did.
        lab.run("sh", "-c", f"{command} || :" if words == "error state" else command, user=OWNER)
    eventually(lambda: states(lab, by_task) == {"r"})
    (lab.folder / "out" / "bytask.end").touch()
    # The run that ended in the error state has a record too, and the last one is flushed later.
    eventually(lambda: [r["exit_status"] for r in records(lab, [number, by_task])] == ["0", "0"])


def test_the_owner_is_told_to_lift_the_holds_that_are_hers(lab, program):
    number = qsub(lab, "held", "true", "-h -t 1-4")
    lab.run("qhold", "-h", "s", f"{number}.1")
    (remedy,) = why(program, f"{number}.3")["remedies"]
    lab.run(*shlex.split(remedy.partition(", run: ")[2]), user=OWNER)
    eventually(lambda: len(lab.queue()) == 1)
    assert why(program, f"{number}.1")["remedies"] == ["Ask an administrator to release it."]


def test_why_names_what_is_short_and_a_closed_host_before_that(lab, program):
    holder = qsub(lab, "holder", UNTIL_RELEASED, "-q all.q -l h_vmem=60G,gpu=3")
    eventually(lambda: states(lab, holder) == {"r"})
    memory = qsub(lab, "memory", "true", "-q all.q -pe smp 2 -l h_vmem=3G")
    gpus = qsub(lab, "gpus", "true", "-q all.q -l gpu=2")
    too_many = qsub(lab, "many", "true", "-h -l gpu=5")
    assert "1 lacks only free memory (it needs h_vmem=6G)" in why(program, memory)["cause"]
    assert "1 lacks only free GPUs (it needs gpu=2)" in why(program, gpus)["cause"]
    assert "too small: it needs gpu=5" in why(program, too_many)["cause"]
    lab.run("qmod", "-d", "*")
    try:
        assert re.search(r"all\.q@\S+ \(queue disabled\)", why(program, gpus)["cause"])
        assert "draining" in {node["state"] for node in program.json("nodes")}
    finally:
        lab.run("qmod", "-e", "*")
    lab.run("qdel", holder)
    records(lab, [memory, gpus])


def test_a_rescheduled_job_is_one_job(lab, program):
    number = qsub(lab, "again", f"[ $RESTARTED = 1 ] || {{ {UNTIL_RELEASED}; exit 99; }}")
    eventually(lambda: states(lab, number) == {"r"})
    lab.run("qhold", number, user=OWNER)
    (lab.folder / "out" / "again.end").touch()

    def runs():
        return [job["state"] for job in program.json("efficiency", number)[0]["jobs"]]

    eventually(lambda: runs() == ["requeued"] and states(lab, number) == {"hRq"}, pause=0.5)
    assert program.json("why", number)["states"] == {"held": 1}
    (remedy,) = why(program, number)["remedies"]
    lab.run(*shlex.split(remedy.partition(", run: ")[2]), user=OWNER)
    eventually(lambda: program.json("why", number)["states"] == {"completed": 1}, pause=0.5)
    assert program.json("efficiency", number)[0]["total"]["jobs"] == 2


def random_site(lab, choose):
    """Three queues with limits, and two sets of quotas. Returns the names of the queues."""
    host = lab.run("hostname", "-s").strip()
    queues = ["ra.q", "rb.q", "rc.q"]
    for queue in queues:
        lab.add_queue(
            queue,
            slots=choose([2, 4, 8]),
            pe_list=choose(["smp", "mpi", "smp mpi", "smp mpi"]),
            h_rt=choose(["INFINITY", "600", "3600", f"600,[{host}=7200]"]),
            s_rt=choose(["INFINITY", "INFINITY", "1800"]),
            h_vmem=choose(["INFINITY", "1G", "2G", f"4G,[{host}=1G]"]),
        )
    selections = (
        *(
            "",
            "users {*}",
            f"users {OWNER}",
            "users ge-alice",
            f"users *,!{OWNER}",
            "users @arusers",
        ),
        *("projects physics", "projects {*}", "projects !physics", "pes smp", "pes {*}"),
        *(
            "queues ra.q",
            "queues {*}",
            "queues r*,!rb.q",
            "hosts {*}",
            "users {*} queues {ra.q,rb.q}",
        ),
    )
    limits = ("slots=2", "slots=4", "slots=6", "h_vmem=3G", "gpu=1", "h_rt=1800", "slots=5,gpu=2")
    for name in ("one", "two"):
        rules = [f"limit {choose(selections)} to {choose(limits)}" for _ in range(3)]
        enabled = f"enabled {choose(['TRUE'] * 5 + ['FALSE'])}"
        lab.qconf("-Arqs", "\n".join(["{", f"name {name}", enabled, *rules, "}"]))
    return queues


def random_options(choose):
    parts = (
        ["-q ra.q", "-q rb.q", "-q rc.q", "-q ra.q,rb.q", "-q 'r?.q'"],
        ["", "", "-pe smp 2", "-pe smp 5", "-pe smp 3-9", "-pe mpi 4", "-pe mpi 7", "-pe '*' 3"],
        ["", "", "-l h_rt=600", "-l h_rt=3600", "-l h_rt=7200", "-l s_rt=3600"],
        ["", "", "-l h_vmem=1G", "-l h_vmem=2G", "-l h_vmem=4G"],
        ["", "", "", "-l gpu=1", "-l gpu=2"],
        ["", "-P physics", "-P biology"],
        ["", "", "-soft -l h_rt=99999"],
    )
    return " ".join(map(choose, parts))


@pytest.mark.parametrize("seed", range(3))
def test_a_job_that_can_never_start_waits_on_an_empty_cluster(lab, scheduler, seed):
    choose = random.Random(seed).choice
    queues = random_site(lab, choose)
    try:
        requests = [random_options(choose) for _ in range(25)]
        jobs = {qsub(lab, "random", "true", f"-h {each}"): each for each in requests}
        said = {number: scheduler.explain(scheduler.job(number)[0]) for number in jobs}
        lab.run("qrls", ",".join(jobs), user=OWNER)

        def nothing_more_starts():
            """The scheduler has been through an empty cluster, and started only a later job."""
            waiting = lab.queue()
            assert all(row["state"] == "qw" for row in waiting)
            probe = qsub(lab, "probe", "true", "-q all.q -l h_rt=60,h_vmem=100M -p -1000")
            eventually(lambda: not states(lab, probe))
            assert lab.queue() == waiting
            return {row["id"] for row in waiting}

        waiting = eventually(nothing_more_starts, 180, 0.5)
        never = {number for number in jobs if said[number].never_starts}
        too_large = {number for number in jobs if "too small" in said[number].cause}
        assert [(jobs[each], said[each].cause) for each in (never | too_large) - waiting] == []
        assert len(never) >= 3 and len(jobs) - len(waiting) >= 3
    finally:
        delete_all_jobs(lab)
        lab.run("qconf", "-drqs", "one,two")
        for queue in queues:
            lab.run("qconf", "-dq", queue)
