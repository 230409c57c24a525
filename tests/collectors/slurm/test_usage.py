"""Use by running jobs, and by one job, from output in the layout of Slurm 22.05."""

import pytest

from hpc_collectors.errors import CollectionError, NotApplicable, TooMuch, UnknownJob
from hpc_collectors.process import ProcessTools
from hpc_collectors.records import Job
from hpc_collectors.slurm import sacct, squeue
from hpc_collectors.slurm.scheduler import Slurm, SlurmSettings
from tests.support.slurm import add_table

MIB = 1 << 20
SITE = """\
AccountingStorageType   = accounting_storage/slurmdbd
JobAcctGatherType       = jobacct_gather/linux
PrivateData             = none
SlurmUser               = slurm(64030)
"""
REFUSED = "sstat: error: problem getting step_layout for StepId=13.batch: Invalid user id\n"
NO_SUCH_JOB = "slurm_load_jobs error: Invalid job id specified\n"
TRES = "cpu=4,mem=1000M,node=2"
ENDED = {"State": "COMPLETED", "End": 300}
STUB = ENDED | {"Partition": "", "Start": 300, "ElapsedRaw": 0}  # a short job's first, on 20.11


def run_row(job_id="7", **fields):
    times = {"Submit": 100, "Start": 200, "End": "Unknown", "ElapsedRaw": 100}
    named = {"JobID": job_id, "JobIDRaw": job_id, "State": "RUNNING", "AllocTRES": TRES}
    return named | times | {"Partition": "q", "TotalCPU": "00:00:00"} | fields


def step_row(name, cpu=None, mebibytes=0, **fields):
    """With `cpu`, one that has ended."""
    used = {"TotalCPU": cpu, "TRESUsageInTot": f"cpu=00:00:00,mem={mebibytes * MIB}"}
    return run_row(f"7.{name}", **(ENDED | used if cpu else {}) | fields)


def queue_row(**fields):
    times = {"SubmitTime": 100, "StartTime": 200, "EndTime": 300, "TimeUsed": "1:40"}
    return {"JobID": 7, "JobArrayID": 7, "State": "RUNNING", "tres-alloc": TRES} | times | fields


def live(step, cpu="00:00:01", tasks=1, largest=1, now=1):
    return f"{step}|{tasks}|{largest * MIB}|cpu={cpu},energy=0,mem={now * MIB},pages=0\n"


def jobs(count=1):
    fields = {"cpus": 4, "memory": 1000 * MIB, "submitted": 100, "started": 200, "elapsed": 90}
    return [Job(str(n), str(n), "ann", "", "q", "running", **fields) for n in range(7, 7 + count)]


@pytest.fixture
def slurm(replay):
    replay.add("scontrol", SITE)

    def make(sstat="", recorded=(), listed=None, **settings):
        replay.add("sstat", sstat)
        add_table(replay, "sacct", sacct, recorded)
        replay.add("squeue", stderr=NO_SUCH_JOB, code=1)
        if listed:
            add_table(replay, "squeue", squeue, listed)
        return Slurm(replay.tools(), SlurmSettings(**settings))

    return make


def test_live_and_ended_steps_add_up(slurm):
    # Step 1 ended between the two calls, so it is in both answers.
    steps = live("7.batch") + live("7.1", "00:00:15") + live("7.2", "1-00:00:00", 4, 100, 50)
    ended = [step_row("0", "01:00.500", 300, End=250), step_row("1", "00:20.000", 10, Start=250)]
    last = step_row("2", NTasks=4, Start=250)
    recorded = [run_row(), step_row("batch"), step_row("extern"), *ended, last]
    (usage,) = slurm(steps, recorded).usage(jobs(), 3).records
    assert (usage.cpu_used, usage.elapsed) == (1 + 60.5 + 20 + 86400, 100)
    assert usage.memory_used == (1 + 10 + 400) * MIB


@pytest.mark.parametrize(
    ("tasks", "largest", "now", "peak"),
    [(2, 300, 10, 600), (64, 500, 700, 1000), (2, 900, 1500, 1500), (1, 1200, 5, 1200)],
)
def test_only_memory_that_was_seen_passes_the_allocation(slurm, tasks, largest, now, peak):
    cluster = slurm(live("7.0", tasks=tasks, largest=largest, now=now), [run_row()])
    assert cluster.usage(jobs(), 0).records[0].memory_used == peak * MIB


