from hpc_collectors.records import Job
from hpc_exporter.analysis.leaderboard import leaderboard


def test_a_run_without_a_submit_time_counts_once_when_it_has_ended():
    def job(state, **times):
        return Job("7", "7", "ann", "", "all.q", state, **times)

    ended = [job("failed", submitted=90, started=101, ended=200)]
    assert leaderboard([job("running", started=100)], ended, 0) == {("ann", "failed"): 1}
    again = leaderboard([job("running", started=205)], ended, 0)
    assert again == {("ann", "failed"): 1, ("ann", "running"): 1}
