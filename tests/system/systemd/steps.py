"""What an administrator does on that machine, and sees."""

import re

from tests.support.program import eventually
from tests.system.packages import CHECKOUT
from tests.system.systemd.machine import CONFIG

QUICK = """\
new_series_delay: 0s
clusters:
  - {name: alpha, scheduler: slurm, interval: 1s, collectors: {history: {interval: 1s}}}
"""
THROUGH_SUDO = QUICK.replace("interval: 1s,", "interval: 1s, commands: {sstat: [sudo, -n, sstat]},")
SUDOERS = "/etc/sudoers.d/hpc-exporter"
GRANT = f"install -m 440 /srv/new/deploy/sudoers {SUDOERS}"


def configure(machine, text=QUICK):
    machine.write(CONFIG, text)
    machine.sh("systemctl restart hpc-exporter")


def has_counted(machine, jobs):
    def counted():
        completed = machine.scrape().by("hpc_finished_jobs_total", "user", state="completed")
        assert completed.get("root") == jobs

    eventually(counted)


def commands_under(heading, page):
    text = (CHECKOUT / "docs" / page).read_text()
    return re.search(rf"(?s)\n#+ {heading}\n.*?```sh\n(.*?)```", text)[1]
