"""Asks `why` about jobs that end on a lab, as their owner."""

import json
import re

from tests.support.program import eventually


class Bereaved:
    def __init__(self, program, scheduler):
        self.program = program
        program.configure({"name": "lab", "scheduler": scheduler})

    def answer(self, job_id, words=""):
        """Waits until it runs no more, and an ending's sentences, under `text`, have the words."""

        def ask():
            done = self.program.run("why", job_id, "--json")
            assert done.returncode == 0, done.stderr
            answer = json.loads(done.stdout)
            assert not {"running", "completing"} & set(answer["states"])
            assert any(e["is_final"] for e in answer["ended"]) != bool(answer["waiting"])
            for ended in answer["ended"]:
                ended["text"] = " ".join([ended["cause"], *ended["details"]])
            assert any(re.search(words, ended["text"]) for ended in answer["ended"]), answer
            return answer

        return eventually(ask, seconds=60, pause=1)

    def hears(self, job_id, words=""):
        return self.answer(job_id, words)["ended"]
