"""The installed program reaching its cluster through a real sshd on loopback."""

import json
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.pbs_log import life, write
from tests.support.program import eventually, free_port, is_listening

REMOTE_USER = "oaruser1"
TABLE = """\
    Job     User Project      %CPU  WallTime  Time Lim       vmem       mem    memlim   cpus
normal open&run =============================
71 R ann  x11 model  50  01:00:00  02:00:00     1.00GB   82.57MB     8.0GB      4
"""


class Login:
    """An sshd with keys and settings of its own, which lets `nobody` in as REMOTE_USER."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        for key in ("host_key", "key"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
            subprocess.run(keygen, check=True)
        shutil.chown(folder / "key", "nobody")
        (folder / "known_hosts").write_text(f"lab {(folder / 'host_key.pub').read_text()}")
        (folder / "banner").write_text("Authorised use only\n")
        (folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {folder}/host_key
            AuthorizedKeysFile {folder}/key.pub
            AllowUsers {REMOTE_USER}
            AuthenticationMethods publickey
            Banner {folder}/banner
            PidFile none
            # StrictModes refuses keys under /tmp; without PAM, an account needs a password.
            StrictModes no
            UsePAM yes
            # As a talkative shell profile does, before every command.
            ForceCommand echo '[notice] the cluster stops on Friday'; eval "$SSH_ORIGINAL_COMMAND"
        """)
        Path("/run/sshd").mkdir(exist_ok=True)
        sshd = ["/usr/sbin/sshd", "-D", "-f", folder / "sshd_config", "-E", folder / "log"]
        self.process = subprocess.Popen(sshd)

    def cluster(self, scheduler, port=None, commands=None, **keys):
        config = self.folder / f"ssh_config.{port}"
        config.write_text(f"""
            Host login
            HostName 127.0.0.1
            Port {port or self.port}
            User {REMOTE_USER}
            IdentityFile {self.folder}/key
            IdentitiesOnly yes
            IdentityAgent none
            HostKeyAlias lab
            UserKnownHostsFile {self.folder}/known_hosts
        """)
        commands = {"ssh": ["ssh", "-F", str(config)], **(commands or {})}
        return {"name": "far", "scheduler": scheduler, "ssh": "login", "commands": commands, **keys}


@pytest.fixture(scope="module")
def login(oar_lab, open_folder):
    server = Login(open_folder())
    try:
        eventually(lambda: is_listening(server.port), 10)
        yield server
    finally:
        server.process.terminate()
        server.process.wait()


@pytest.fixture
def exporter(program_as):
    return program_as("nobody")


@pytest.fixture
def stand_in(open_folder):
    """Makes a remote tool that notes its user, environment and arguments, then runs `code`."""
    folder = open_folder(REMOTE_USER)

    def make(code):
        tool = folder / "a tool"
        tool.write_text(f"""#!/usr/bin/python3
import json, os, sys, time
with open("{folder}/calls", "a") as log:
    print(json.dumps([os.getpid(), dict(os.environ), sys.argv[1:]]), file=log)
{code}
""")
        tool.chmod(0o755)
        return str(tool)

    make.folder = folder
    make.calls = lambda: [json.loads(line) for line in (folder / "calls").read_text().splitlines()]
    return make


def test_the_figures_are_those_of_the_frontend_itself(exporter, program_as, login, oar_lab):
    exporter.configure(login.cluster("oar"))
    local = program_as("nobody")
    local.configure({"name": "far", "scheduler": "oar"})
    far, near = exporter.once(), local.once()
    for name in ("hpc_jobs", "hpc_jobs_gpus", "hpc_nodes_cpus", "hpc_finished_jobs_total"):
        assert far.select(name)
        assert sorted(map(repr, far.select(name))) == sorted(map(repr, near.select(name)))
    assert far.total("hpc_jobs") == len(json.loads(oar_lab.run("oarstat", "--json")))
    assert f"Accepted publickey for {REMOTE_USER}" in (login.folder / "log").read_text()


def test_the_remote_tools_own_error_comes_through(exporter, login, oar_lab):
    exporter.configure(login.cluster("oar"))
    with oar_lab.database_stopped():
        done = exporter.run("users")
    assert done.returncode == 1
    assert "oarstat on login failed" in done.stderr
    assert "DB connection error" in done.stderr


