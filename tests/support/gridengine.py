"""A Grid Engine that answers with what the lab printed, and accounting records to order."""

import shutil
from contextlib import nullcontext

from hpc_collectors.errors import CommandFailed
from hpc_collectors.gridengine.client import GridEngineSettings
from hpc_collectors.gridengine.scheduler import GridEngine
from hpc_collectors.process import ProcessTools
from hpc_collectors.tools import Output
from tests.support.replay import FIXTURES

CAPTURES = FIXTURES / "gridengine"
ANSWERS = (
    ("qstat", "-j", "summary.txt"),
    ("qstat", "-xml -j", "details.xml"),
    ("qstat", "-help", "help.txt"),
    ("qstat", "-s prs", "jobs.xml"),
    ("qstat", "-s rs", "started.xml"),
    ("qstat", "-s ho", "operator-holds.xml"),
    ("qstat", "-s hs", "system-holds.xml"),
    ("qstat", "-s ha", "start-times.xml"),
    ("qhost", "-xml -q", "hosts.xml"),
    ("qconf", "-sc", "resources.txt"),
    ("qconf", "-sconf", "configuration.txt"),
    ("qconf", "-sp mpi", "environments.txt"),
    ("qconf", "-sq", "queues.txt"),
    ("qconf", "-se", "capacities.txt"),
    ("qquota", "-xml", "quotas.xml"),
    ("qrstat", "-xml", "reservations.xml"),
)


class RecordedGridEngine(ProcessTools):
    """Only `sh` is really run, on a copy of the lab's accounting file."""

    def __init__(self, root):
        super().__init__(60)
        self.root = root
        self.accounting = root / "default" / "common" / "accounting"
        self.accounting.parent.mkdir(parents=True)
        shutil.copy(CAPTURES / "accounting", self.accounting)
        self._captures = {name: (CAPTURES / name).read_bytes() for _, _, name in ANSWERS}
        self._answers = []
        self.answer("qconf", "-spl", b"mpi\nsmp\n")
        self.answer("qconf", "-srqs", failure="No resource quota set found")
        self.answer("qstat", "-s hu", b"<job_info>\n</job_info>\n")
        self.answer("qconf", "-ssconf", b"schedd_job_info  true\n")

    def edit(self, capture, old, new):
        assert old.encode() in self._captures[capture]
        self._captures[capture] = self._captures[capture].replace(old.encode(), new.encode())

    def answer(self, tool, when, stdout=b"", *, failure=""):
        """Overrides the captures for commands that have `when` in their arguments."""
        self._answers.append((tool, when, failure or stdout))

    def scheduler(self, **settings):
        return GridEngine(self, GridEngineSettings(sge_root=str(self.root), **settings))

    def has(self, tool):
        return True

    def start(self, command):
        if command.tool == "sh":
            return super().start(command)
        recorded = [(tool, when, self._captures[name]) for tool, when, name in ANSWERS]
        *_, answer = (
            answer
            for tool, when, answer in recorded + self._answers
            if tool == command.tool and when in " ".join(command.args)
        )
        if isinstance(answer, str):
            raise CommandFailed(f"{command.tool} failed: {answer}", 1, answer)
        return nullcontext(Output(answer[n : n + 999] for n in range(0, len(answer), 999)))


def record(
    number,
    end,
    *,
    wall=100,
    failed=0,
    status=0,
    pe="NONE",
    slots=1,
    cpu=50,
    rss=4000,
    vmem=1 << 27,
    category="-l h_rt=3600",
    pe_task="NONE",
    queue="all.q",
):
    """A line of the accounting file, with the fields in the order of sge_accounting(5)."""
    start = end - wall
    return (
        f"{queue}:n1:g:ann:job:{number}:sge:0:{start - 10}:{start}:{end}:{failed}:{status}:{wall}"
        f":0.0:0.0:{rss}.000000{':0' * 14}:NONE:defaultdepartment:{pe}:{slots}:0:{cpu}.000000"
        f":0.0:0.0:{category}:0.000000:{pe_task}:{vmem}.000000:0:0\n"
    )
