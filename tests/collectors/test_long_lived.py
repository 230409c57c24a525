"""A scheduler that reuses records lists what a new one does, whatever has changed meanwhile."""

import random
import re
import time
from contextlib import nullcontext
from unittest.mock import patch

import msgspec
import pytest

from hpc_collectors import reuse
from hpc_collectors.gridengine.scheduler import GridEngine
from hpc_collectors.oar.scheduler import Oar
from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.pbs.settings import PbsSettings
from hpc_collectors.tools import Output, Tools
from tests.support.gridengine import RecordedGridEngine
from tests.support.replay import FIXTURES

NOW = 1_798_200_000
TURNS = 30

RESERVATION = b"""Resv ID: R7.pbs01
reserve_state = RESV_CONFIRMED
reserve_substate = 2
reserve_start = Fri Dec 25 15:00:00 2026
reserve_end = Fri Dec 25 16:00:00 2026
queue = R7

"""
BEHIND = "comment = Not Running: Job would conflict with reservation or top job"
# What may happen at each match, with a digit for each `#`. The first changes are a job's own, and
# last for some turns. The second come and go in every turn: what drifts, and all around the job.
PBS_CHANGES = (
    {
        r"(resources_used.ncpus = .*)": r"\1\n    resources_used.gpu_util = 50",
        r"(Resource_List.ncpus = 1\n)": r"\1    Resource_List.ngpus = 1\n",
        r"    resources_used.walltime = .*\n": "",
        r"job_state = [HW]": "job_state = Q",
        r"(?s)(job_state = Q\n    queue = )\w+(.*?substate = \d+\n)(?:(?!\n\n).)*": r"\1normal\2",
        r"(?s)(Job Id: \d+\.(?:(?!\n\n).)*job_state = )R(.*?)comment": rf"\1Q\2{BEHIND}\n    was",
        r"job_state = R": "job_state = E",
        r"project = .*": "project = p#",
        r"Resource_List.place = free": "Resource_List.place = excl",
    },
    {
        r"(resources_used\.(?:cput|walltime) = ..:..:.).": r"\g<1>#",
        r"(resources_used\.(?:mem|gpu_util) = )\d+": r"\g<1>#",
        r"(?<=cput = )00:00:00": "never",
        r"(mtime = .{18}).": r"\g<1>#",
        r"Never Run: .*\(R.*": "Not Run: Insufficient (R: 9 A: # T: 9)",
        r"No available resources on nodes": "User has reached a limit",
        r"(array_state_count = .*)": r"\1\n    max_run_subjobs = #",
        r"default_shared": "force_excl",
        r"started = True": "started = False",
        r"Queue: gpu": "Queue: R7",
        r"(?<=reserve_start = Fri Dec 25 1)5": "#",
        r"(?s)Job Id: 1[18]\S*\n.*?\n\n": "",
    },
)
OAR_CHANGES = (
    {
        r"Karma=-?\d": "Karma=#",
        r'"state" : "Hold"': '"state" : "Waiting"',
        r'"state" : "Running"': '"state" : "Error"',
        r'"dependencies" : \[\]': '"dependencies" : [1#]',
        r'"array_id" : \d+': '"array_id" : 2#',
        r'"array_index" : 1\b': '"array_index" : 2',
        r'"types" : \[\]': '"types" : ["inner=19"]',
        r'"types" : \[(?=\])': '"types" : ["inner=6"',
        r'(?<="assigned_resources" : \[\n)( +)\d+': r"\g<1>1#",
    },
    {
        r'("scheduledStart" : \d{6})\d': r"\g<1>#",
        r'"scheduledStart" : \d+': '"scheduledStart" : null',
        r'(?s)("(?:6|19)" : \{.*?"types" : \[)[^\]]*': r'\1"container"',
        r'"gpu" : \d+': '"gpu" : null',
        r'"type" : "default"': '"type" : "disk"',
        r'(?s)   "1[0-3]" : \{\n.*?\n   \},\n': "",
    },
)
GRID_ENGINE_CHANGES = (
    {
        r"<state>hqw": "<state>qw",
        r"<state>r<": "<state>s<",
        r">3600<": ">#00<",
        r"<slots>\d": "<slots>#",
        r"(?<=h_rt {18})INFINITY": "0:#0:00",
        r"(?<=execd_params {17})none": "SHARETREE_RESERVED_USAGE",
        r"(?<=control_slaves {5})TRUE": "FALSE",
    },
    {
        r"<cpu_usage>\d": "<cpu_usage>#",
        r"<JAT_prio>\d": "<JAT_prio>#",
        r"(?<=<name>(?:all|gpu).q@)vm": "ge-dead",
        r"(?<=<slots_resv>)\d": "0",
        r"(?m)^\t.*\n": "",
        r"(?<=\t)1\d": "1#",
        r"(?<=<JB_execution_time>)\d+": "179820#000",
        r"(?s)<job_list [^>]*>\s*<JB_job_number>(?:9|1[45])<.*?</job_list>": "",
    },
)