@pytest.mark.parametrize(("listens", "cause"), [(False, "Connection refused"), (True, "timed out")])
def test_a_refused_or_hung_connection_is_named_within_the_timeout(exporter, login, listens, cause):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        exporter.configure(login.cluster("oar", silent.getsockname()[1], timeout="2s"))
        done = exporter.run("users")
        scrape = exporter.once(code=1)
    assert done.returncode == 1
    assert "oarstat on login" in done.stderr
    assert cause in done.stderr
    assert scrape.total("hpc_collector_up", collector="queue") == 0
    assert scrape.total("hpc_collector_duration_seconds", collector="queue") < 3
    assert scrape.total("hpc_queue_jobs") is None


def test_a_hung_tool_times_out_and_is_ended_on_the_far_side(exporter, login, stand_in):
    tool = stand_in("time.sleep(300)")
    exporter.configure(login.cluster("oar", commands={"oarstat": tool}, timeout="3s"))
    started = time.monotonic()
    done = exporter.run("users")
    assert time.monotonic() - started < 10
    assert done.returncode == 1
    assert "oarstat on login timed out after 3 s" in done.stderr
    ((pid, _, _),) = stand_in.calls()
    eventually(lambda: not Path(f"/proc/{pid}/cwd").exists(), 10)


def test_settings_arrive_and_an_odd_project_stays_one_argument(exporter, login, stand_in):
    marker = stand_in.folder / "marker"
    projects = ["two words", f"a;touch {marker}", f"$(touch {marker})", 'it\'s "*" \\ `id` ~']
    tool = stand_in(f"print({TABLE!r})")
    exporter.configure(
        login.cluster("pbs", commands={"nqstat": tool}, source="nqstat", projects=projects)
    )
    assert exporter.once().by("hpc_jobs_cpus", "user") == {"ann": 4}
    calls = stand_in.calls()
    assert [args for _, _, args in calls] == [["-P", project] for project in projects]
    assert {(env["USER"], env["TZ"], env["LC_ALL"]) for _, env, _ in calls} == {
        (REMOTE_USER, "UTC", "C")
    }
    assert not marker.exists()


def test_an_odd_job_id_stays_one_argument_or_is_never_sent(exporter, login, stand_in):
    # The remote shell would turn the subjob's id into the name of this file.
    decoy = Path(f"~{REMOTE_USER}").expanduser() / "124"
    tool = stand_in("""
if sys.argv[1] == "--version":
    print("pbs_version = 23.06.06")
else:
    print("qstat: Unknown Job Id", sys.argv[-1], file=sys.stderr)
    sys.exit(153)""")
    exporter.configure(login.cluster("pbs", commands={"qstat": tool}))
    decoy.touch()
    try:
        assert exporter.run("watch", "12[4]").returncode == 1
    finally:
        decoy.unlink()
    sent = [word for _, _, args in stand_in.calls() for word in args]
    assert "12[4]" in sent
    assert "124" not in sent

    calls = len(stand_in.calls())
    done = exporter.run("watch", "12; echo two")
    assert (done.returncode, len(stand_in.calls())) == (1, calls)
    assert "is not a PBS job id" in done.stderr


def test_the_pbs_log_is_read_once_checks_advice_is_followed(exporter, login, stand_in, open_folder):
    (private := open_folder() / "server priv").mkdir(0o750)
    (folder := private / "accounting").mkdir()
    qstat = stand_in("print('pbs_version = 23.06.06' if '--version' in sys.argv else '')")
    others = ("info", "nodes", "queue_states", "reservations", "limits")
    cluster = login.cluster("pbs", commands={"qstat": qstat}, accounting_dir=str(folder))
    exporter.configure(cluster | {"collectors": dict.fromkeys(others, False)})
    done = exporter.run("check")
    assert done.returncode == 1
    assert f"{REMOTE_USER} may not read {folder}" in done.stdout
    subprocess.run(re.search("as root: (.*)", done.stdout)[1], shell=True, check=True)

    now = int(time.time())
    write(folder, life("1.srv", now - 3 * 86400, now - 2 * 86400, now - 40, held=8), zone=-18000)
    subprocess.run(["gzip", *sorted(folder.iterdir())[:-1]], check=True)
    assert exporter.once().by("hpc_cpu_allocated_seconds_total", "user") == {"ann": 8 * 172760}
