"""Who is asking, with real Slurm, a real munged, and the manual's config in a real Apache."""

import base64
import hashlib
import json
import os
import random
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

import bcrypt
import pytest
import yaml

from tests.support import prying
from tests.support.program import Program, eventually, free_port, http_get, is_listening
from tests.system.slurm_lab import SlurmLab

MANUAL = (Path(__file__).parents[2] / "docs" / "access.md").read_text()
HASH = bcrypt.hashpw(b"pw", bcrypt.gensalt(4)).decode()
MODULES = """mpm_event authn_core authn_file authz_core authz_user auth_basic headers proxy
    proxy_http"""
# The owner and the account of each job that fails, runs, and waits. bob leads biology.
MEMBERS = {"alice": "physics", "carol.smith": "biology"}


def basic(user):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:pw".encode()).decode()}


@contextmanager
def running(*argv):
    with subprocess.Popen(list(map(str, argv)), start_new_session=True) as server:
        try:
            yield server
        finally:
            server.terminate()


class Munge:
    """A munged with a key of its own; `env` leads `munge` and `unmunge` to it."""

    def __init__(self, folder):
        self.folder, self.socket = folder, folder / "socket"
        subprocess.run(["mungekey", "-c", "-k", folder / "key"], check=True)
        for tool in ("munge", "unmunge"):
            (folder / tool).write_text(f'#!/bin/sh\nexec /usr/bin/{tool} -S {self.socket} "$@"\n')
            (folder / tool).chmod(0o755)
        self.env = {"PATH": f"{folder}:{os.environ['PATH']}"}

    @contextmanager
    def up(self):
        files = [f"--{name}-file={self.folder / name}" for name in ("key", "pid", "seed")]
        with running("munged", "-Ff", f"--socket={self.socket}", *files):
            eventually(lambda: self.run("root", "munge -n").returncode == 0)
            yield self

    def run(self, user, script):
        argv = ["setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups", "sh", "-c"]
        return subprocess.run([*argv, script], env=self.env, capture_output=True, text=True)

    def proof(self, user, target):
        digest = hashlib.sha256(target.encode()).hexdigest()
        credential = self.run(user, f"munge -s 'hpc-exporter {digest}'").stdout.strip()
        return {"Authorization": f"MUNGE {credential}"}


@pytest.fixture(scope="module")
def munge(open_folder):
    with Munge(open_folder()).up() as munge:
        yield munge


@pytest.fixture(scope="module")
def lab():
    with SlurmLab(settings=["FirstJobId=7310001"]) as lab:
        yield lab


@pytest.fixture(scope="module")
def jobs(lab):
    """Each one's waiting job depends on the other's running one."""

    def submit(user, script, *options):
        name = f"work{user[:5]}"
        return lab.submit(
            script, "-p", "spare", "-A", MEMBERS[user], "-J", name, *options, user=user
        )

    jobs = {user: [submit(user, "exit 1"), submit(user, "exec sleep 900")] for user in MEMBERS}
    for user, other in zip(MEMBERS, reversed(MEMBERS), strict=True):
        jobs[user].append(submit(user, "true", "-d", f"afterok:{jobs[other][1]}"))
        lab.wait_for(jobs[user][0], "FAILED")
        lab.wait_for(jobs[user][1], "RUNNING")
    reason = f"reason=carol.smith filled /tmp with {jobs['carol.smith'][0]}"
    lab.run("scontrol", "update", "node=n2", "state=drain", reason)
    booking = ("users=carol.smith", "nodes=n1", "starttime=now", "duration=60")
    lab.run("scontrol", "create", "reservation", *booking)
    for holder in (("account", "physics"), ("account", "biology"), ("user", "carol.smith")):
        lab.run("sacctmgr", "-i", "modify", *holder, "set", "GrpTRESMins=cpu=100000")
    return jobs


def serve(program, cluster, munge):
    access = {"munge": True, "proxies": ["ondemand"], "admins": ["root"]}
    program.configure(cluster, access=access)
    web = program.folder / "web.yml"
    web.write_text(yaml.safe_dump({"basic_auth_users": {"ondemand": HASH, "root": HASH}}))
    return program.serve("--web.config.file", web, env=munge.env, ready=False)


@pytest.fixture(scope="module")
def daemon(lab, jobs, munge, tmp_path_factory):
    program = Program(tmp_path_factory.mktemp("daemon"))
    cluster = {"name": "lab", "scheduler": "slurm", "commands": lab.commands(), "interval": "3s"}
    try:
        daemon = serve(program, cluster | {"accounts": {"biology": {"leads": ["bob"]}}}, munge)
        eventually(lambda: len(run_ids(daemon.get("/api/v1/runs", basic("root")))) == 2, 120)
        yield daemon
    finally:
        program.close()


