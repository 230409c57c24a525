"""--web.config.file: TLS, passwords, mistakes and changes."""

import base64
import codecs
import os
import select
import ssl
import threading
from pathlib import Path

import bcrypt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from hpc_exporter.config.strict_yaml import ConfigError
from tests.support.program import eventually

MUTUAL = {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "ca.crt"}
SALT = "a" * 21 + "e"


def hashed(password, prefix="$2y$"):
    return prefix + bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(4)).decode()[4:]


def login(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def is_served(site, tls=None, headers=None):
    try:
        return site.ask(tls=tls, headers=headers).status == 200
    except (ssl.SSLError, ConnectionError):
        return False


def test_every_route_needs_the_password(site):
    site.configure(basic_auth_users={"ann": hashed("right")})
    site.start()
    for path in ("/", "/metrics", "/-/healthy", "/-/ready", "/other"):
        for method in ("GET", "HEAD", "POST"):
            reply = site.ask(path, method=method)
            assert reply.status == 401
            assert reply.headers["WWW-Authenticate"].startswith("Basic ")
        assert site.ask(path, login("ann", "right")).status == (404 if path == "/other" else 200)


def test_only_a_users_own_password_is_taken(site):
    users = {"ann": "right", "jörg": "pä:ss", "long": "x" * 100}
    prefixes = iter(("$2y$", "$2b$", "$2a$"))
    site.configure(basic_auth_users={u: hashed(p, next(prefixes)) for u, p in users.items()})
    site.start()
    client = site.client()
    wrong = [login(*pair) for pair in (("ann", ""), ("ann", "pä:ss"), ("ann", "right\0"))]
    wrong += [login("nobody", password) for password in users.values()]
    bearer = login("ann", "right")["Authorization"].replace("Basic", "Bearer")
    wrong += [{"Authorization": text} for text in ("Basic", "Basic é", "Basic YW5u", bearer)]
    for _ in ("checked", "remembered"):
        assert {site.ask(headers=h, client=client).status for h in wrong} == {401}
        for user, password in users.items():
            assert site.ask(headers=login(user, password), client=client).status == 200


def test_guesses_do_not_hold_up_a_known_scraper(site, monkeypatch):
    site.configure(basic_auth_users={"ann": hashed("right")})
    site.start()
    assert is_served(site, headers=login("ann", "right"))
    checks, release = [], threading.Event()
    monkeypatch.setattr(bcrypt, "checkpw", lambda *pair: checks.append(pair) or not release.wait(9))
    guessers = [site.client() for _ in range(4)]
    for guesser in guessers:
        guesser.request("GET", "/metrics", headers=login("nobody", "guess"))
    eventually(lambda: bool(checks), 5, 0.01)
    assert is_served(site, headers=login("ann", "right"))
    assert len(checks) == 1
    release.set()
    assert [guesser.getresponse().status for guesser in guessers] == [401] * 4


def test_a_wrong_password_is_checked_only_once(site, monkeypatch):
    site.configure(basic_auth_users={"ann": hashed("right"), "bo": hashed("stale")})
    site.start()
    checked, checkpw = [], bcrypt.checkpw
    monkeypatch.setattr(bcrypt, "checkpw", lambda *pair: checked.append(pair[0]) or checkpw(*pair))
    assert not any(is_served(site, headers=login("ann", "stale")) for _ in range(20))
    assert is_served(site, headers=login("bo", "stale"))
    assert checked == [b"stale"] * 2


def test_a_first_login_overtakes_twenty_guessers_who_cannot_come_back_before_it(site, monkeypatch):
    site.configure(basic_auth_users={"ann": hashed("right")})
    site.start()
    turns = site.server.guard.protection.passwords.turns
    checked, checkpw, may_end = [], bcrypt.checkpw, threading.Semaphore(0)

    def held_check(password, hashed):
        checked.append(password)
        return may_end.acquire(timeout=9) and checkpw(password, hashed)

    monkeypatch.setattr(bcrypt, "checkpw", held_check)
    *guessers, ann = clients = [site.client() for _ in range(21)]
    for number, guesser in enumerate(guessers):
        guesser.request("GET", "/metrics", headers=login("ann", f"guess {number}"))
    eventually(lambda: len(turns) == 20 and len(checked) == 1, 5, 0.01)
    ann.request("GET", "/metrics", headers=login("ann", "right"))
    eventually(lambda: len(turns) == len(clients), 5, 0.01)
    may_end.release(2)
    assert ann.getresponse().status == 200
    assert checked[1] == b"right"

    may_end.release(18)
    eventually(lambda: len(checked) == 21, 5, 0.01)
    assert select.select([guesser.sock for guesser in guessers], [], [], 0)[0] == []
    may_end.release()
    assert [guesser.getresponse().status for guesser in guessers] == [401] * 20


@pytest.mark.parametrize(
    ("settings", "served"),
    [
        ({}, {"none", "ours", "other name", "foreign"}),
        (MUTUAL, {"ours", "other name"}),
        (MUTUAL | {"client_auth_type": "VerifyClientCertIfGiven"}, {"none", "ours", "other name"}),
        (MUTUAL | {"client_allowed_sans": ["prometheus.example.org"]}, {"ours"}),
        (MUTUAL | {"client_allowed_sans": ["::1"]}, {"other name"}),
    ],
)
def test_client_certificates(site, settings, served):
    site.configure(tls=settings)
    site.start()
    certificates = {
        "none": None,
        "ours": site.ca.issue_cert("prometheus.example.org"),
        "other name": site.ca.issue_cert("laptop.example.org", "::1"),
        "foreign": trustme.CA().issue_cert("prometheus.example.org"),
    }
    assert {n for n, c in certificates.items() if is_served(site, site.trusting(None, c))} == served
    assert site.server.url.startswith("https://")
    assert not is_served(site)


@pytest.mark.parametrize(
    ("settings", "served"),
    [
        ({}, [True, True]),
        ({"min_version": "TLS13"}, [False, True]),
        ({"max_version": "TLS12"}, [True, False]),
    ],
)
def test_versions(site, settings, served):
    site.configure(tls=settings)
    site.start()
    clients = [site.trusting(), site.trusting()]
    clients[0].maximum_version = ssl.TLSVersion.TLSv1_2
    clients[1].minimum_version = ssl.TLSVersion.TLSv1_3
    assert [is_served(site, client) for client in clients] == served


def test_a_renewal_is_taken_once_both_files_are_there(site, caplog):
    site.configure(tls={})
    site.start()
    lasting = site.client(site.trusting())
    assert not site.ask(client=lasting).will_close
    key_file, new_ca = site.folder / "server.key", trustme.CA()
    old_key = key_file.read_bytes()
    site.issue(new_ca)
    new_key = key_file.read_bytes()
    key_file.write_bytes(old_key)
    for _ in range(2):
        site.server.guard.refresh()
    assert is_served(site, site.trusting())
    assert caplog.text.count("kept the old web config") == 1
    key_file.write_bytes(new_key)
    site.server.guard.refresh()
    assert is_served(site, site.trusting(new_ca))
    assert not is_served(site, site.trusting())
    assert site.ask(client=lasting).will_close


def test_a_changed_password_ends_the_old_one(site):
    site.configure(basic_auth_users={"ann": hashed("old")})
    site.start()
    client = site.client()
    assert site.ask(headers=login("ann", "old"), client=client).status == 200
    site.configure(basic_auth_users={"ann": hashed("new")})
    site.server.guard.refresh()
    assert site.ask(headers=login("ann", "old"), client=client).status == 401
    assert site.ask(headers=login("ann", "new"), client=client).status == 200


def test_a_file_cut_short_or_gone_opens_nothing(site, caplog):
    site.file.write_text(
        "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n"
        "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n"
        f"basic_auth_users:\n  ann: {hashed('right')}"
    )
    site.start()
    whole, before = site.file.read_bytes(), site.server.guard.protection
    for length in range(len(whole)):
        site.file.write_bytes(whole[:length])
        site.server.guard.refresh()
    site.file.unlink()
    site.server.guard.refresh()
    assert site.server.guard.protection is before
    assert "turning off client certificates and passwords takes a restart" in caplog.text
    client = site.trusting(None, site.ca.issue_cert("prometheus.example.org"))
    assert is_served(site, client, login("ann", "right"))


def test_files_saved_on_windows_with_empty_sections(site):
    site.configure(tls={"client_auth_type": ""}, basic_auth_users=None, http_server_config={})
    for file in (site.file, site.folder / "server.crt", site.folder / "server.key"):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    site.start()
    assert is_served(site, site.trusting())


def test_passwords_from_a_pipe_hold(site):
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write(f"basic_auth_users: {{ann: {hashed('right')}}}")
    site.file = Path(f"/dev/fd/{reading}")
    site.start()
    site.server.guard.refresh()
    os.close(reading)
    assert not is_served(site)
    assert is_served(site, headers=login("ann", "right"))


def test_an_empty_file_is_allowed_with_a_warning(site, caplog):
    site.file.write_text("# nothing yet\n")
    site.start()
    assert is_served(site)
    assert "turns on neither TLS nor passwords" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rate_limit": {"burst": 1}}, "rate_limit: hpc-exporter does not honour"),
        ({"http_server_config": {"http2": False}}, "http_server_config: hpc-exporter does not"),
        ({"basic_auth_user": None}, "did you mean `basic_auth_users`"),
        ({"basic_auth_users": ["ann"]}, "basic_auth_users: expected keys with values"),
        ({"basic_auth_users": {"ann": None}}, "basic_auth_users.ann: expected text"),
        ({"basic_auth_users": {"ann": "hunter2"}}, "basic_auth_users.ann: expected a bcrypt hash"),
        ({"basic_auth_users": {"ann": "$2y$10$" + "a" * 53}}, "expected a bcrypt hash"),
        ({"basic_auth_users": {"ann": f"$2y$31${SALT}{'a' * 31}"}}, "cost from 4 to 16, got 31"),
        ({"basic_auth_users": {"a:b": f"$2y$10${SALT}{'a' * 31}"}}, "can hold neither `:`"),
        ({"tls_server_config": {"cert_file": "server.crt"}}, "missing key `key_file`"),
        ({"tls_server_config": {"cert_file": None, "key_file": ""}}, "missing key `cert_file`"),
        ({"tls_server_config": False}, "tls_server_config: expected keys with values"),
        ({"tls": {"cipher_suites": ["x"]}}, "tls_server_config.cipher_suites: hpc-exporter does"),
        ({"tls": {"key": "hunter2"}}, "name that in `key_file`"),
        ({"tls": {"min_version": "TLS10"}}, "expected one of TLS12, TLS13"),
        ({"tls": {"min_version": "TLS13", "max_version": "TLS12"}}, "is above `max_version`"),
        ({"tls": {"client_auth_type": "RequireAnyClientCert"}}, "unknown client_auth_type"),
        ({"tls": {"client_ca_file": "ca.crt"}}, "`client_ca_file` needs `client_auth_type"),
        ({"tls": MUTUAL | {"client_ca_file": None}}, "needs `client_ca_file`"),
        ({"tls": MUTUAL | {"client_allowed_sans": []}}, "client_allowed_sans: expected a list"),
        ({"tls": MUTUAL | {"client_ca_file": "web.yml"}}, "web.yml: expected certificates in PEM"),
        ({"tls": {"cert_file": "server.key"}}, "server.key: expected certificates in PEM"),
        ({"tls": {"key_file": "gone.key"}}, "gone.key: No such file or directory"),
        ({"tls": {"key_file": "a\0b"}}, "null byte"),
        ({"tls": {"key_file": "server.crt"}}, "server.crt: expected a private key in PEM"),
        ({"tls": {"cert_file": "ca.crt"}}, "server.key: it is not the key of the first cert"),
    ],
)
def test_a_mistake_names_its_cause(site, keys, message):
    site.configure(**keys)
    with pytest.raises(ConfigError) as refusal:
        site.start()
    assert str(refusal.value).startswith(f"{site.file}: ")
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_key_with_a_passphrase_exits_2_without_asking(site, program):
    key_file = site.folder / "server.key"
    key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"secret")
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key_file.write_bytes(key.private_bytes(pem, pkcs8, locked))
    site.configure(tls={})
    listen = ("--web.listen-address", "127.0.0.1:0")
    done = program.run("serve", "--demo", *listen, "--web.config.file", site.file)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert f"tls_server_config.key_file: {key_file}: it has a passphrase" in line
