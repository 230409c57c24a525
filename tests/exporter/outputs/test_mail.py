import pwd
from concurrent.futures import ThreadPoolExecutor
from email import message_from_bytes, policy
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_exporter.config import values
from hpc_exporter.config.mail import Mail
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.outputs.mail import send_new
from hpc_exporter.outputs.mail_message import compose, full_name
from hpc_exporter.outputs.mail_transport import MailError
from tests.support.jobs import flagged, running, view_of
from tests.support.program import free_port
from tests.support.smtp import MailServer

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")  # inside aiosmtpd
PLAIN = {"from": "hpc@example.org", "to": "{user}@example.org"}


def idle(job_id, user="ann", **fields):
    return running(job_id, user=user, cpu_used=0, **fields)


def mail_config(keys):
    return msgspec.convert(keys, Mail, dec_hook=values.decode)


@pytest.fixture
def server():
    with MailServer() as started:
        yield started


@pytest.fixture
def send(tmp_path):
    """Each call is a process of its own, as far as the ledger can tell."""

    def send_jobs(keys, *jobs):
        send_new(mail_config(keys), [view_of(*jobs)], Ledger(tmp_path / "state"))

    return send_jobs


def test_one_message_per_user_over_all_clusters(server, tmp_path):
    keys = {"reply_to": "help@example.org", "subject": "Größe", "help": "See the wiki.\n.\nBye"}
    alpha = view_of(idle("1", name="océan"), idle("2", "ben"), running("3", user="cat"))
    beta = view_of(idle("1"), cluster="beta")
    send_new(mail_config(server.config | keys), [alpha, beta], Ledger(tmp_path))
    assert server.recipients == ["ann@example.org", "ben@example.org"]
    letter = server.letters[0]
    assert letter.sender == "hpc@example.org"
    headers = [letter.message[name] for name in ("From", "Reply-To", "Subject")]
    assert headers == ["HPC team <hpc@example.org>", "help@example.org", "Größe"]
    assert "Job 1 (océan) in queue normal on alpha: idle CPUs" in letter.body
    assert "Job 1 in queue normal on beta" in letter.body and "Job 2" not in letter.body
    assert "Ask for 1 CPU" in letter.body and keys["help"] in letter.body


def test_only_what_is_new_is_sent(server, send):
    send(server.config, idle("1"))
    send(server.config, idle("1"))
    send(server.config, idle("1"), idle("2"))
    send(server.config, idle("1", submitted=9000, started=9001))  # the id is reused
    jobs = [[n for n in "12" if f"Job {n} " in letter.body] for letter in server.letters]
    assert jobs == [["1"], ["2"], ["1"]]


def test_a_failed_delivery_blocks_no_other_and_is_retried(server, send):
    jobs = [idle(user, user) for user in "abcde"]
    server.refused = {f"{user}@example.org" for user in "abcd"}
    with pytest.raises(MailError, match=r"4 of the users: a: .* 450 mailbox busy"):
        send(server.config, *jobs)
    server.refused = set()
    send(server.config, *jobs)
    assert [address[0] for address in server.recipients] == list("eabcd")


def test_a_copy_does_not_count_as_telling_the_owner(server, send):
    keys = server.config | {"to": "help@example.org, {user}@example.org"}
    server.refused = {"ann@example.org"}
    with pytest.raises(MailError):
        send(keys, idle("1"))
    server.refused = set()
    send(keys, idle("1"))
    assert server.recipients == ["help@example.org", "ann@example.org"]


def test_nothing_is_lost_while_the_server_is_down(server, send):
    jobs = [idle(user, user) for user in "abcde"]
    with pytest.raises(MailError, match=r"5 of the users.*refused"):
        send(server.config | {"smtp": f"127.0.0.1:{free_port()}"}, *jobs)
    send(server.config, *jobs)
    assert len(server.letters) == 5


def test_senders_side_by_side_send_each_message_once(server, send):
    jobs = [idle(user, user) for user in "abcd"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: send(server.config, *jobs), range(3)))
    assert sorted(address[0] for address in server.recipients) == list("abcd")