@pytest.fixture(scope="module")
def portal(daemon, open_folder):
    """The URL of Apache, which has the manual's block under its prefix and under none."""
    folder, port = open_folder(), free_port()
    (folder / "users").write_text("".join(f"{u}:{HASH}\n" for u in (*MEMBERS, "bob", "root")))
    block = re.search(r"(?s)```apache\n(.*?)```", MANUAL)[1]
    block = block.replace("/etc/apache2", str(folder)).replace("127.0.0.1:10342", daemon.address)
    block = block.replace("Basic ENCODED_LOGIN", basic("ondemand")["Authorization"])
    lines = [f"LoadModule {m}_module /usr/lib/apache2/modules/mod_{m}.so" for m in MODULES.split()]
    lines += [f"Listen 127.0.0.1:{port}", "ServerName 127.0.0.1", "User nobody", "Group nogroup"]
    lines += ["PidFile pid", "ErrorLog log", "DefaultRuntimeDir ."]
    (folder / "conf").write_text("\n".join([*lines, block.replace('"/hpc/"', '"/"'), block]))
    with running("apache2", "-d", folder, "-f", "conf", "-DFOREGROUND"):
        eventually(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"


def run_ids(reply):
    assert reply[0] == 200, reply
    return sorted(run["job_id"] for run in json.loads(reply[1])[0]["runs"])


def test_a_credential_serves_once_and_for_its_own_request(daemon, munge, jobs, open_folder):
    def refusal(headers, path="/api/v1/runs"):
        status, body = daemon.get(path, headers)
        assert status == 401
        return body.decode()

    proof = munge.proof("alice", "/api/v1/runs")
    assert run_ids(daemon.get("/api/v1/runs", proof)) == jobs["alice"][:1]
    assert "used before" in refusal(proof)
    assert "another request" in refusal(munge.proof("alice", "/api/v1/runs?user=alice"))
    of_slurm = munge.run("root", "munge -n").stdout.strip()
    assert "another request" in refusal({"Authorization": f"MUNGE {of_slurm}"})
    assert "no user with the id 54321" in refusal(munge.proof(54321, "/api/v1/runs"))
    for garbage in ("", "MUNGE:AAAA:", "--help", proof["Authorization"][6:-9] + ":"):
        assert "refused" in refusal({"Authorization": f"MUNGE {garbage}"})
    with Munge(open_folder()).up() as foreign:
        assert "another key" in refusal(foreign.proof("root", "/api/v1/runs"))
    for released in ("/metrics", "/"):
        assert "password" in refusal(munge.proof("root", released), released)


def test_the_manuals_script_is_answered(daemon, munge, jobs):
    script = re.search(r"(?s)```sh\n(target=.*?)```", MANUAL)[1]
    answer = munge.run("alice", script.replace("head1:10342", daemon.address)).stdout
    assert jobs["alice"][0] in answer and jobs["carol.smith"][0] not in answer


def test_without_munged_the_daemon_says_so_and_lets_nobody_in(program, lab, munge, open_folder):
    cluster = {"name": "lab", "scheduler": "slurm", "commands": lab.commands()}
    daemon = serve(program, cluster, Munge(open_folder()))
    status, body = daemon.get("/api/v1/users", munge.proof("root", "/api/v1/users"))
    assert status == 503 and b"socket" in body


@pytest.mark.parametrize("prefix", ["/hpc", ""])
def test_a_visitor_of_the_portal_is_who_they_logged_in_as(portal, jobs, prefix):
    def get(user, path, **headers):
        return http_get(portal + prefix + path, basic(user) | headers)

    own = jobs["alice"][:1]
    assert run_ids(get("alice", "/api/v1/runs")) == own
    assert run_ids(get("alice", "/api/v1/runs", **{"X-Remote-User": "root"})) == own
    assert run_ids(get("bob", "/api/v1/runs")) == jobs["carol.smith"][:1]
    assert [get(user, "/metrics")[0] for user in ("alice", "bob", "root")] == [403, 403, 200]
    assert http_get(f"{portal}{prefix}/me", {"X-Remote-User": "root"})[0] == 401


def test_why_tells_only_an_admin_of_the_other_users_job(portal, jobs):
    def details(user):
        target = f"/hpc/api/v1/why?job_id={jobs['alice'][2]}"
        return json.loads(http_get(portal + target, basic(user))[1])["waiting"][0]["details"]

    needs = "It needs job {} to end successfully (afterok)"
    whole = needs.format(jobs["carol.smith"][1]) + "; that job is running"
    eventually(lambda: details("root")[0].startswith(whole), 90, 2)  # the daemon rations its calls
    assert details("alice")[0] == needs.format("(withheld)") + "."


def test_every_link_stays_under_the_prefix_and_leads_somewhere(portal, jobs):
    links = set()
    for page in ("/", "/me", f"/jobs/lab/{jobs['alice'][0]}", "/reports/runs"):
        status, body = http_get(url := f"{portal}/hpc{page}", basic("alice"))
        assert status == 200
        found = re.findall(r'<(?:a|form) [^>]*(?:href|action)="([^"#]+)', body.decode())
        links |= {urljoin(url, link.replace("&amp;", "&")) for link in found}
    assert f"{portal}/hpc/jobs/lab/{jobs['alice'][1]}" in links
    assert all(link.startswith(f"{portal}/hpc/") for link in links)
    links.remove(f"{portal}/hpc/jobs/")  # a form, which needs an id
    assert {link for link in links if http_get(link, basic("alice"))[0] != 200} == set()


@pytest.mark.parametrize(("user", "other"), [("alice", "carol.smith"), ("bob", "alice")])
def test_nothing_gives_the_other_user_away(daemon, portal, munge, jobs, user, other):
    chance, secrets = random.Random(user), {other[:5], f"work{other[:5]}", *jobs[other]}
    values = {
        "user": list(MEMBERS),
        "account": list(MEMBERS.values()),
        "department": ["root"],
        "queue": ["spare"],
        "node": ["n2"],
        "name": ["*"],
        "job_id": [*jobs["alice"], *jobs["carol.smith"]],
    }
    for target in prying.targets(chance, "lab", values):
        if target.startswith(("/api/", "/me", "/jobs/lab")) and chance.random() < 0.4:
            status, body = daemon.get(target, munge.proof(user, target))
        else:
            status, body = http_get(f"{portal}/hpc{target}", basic(user))
        assert status in (200, 400, 404), (target, body)
        assert not prying.leaks(target, body, secrets), target
