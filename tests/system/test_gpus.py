"""GPU use from real Slurm 24.11 on made-up sensors, and from real Prometheus on stand-ins."""

import base64
import gzip
import json
from contextlib import ExitStack

import pytest

from tests.support.program import eventually
from tests.support.smtp import MailServer
from tests.system import gpu_exporters

LAB = {"name": "lab", "scheduler": "slurm", "interval": "2s"}
WASTE = {"grace": "0s", "rules": {"idle_gpu": {"after": "4s"}}}
MIB = 1 << 20
# As in docs/gpus.md.
OLDER_JOBSTATS = """
nvidia_gpu_duty_cycle * on (instance, minor_number) group_left (jobid)
  count_values by (instance, minor_number) ("jobid", nvidia_gpu_jobId)
"""


@pytest.fixture
def lab(gpu_lab):
    yield gpu_lab
    for partition in ("gpu", "shard"):
        gpu_lab.run("scancel", "-p", partition)
    eventually(lambda: not gpu_lab.run("squeue", "-h", "-p", "gpu,shard"))


def gpu_lines(program):
    items = json.loads(program.run("check", "--json").stdout)
    return [item for item in items if item["name"] in ("gpus", "gpu_metrics")]


def idle_users(scrape, cluster):
    wasteful = scrape.by("hpc_wasteful_jobs", "cluster", "user", "rule")
    return {u for (c, u, rule), n in wasteful.items() if n and (c, rule) == (cluster, "idle_gpu")}


def test_slurms_own_figures_give_what_each_vendor_allows(lab, program_as):
    """The sensors are AMD's, but a job on one GPU reads as it would on NVIDIA's."""
    root, alice = program_as("root", lab.env), program_as("alice", lab.env_without_others)
    polled = LAB | {"collectors": {"usage": {"interval": "2s"}}}
    clusters = polled | {"name": "nvidia", "gpu_vendor": "nvidia"}, polled | {"name": "plain"}
    with MailServer() as server:
        mail = server.config | {"send_every": "1s", "rules": ["idle_gpu"]}
        root.configure(*clusters, waste=WASTE, mail=mail, new_series_delay="0s")
        daemon = root.serve()
        one_gpu = ("-p", "gpu", "--gres=gpu:1", "--mem=100")
        busy = lab.submit("use-gpu 600:80:80:1000", *one_gpu)
        idle = lab.submit("use-gpu 600:0:0:0", *one_gpu, user="bob")

        def measured():
            scrape = daemon.scrape()
            means = scrape.by("hpc_job_gpu_efficiency_ratio", "cluster", "job_id")
            # The first sample may come before the program has reached the GPU.
            known = {("nvidia", busy): 0.75, ("nvidia", idle): 0, ("plain", idle): 0}
            assert means == pytest.approx(known, abs=0.0501)
            assert idle_users(scrape, "nvidia") == idle_users(scrape, "plain") == {"bob"}
            assert (scrape.total("hpc_running_gpu_measured_seconds", user="alice") or 0) >= 20

        eventually(measured, seconds=120, pause=0.5)
        eventually(lambda: server.letters)
    assert set(server.recipients) == {"bob@example.org"}
    assert f"Job {idle} " in server.letters[0].body

    lines = [(i["cluster"], i["status"], i["detail"].partition(":")[0]) for i in gpu_lines(root)]
    assert ("nvidia", "ok", "mean use from the daemon's polls of sstat") in lines
    assert ("plain", "ok", "sstat tells idle from in use") in lines
    assert [status for cluster, status, _ in lines if cluster == "plain"][-1] == "off"

    lab.run("scancel", busy, idle)

    def stored():
        scrape = daemon.scrape()
        own = {"cluster": "nvidia", "user": "alice"}
        seconds = scrape.total("hpc_gpu_measured_seconds_total", **own)
        assert seconds
        assert [[f"{seconds:.0f}"]] == lab.rows("sacct", "-XnP", "-j", busy, "-o", "ElapsedRaw")
        assert 0.7 <= scrape.total("hpc_gpu_used_seconds_total", **own) / seconds <= 0.8001

    eventually(stored, pause=0.5)
    assert daemon.stop() == 0
    (report,) = json.loads(root.run("efficiency", busy, "--cluster=nvidia", "--json").stdout)
    assert 0.7 <= report["jobs"][0]["gpu_efficiency"] <= 0.8001

    def ended(job):
        return json.loads(alice.run("watch", job, "--json").stdout.splitlines()[-1])

    peak = lab.run("sacct", "-nP", "--noconvert", "-j", f"{busy}.batch", "-o", "TRESUsageInMax")
    assert f"gres/gpumem={2000 * MIB},gres/gpuutil=80" in peak
    figures = ended(busy)
    assert (figures["gpu_efficiency"], figures["gpu_memory_used_bytes"]) == (None, 2000 * MIB)
    assert ended(idle)["gpu_efficiency"] == 0

    summary = json.dumps({"nodes": {"gpu1": {"gpu_utilization": {"0": 61.5}}}}).encode()
    comment = f"AdminComment=JS1:{base64.b64encode(gzip.compress(summary)).decode()}"
    lab.run("sacctmgr", "-i", "modify", "job", "where", f"jobid={busy}", "set", comment)
    (report,) = json.loads(alice.run("efficiency", busy, "--json").stdout)
    assert report["jobs"][0]["gpu_efficiency"] == pytest.approx(0.615)