class Captures(Tools):
    def __init__(self, folder, answers):
        self.folder, self.answers = FIXTURES / folder, answers

    def start(self, command):
        answer = self.answers[" ".join((command.tool, *command.args))]
        is_file = isinstance(answer, str)
        return nullcontext(Output([(self.folder / answer).read_bytes() if is_file else answer]))


class Churning(Tools):
    def __init__(self, tools, changes):
        self.tools, self.changes, self.turn, self.answers = tools, changes, 0, {}

    def start(self, command):
        if (key := (self.turn, command.tool, *command.args)) not in self.answers:
            with self.tools.start(command) as output:
                text = b"".join(output).decode("latin-1")
            for changes, turns in zip(self.changes, (6, 1), strict=True):
                for pattern, new in changes.items():
                    text = changed(text, pattern, new, seed=self.turn // turns)
            self.answers[key] = text.encode("latin-1")
        return nullcontext(Output([self.answers[key]]))


def changed(text, pattern, new, seed):
    chance = random.Random(f"{seed}{pattern}")

    def one(match):
        digit = chance.randrange(25)
        return match.expand(new.replace("#", str(digit))) if digit < 10 else match[0]

    return re.sub(pattern, one, text)


def pbs(_):
    answers = {
        "qstat -fw -t": "qstat-fw-t.txt",
        "qstat --version": "version.txt",
        "qstat -Qf": "queues.txt",
        "pbsnodes -av": "pbsnodes-av.txt",
        "pbs_rstat -f": RESERVATION,
    }
    tools = Churning(Captures("pbs/mixed", answers), PBS_CHANGES)
    return tools, lambda: Pbs(tools, PbsSettings(gpu_mean_attribute="gpu_util"))


def oar(_):
    answers = {"oarstat -f --json": "oarstat-full.json", "oarnodes --json": "oarnodes.json"}
    tools = Churning(Captures("oar/2.5.9", answers), OAR_CHANGES)
    return tools, lambda: Oar(tools)


def grid_engine(folder):
    lab = RecordedGridEngine(folder)
    tools = Churning(lab, GRID_ENGINE_CHANGES)
    return tools, lambda: GridEngine(tools, lab.scheduler().settings)


def content(listing):
    return sorted(map(msgspec.json.encode, listing.records)), listing.skipped, listing.queues


@pytest.mark.parametrize("site", [pbs, oar, grid_engine])
def test_it_lists_what_a_new_one_does_and_leaves_earlier_listings_alone(
    site, tmp_path, monkeypatch
):
    tools, scheduler = site(tmp_path)
    monkeypatch.setattr(time, "time", lambda: NOW + 600 * tools.turn)
    lasting, served = scheduler(), []
    for tools.turn in range(TURNS):
        lasting.forget()  # its nodes and settings, which it would keep for a while
        with patch.object(reuse, "_PACK_AFTER", 0):  # as in a long listing
            listing = lasting.queue()
        served.append((listing, content(listing)))
        assert served[-1][1] == content(scheduler().queue())
        if site is grid_engine:
            assert content(lasting.nodes()) == content(scheduler().nodes())
    assert all(content(listing) == then for listing, then in served)


@pytest.mark.parametrize("site", [pbs, oar, grid_engine])
def test_a_job_that_still_waits_is_not_read_again(site, tmp_path):
    tools, scheduler = site(tmp_path)
    drift = {old: new for old, new in tools.changes[1].items() if re.search("mtime|prio", old)}
    tools.changes = ({}, drift)
    lasting = scheduler()
    before = {job.id: job for job in lasting.queue().records}
    tools.turn += 3
    lasting.forget()
    same = [job for job in lasting.queue().records if job is before[job.id]]
    assert len(same) >= 5
