"""The accounting log read newest day first, as the daemon's backfill reads it."""

from collections import Counter

import pytest

from hpc_collectors.log_files import LogFiles
from hpc_collectors.pbs import log_folder
from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.pbs.settings import PbsSettings
from tests.support.pbs_log import life, write

DAY = 86400
NOON = 1_790_078_400  # 2026-09-22
STARTS = [NOON + day * DAY for day in range(14)]


@pytest.mark.parametrize(("room", "readings"), [(1000, 1), (0, 2)])
def test_a_day_is_read_once_if_there_is_room(replay, tmp_path, monkeypatch, room, readings):
    """A run of four days ends on each day, and so does a short one."""
    (folder := tmp_path / "accounting").mkdir()
    runs = [(start, start + length) for start in STARTS for length in (60, 4 * DAY + 5)]
    lives = (life(f"{n}.srv", start, start, end, held=4) for n, (start, end) in enumerate(runs))
    write(folder, [record for records in lives for record in records])
    read, text = Counter(), LogFiles.text

    def counted(files, file, begin):
        read[file.path] += 1
        return text(files, file, begin)

    monkeypatch.setattr(LogFiles, "text", counted)
    monkeypatch.setattr(log_folder, "_MOST_RUNS_KEPT", room)
    pbs = Pbs(replay.tools(), PbsSettings(accounting_dir=str(folder)))
    windows = [(start, start + DAY) for start in range(NOON + 17 * DAY, NOON - 1, -DAY)]
    found = [job for window in windows for job in pbs.history(*window).records]
    assert sorted((job.started, job.ended, job.cpus) for job in found) == [(*r, 4) for r in runs]
    assert read[str(folder / "20260927")] == readings
