"""Makes simulated listings differ from one call to the next, as those of the real tools do."""

import random
import re
import time
from contextlib import contextmanager

from hpc_collectors.pbs.values import clock_text
from hpc_collectors.tools import Output, Tools


class Drifting(Tools):
    def __init__(self, simulator, clock):
        self.simulator, self.clock = simulator, clock

    @contextmanager
    def start(self, command):
        with self.simulator.start(command) as output:
            text = b"".join(output).decode("utf-8", "surrogateescape")
        text = self.changed(command, text, int(self.clock()))
        yield Output([text.encode("utf-8", "surrogateescape")])

    def changed(self, command, text, now):
        chance = random.Random(now)
        if text.startswith("Job Id: "):
            return "".join(_pbs_job(job, now, chance) + "\n\n" for job in text.split("\n\n")[:-1])
        if text.startswith("{\n") and "--gantt" not in command.args:
            return _oar_document(text, now, chance)
        return re.sub("(?<=</JB_job_number>\n)", lambda _: _priorities(chance), text)


def _pbs_job(job, now, chance):
    """Each sample renews `mtime`. A site may count eligible time, and a comment has what's free."""
    if "job_state = R" in job:
        job = re.sub("(?<=\n    mtime = ).*", time.asctime(time.gmtime(now)), job)
        sample = (
            f"    resources_used.cpupercent = {chance.randrange(1600)}\n"
            f"    resources_used.vmem = {chance.randrange(1 << 26)}kb\n"
        )
        return job.replace("    resources_used.cput", sample + "    resources_used.cput")
    if "job_state = Q" in job:
        waited = f"    eligible_time = {clock_text(now % 86400)}\n"
        job = job.replace("    Submit_arguments", waited + "    Submit_arguments")
        return job.replace("resource: ncpus", f"resource: ncpus (R: 16 A: {now % 13} T: 64)")
    return job


def _oar_document(text, now, chance):
    """Perl prints each hash in a new order, and the plan moves whenever a job ends early."""
    members = []
    for member in text.removeprefix("{\n").removesuffix("\n   }\n}\n").split("\n   },\n"):
        if '"startTime" : 0,' in member:
            member = re.sub(r'(?<="scheduledStart" : )\d+', lambda m: _moved(m[0], now), member)
        heading, _, body = member.partition('\n      "')
        fields = body.split(',\n      "')
        chance.shuffle(fields)
        members.append(heading + '\n      "' + ',\n      "'.join(fields))
    chance.shuffle(members)
    return "{\n" + "\n   },\n".join(members) + "\n   }\n}\n"


def _moved(start, now):
    return str(int(start) - now % 3600)


def _priorities(chance):
    """Grid Engine works these out anew in each scheduling run."""
    moving = ("JAT_prio", "JAT_ntix", "JB_nurg", "JB_wtcontr", "tickets", "ftickets", "JAT_share")
    steady = ("JB_rrcontr", "JB_dlcontr", "JB_override_tickets", "JB_jobshare", "otickets")
    values = dict.fromkeys(steady, 0) | {tag: f"{chance.random():.5f}" for tag in moving}
    return "".join(f"        <{tag}>{value}</{tag}>\n" for tag, value in values.items())
