"""Five days of ended jobs, written into the systemd lab's slurmdbd for a ledger to be filled by."""

import time
from collections import Counter

_USERS = {"daemon": 1, "bin": 2, "nobody": 65534}
_STATES = {"completed": 3, "cancelled": 4, "failed": 5, "timeout": 6}  # as slurm.h numbers them
_FIRST_ID, _JOBS, _SECONDS_APART = 1_000_000, 3000, 144
_COLUMNS = """id_job, id_user, state, exit_code, cpus_req, tres_alloc, tres_req, time_submit,
    time_eligible, time_start, time_end, job_name, `partition`, nodelist, nodes_alloc, timelimit"""


class FilledHistory:
    """`jobs` and `cpu_seconds` are the true sums: by user and state, and by user."""

    def __init__(self, machine):
        self._machine = machine
        self.jobs, self.cpu_seconds = Counter(), Counter()
        now, rows = int(time.time()), []
        self.first_day = time.strftime("%F", time.gmtime(now - 6 * 86400))
        for n in range(_JOBS):
            user, state = list(_USERS)[n % 3], list(_STATES)[n % 7 % 4]
            cpus, seconds, end = 1 + n % 3 + n % 2, 60 + n % 300, now - 60 - n * _SECONDS_APART
            self.jobs[user, state] += 1
            self.cpu_seconds[user] += cpus * seconds
            outcome = _FIRST_ID + n, _USERS[user], _STATES[state], 256 * (state == "failed")
            size = cpus, *[f"1={cpus},4=1,5={cpus}"] * 2  # CPUs, nodes and billing
            times = *[end - seconds - n % 90] * 2, end - seconds, end
            rows.append((*outcome, *size, *times, "model", "main", "systemd-lab", 1, 10))
        self._sql(f"INSERT INTO lab_job_table ({_COLUMNS}) VALUES {','.join(map(repr, rows))}")

    def purge(self, keep=0):
        """Leaves the latest jobs. From then on only a ledger has the others."""
        self._sql(f"DELETE FROM lab_job_table WHERE id_job >= {_FIRST_ID + keep}")

    def _sql(self, statement):
        self._machine.write("/srv/jobs.sql", f"SET sql_mode = ''; {statement}")  # the rest is 0
        self._machine.sh("mariadb slurm_acct_db </srv/jobs.sql")
