import msgspec
import pytest

from hpc_exporter.config import values
from hpc_exporter.config.accounts import Account
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.outputs.mail import validate
from hpc_exporter.outputs.mail_allocations import tell_leads
from hpc_exporter.outputs.mail_transport import MailError
from tests.support.allocations import Allocated, allocation, daily
from tests.support.history import DAY, run
from tests.support.smtp import MailServer


class Site(Allocated):
    def mail(self, **keys):
        return msgspec.convert(self.server.config | keys, Mail, dec_hook=values.decode)

    def send(self, hours=0, after=60, **keys):
        """The subjects that a newly started daemon sends, once so many more hours are used."""
        self.now, before = self.now + after, len(self.server.letters)
        self.jobs.append(run(self.now, self.now, cpus=72 * hours))
        self.restart()
        snapshot = self.poll()
        with self.clock():
            tell_leads(self.mail(**keys), [snapshot], self.ledger)
        return [letter.message["Subject"] for letter in self.server.letters[before:]]


@pytest.fixture(scope="module")
def server():
    with MailServer() as server:
        yield server


@pytest.fixture
def site(tmp_path, server):
    site = Site(tmp_path)
    site.server, server.letters, server.refused = server, [], set()
    return site


def test_each_mark_is_mailed_once(site):
    site.jobs += daily(20)
    subject = "life has used {}% of its CPU hours on c".format
    for hours, percents in ((309, []), (1, [75]), (0, []), (750, [90]), (500, [100]), (9, [])):
        assert site.send(hours) == list(map(subject, percents))
    assert site.server.recipients == ["lea@example.org"] * 3
    first, _, last = (" ".join(letter.body.split()) for letter in site.server.letters)
    assert "has used 3,750 of its 5,000 CPU hours" in first
    assert "it runs out on 2027-01-20" in first
    assert "Nothing is left" in last
    assert "\n    hpc-exporter balance --cluster c --account life\n" in site.server.letters[0].body


def test_a_leap_is_one_mail_and_a_raised_grant_has_new_marks(site):
    assert len(site.send(4600) + site.send()) == 1
    site.grant(allocation(cpu_hours=10_000))
    assert site.send() == []
    assert site.send(3000) == ["life has used 76% of its CPU hours on c"]


def test_a_mark_is_remembered_for_all_of_a_long_period(site):
    site.grant(allocation(last="2027-12-31", cpu_hours=100))
    assert len(site.send(80) + site.send(after=100 * DAY) + site.send()) == 1


@pytest.mark.parametrize(
    ("hours", "kept", "count"), [(2499, None, 1), (2500, None, 0), (9, DAY, 0)]
)
def test_an_allocation_that_is_hardly_used(site, hours, kept, count):
    site.kept = kept
    assert site.send(hours) + site.send(after=8 * DAY) == []
    subjects = site.send(after=DAY) + site.send()  # three quarters end on the 24th at 06:00
    assert subjects == ["life has used only 49% of its CPU hours on c"] * count


def test_leads_above_are_told_and_a_refusal_is_tried_again(site):
    bio = Account("life", ("bo", "a b"), (allocation(cpu_hours=10),))
    site.restart(accounts={"life": Account(leads=("lea", "bo")), "bio": bio})
    site.server.refused.add("bo@example.org")
    with pytest.raises(MailError, match=r"could not mail 2 .*'a b' cannot be.*450"):
        site.send(10)
    site.server.refused.clear()
    with pytest.raises(MailError, match="could not mail 1"):
        site.send()
    assert site.server.recipients == ["lea@example.org", "bo@example.org"]


def test_a_sites_own_template(site, tmp_path):
    (folder := tmp_path / "templates").mkdir()
    (folder / "allocation_subject.j2").write_text("{{ user }}: {{ allocation.used }}")
    assert site.send(4000, templates=str(folder)) == ["lea: 4,000"]
    (folder / "allocation.j2").write_text("{% if false %}{{ allocation.usd }}{% endif %}")
    with pytest.raises(ConfigError, match="unknown field `usd`"):
        validate(site.mail(templates=str(folder)))
