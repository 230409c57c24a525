"""Clients that connect and say nothing, trickle, stop reading or leave."""

import logging
import socket
import struct
import threading
import time

import pytest

from hpc_exporter import limits
from hpc_exporter.metrics.compressed import Body
from hpc_exporter.web import connections
from tests.support.program import eventually

LIMIT = 8
REQUEST = b"GET /metrics HTTP/1.1\r\n\r\n"
MORE_THAN_SOCKETS_BUFFER = b"x" * (24 << 20)


@pytest.fixture(autouse=True)
def small_limits_and_no_noise(monkeypatch, capfd, caplog):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", LIMIT)
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 600)
    monkeypatch.setattr(connections, "_TO_ASK_SECONDS", 0.05)
    monkeypatch.setattr(connections, "_TO_READ_SECONDS", 0.1)
    yield
    assert capfd.readouterr().err == ""
    assert not [r for r in caplog.get_records("call") if r.levelno > logging.DEBUG]


@pytest.fixture(params=["plain", "tls"])
def tls(request, site):
    """Starts the server; a client's TLS context if it needs one."""
    if request.param == "tls":
        site.configure(tls={})
    site.start()
    return site.trusting() if request.param == "tls" else None


def client_threads():
    return sum("process_request" in thread.name for thread in threading.enumerate())


def is_closed(sock):
    sock.setblocking(False)
    try:
        return socket.socket.recv(sock, 1) == b""
    except BlockingIOError:
        return False
    except ConnectionResetError:
        return True


def publish_much(site):
    body = Body(MORE_THAN_SOCKETS_BUFFER, site.published.body.gzipped)
    site.published = site.published._replace(body=body)


def test_the_oldest_silent_clients_make_way(site, tls):
    silent = [site.connect() for _ in range(3 * LIMIT)]
    assert site.ask(tls=tls).status == 200
    assert all(map(is_closed, silent[: 2 * LIMIT + 1]))
    assert not is_closed(silent[-1])
    eventually(lambda: 0 < client_threads() <= LIMIT, 5, 0.01)


def test_clients_that_stop_reading_make_way(site, tls):
    publish_much(site)
    for _ in range(LIMIT + 2):
        sock = site.connect(tls)
        sock.sendall(REQUEST)
        assert sock.recv(12) == b"HTTP/1.1 200"
    assert site.ask(tls=tls).body == MORE_THAN_SOCKETS_BUFFER
    eventually(lambda: 0 < client_threads() <= LIMIT, 5, 0.01)


def test_a_reply_under_way_outlasts_silent_newcomers(site, tls, monkeypatch):
    monkeypatch.setattr(connections, "_TO_READ_SECONDS", 60)
    publish_much(site)
    client = site.client(tls)
    client.request("GET", "/metrics")
    reply = client.getresponse()
    for _ in range(2 * LIMIT):
        site.connect()
    assert site.ask("/-/healthy", tls=tls).status == 200
    assert reply.read() == MORE_THAN_SOCKETS_BUFFER


def test_more_scrapers_than_the_limit_take_turns(site, monkeypatch):
    monkeypatch.setattr(connections, "_TO_ASK_SECONDS", 60)
    monkeypatch.setattr(connections, "_TO_READ_SECONDS", 60)
    site.start()
    scrapers = [site.connect() for _ in range(3 * LIMIT)]
    for sock in scrapers:
        sock.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    assert [sock.recv(12) for sock in scrapers] == [b"HTTP/1.1 200"] * len(scrapers)


def test_trickling_does_not_put_off_the_deadline(site, tls, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.2)
    sock = site.connect()
    # The start of a request, or of a handshake message of 512 bytes.
    sock.sendall(b"\x16\x03\x01\x02\x00" if tls else b"GET / HTTP/1.1\r\nA: ")
    with pytest.raises(ConnectionError):
        for _ in range(400):
            sock.sendall(b"a")
            time.sleep(0.02)


def test_a_stalled_reply_is_given_up(site, tls, monkeypatch):
    publish_much(site)
    sock = site.connect(tls)
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.3)
    sock.sendall(REQUEST)
    assert sock.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: client_threads() == 0, 5, 0.01)


def test_clients_that_leave_at_any_moment(site, tls):
    publish_much(site)
    for words, wait in [(b"", False), (b"GET /met", False), (REQUEST, False), (REQUEST, True)]:
        for sock in (site.connect(), site.connect(tls)):
            sock.sendall(words)
            if wait and (not tls or hasattr(sock, "cipher")):
                assert sock.recv(12) == b"HTTP/1.1 200"
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sock.close()
    assert site.ask("/-/healthy", {"Connection": "close"}, tls=tls).status == 200
    eventually(lambda: client_threads() == 0, 5, 0.01)
