"""Asks systemd about the installed service, and runs a command as that service."""

import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from hpc_collectors.errors import CollectionError, CommandFailed
from hpc_collectors.process import ProcessTools
from hpc_collectors.streams import decode
from hpc_collectors.tools import Command

_UNIT = "hpc-exporter.service"
_TIMEOUT_SECONDS = 900
# What turns a copy of the unit into one that runs a command once.
_RUN_ONCE = """
Type=oneshot
Restart=no
WatchdogSec=0
TimeoutStartSec={timeout}
RuntimeDirectoryPreserve=yes
ExecStartPre=
ExecStartPost=
ExecReload=
ExecStop=
ExecStopPost=
ExecStart=
ExecStart={command}
StandardOutput=file:{output}
StandardError=inherit
[Unit]
CollectMode=inactive-or-failed
"""


class Status(NamedTuple):
    is_up: bool
    state: str  # as `systemctl status` words it
    text: str  # what the daemon last told systemd
    is_outdated: bool  # the unit's files differ from what systemd has loaded


def status() -> Status:
    lines = _systemctl("show", _UNIT).splitlines()
    shown = {name: value for name, _, value in (line.partition("=") for line in lines)}
    if shown["LoadState"] != "loaded":
        raise CollectionError(f"{_UNIT} is not installed: systemd calls it {shown['LoadState']}")
    return Status(
        is_up=shown["ActiveState"] in ("active", "reloading"),
        state=f"{shown['ActiveState']} ({shown['SubState']})",
        text=shown.get("StatusText", ""),
        is_outdated=shown["NeedDaemonReload"] == "yes",
    )


def run_in_place_of_serve(words: str) -> tuple[bool, str]:
    """Runs a copy of the unit with `words` for `serve`. Returns whether it passed, and its output.

    Only systemd itself can give a command the very user, variables and sandbox of the service.
    """
    settings = _service_settings(_systemctl("cat", _UNIT))
    start = re.findall(r"(?m)^\s*ExecStart\s*=(.*)", settings)[-1]
    command, found = re.subn(r"(?<=\s)serve(?=\s|$)", words, start, count=1)
    if not found:
        raise CollectionError(f"the ExecStart of {_UNIT} does not run `serve`: {start}")
    copy = Path(f"/run/systemd/system/hpc-exporter-check-{os.getpid()}.service")
    with tempfile.NamedTemporaryFile(dir="/run", prefix="hpc-exporter-check-") as output:
        once = _RUN_ONCE.format(timeout=_TIMEOUT_SECONDS, command=command, output=output.name)
        try:
            copy.write_text(f"[Service]\n{settings}{once}")
            _systemctl("start", copy.name)
        except CommandFailed as error:  # with no output, systemd could not even start the command
            return False, decode(output.read()) or f"{error}\n"
        finally:
            copy.unlink(missing_ok=True)
        return True, decode(output.read())


def _service_settings(unit_with_drop_ins: str) -> str:
    """The lines of every [Service] section, in order."""
    joined = re.sub(r"(?m)^\s*[#;].*\n", "", unit_with_drop_ins).replace("\\\n", " ")
    return "".join(re.findall(r"(?ms)^\s*\[Service\]\s*?\n(.*?)(?=^\s*\[|\Z)", joined))


def _systemctl(*args: str) -> str:
    tools = ProcessTools(_TIMEOUT_SECONDS)
    return tools.run(Command("systemctl", args), lambda output: decode(b"".join(output)))
