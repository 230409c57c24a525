"""What holds for every finding and suggestion, whatever the jobs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from hpc_collectors.records import FINAL_STATES, Capacity, Node
from hpc_exporter.analysis.waste import finished_findings
from tests.support.jobs import GIB, HOUR, finished, running, snapshot_of, suggest

MIB = 1 << 20
UNKNOWABLE = (
    *("cpus", "memory", "nodes", "submitted", "started", "elapsed", "time_limit", "billing"),
    *("cpu_used", "memory_used", "gpu_used", "gpu_idle_for", "sampled_at", "usable_cpus"),
)
many = settings(max_examples=120)
part = st.sampled_from([0, 0.001, 0.02, 0.1, 0.2, 0.3, 0.6, 0.79, 0.8, 1])


@st.composite
def arrays(draw, make, **fixed):
    """Tasks with one request and unlike use, each on nodes of its own."""
    cpus = draw(st.sampled_from([1, 2, 7, 16, 31, 32]))
    memory = draw(st.sampled_from([1000 * MIB, 9 * GIB, 100 * GIB, 128 * GIB]))
    gpus, nodes = draw(st.sampled_from([0, 0, 1, 4])), draw(st.sampled_from([1, 1, 4]))
    most_cpu, most_memory, most_gpu = draw(part | st.just(1 / cpus)), draw(part), draw(part)
    longest, count = draw(st.sampled_from([1, 5, 40])) * HOUR, draw(st.integers(1, 5))
    cpus, memory = fixed.get("cpus", cpus), fixed.get("memory", memory)
    gpus, nodes = fixed.get("gpus", gpus), fixed.get("nodes", nodes)
    tasks = []
    for n in range(count):
        scale = draw(st.sampled_from([1, 0.9, 0.2]))
        elapsed = int(longest * scale)
        tasks.append(
            make(
                f"7_{n}",
                array_id="7" * (count > 1),
                cpus=cpus,
                memory=memory,
                gpus=(("", gpus),) * bool(gpus),
                nodes=nodes,
                hosts=tuple(f"n{n}-{host}" for host in range(nodes)),
                elapsed=elapsed,
                cpu_used=most_cpu * scale * cpus * elapsed,
                memory_used=int(most_memory * scale * memory),
                gpu_used=most_gpu * scale * gpus * elapsed,
            )
        )
    return tasks


def nodes_under(jobs):
    """Each has 32 CPUs, 128 GiB and 4 GPUs."""
    return [
        Node(
            host,
            "mixed",
            ("normal",),
            Capacity.of(32, job.cpus // job.nodes, usable=True),
            Capacity.of(128 * GIB, job.memory // job.nodes, usable=True),
            (("", Capacity.of(4, sum(n for _, n in job.gpus) // job.nodes, usable=True)),),
        )
        for job in jobs
        for host in job.hosts
    ]


def judged(jobs, nodes=None):
    nodes = nodes or nodes_under(jobs)
    snapshot = snapshot_of(*(job for job in jobs if job.ended is None), nodes=nodes)
    faults = dict(snapshot.rule_faults)
    ended = [job for job in jobs if job.ended is not None]
    findings = [*snapshot.findings, *finished_findings(ended, snapshot.waste_policy, faults)]
    assert not faults
    return findings


def following(job, request):
    nodes = request.nodes or job.nodes
    return replace(
        job,
        cpus=request.cpus or job.cpus,
        memory=request.memory or job.memory,
        time_limit=request.time_limit or job.time_limit,
        gpus=(("", request.gpus),) if request.gpus else job.gpus,
        nodes=nodes,
        hosts=job.hosts[:nodes],
    )


def assert_is_enough(request, jobs):
    for job in jobs:
        new = following(job, request)
        assert new.cpus * job.elapsed >= job.cpu_used * 0.98
        assert new.memory >= job.memory_used and new.time_limit >= job.elapsed
        assert sum(count for _, count in new.gpus) * job.elapsed >= job.gpu_used


@pytest.mark.parametrize(
    ("rule", "jobs"),
    [
        ("low_cpu", arrays(running, gpus=0)),
        ("excess_memory", arrays(running)),
        ("scattered_nodes", arrays(running, nodes=4)),
        ("low_gpu", arrays(running, gpus=4)),
        ("low_gpu", arrays(finished, gpus=4)),
        ("stranded_gpus", arrays(running, gpus=1, nodes=1, cpus=32)),
        ("stranded_gpus", arrays(running, gpus=1, nodes=1, cpus=7, memory=128 * GIB)),
        ("serial_code", arrays(finished, gpus=0)),
        ("excess_time", arrays(finished)),
        ("past_low_cpu", arrays(finished, gpus=0)),
        ("past_excess_memory", arrays(finished)),
    ],
)
def test_advice_is_never_less_than_was_used_and_following_it_ends_the_finding(rule, jobs):
    followed = set()

    @many
    @given(jobs)
    def follow(jobs):
        findings = judged(jobs)
        assert len({finding.rule for finding in findings}) == len(findings)
        for finding in findings:
            if finding.request:
                assert_is_enough(finding.request, jobs)
            if finding.advice.startswith("Ask for"):
                after = judged([following(job, finding.request) for job in jobs])
                assert finding.rule not in [later.rule for later in after]
                followed.add(finding.rule)

    follow()
    assert rule in followed


@many
@given(arrays(running))
def test_a_job_that_uses_80_percent_of_its_memory_is_never_blamed_for_it(jobs):
    jobs[-1].memory_used = -(-jobs[-1].memory * 4 // 5)
    for finding in judged(jobs):
        assert finding.rule != "excess_memory" and "GiB" not in finding.figures
        assert not (finding.request and finding.request.memory)


@given(arrays(running) | arrays(finished), st.booleans())
def test_without_a_measurement_only_nodes_and_time_are_judged(jobs, interactive):
    unknown = dict.fromkeys(("cpu_used", "memory_used", "gpu_used"))
    jobs = [replace(job, interactive=interactive, **unknown) for job in jobs]
    assert {finding.rule for finding in judged(jobs)} <= {"scattered_nodes", "excess_time"}


@many
@given(arrays(running) | arrays(finished), st.data())
def test_nothing_raises_whichever_fields_are_unknown(jobs, data):
    nodes = nodes_under(jobs)
    gaps = st.dictionaries(st.sampled_from(UNKNOWABLE), st.sampled_from([None, 0]), max_size=4)
    flags = st.sets(st.sampled_from(["interactive", "whole_nodes", "shares_gpu"]))
    for node in nodes[:2]:
        setattr(node, data.draw(st.sampled_from(["cpus", "memory", "load"])), None)
    for job in jobs:
        job.sampled_at = job.elapsed
        if job.ended:
            job.state = data.draw(st.sampled_from(FINAL_STATES))
        for name, value in (data.draw(gaps) | dict.fromkeys(data.draw(flags), True)).items():
            setattr(job, name, value)
    for finding in judged(jobs, nodes):
        assert "None" not in finding.figures + finding.advice
    suggest(jobs)


@many
@given(arrays(finished))
def test_a_suggestion_covers_every_run(jobs):
    if suggestion := suggest(jobs):
        assert_is_enough(suggestion.request, jobs)
