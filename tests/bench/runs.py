"""Times `hpc-exporter runs` over a month of runs in the ledger: python -m tests.bench.runs [RUNS]

The site is that of the part `usage`. The run fails if the CSV's sums are not those worked out here.
"""

import csv
import math
import sys
import tempfile
from pathlib import Path

from tests.bench.usage import day, measure, prepare

TARGET_SECONDS, TARGET_MIB = 15, 100
FORMS = (["--csv"], ["--json"], [], ["--csv", "--anonymous"], ["--csv", "--state", "out_of_memory"])
WATTS = {"watts_per_cpu": 6, "watts_per_gpu": 400}
ENERGY = {
    "queues": dict.fromkeys(("short", "long", "gpu"), WATTS),
    "energy": {"pue": 1.3, "grams_co2_per_kwh": 50},
}


def check(output, count, hours):
    with output.open() as file:
        rows = csv.DictReader(file)
        assert math.isclose(math.fsum(float(row["cpu_hours"]) for row in rows), hours)
        assert rows.line_num == count + 1


def main(count=1_000_000):
    with tempfile.TemporaryDirectory() as folder:
        program, month = prepare(
            Path(folder), count, cluster=ENERGY, report_timezone="Europe/Paris"
        )
        output = Path(folder, "output")
        print(f"runs over {count:,} runs (targets: {TARGET_SECONDS} s, {TARGET_MIB} MiB)")
        for args in FORMS:
            seconds, mib = measure(program, output, "runs", "-s", day(month, 0), *args)
            if args == ["--csv"]:
                check(output, count, month.hours)
            print(f"  {' '.join(args) or 'table'}: CPU {seconds:.1f} s; {mib:.0f} MiB", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
