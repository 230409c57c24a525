"""Output that is closed, broken or the journal."""

import os
import subprocess

import pytest

DEMO = ("--demo", "--demo.jobs", "10")


def run_with(program, redirection, *args):
    argv = ["bash", "-c", f'exec "$@" {redirection}', "-", *program.argv(*args)]
    return subprocess.run(argv, env=program.environment(), capture_output=True, text=True)


@pytest.mark.parametrize("args", [["once", *DEMO], ["users", *DEMO], ["--version"]])
def test_a_report_to_a_closed_stdout_is_an_error(program, args):
    done = run_with(program, ">&-", *args)
    assert done.stderr == "hpc-exporter: cannot write the output: stdout is closed\n"
    assert done.returncode == 1


def test_a_command_that_prints_nothing_needs_no_streams(program, tmp_path):
    target = tmp_path / "hpc.prom"
    done = run_with(program, "<&- >&- 2>&-", "once", *DEMO, "-l", "debug", "-o", target)
    assert done.returncode == 0
    assert target.read_text().startswith("# HELP")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
@pytest.mark.parametrize("mistake", [["--config.file", "missing.yml"], ["--no-such-option"]])
def test_an_error_that_cannot_be_shown_keeps_its_exit_code(program, redirection, mistake):
    done = run_with(program, redirection, "once", *mistake)
    assert (done.returncode, done.stdout) == (2, "")


def test_priorities_are_written_only_to_the_journal_itself(program, tmp_path):
    def logged(stream, *args):
        with (tmp_path / "journal").open("w") as journal:
            status = os.fstat(journal.fileno())
            env = {"JOURNAL_STREAM": stream or f"{status.st_dev}:{status.st_ino}"}
            subprocess.run(program.argv(*args), env=program.environment(env), stderr=journal)
        return (tmp_path / "journal").read_text()

    wrong = ("once", "--config.file", "missing.yml")
    assert logged(None, *wrong).startswith("<3>hpc-exporter: ")
    assert logged("1:1", *wrong).startswith("hpc-exporter: ")
    program.configure({"name": "a", "scheduler": "slurm", "ssh": "h", "commands": {"ssh": "false"}})
    starts = {line.split()[0] for line in logged(None, "once", "-l", "debug").splitlines()}
    assert "<7>DEBUG" in starts
    assert starts & {"<3>ERROR", "<4>WARNING"}
