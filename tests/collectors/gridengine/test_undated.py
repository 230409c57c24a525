"""Accounting records without times."""

import re

from tests.support.gridengine import record

END = 1_700_000_000


def test_a_run_whose_host_crashed_is_placed_by_the_record_before_it(lab):
    def undated(line):
        return re.sub(rf":\d+:{END}:", ":0:0:", line, count=1)

    crashed, never_started = (
        undated(record(n, END, failed=code)) for n, code in ((2, 19), (3, 26))
    )
    lab.accounting.write_text(record(1, END - 5) + crashed + never_started)
    runs = lab.scheduler().history(END - 60, END).records
    assert [(run.id, run.state, run.ended) for run in runs] == [
        ("1", "completed", END - 5),
        ("2", "node_fail", END - 5),
    ]
    assert runs[1].started is None