def test_nothing_is_sent_without_a_record(server, send, tmp_path):
    (tmp_path / "state").write_text("not a folder")
    with pytest.raises(LedgerError):
        send(server.config, idle("1"))
    assert not server.letters


def test_starttls_and_login(send, tmp_path):
    with MailServer(secure_in=tmp_path) as server:
        with pytest.raises(MailError, match="CERTIFICATE_VERIFY_FAILED"):
            send(server.config | {"ca_file": None}, idle("1"))
        assert server.logins == 0
        (tmp_path / "wrong").write_text("wrong")
        with pytest.raises(MailError, match=r"5 of the users.* 535 "):
            jobs = (idle(user, user) for user in "abcde")
            send(server.config | {"password_file": str(tmp_path / "wrong")}, *jobs)
        assert server.logins == 3
        right = Path(server.config["password_file"])  # saved again, as Notepad does
        right.write_text(right.read_text().strip() + "\n", "utf-8-sig", newline="\r\n")
        send(server.config, idle("1"))
    assert server.recipients == ["ann@example.org"]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"starttls": True}, "STARTTLS extension not supported"),
        ({"starttls": True, "ca_file": "/missing"}, "mail.ca_file: /missing: No such file"),
        ({"starttls": True, "username": "x", "password_file": "/missing"}, "mail.password_file"),
        ({"command": "/missing -t"}, "mail.command: found no program"),
        ({"from": "HPC team"}, "mail.from: 'HPC team' is not an address"),
        ({"to": "{user}@"}, "mail.to: 'ann@' is not an address"),
        ({"reply_to": "<"}, "mail.reply_to"),
    ],
)
def test_bad_settings_are_named(server, send, keys, problem):
    with pytest.raises(MailError, match=problem):
        send(server.config | keys, idle("1"))
    assert not server.letters


def test_sendmail_command(replay, send, tmp_path):
    replay.add("sendmail", stderr="queue is full", code=75)
    keys = {"from": "HPC <hpc@example.org>", "command": [replay.commands["sendmail"], "-v"]}
    with pytest.raises(MailError, match="exit code 75: queue is full"):
        send(keys, idle("1"))
    replay.script("sendmail", f"cat >> {tmp_path}/sent")
    send(keys, idle("1"))
    send(keys, idle("1"))
    assert replay.calls("sendmail") == ["-v -i -t -f hpc@example.org"] * 2
    message = message_from_bytes((tmp_path / "sent").read_bytes(), policy=policy.default)
    assert message["To"] == "ann" and "Job 1 in queue" in message.get_content()


@pytest.mark.parametrize(
    "user",
    ["a,eve", "a eve", "a\nBcc: eve", "a\n", "e@example.net", "e%b", "b!e", "-oQ", "|x", "/x", ""],
)
def test_a_user_name_adds_no_recipient(server, send, user):
    with pytest.raises(MailError, match="cannot be part of an address"):
        send(server.config, idle("1", user), idle("2", "carol.smith-2"))
    assert server.recipients == ["carol.smith-2@example.org"]


@given(st.text(st.characters()) | st.just("x\r\nBcc: eve@example.org\r\n\r\n.\r\n\udcff"))
def test_any_name_stays_one_line_of_the_body(name):
    def parsed(job_name):
        items = flagged(idle("1", name=job_name))
        raw = compose(mail_config(PLAIN), "ann", items).as_bytes()
        assert raw.isascii()
        message = message_from_bytes(raw, policy=policy.default)
        return sorted(message.keys()), message["To"], len(message.get_content().splitlines())

    assert parsed(name) == parsed("plain")


@pytest.mark.parametrize(
    ("gecos", "name"), [("Ann Lee,Room 1,,", "Ann Lee"), ("& Lee", "Ann Lee"), (",,,", "ann")]
)
def test_full_name(monkeypatch, gecos, name):
    entry = pwd.struct_passwd(("ann", "x", 1, 1, gecos, "/", "/bin/sh"))
    monkeypatch.setattr(pwd, "getpwnam", {"ann": entry}.__getitem__)
    assert (full_name("ann"), full_name("unlisted")) == (name, "unlisted")