@pytest.mark.parametrize(
    ("steps", "recorded"),
    [
        (live("7.batch"), [run_row(), step_row("batch"), step_row("0")]),
        (live("7.batch") + "7.0|1||\n", [run_row(), step_row("0")]),
        (live("7.batch") + live("7.0", tasks=3), [run_row(), step_row("0", NTasks=4)]),
        (live("7.extern"), [run_row()]),
        (live("7.batch"), []),
        (live("7.batch"), [run_row(Submit=50)]),
        (live("7.batch") + live("7.1"), [run_row(), step_row("1")]),
        (live("7.batch"), [run_row(), step_row("0", **ENDED)]),
    ],
    ids=[
        *("silent node", "no sample", "task gone", "extern alone", "not recorded", "another run"),
        *("step purged", "step without figures"),
    ],
)
def test_part_of_a_job_is_no_measurement(slurm, steps, recorded):
    assert slurm(steps, recorded).usage(jobs(), 0).records == []


def test_a_bad_line_loses_only_its_job(slurm):
    cluster = slurm(live("7.batch", "soon") + live("8.batch"), [run_row(), run_row("8")])
    listing = cluster.usage(jobs(2), 0)
    assert [usage.run for usage in listing.records] == ["8/100/200"]
    assert listing.skipped == {"bad_value": 1}


def test_budget(slurm, replay):
    slurm(usage_budget=60).usage(jobs(500), 0)
    asked = [call.split()[5].split(",") for call in replay.calls("sstat")]
    assert asked == [list(map(str, range(7, 57))), list(map(str, range(57, 67)))]


def test_a_hung_batch_loses_no_other(slurm, replay, monkeypatch):
    cluster = slurm(live("57.batch"), [run_row("57")])
    start = cluster.tools.start

    def start_or_time_out(command):
        if any(word.startswith("7,8") for word in command.args):
            raise TooMuch("sstat timed out")
        return start(command)

    monkeypatch.setattr(cluster.tools, "start", start_or_time_out)
    listing = cluster.usage(jobs(51), 0)
    assert (len(listing.records), listing.failures) == (1, ["sstat timed out"])
    with pytest.raises(TooMuch):
        cluster.usage(jobs(50), 0)


def test_refusal_says_how_to_grant_it(slurm, replay, monkeypatch):
    cluster = slurm()
    replay.add("sstat", live("7.batch"), stderr=REFUSED)
    with pytest.raises(NotApplicable, match=r"refused.*deploy/sudoers"):
        cluster.usage(jobs(2), 0)
    monkeypatch.setattr(ProcessTools, "runs_as", lambda *_: "ann")
    with pytest.raises(NotApplicable, match="only to SlurmUser"):
        cluster.usage(jobs(), 0)
    assert len(replay.calls("sstat")) == 1


@pytest.mark.parametrize("missing", ["accounting_storage/slurmdbd", "jobacct_gather/linux"])
def test_a_site_that_measures_nothing(slurm, replay, missing):
    replay.add("scontrol", SITE.replace(missing, "(null)"))
    with pytest.raises(NotApplicable):
        slurm().usage(jobs(), 0)


def test_an_outage_is_a_failure_though_sstat_exits_0(slurm, replay):
    cluster = slurm()
    gone = replay.folder / "gone"
    replay.script("sstat", f'touch {gone}; echo "sstat: error: couldn\'t get steps for job 7" >&2')
    replay.script("scontrol", f"[ -e {gone} ] && exit 1; echo '{SITE}'")
    with pytest.raises(CollectionError, match="scontrol failed"):
        cluster.usage(jobs(), 0)


