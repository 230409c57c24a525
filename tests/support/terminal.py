"""Runs a program on a real pseudo-terminal, and reads the screen as a person would see it."""

from contextlib import suppress

import pexpect
import pyte

from tests.support.program import eventually


class Terminal:
    def __init__(self, argv, env, cwd=None, columns=120, lines=24):
        env = {name: value for name, value in env.items() if name not in ("COLUMNS", "LINES")}
        env = {"LC_ALL": "C.UTF-8"} | env | {"TERM": "xterm"}
        self.screen = pyte.Screen(columns, lines)
        self.child = pexpect.spawn(argv[0], argv[1:], env=env, cwd=cwd, dimensions=(lines, columns))
        self._stream = pyte.ByteStream(self.screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def text(self):
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                self._stream.feed(self.child.read_nonblocking(1 << 16, timeout=0.03))
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait_for(self, wanted):
        """Returns the screen that holds it."""

        def shown():
            text = self.text
            assert wanted in text, text
            return text

        return eventually(shown, seconds=90)

    def finish(self):
        """The exit code and the last screen."""
        eventually(lambda: (self.text, not self.child.isalive())[1], seconds=90)
        return self.child.exitstatus, self.text