def test_each_exporters_series_give_the_jobs_means(lab, program_as, prometheus):
    root, gpus = program_as("root", lab.env), []
    ca, password, token = (root.folder / name for name in ("ca", "password", "token"))
    password.write_text("s3cret\n")
    token.write_text("t0ken\n")
    kinds = ("dcgm", "amd", "amd with its prefix", "jobstats", "older jobstats")
    with ExitStack() as servers:
        at = {kind: servers.enter_context(gpu_exporters.exporter(kind, gpus)) for kind in kinds}
        server = prometheus(*at.values())
        known = ("Bearer t0ken", f"Basic {base64.b64encode(b'ada:s3cret').decode()}")
        guarded = "https://" + servers.enter_context(gpu_exporters.guard(server.url, known, ca))
        eventually(lambda: server.value("sum(up)") == len(kinds))
        busy = lab.submit("sleep 600", "-p", "gpu", "--gres=gpu:2", "--mem=100")
        idle = lab.submit("sleep 600", "-p", "shard", "--gres=gpu:2", "--mem=100", user="bob")
        gpus += [(busy, 90), (busy, 30), (idle, 0), (idle, 0), (0, 100)]

        def cluster(name, kind, **keys):
            source = {"url": server.url}
            if "query" not in keys:
                source |= {"exporter": kind.split()[0], "labels": {"instance": at[kind]}}
            timers = {"usage": False, "gpu_metrics": {"interval": "3s"}}
            return LAB | {"name": name, "collectors": timers, "gpu_metrics": source | keys}

        secure = {"url": guarded, "ca_file": str(ca)}
        logins = {
            "dcgm": secure | {"token_file": str(token)},
            "amd": secure | {"username": "ada", "password_file": str(password)},
            "older jobstats": {"query": OLDER_JOBSTATS, "job_label": "jobid"},
        }
        root.configure(*(cluster(k, k, **logins.get(k, {})) for k in kinds), waste=WASTE)
        lab.wait_for(f"{busy},{idle}", "RUNNING")
        eventually(
            lambda: (server.value("min(count_over_time(gpu_gfx_activity[1m]))") or 0) > 5, pause=0.5
        )

        def measured():
            scrape = root.once()
            means = scrape.by("hpc_job_gpu_efficiency_ratio", "cluster", "job_id")
            expected = {(k, job): mean for k in kinds for job, mean in ((busy, 0.6), (idle, 0))}
            assert means == pytest.approx(expected)
            assert [idle_users(scrape, kind) for kind in kinds] == [{"bob"}] * len(kinds)

        eventually(measured, seconds=120)

        root.configure(
            cluster("works", "dcgm"),
            cluster("no login", "dcgm", **secure),
            cluster("no CA", "dcgm", url=guarded),
            cluster("typo", "dcgm", query="rate(", job_label="hpc_job"),
            cluster("wrong label", "dcgm", job_label="slurm_job"),
        )
        said = {}
        for item in gpu_lines(root):
            said[item["cluster"]] = said.get(item["cluster"], "") + item["detail"]
    assert "mean use from Prometheus: 2 of 2 running" in said["works"]
    assert "refuses access" in said["no login"]
    assert "certificate verify failed" in said["no CA"]
    assert "refuses the query" in said["typo"] and "parse error" in said["typo"]
    assert "the use of no running GPU job" in said["wrong label"]
