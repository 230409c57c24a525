"""Ended jobs, and the options that are advised for them."""

import json

import pytest

from hpc_collectors.errors import Unreadable
from hpc_collectors.gridengine import accounting
from hpc_collectors.gridengine.scheduler import GridEngine
from hpc_collectors.records import Request
from tests.support.gridengine import record

MIB, GIB = 1 << 20, 1 << 30
END = 1_700_000_000


def ended(lab, *lines, since=END - 1000, **settings):
    lab.accounting.write_text("".join(lines))
    return lab.scheduler(**settings).history(since, END).records


def test_the_labs_own_file(lab):
    listing = lab.scheduler().history(0, 1 << 32)
    assert not listing.skipped
    assert sorted((job.id, job.state) for job in listing.records) == [
        ("1", "completed"),
        ("2", "failed"),
        ("3", "completed"),
        ("3", "requeued"),
        ("4", "completed"),  # once, though its task has a record too
        ("5", "timeout"),
        ("6.1", "completed"),
        ("6.2", "completed"),
        ("6.3", "completed"),
        ("7", "completed"),  # its request has a colon and a line break in it
    ]


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"failed": 37, "status": 137, "wall": 3601}, "timeout"),
        ({"failed": 37, "status": 137, "wall": 7200, "category": "", "queue": "gpu.q"}, "timeout"),
        ({"failed": 37, "status": 137, "category": "-l h_cpu=49"}, "timeout"),
        ({"failed": 37, "status": 137}, "out_of_memory"),
        ({"failed": 100, "status": 138, "category": "-l s_rt=99"}, "timeout"),
        ({"failed": 100, "status": 137}, "cancelled"),
        ({"failed": 100, "status": 139}, "failed"),
        ({"failed": 30, "status": 100}, "failed"),
        ({"failed": 19}, "node_fail"),
        ({"failed": 44, "status": 137}, "timeout"),
        ({"failed": 46, "status": 137}, "out_of_memory"),
        ({"failed": 47, "status": 137}, "out_of_memory"),
        ({"failed": 52, "status": 137}, "out_of_memory"),
        ({"failed": 100, "status": 137, "category": "-l h_vmem=127M"}, "out_of_memory"),
        ({"failed": 100, "status": 137, "vmem": 501 * MIB}, "out_of_memory"),  # the default
        ({"failed": 100, "status": 137, "category": "-l h_vmem=65M", "slots": 2}, "cancelled"),
        ({"failed": 100, "status": 152, "category": "-l s_vmem=127M"}, "out_of_memory"),
        ({"failed": 100, "status": 137, "category": "-l s_vmem=127M"}, "cancelled"),
        ({"status": 152, "category": "-l s_cpu=49"}, "timeout"),  # a child of the script got it
        ({"status": 137}, "failed"),
    ],
)
def test_outcomes(lab, fields, state):
    assert [job.state for job in ended(lab, record(1, END, **fields))] == [state]


@pytest.mark.parametrize(
    ("category", "memory", "limit"),
    [
        ("-U a,b -l h_rt=60,h_vmem=1.5g -pe smp 2", 3 * 10**9, 60),
        ("-l h_vmem=1G -soft -l h_rt=5", 2 * GIB, None),
        ("-l h_rt=INFINITY,h_vmem=INFINITY", None, None),
        ("-scope global -hard -l h_rt=1:0:0 -scope master -hard -l h_rt=9", 1000 * MIB, 3600),
    ],
)
def test_requests(lab, category, memory, limit):
    (job,) = ended(lab, record(1, END, pe="smp", slots=2, category=category))
    assert (job.memory, job.time_limit) == (memory, limit)


@pytest.mark.parametrize(
    ("fields", "settings", "peak"),
    [
        ({}, {}, 128 * MIB),
        ({}, {"memory_resource": "mem_free"}, None),  # this release has no resident peak
        ({"vmem": 0}, {}, None),
        ({"rss": 900_000}, {}, None),  # the samples missed it
        ({"status": 1}, {}, None),  # it may have been refused memory
        ({"pe": "mpi", "slots": 4}, {}, None),
    ],
)
def test_a_peak_is_given_only_where_advice_may_rest_on_it(lab, fields, settings, peak):
    assert ended(lab, record(1, END, **fields), **settings)[0].memory_used == peak


