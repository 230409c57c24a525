"""`--server` as an ordinary user of a real Slurm, who has no config and cannot read the ledger."""

import csv
import io
import shutil
import subprocess
from datetime import date, timedelta

import bcrypt
import pytest
import trustme
import yaml

from tests.support.program import Program, eventually, free_port, is_listening
from tests.system.slurm_lab import SlurmLab

NGINX = """
daemon off; pid nginx.pid; error_log stderr; events {}
http { access_log off; proxy_buffering off;
  server { listen 127.0.0.1:%d; location /hpc/ { proxy_pass %s/; } } }
"""


class Site:
    """A daemon behind TLS and a password, and jobs of alice and bob."""

    def __init__(self, lab, head, tools):
        self.lab, self.head, self.tools = lab, head, tools
        for name in ("munge", "unmunge"):
            socket = lab.folder / "run" / "munge.sock"
            (tools / name).write_text(f'#!/bin/sh\nexec /usr/bin/{name} --socket={socket} "$@"\n')
            (tools / name).chmod(0o755)
        (tools / "setpriv").symlink_to(shutil.which("setpriv"))
        ca = trustme.CA()
        ca.cert_pem.write_to_path(tools / "ca.crt")
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(head.folder / "pem")
        web = {
            "tls_server_config": {"cert_file": "pem", "key_file": "pem"},
            "basic_auth_users": {"prometheus": bcrypt.hashpw(b"x", bcrypt.gensalt(4)).decode()},
        }
        (head.folder / "web.yml").write_text(yaml.safe_dump(web))
        self.failed = lab.submit("sleep 1; exit 3", "-J", "hers")
        self.bobs = lab.submit("sleep 1", "-J", "his", user="bob")
        self.held = lab.submit("true", "--hold")
        eventually(lambda: sum(lab.ended_jobs("-S", "now-1hour").values()) == 2)
        cluster = {"name": "lab", "scheduler": "slurm", "interval": "1h", "backfill": "8d"}
        cluster["price_per_service_unit"] = {"amount": 3600, "currency": "EUR"}
        head.env |= {"SLURM_CONF": str(lab.conf), "PATH": f"{tools}:{lab.bin}"}
        head.configure(cluster, access={"munge": True})
        head.once()  # so that the ledger is whole from the daemon's first answer on
        self.url = head.serve("--web.config.file", "web.yml", ready=False).url


@pytest.fixture(scope="module")
def site(installed, open_folder):
    head = Program(open_folder(), installed)
    head.folder.chmod(0o700)
    with SlurmLab() as lab:
        try:
            yield Site(lab, head, open_folder())
        finally:
            head.close()


@pytest.fixture
def alice(site, program_as):
    """She has no Slurm on her PATH, so any answer is the daemon's."""
    env = {"PATH": str(site.tools), "SSL_CERT_FILE": str(site.tools / "ca.crt")}
    alice = program_as("alice", env | {"HPC_EXPORTER_SERVER": site.url})
    eventually(lambda: alice.run("nodes").returncode == 0)
    return alice


def printed(done):
    return done.returncode, done.stdout, done.stderr


def test_she_gets_what_the_head_node_would_print_of_her_jobs(site, alice):
    for hers, there in (
        (["efficiency"], ["efficiency", "--user", "alice"]),
        (["why", site.failed, "--json"],) * 2,
        (["runs", "--csv", "--user", "alice"],) * 2,
    ):
        done = alice.run(*hers)
        assert printed(done) == printed(site.head.run(*there)) and site.failed in done.stdout
    (run,) = csv.DictReader(io.StringIO(done.stdout))
    ((seconds,),) = site.lab.rows("sacct", "-nXP", "-j", site.failed, "-o", "CPUTimeRAW")
    assert (run["exit_code"], float(run["cost"])) == ("3", pytest.approx(int(seconds)))
    assert f"scontrol release {site.held}" in alice.run("why", site.held).stdout


def test_the_daemon_does_not_admit_to_bobs_job(site, alice):
    done = alice.run("why", site.bobs)
    assert done.returncode == 1 and not done.stdout
    assert f"does not know job {site.bobs} yet" in done.stderr


def test_slurm_is_asked_for_what_the_daemon_cannot_answer(site, alice):
    alice.env |= {"SLURM_CONF": str(site.lab.conf), "PATH": f"{site.tools}:{site.lab.bin}"}
    new = site.lab.submit("true", "--hold")
    for argv, said, job_id in (
        (["why", new], f"does not know job {new} yet", new),
        (["why", new, "--server", f"http://127.0.0.1:{free_port()}"], "cannot be reached", new),
        (
            ["runs", "-s", str(date.today() - timedelta(30))],
            "lacks a part of the range",
            site.failed,
        ),
    ):
        done = alice.run(*argv, "--json")
        assert done.returncode == 0 and f'"{job_id}"' in done.stdout, done.stderr
        first = done.stderr.splitlines()[0]
        assert said in first and first.endswith("; asking the scheduler")


def test_under_a_proxys_prefix(site, alice, tmp_path):
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX % (port, site.url))
    with subprocess.Popen(["/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf"]) as nginx:
        try:
            eventually(lambda: is_listening(port))
            (document,) = alice.json("runs", "--server", f"http://127.0.0.1:{port}/hpc/")
        finally:
            nginx.terminate()
    assert [run["job_id"] for run in document["runs"]] == [site.failed]
