"""The daemon on a real Slurm with 50,000 pending jobs, of which no two are alike."""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.baseline import both_releases
from tests.bench.measure import cpu_seconds, peak_mib, scrape_times, spread
from tests.support.program import Program, eventually
from tests.system.slurm_lab import SlurmLab

JOBS = 50_000
LAB = {"name": "lab", "scheduler": "slurm"}


def calls(lab):
    """The controller's own count of the questions that it was asked, but for sdiag's."""
    found = re.findall(r"(REQUEST_\w+_INFO\w*) +\( *\d+\) count:(\d+)", lab.run("sdiag"))
    return {name: int(count) for name, count in found if name != "REQUEST_STATS_INFO"}


def next_cycle(daemon):
    def last():
        name = "hpc_collector_last_success_timestamp_seconds"
        return daemon.scrape().total(name, collector="queue")

    before = last()
    eventually(lambda: last() != before, pause=0.5)


def measure(lab, program):
    program.configure(LAB | {"interval": "1h"})
    before = calls(lab)
    daemon = program.serve()
    cycle = {
        name: n - before.get(name, 0) for name, n in calls(lab).items() if n != before.get(name)
    }
    assert daemon.scrape().total("hpc_jobs") == JOBS, daemon.log
    print(f"{daemon.scrape().total('hpc_jobs'):,.0f} jobs; calls in one whole cycle: {cycle}")
    before = sum(calls(lab).values())
    with ThreadPoolExecutor(10) as pool:
        scrapes = sum(map(len, pool.map(scrape_times, [daemon.address] * 10, [5] * 10)))
    print(f"calls caused by {scrapes} scrapes, 10 at once: {sum(calls(lab).values()) - before}")
    daemon.stop()

    program.configure(LAB | {"interval": "3s"})
    daemon = program.serve()
    print("scrape, collecting every 3 s:", spread(scrape_times(daemon.address, 30)))
    with lab.stopped("slurmctld"):
        print("scrape, slurmctld stopped:", spread(scrape_times(daemon.address, 15)))
        began = time.monotonic()
        daemon.stop()
        print(f"exit on SIGTERM: {time.monotonic() - began:.2f} s")


def compare_releases(program):
    """With every collector that each release has."""
    program.configure(LAB | {"interval": "5s"})
    with both_releases() as releases:
        for release, env in releases.items():
            daemon = program.serve("--state-dir", program.folder / release, env=env)
            next_cycle(daemon)
            before = cpu_seconds(daemon.process.pid)
            for _ in range(10):
                next_cycle(daemon)
            after = cpu_seconds(daemon.process.pid)
            ours, theirs = ((end - start) / 10 for start, end in zip(before, after, strict=True))
            print(
                f"{release}: a cycle takes {ours:.2f} s of our CPU and {theirs:.2f} s of the"
                f" commands'; peak memory {peak_mib(daemon.process.pid):.0f} MiB"
            )
            print(f"{release}: a scrape takes", spread(scrape_times(daemon.address, 20)))
            daemon.stop()


def cpu_before_output(program, args):
    env = program.environment({"PYTHONUNBUFFERED": "1"})
    with subprocess.Popen(program.argv(*args), env=env, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1), args
        seconds = cpu_seconds(process.pid)[0]
        process.kill()
    return seconds


def time_commands(lab, program):
    program.configure(LAB)
    job = lab.run("squeue", "-ho", "%i", "-u", "alice").split()[1000]
    for args in (["why", job], ["watch", job], ["nodes"], ["efficiency", "--user", "alice"]):
        seconds = min(cpu_before_output(program, args) for _ in range(5))
        print(f"{args[0]}: {seconds:.2f} s of our CPU before the first output")


def main():
    if os.geteuid():
        sys.exit("this part needs root")
    with SlurmLab() as lab, tempfile.TemporaryDirectory() as folder:
        program = Program(Path(folder))
        program.env |= lab.env | {"PYTHONDONTWRITEBYTECODE": ""}
        try:
            program.configure(LAB | {"interval": "1s"})
            daemon = program.serve()
            scrape_times(daemon.address, 10)
            print(f"peak memory, idle: {peak_mib(daemon.process.pid):.0f} MiB")
            daemon.stop()
            lab.control("flood", JOBS)
            compare_releases(program)
            time_commands(lab, program)
            measure(lab, program)
        finally:
            program.close()


if __name__ == "__main__":
    main()