def test_the_tasks_of_a_parallel_job_add_up_if_all_were_read(lab):
    task = record(1, END - 50, wall=9, pe="mpi", slots=4, pe_task="1.n2")
    lines = (task, task, record(1, END, pe="mpi", slots=4, cpu=1))
    assert [job.cpu_used for job in ended(lab, *lines)] == [101]
    assert [job.cpu_used for job in ended(lab, *lines, since=END - 10)] == [None]
    lab.edit("environments.txt", "accounting_summary FALSE", "accounting_summary TRUE")
    assert [job.cpu_used for job in ended(lab, lines[-1], since=END - 10)] == [1]


def test_altairs_milliseconds_and_further_fields(lab):
    line = record(1, END * 1000 + 5, wall=100_000, failed=100, status=143, category="-l h_rss=1G")
    line = line.replace("\n", ":NONE:ann@login:5000:4000:login:/home:qsub a:b:100.0:7\n")
    (job,) = ended(lab, line.replace(":4000.000000:", ":0:"), memory_resource="h_rss")
    assert (job.ended, job.elapsed, job.state, job.memory_used) == (END, 100, "cancelled", 5000)


def write_json(lab, usage_key="eusage", use=None, **changes):
    use = use or {"cpu": 9.5, "maxvmem": 2048.0}
    fields = {
        "job_number": 5,
        "task_number": 2,
        "start_time": (END - 100) * 10**6,
        "end_time": END * 10**6 + 7,
        "owner": "ann",
        "qname": "all.q",
        "hostname": "n1",
        "slots": 1,
        "job_name": "a",
        "submission_time": (END - 130) * 10**6,
        "category": "-scope global -hard -l gpu=2",
        "failed": 0,
        "exit_status": 0,
        "usage": {"rusage": {"ru_maxrss": 10}, usage_key: use},
    }
    lab.accounting.with_suffix(".jsonl").write_text(json.dumps(fields | changes) + "\n")


@pytest.mark.parametrize(
    ("deleted_by", "failed", "limits", "state", "canceller"),
    [
        ("execd@n1", 100, "h_rt=100", "timeout", ""),
        ("execd@n1", 100, "h_rt=900,h_cpu=9", "timeout", ""),
        ("execd@n1", 100, "h_rt=900,h_vmem=1G", "out_of_memory", ""),
        ("qmaster@head", 37, "h_rt=900", "timeout", ""),
        ("qmaster@head", 25, "h_rt=900", "requeued", ""),
        ("ann@login", 25, "h_rt=900", "requeued", "ann"),
        ("ann@login", 100, "h_rt=100", "cancelled", "ann"),
        (None, 100, "h_rss=4K", "out_of_memory", ""),
        (None, 100, "h_rss=6K", "cancelled", ""),
    ],
)
def test_open_cluster_schedulers_kills(lab, deleted_by, failed, limits, state, canceller):
    kill = {"deleted_by": deleted_by, "failed": failed, "exit_status": 137}
    use = {"cpu": 9.5, "maxrss": 5000}
    write_json(lab, use=use, category=f"-scope global -hard -l {limits}", **kill)
    (job,) = ended(lab)
    assert (job.state, job.ending.cancelled_by) == (state, canceller)


@pytest.mark.parametrize("name", ["a:b", "ann:flow:0042:viewer", "1:2:3", ":"])
def test_a_name_may_have_colons(lab, name):
    line = record(7, END).replace(":job:", f":{name}:")
    assert [(job.id, job.name, job.elapsed) for job in ended(lab, line)] == [("7", name, 100)]
    assert accounting.end_times(line.encode()) == [END]


@pytest.mark.parametrize(
    ("name", "category", "interactive"),
    [
        ("viewer", "-l h_rt=9 -I y", True),
        ("viewer", "-I y -P physics", True),
        ("INTERACTIVE", "-l h_rt=9", False),
        ("QLOGIN", "-l h_rt=9", True),  # qlogin -now n
    ],
)
def test_sessions(lab, name, category, interactive):
    (job,) = ended(lab, record(1, END, category=category).replace(":job:", f":{name}:"))
    assert job.interactive == interactive


