"""A real Slurm cluster, through lab/slurm-lab."""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from hpc_collectors.process import ProcessTools
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.program import eventually
from tests.system.locks import machine_lock

SCRIPT = Path(__file__).parent / "lab" / "slurm-lab"
RELEASES = ("22.05", "24.11")
NEWEST = "26.05"
SPARE_NODE = "spare-with-a-long-name-01"
# For a test whose fixtures would run it on each release, though the release cannot matter to it.
on_one_release = pytest.mark.parametrize("slurm_release", RELEASES[:1], indirect=True)
# For a test of something in which the newest release differs from the others.
on_all_releases = pytest.mark.parametrize("slurm_release", (*RELEASES, NEWEST), indirect=True)
on_newest_release = pytest.mark.parametrize("slurm_release", [NEWEST], indirect=True)


class SlurmLab:
    """A throw-away cluster that is up, with no jobs, inside `with`. Several can run at once.

    Its users are alice (accounts physics and genomics), bob (physics and biology) and carol.smith
    (biology). The partition `spare`, one node of 64 CPUs and 16,000 MiB, is for tests' own jobs.
    With `env`, any user gets this lab and this release's commands, which are in the folder `bin`.
    `env_without_others` has nothing else on its PATH, so that no other scheduler is found.

    `release` is one of RELEASES, which are Debian 12's own Slurm and Debian 13's, or NEWEST. That
    is Debian testing's, which moves on, so no test may count on its exact version. Jobs on the
    later two see the host's users and files, but their own release's /usr, which has little more
    than bash and python3.

    `profile` is one of the following; lab/slurm/PROFILE.conf has each figure.

    - "default": a CPU is a core. The partitions are cpu (n1, n2, and broken1, which is down),
      debug, gpu (gpu1, with two a100 and two v100), secret (hidden) and closed (down).
      `control("load")` fills them with jobs of every kind.
    - "no-memory": the same, but memory is not scheduled. The partition `unsized` has a node that
      declares no memory, which Slurm takes for 1 MiB.
    - "site": every core has two threads and is given out whole. It has the licences matlab (4)
      and ansys (2), and samples jobs every 2 s. Its partitions are:

          cpu    n1      8 CPUs,  8,000 MiB
                 n2     16 CPUs, 32,000 MiB
                 spec1   8 CPUs,  8,000 MiB, of which 2 CPUs and 1,000 MiB are specialised
                 maint1  8 CPUs,  8,000 MiB, in the reservation `maintenance` for the next day
          gpu    gpu1   16 CPUs, 16,000 MiB, two GPUs without a type
          shard  shard1  8 CPUs,  8,000 MiB, two a100 of four shards each
          cloud  cloud1 and cloud2 (4 CPUs, 4,000 MiB), and cloud3 (8 CPUs, 16,000 MiB)

      Cloud nodes are powered down until a job or `power_up` wakes them, and stay up until
      `power_down`. On 24.11, Slurm's AMD plugin reads made-up sensors on gpu1. There a job runs
      `use-gpu SECONDS:PERCENT0:PERCENT1:MIB ...`, with an argument for each phase of its use of
      the two GPUs, and `set_gpu_use` changes the figures while it runs. Slurm reports the mean
      of the two percentages and the sum of the memory, however many GPUs the job holds.

    `settings` and `dbd_settings` are lines for slurm.conf and slurmdbd.conf. A line replaces the
    lab's own for the same key, node or partition, and `Key=` removes it. Give each new node a
    line of its own, without an address or port; there is room for 23, with the profile's own.
    `@DIR@` in `settings` stands for the lab's folder. With `accounting=False` there is no slurmdbd.
    """

    def __init__(
        self, accounting=True, *, release="22.05", profile="default", settings=(), dbd_settings=()
    ):
        self.release, self.profile = release, profile
        self.folder = Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.conf = self.folder / "etc" / "slurm.conf"
        self.bin = self.folder / "bin"
        self.env = {"SLURM_CONF": str(self.conf), "PATH": f"{self.bin}:{os.environ['PATH']}"}
        self.env_without_others = self.env | {"PATH": str(self.bin)}
        self._settings = {
            "LAB_RELEASE": release,
            "LAB_PROFILE": profile,
            "LAB_SETTINGS": "\n".join(settings),
            "LAB_DBD_SETTINGS": "\n".join(dbd_settings),
            "LAB_ACCOUNTING": "yes" if accounting else "no",
        }

    def __enter__(self):
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, self.folder)
            self._settings["LAB_PORT"] = str(undo.enter_context(_reserved_ports()))
            undo.callback(self.control, "down")
            self.control("up")
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    @contextmanager
    def sibling(self):
        """A second cluster, `two`, in a federation with this one. Only alice has an account."""
        shared = ("AuthInfo=", "AccountingStoragePort=", "AccountingStoragePass=")
        lines = [line for line in self.conf.read_text().splitlines() if line.startswith(shared)]
        self.run("sacctmgr", "-i", "add", "cluster", "two")
        self.run("sacctmgr", "-i", "add", "account", "physics", "cluster=two")
        self.run("sacctmgr", "-i", "add", "user", "alice", "account=physics", "cluster=two")
        with SlurmLab(release=self.release, settings=["ClusterName=two", *lines]) as two:
            self.run("sacctmgr", "-i", "add", "federation", "both", "clusters=lab,two")
            for lab in (self, two):
                eventually(lambda lab=lab: "Yes/Yes" in lab.run("scontrol", "show", "federation"))
            yield two

    def control(self, action, *args):
        argv = [SCRIPT, action, self.folder, *map(str, args)]
        done = subprocess.run(argv, env=os.environ | self._settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def run(self, *argv, user=None):
        """The stdout of a Slurm command, with times in epoch seconds."""
        done = subprocess.run(
            [*_become(user), *map(str, argv)],
            env=os.environ | self.env | {"SLURM_TIME_FORMAT": "%s"},
            cwd=self.folder / "out",
            capture_output=True,
            errors="replace",
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def commands(self, user=None):
        """A cluster's `commands:` that reach this lab from anywhere, as `user` if one is given."""
        before = [*_become(user), "env", f"SLURM_CONF={self.conf}"]
        return {tool: [*before, str(self.bin / tool)] for tool in Slurm.tool_names}

    def scheduler(self, user=None):
        return Slurm(ProcessTools(60, commands=self.commands(user)))

    def rows(self, *argv):
        return [line.split("|") for line in self.run(*argv).splitlines()]

    def ended_jobs(self, *filters):
        """By user and state, from sacct. Slurm's own expander counts the tasks of a range."""
        states = ("-E", "now", "-s", "CD,F,CA,TO,OOM,NF,PR,DL,BF,RQ,RS")
        ended = Counter()
        rows = self.rows("sacct", "-aXDnP", *filters, *states, "-o", "User,State,JobID")
        for user, state, job_id in rows:
            tasks = [job_id]
            if "[" in job_id:
                tasks = self.run(
                    "scontrol", "show", "hostnames", re.sub(r"%\d+", "", job_id)
                ).split()
            ended[user, state.split()[0].lower().replace("resizing", "unknown")] += len(tasks)
        return ended

    def submit(self, script, *options, user="alice"):
        argv = ["sbatch", "--parsable", "-p", "spare", "-t", "30", *options, "--wrap", script]
        return self.run(*argv, user=user).strip()

    def state(self, job_id):
        return self.run("squeue", "-ah", "-t", "all", "-j", job_id, "-o", "%T").strip()

    def wait_for(self, job_id, state):
        def is_in_state():
            rows = self.rows("squeue", "-ah", "-t", "all", "-j", job_id, "-o", "%T|%r|%N")
            assert {row[0] for row in rows} == {state}, f"job {job_id} is not {state}: {rows}"

        eventually(is_in_state, seconds=90, pause=0.3)

    def let_run(self, job_id, seconds):
        """Waits until a running job's run time, as Slurm counts it, has grown by `seconds`."""

        def run_time():
            return clock_seconds(self.run("squeue", "--local", "-hj", job_id, "-o%M"))

        target = run_time() + seconds
        eventually(lambda: run_time() >= target, pause=0.3)

    def run_again(self, job_id):
        """Requeues a running job, without the two minutes that Slurm would make it wait."""
        self.run("scontrol", "requeue", job_id)
        self.wait_for(job_id, "PENDING")
        # slurmd kills a job that starts in the same second in which its last run was ended.
        next_second = int(time.time()) + 1
        eventually(lambda: time.time() > next_second)
        self.run("scontrol", "update", f"job={job_id}", "StartTime=now")

    def node_state(self, node):
        """The state and its flags as scontrol has them, such as {"IDLE", "POWERED_DOWN"}."""
        shown = self.run("scontrol", "-a", "show", "node", node)
        return set(re.search(r" State=(\S+)", shown)[1].split("+"))

    def power_up(self, node):
        """Boots a cloud node, and waits until it takes jobs."""
        self.run("scontrol", "update", f"node={node}", "state=power_up")
        not_yet = {"POWERED_DOWN", "POWER_UP", "POWERING_UP", "NOT_RESPONDING"}
        eventually(lambda: not self.node_state(node) & not_yet, pause=0.3)

    def power_down(self, node):
        """Waits until a cloud node is off, which it will not be while it has jobs."""
        if "POWERED_DOWN" not in self.node_state(node):
            self.run("scontrol", "update", f"node={node}", "state=power_down")
        eventually(lambda: "POWERED_DOWN" in self.node_state(node), pause=0.3)

    @contextmanager
    def slow_boot(self):
        """A cloud node that is woken inside this block stays "powering up" until the block ends."""
        held = self.folder / "run" / "boot-held"
        held.touch()
        try:
            yield
        finally:
            held.unlink()

    def set_gpu_use(self, job_id, percent, mebibytes=1000):
        """Waits until the job runs `use-gpu`, and then sets its use of each of gpu1's GPUs.

        `percent` is one figure for both or a pair. For a task of an array, give its raw id.
        """
        sensors = self.folder / "sys"
        percents = percent if isinstance(percent, tuple) else (percent, percent)
        for process in eventually(lambda: list(sensors.glob(f"jobs/{job_id}.*"))):
            for gpu, busy in zip((1000, 2000), percents, strict=True):
                values = {f"vram_{gpu}": mebibytes << 20, f"stats_{gpu}/cu_occupancy": busy}
                for name, value in values.items():
                    (sensors / "draft").write_text(f"{value}\n")
                    (sensors / "draft").replace(process / name)

    @contextmanager
    def stopped(self, server):
        """Stops "slurmctld", "slurmdbd" or a node's slurmd for the length of the block."""
        self.control("down", server)
        try:
            yield
        finally:
            self.control("up")

    @contextmanager
    def frozen(self, server):
        pid = int((self.folder / "run" / f"{server}.pid").read_text())
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)


def clock_seconds(clock):
    """Seconds in a time as Slurm prints it: `1:05`, `00:04.992`, `00:00:00` or `2-00:00:00`."""
    days, _, rest = clock.rpartition("-")
    parts = reversed([float(part) for part in rest.split(":")])
    return int(days or 0) * 86400 + sum(part * 60**place for place, part in enumerate(parts))


def _become(user):
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []


@contextmanager
def _reserved_ports():
    """The first of 25, below the range that the kernel hands out.

    The lock keeps other labs off the port of a server that is stopped for a while.
    """
    while True:
        first = random.SystemRandom().randrange(20_000, 30_000, 25)
        with ExitStack() as reservation:
            try:
                reservation.enter_context(machine_lock(f"ports-{first}", wait=False))
                for port in range(first, first + 25):
                    socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                continue
            yield first
            return
