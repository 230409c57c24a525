"""No command loses a flag."""

import re

import pytest

from tests.support import frozen

COMMON = "--config.file -l --log.level --logger --state-dir --demo --demo.jobs"
REPORT = "--cluster --json"
FILTERS = "--user --account --queue"
DAYS = "-s --start -e --end --timezone"
WEB = "--web.listen-address --web.config.file"
FLAGS = {
    "": "--version",
    "serve": WEB,
    "once": "-o --output",
    "check": REPORT,
    "users": f"{REPORT} {FILTERS} --csv --top --plain",
    "leaderboard": f"{REPORT} {FILTERS} --csv --top",
    "nodes": f"{REPORT} --queue --csv --top --gpus",
    "why": REPORT,
    "watch": f"{REPORT} --interval",
    "waste": f"{REPORT} {FILTERS} {DAYS} --csv --top --running --send",
    "efficiency": f"{REPORT} {FILTERS} {DAYS} --csv --top --all-users",
    "usage": f"{REPORT} {FILTERS} {DAYS} --csv --top --by --html",
    "cost": f"{REPORT} {FILTERS} {DAYS} -o --out -f --fmt -c --config"
    " --cacert --insecure --prices-url",
    "validate": f"{WEB} --print-state-dir",
    "check-service": "",
    "files": "",
}


@pytest.mark.parametrize("command", FLAGS)
def test_its_help_lists_every_released_flag(in_frozen_time, tmp_path, command):
    done = in_frozen_time(frozen.run, tmp_path, f"{command} --help")
    listed = set(re.findall(r"(?m)(?:^  |, )(--?[a-z][\w.-]*)", done.out))
    assert done.code == 0
    assert {*COMMON.split(), *FLAGS[command].split()} <= listed
