"""Slurm's output for tests: the lab's captures, and rows made to order."""

from hpc_collectors.slurm.table import Table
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
    cluster = {"name": "lab", "scheduler": "slurm", "commands": replay.commands}
    return cluster | {"collectors": {"usage": False}}
