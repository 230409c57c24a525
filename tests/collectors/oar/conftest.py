import json

import pytest

from hpc_collectors.oar.scheduler import Oar, OarSettings
from tests.support.replay import FIXTURES

CAPTURED_AT = 1798176927


class Site:
    """An OAR 2.5.9 that replays its captures until a test gives it other answers."""

    now = CAPTURED_AT
    captures = FIXTURES / "oar" / "2.5.9"

    def __init__(self, replay):
        self.replay = replay
        replay.add("oarstat", self.captures / "oarstat-full.json", when="--json")
        replay.add("oarstat", self.captures / "version.txt", when="--version")
        replay.add("oarnodes", self.captures / "oarnodes.json")

    def oar(self, **settings):
        return Oar(self.replay.tools(), OarSettings(**settings), clock=lambda: self.now)

    def load(self, capture):
        return json.loads((self.captures / capture).read_bytes())

    def prints(self, tool, output, when="--json"):
        if isinstance(output, dict):
            output = json.dumps(output, indent=3) + "\n"
        self.replay.add(tool, output, when=when)

    def lacks_json(self, suffix=".yaml", jobs="oarstat-full"):
        self.replay.add(
            "oarstat", stderr="No Perl JSON module is available\n", code=1, when="--json"
        )
        self.replay.add("oarnodes", stderr="No Perl JSON module is available at", code=255)
        self.replay.add("oarstat", self.captures / f"{jobs}{suffix}", when="--yaml")
        self.replay.add("oarnodes", self.captures / f"oarnodes{suffix}", when="--yaml")

    def queue(self, **settings):
        return {int(job.id): job for job in self.oar(**settings).queue().records}

    def changed_job(self, number, capture="oarstat-full.json", **changes):
        self.prints("oarstat", {number: self.load(capture)[str(number)] | changes})
        return self.oar().job(str(number))[0]


@pytest.fixture
def site(replay):
    return Site(replay)