@pytest.mark.parametrize("usage_key", ["usage", "eusage"])
def test_open_cluster_schedulers_json(lab, usage_key):
    write_json(lab, usage_key)
    (job,) = ended(lab)
    assert (job.id, job.submitted, job.elapsed, job.ended) == ("5.2", END - 130, 100, END)
    assert (job.cpu_used, job.memory_used, job.gpus) == (9.5, 2048, (("", 2),))


def test_bad_lines_are_counted_and_an_unfinished_one_is_not(lab):
    lines = (record(1, END), "junk\n", record(2, END)[:90] + "\n", '{"a":\n', record(3, END))
    lab.accounting.write_text("".join(lines) + record(4, END)[:-3])
    listing = lab.scheduler().history(END - 1, END)
    assert ([job.id for job in listing.records], listing.skipped) == (["1", "3"], {"malformed": 3})
    with pytest.raises(Unreadable):
        ended(lab, "junk\n")


@pytest.mark.parametrize(
    ("category", "request_", "options"),
    [
        ("h_vmem=1G", Request(time_limit=5400), "-l h_rt=1:30:00"),
        ("h_vmem=1G", Request(memory=GIB + 1), "-l h_vmem=257M"),
        ("h_vmem=1G", Request(cpus=1), "-pe smp 1 -l h_vmem=4G"),  # the same in all
        ("gpu=2", Request(cpus=2, gpus=1), "-pe smp 2 -l h_vmem=1000M,gpu=1"),
        ("h_vmem=1G,h_data=1G", Request(cpus=1), "-pe smp 1 -l h_vmem=4G,h_data=4G"),
        ("h_cpu=60", Request(cpus=2), "-pe smp 2 -l h_vmem=1000M,h_cpu=0:02:00"),
        ("h_rt=60,h_cpu=50", Request(time_limit=120), "-l h_rt=0:02:00,h_cpu=0:01:40"),
        ("h_rt=90,s_rt=60", Request(time_limit=600), "-l h_rt=0:10:30,s_rt=0:10:00"),
        ("s_rt=60", Request(time_limit=600), "-l s_rt=0:10:00"),
        ("h_vmem=1G,s_vmem=900M", Request(memory=8 * GIB), "-l h_vmem=2G,s_vmem=1800M"),
        ("h_vmem=1G,s_vmem=900M", Request(memory=GIB), "-l h_vmem=256M"),
        ("h_vmem=1G -pe smp 2-8", Request(memory=GIB), "-pe smp 4 -l h_vmem=256M"),
        ("h_rt=60 -soft -l arch=x", Request(time_limit=600), "-hard -l h_rt=0:10:00"),
        ("h_rt=60 -scope master -hard -l h_vmem=1G", Request(memory=GIB), None),
        ("h_vmem=1G", Request(nodes=2), None),
    ],
)
def test_options(lab, category, request_, options):
    (job,) = ended(lab, record(1, END, pe="smp", slots=4, category=f"-l {category}"))
    assert GridEngine.request_options(job, request_) == options


def test_no_option_asks_for_more_than_the_queue_allows(lab):
    lab.edit("queues.txt", "h_vmem                INFINITY", "h_vmem INFINITY,[n1=2G]")
    (job,) = ended(lab, record(1, END, pe="smp", slots=4, category="-l h_vmem=1G"))
    assert GridEngine.request_options(job, Request(cpus=2)) == "-pe smp 2 -l h_vmem=2G"
    assert GridEngine.request_options(job, Request(cpus=1)) is None


def test_the_gap_between_two_time_limits_gives_way_to_the_queues_limit(lab):
    (job,) = ended(lab, record(1, END, queue="gpu.q", category="-l h_rt=3600,s_rt=3000"))
    options = GridEngine.request_options(job, Request(time_limit=7000))
    assert options == "-l h_rt=2:00:00,s_rt=1:56:40"


def test_a_queues_limit_for_each_slot_rules_out_fewer_slots(lab):
    lab.edit("queues.txt", "h_data                INFINITY", "h_data 1G")
    (job,) = ended(lab, record(1, END, pe="smp", slots=4))
    assert GridEngine.request_options(job, Request(cpus=1)) is None


def test_a_queues_soft_limit_comes_before_the_jobs_hard_one(lab):
    lab.edit("queues.txt", "s_rt                  INFINITY", "s_rt 0:30:00")
    assert ended(lab, record(1, END))[0].time_limit == 1800