@pytest.mark.parametrize(
    ("request_text", "mebibytes"), [("250Mc", 1000), ("1Gn", 2048), ("1500M", 1500)]
)
def test_finished_job_with_each_spelling_of_its_request(slurm, request_text, mebibytes):
    whole = run_row(**ENDED, AllocTRES="cpu=4,node=2", ReqMem=request_text, TotalCPU="01:40.000")
    without_total = {"TRESUsageInTot": "", "MaxRSS": 90 * MIB, "NTasks": 4, "Start": 250}
    steps = [step_row("0", "01:00.000", 300, End=250), step_row("1", "00:40.000", **without_total)]
    (job,) = slurm(recorded=[whole, *steps]).job("7")
    assert (job.cpu_used, job.memory_used, job.memory) == (100, 360 * MIB, mebibytes * MIB)


def test_running_job_is_asked_about_alone(slurm, replay):
    (job,) = slurm(live("7.batch", "00:01:00"), [run_row()], [queue_row()]).job("7")
    assert (job.state, job.cpu_used, job.sampled_at) == ("running", 60, 100)
    assert all(" -j 7 " in "".join(replay.calls(tool)) for tool in ("squeue", "sstat", "sacct"))


def test_another_users_job_shows_its_time(slurm, replay):
    cluster = slurm("", [run_row(), step_row("batch")], [queue_row()])
    replay.add("sstat", stderr=REFUSED)
    (job,) = cluster.job("7")
    assert (job.elapsed, job.cpu_used) == (100, None)


@pytest.mark.parametrize(
    ("word", "recorded", "state"),
    [
        ("COMPLETED", [], "completing"),
        ("COMPLETED", [run_row()], "completing"),
        ("COMPLETED", [run_row(**ENDED), step_row("batch")], "completing"),
        ("COMPLETED", [run_row(**ENDED), step_row("batch", "00:01.000")], "completed"),
        ("COMPLETED", [run_row(**STUB), step_row("batch", "00:01.000")], "completing"),
        ("PENDING", [run_row(State="REQUEUED", End=300, Submit=50)], "pending"),
        (None, [run_row()], "unknown"),
    ],
)
def test_a_job_has_ended_once_its_figures_are_in(slurm, word, recorded, state):
    (job,) = slurm("", recorded, word and [queue_row(State=word)]).job("7")
    assert (job.state, bool(job.ended)) == (state, state == "completed")


def test_an_array_task_that_is_cancelled_while_it_waits_has_ended(slurm):
    (job,) = slurm(listed=[queue_row(JobArrayID="7_3", State="CANCELLED", TimeUsed="0:00")]).job(
        "7_3"
    )
    assert (job.state, job.started, job.ended) == ("cancelled", None, 300)


def test_one_part_of_a_heterogeneous_job(slurm):
    parts = [queue_row(JobArrayID="7+0"), queue_row(JobID=8, JobArrayID="7+1")]
    assert [job.id for job in slurm(listed=parts).job("7+1")] == ["7+1"]


def test_a_job_is_unknown_only_if_accounting_could_have_said_so(slurm, replay):
    cluster = slurm()
    with pytest.raises(UnknownJob):
        cluster.job("7")
    replay.add("sacct", stderr="Slurm accounting storage is disabled\n", code=1)
    with pytest.raises(UnknownJob):
        cluster.job("7")
    replay.add("sacct", stderr="sacct: error: Connection refused\n", code=1)
    with pytest.raises(CollectionError, match="Connection refused"):
        cluster.job("7")


@pytest.mark.parametrize("job_id", ["0", "00", "4294967296", "7_9999999999", "7,8", "-a", "", "٧"])
def test_what_is_no_job_id_reaches_no_tool(slurm, replay, job_id):
    with pytest.raises(UnknownJob, match="not a Slurm job id"):
        slurm().job(job_id)
    assert not replay.calls("squeue")


