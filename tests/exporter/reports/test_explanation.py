import time

from hpc_collectors.policies import Explanation
from hpc_exporter.reports.explanation import explanation_lines

NOON = 1798200000


def test_the_layout(monkeypatch):
    monkeypatch.setattr(time, "localtime", time.gmtime)
    explanation = Explanation(
        cause="It waits.",
        details=("one two three four five six seven eight nine",),
        remedies=("To stop that, run: scontrol update JobId=1234 TimeLimit=01:00:00",),
        expected_start=NOON,
    )
    assert explanation_lines(explanation, NOON - 90, width=40) == [
        "It waits.",
        "  - one two three four five six seven",
        "    eight nine",
        "",
        "The scheduler expects it to start at",
        "2026-12-25 12:00, in 00:01:30.",
        "",
        "What its owner can do:",
        "  - To stop that, run:",
        "      scontrol update JobId=1234 TimeLimit=01:00:00",
    ]


def test_a_job_that_never_starts_has_no_start_and_text_steers_no_terminal():
    explanation = Explanation(cause="a\x1b[2J\nb", never_starts=True, expected_start=NOON)
    assert explanation_lines(explanation, 0) == [
        "a\\x1b[2J\\nb",
        "",
        "It can never start as it was asked for.",
    ]
