"""Slurm's output for tests: the lab's captures, and rows made to order."""

from contextlib import nullcontext

from hpc_collectors.errors import CommandFailed
from hpc_collectors.slurm.table import Table
from hpc_collectors.tools import Output, Tools
from tests.support.replay import FIXTURES

CAPTURES = FIXTURES / "slurm"
CAPTURED_AT = 1798182769
TOKEN = "~k7Qx~"
# The token of a real call is random, so a stand-in puts it in the place of the recorded one.
_RETOKEN = """token=$(echo "$*" | grep -o '~[0-9a-f]*~' | head -1)
LC_ALL=C sed "s/%s/$token/g" %s"""


def table_of(module):
    return Table(module.FIELDS, TOKEN)


def printed(module, usual, *rows):
    """A header and these rows, each of which is `usual` with some fields changed."""
    lines = [module.FIELDS, *([(usual | row).get(f, "") for f in module.FIELDS] for row in rows)]
    text = "".join("".join(f"{cell}{TOKEN}" for cell in line) + "\n" for line in lines)
    return text.encode("utf-8", "surrogateescape")


def replay_table(replay, tool, path, before="", after=""):
    for other in {"scontrol", "sinfo"} - {tool, *replay.commands}:
        replay.add(other, code=1)  # or the machine's own would be asked for the site's layout
    replay.script(tool, f"{before}\n{_RETOKEN % (TOKEN, path)} {after}")


def add_table(replay, tool, module, rows):
    (replay.folder / f"{tool}.txt").write_bytes(printed(module, {}, *rows))
    replay_table(replay, tool, replay.folder / f"{tool}.txt")


def replay_lab(replay):
    """Makes every tool answer as the lab did; returns the cluster's config."""
    for tool in ("squeue", "sinfo", "sacct"):
        replay_table(replay, tool, CAPTURES / f"{tool}.txt")
    for tool in ("sshare", "sdiag"):
        replay.add(tool, CAPTURES / f"{tool}.txt")
    for tool in ("scontrol", "sacctmgr"):
        replay.add(tool, CAPTURES / "scontrol-config.txt")
    policies = CAPTURES / "limits" / "22.05"
    replay.add("scontrol", policies / "partitions.txt", when="show partition")
    replay.add("scontrol", policies / "licenses.txt", when="show licenses")
    replay.add("scontrol", policies / "assoc-mgr.txt", when="show assoc_mgr")
    replay.add("scontrol", "No reservations in the system\n", when="show reservation")
    replay.add("sshare", policies / "sshare.txt", when="NormShares")
    replay.add("sacctmgr", "Account|ParentName\nroot|\nphysics|root\n", when="show assoc")
    cluster = {"name": "lab", "scheduler": "slurm", "commands": replay.commands}
    return cluster | {"collectors": {"usage": False}}


class MadeToOrder(Tools):
    """Slurm's tools, without a process. The last answer whose key begins the command wins.

    An answer is text, an error, or rows, of which the fields that were asked for are printed.
    """

    def __init__(self, answers, user=None):
        self.answers, self.user, self.calls = dict(answers), user, []

    def runs_as(self, tool):
        return self.user

    def start(self, command):
        self.calls.append(line := " ".join([command.tool, *command.args]))
        found = [answer for key, answer in self.answers.items() if line.startswith(key)]
        answer = found[-1] if found else CommandFailed(f"no answer to {line}", 1, "")
        if isinstance(answer, Exception):
            raise answer
        text = answer if isinstance(answer, str) else _table(command.args, answer)
        return nullcontext(Output([text.encode()]))


def _table(args, rows):
    if "-O" in args:
        columns = [each.split(":") for each in args[args.index("-O") + 1].split(",")]
        fields, token = [name for name, _ in columns], columns[0][1]
    else:
        fields, token = args[-1].split(","), args[-3].removeprefix("--delimiter=")
    lines = [fields, *([row.get(field, "") for field in fields] for row in rows)]
    return "".join("".join(f"{cell}{token}" for cell in line) + "\n" for line in lines)


def config_text(**settings):
    """As `scontrol show config` prints it."""
    usual = {"PrivateData": "none", "AccountingStorageType": "accounting_storage/slurmdbd"}
    return "".join(f"{key} = {value}\n" for key, value in (usual | settings).items())
