"""Asks `why` about jobs on a lab, and follows its advice, as their owner alice."""

import json
import re
import shlex

from tests.support.program import eventually

ENFORCING = "AccountingStorageEnforce=associations,limits,qos,safe"


class Owner:
    def __init__(self, lab, program_as):
        self.lab = lab
        self.program = program_as("alice", lab.env)
        self.program.configure({"name": "lab", "scheduler": "slurm"})

    def why(self, job_id):
        """The one answer, with its sentences joined under `text`, and its `commands`."""
        done = self.program.run("why", job_id, "--json")
        assert done.returncode == 0, done.stderr
        waiting = json.loads(done.stdout)["waiting"]
        assert len(waiting) == 1, waiting
        answer = waiting[0]
        answer["text"] = " ".join([answer["cause"], *answer["details"]])
        answer["commands"] = [r.split(", run: ")[1] for r in answer["remedies"] if ", run: " in r]
        assert "Could not" not in answer["text"]
        return answer

    def hears(self, job_id, cause):
        """Waits for the answer that leads with this cause."""

        def answer():
            found = self.why(job_id)
            assert re.search(cause, found["cause"]), found
            return found

        return eventually(answer, pause=1)

    def follows(self, job_id, cause):
        commands = self.hears(job_id, cause)["commands"]
        assert commands, (job_id, cause)
        for command in commands:
            self.lab.run(*shlex.split(command), user="alice")


def administer(lab, lines):
    """Runs lines of scontrol and sacctmgr as root."""
    for line in filter(None, map(str.split, lines.splitlines())):
        lab.run(*line[:1], *["-i"] * (line[0] == "sacctmgr"), *line[1:])


def reasons(lab, job_id):
    """Of each task or component that waits."""
    return lab.run("squeue", "-ahr", "-t", "PD,RD", "-j", job_id, "-o", "%r").splitlines()
