import json
from http.client import IncompleteRead

import pytest

from hpc_exporter.web import questions
from hpc_exporter.web.request import Reply


@pytest.mark.parametrize("path", ["/api/v1/users", "/api/v1/openapi.json", "/me", "/jobs/a/1"])
def test_an_upgrade_opens_nothing(site, path):
    site.start()
    reply = site.ask(path)
    assert reply.status == 403
    said = json.loads(reply.body)["error"] if path.startswith("/api/") else reply.body.decode()
    assert "`access`" in said


def test_a_stream_that_fails_does_not_pass_for_whole(site, monkeypatch):
    def rows():
        yield b"first\n"
        raise OSError("the disk has gone")

    monkeypatch.setattr(questions, "answer", lambda *_: Reply(rows(), {}))
    site.start()
    with pytest.raises(IncompleteRead) as broken:
        site.ask("/api/v1/runs")
    assert broken.value.partial == b"first\n"