@pytest.mark.parametrize(
    ("total", "sampled", "cpu_used"),
    [
        ("00:00:00", "15:12:00", 54_720.05),  # as Slurm 25.05 can record it
        ("00:00.004", "15:12:00", 54_720.05),  # the step was killed
        ("00:10.000", "00:00:11", 10.05),
        ("00:10.000", "213503982334-14:25:51", 10.05),
    ],
)
def test_a_steps_samples_stand_in_for_lost_cpu_time(slurm, total, sampled, cpu_used):
    step = step_row("0", **ENDED, TotalCPU=total, TRESUsageInTot=f"cpu={sampled},mem=1M")
    whole = run_row(**ENDED, TotalCPU="00:10.050" if total == "00:10.000" else "00:00.050")
    (job,) = slurm(recorded=[whole, step_row("batch", "00:00.050"), step]).job("7")
    assert job.cpu_used == pytest.approx(cpu_used)
    (usage,) = slurm(live("7.batch", "00:00:00"), [run_row(), step]).usage(jobs(), 0).records
    assert usage.cpu_used == pytest.approx(cpu_used - 0.05)


@pytest.mark.parametrize(
    ("steps", "mebibytes"),
    [
        ([(200, 300, 400), (200, 300, 400)], 800),
        ([(200, 251, 400), (250, 300, 300)], 400),
        ([(200, 240, 100), (220, 280, 200), (260, 300, 300)], 500),
        ([(200, 300, 900), (200, 300, 900)], 1000),
        ([(200, 300, 1100), (200, 300, 900)], 2000),
    ],
    ids=["together", "in turn", "staggered", "kept to 1000", "not kept to it"],
)
def test_memory_of_steps_side_by_side(slurm, steps, mebibytes):
    rows = [
        step_row(str(number), "00:01.000", peak, Start=start, End=end)
        for number, (start, end, peak) in enumerate(steps)
    ]
    (job,) = slurm(recorded=[run_row(**ENDED), *rows]).job("7")
    assert job.memory_used == mebibytes * MIB


@pytest.mark.parametrize(
    ("step", "is_known"),
    [
        (step_row("1", "00:01.000"), False),
        (step_row("0", **ENDED), False),
        (step_row("0", **ENDED, Start=299), True),
        (step_row("extern", **ENDED), True),
    ],
    ids=["first step purged", "node failed", "too short to matter", "extern"],
)
def test_an_ended_job_with_a_step_missing_has_unknown_use(slurm, step, is_known):
    recorded = [run_row(**ENDED, TotalCPU="00:01.000"), step_row("batch", "00:01.000", 5), step]
    (job,) = slurm(recorded=recorded).job("7")
    assert (job.cpu_used, job.memory_used) == ((1, 5 * MIB) if is_known else (None, None))


@pytest.mark.parametrize(("minutes", "elapsed"), [(60, 3600), ("UNLIMITED", None)])
def test_a_runaway_job_has_run_for_no_more_than_its_limit(slurm, minutes, elapsed):
    (job,) = slurm(recorded=[run_row(ElapsedRaw=864_000, TimelimitRaw=minutes)]).job("7")
    assert (job.runaway, job.elapsed) == (True, elapsed)


def test_a_job_that_squeue_hides_is_no_runaway(slurm, replay, monkeypatch):
    replay.add("scontrol", SITE.replace("none", "jobs"))
    monkeypatch.setattr(ProcessTools, "runs_as", lambda *_: "ann")
    assert [slurm(recorded=[run_row(User=u)]).job("7")[0].runaway for u in ("ann", "bo")] == [
        True,
        False,
    ]


@pytest.mark.parametrize("old_user", ["ann", "bo"])
@pytest.mark.parametrize("is_listed", [True, False])
def test_a_reused_id_leaves_out_the_old_array_and_no_task_of_the_new(slurm, old_user, is_listed):
    def task(number, raw_id, submit, end, user="ann", state="COMPLETED"):
        named = {"JobIDRaw": raw_id, "User": user, "State": state}
        return run_row(f"7_{number}", Submit=submit, Start=submit, End=end, **named)

    old = [task(1, 8, 100, 200, old_user), task(9, 7, 100, 200, old_user)]
    requeued = [task(3, 7, 10_000, 50_000, state="REQUEUED"), task(3, 7, 50_000, 60_000)]
    listed = [queue_row(JobArrayID="7_3", UserName="ann", SubmitTime=50_000)] if is_listed else None
    found = slurm("", [*old, task(2, 9, 10_000, 11_000), *requeued], listed).job("7")
    assert sorted((job.id, job.submitted) for job in found) == [("7_2", 10_000), ("7_3", 50_000)]
