import pytest

from hpc_exporter.ledger import notices
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.ledger.store import Ledger

FIRST, SECOND = Notice("alpha", "1/5/6", "low_cpu"), Notice("alpha", "1/5/6", "excess_memory")
NOW, DAY = 1_800_000_000, 86400


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "state")


def test_looking_creates_nothing(ledger):
    assert notices.taken(ledger, [FIRST], NOW) == set()
    assert not ledger.path.parent.exists()


def test_a_claim_holds_until_it_is_released(ledger):
    assert notices.claim(ledger, [FIRST], NOW) == {FIRST}
    assert notices.claim(Ledger(ledger.path.parent), [FIRST, SECOND], NOW) == {SECOND}
    notices.release(ledger, [FIRST])
    assert notices.taken(ledger, [FIRST, SECOND], NOW) == {SECOND}


def test_a_claim_expires_and_a_delivery_does_not(ledger):
    notices.claim(ledger, [FIRST, SECOND], NOW)
    notices.confirm(ledger, [SECOND], NOW)
    notices.release(ledger, [SECOND])
    assert notices.claim(ledger, [FIRST, SECOND], NOW + 3599) == set()
    assert notices.claim(ledger, [FIRST, SECOND], NOW + 3600) == {FIRST}


def test_old_notices_go_unless_their_job_is_still_flagged(ledger):
    notices.confirm(ledger, [FIRST, SECOND], NOW)
    for day in (*range(80, 91), 500, 91):
        notices.prune(ledger, [FIRST], NOW + day * DAY)
    assert notices.taken(ledger, [FIRST, SECOND], NOW) == {FIRST, SECOND}
    notices.prune(ledger, [FIRST], NOW + 92 * DAY)
    assert notices.taken(ledger, [FIRST, SECOND], NOW) == {FIRST}


def test_a_mail_sent_under_a_clock_that_was_ahead_holds_back_no_later_one(ledger):
    notices.prune(ledger, [], NOW)
    notices.confirm(ledger, [FIRST], NOW + 45 * DAY)
    assert notices.claim(ledger, [FIRST], NOW + DAY, DAY) == {FIRST}
    notices.confirm(ledger, [FIRST], NOW + DAY)
    assert notices.claim(ledger, [FIRST], NOW + DAY + 60, DAY) == set()


def test_a_repeat_is_due_after_its_time_and_a_failed_one_forgets_nothing(ledger):
    notices.confirm(ledger, [FIRST], NOW)
    notices.prune(ledger, [FIRST], NOW + 6 * DAY)
    assert notices.claim(ledger, [FIRST], NOW + 7 * DAY - 1, 7 * DAY) == set()
    assert notices.claim(ledger, [FIRST], NOW + 7 * DAY, 7 * DAY) == {FIRST}
    assert notices.claim(ledger, [FIRST], NOW + 7 * DAY, 7 * DAY) == set()
    notices.release(ledger, [FIRST])
    assert notices.taken(ledger, [FIRST], NOW + 8 * DAY) == {FIRST}
    assert notices.taken(ledger, [FIRST], NOW + 8 * DAY, 7 * DAY) == set()
