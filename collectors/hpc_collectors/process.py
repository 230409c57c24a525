"""The one place that starts a process."""

import atexit
import fcntl
import fnmatch
import logging
import math
import os
import pwd
import re
import selectors
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from weakref import WeakSet

from hpc_collectors import limits
from hpc_collectors.errors import CannotStart, CollectionError, CommandFailed, TimedOut, TooMuch
from hpc_collectors.streams import decode
from hpc_collectors.tools import Command, Output, Tools

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 18
_FILL_SECONDS = 0.002
_POLL_SECONDS = 0.05
_TERM_GRACE_SECONDS = 0.2
_SSH_FAILED = 255
# Meant for the daemon alone; a child that inherited them could speak to systemd in its name.
_PRIVATE_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_*")
_SUDO = re.compile(
    r"(?:\S*/)?sudo(?: -[nEH]+| (?:-[nEH]*u ?|--user[= ])(\w[\w.@-]*)| --| \w+=\S*)* [^\s-]\S*"
)

Process = subprocess.Popen[bytes]


class ProcessTools(Tools):
    """Runs tools without a shell, here or over ssh, each within `timeout` seconds."""

    def __init__(
        self,
        timeout: float,
        ssh: str | None = None,
        commands: Mapping[str, str | Sequence[str]] | None = None,
    ) -> None:
        self._timeout = timeout
        self._ssh = ssh
        self._commands = commands or {}
        self._lock = threading.Lock()
        self._running: set[Process] = set()
        self._closed = False
        _EVERY_INSTANCE.add(self)

    def has(self, tool: str) -> bool:
        return bool(self._ssh or shutil.which(self._words(tool)[0]))

    def runs_as(self, tool: str) -> str | None:
        if match := _SUDO.fullmatch(" ".join(self._words(tool))):
            return match[1] or "root"
        if self._ssh or tool in self._commands:
            return None
        try:
            return pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            return str(os.geteuid())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._running:
                _end_group(process)

    @contextmanager
    def start(self, command: Command) -> Iterator[Output]:
        process = self._spawn(command)
        output = Output()
        output.chunks = self._read(command, process, output)
        try:
            yield output
        finally:
            with self._lock:
                self._running.discard(process)
            _end_group(process)
            for pipe in (process.stdout, process.stderr):
                assert pipe
                pipe.close()
            # One that is stuck in the kernel, on a dead mount say, is reaped later by subprocess.
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)

    def _words(self, tool: str) -> list[str]:
        words = self._commands.get(tool, tool)
        return [words] if isinstance(words, str) else list(words)

    def _argv(self, command: Command) -> list[str]:
        argv = [*self._words(command.tool), *command.args]
        settings = [f"{name}={value}" for name, value in command.env.items()]
        if os.path.basename(argv[0]) == "sudo":  # it resets the environment
            argv[1:1] = settings
        if not self._ssh:
            return argv
        seconds = math.ceil(self._timeout)
        unset = [word for name in command.unset if "*" not in name for word in ("-u", name)]
        # Killing ssh does not end the far side, so that gets a time limit of its own.
        remote = ["env", *unset, *settings, "timeout", "-k", "2", str(seconds + 1), *argv]
        options = ["-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={max(1, seconds - 1)}"]
        return [*self._words("ssh"), *options, "--", self._ssh, shlex.join(remote)]

    def _spawn(self, command: Command) -> Process:
        argv = self._argv(command)
        log.debug("running %s", shlex.join(argv))
        try:
            with _input(command.stdin) as stdin, self._lock:
                if self._closed:
                    raise CollectionError(f"{command.tool} was not started: shutting down")
                process = subprocess.Popen(
                    argv,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=_environment(command),
                    start_new_session=True,
                )
                self._running.add(process)
                return process
        except FileNotFoundError:
            where = "does not exist" if os.sep in argv[0] else "is not on PATH"
            problem = f"{argv[0]} {where}; install it, or give its path under `commands:`"
        except (OSError, ValueError) as error:
            problem = f"{argv[0]}: {getattr(error, 'strerror', error)}"
        raise CannotStart(f"{command.tool} cannot be run: {problem}")

    def _read(self, command: Command, process: Process, output: Output) -> Iterator[bytes]:
        assert process.stdout and process.stderr
        name = f"{command.tool} on {self._ssh}" if self._ssh else command.tool
        deadline = time.monotonic() + self._timeout
        with suppress(OSError):
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
        stderr = bytearray()
        size = 0
        with selectors.PollSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            selector.register(process.stderr, selectors.EVENT_READ)
            while True:
                if time.monotonic() > deadline:
                    said = _summary(decode(bytes(stderr)))
                    raise TimedOut(f"{name} timed out after {self._timeout:g} s{said}")
                # Go by the exit, not by the end of the pipes: a grandchild may hold them open.
                exit_code = _exit_code(process)
                pause = _POLL_SECONDS if selector.get_map() else _POLL_SECONDS / 25
                ready = selector.select(pause if exit_code is None else 0)
                if exit_code is not None and not ready:
                    break
                for key, _ in ready:
                    chunk = os.read(key.fd, _CHUNK_BYTES)
                    size += len(chunk)
                    if size > limits.MAX_OUTPUT_BYTES:
                        limit = limits.MAX_OUTPUT_BYTES >> 20
                        raise TooMuch(f"{name} printed more than the limit of {limit} MiB")
                    if not chunk:
                        selector.unregister(key.fileobj)
                    elif key.fileobj is process.stdout:
                        yield chunk
                        if len(chunk) < _CHUNK_BYTES // 8 and exit_code is None:
                            # Tools write 4 KiB at a time; waking for each costs more than parsing.
                            time.sleep(_FILL_SECONDS)
                    else:
                        stderr += chunk
                        del stderr[: -limits.MAX_STDERR_BYTES]
        output.exit_code, output.stderr = exit_code, decode(bytes(stderr))
        self._judge(name, command, output)

    def _judge(self, name: str, command: Command, output: Output) -> None:
        code, stderr = output.exit_code, output.stderr
        if stderr:
            log.debug("%s wrote to stderr%s", name, _summary(stderr))
        if code < 0:
            problem = f"was killed by signal {-code}"
        elif self._ssh and code == _SSH_FAILED:
            problem = f"(or ssh itself) failed with exit code {code}"
        elif code not in command.ok_codes:
            problem = f"failed with exit code {code}"
        elif command.fails_on and re.search(command.fails_on, stderr, re.MULTILINE):
            problem = "failed"
        else:
            return
        raise CommandFailed(f"{name} {problem}{_summary(stderr)}", code, stderr)


_EVERY_INSTANCE: WeakSet[ProcessTools] = WeakSet()


@atexit.register
def _leave_no_child() -> None:
    for tools in list(_EVERY_INSTANCE):
        tools.close()


@contextmanager
def _input(data: bytes) -> Iterator[int]:
    """A file rather than a pipe, so that a tool which does not read cannot block us."""
    if not data:
        yield subprocess.DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()


def _environment(command: Command) -> dict[str, str]:
    unwanted = re.compile("|".join(map(fnmatch.translate, (*_PRIVATE_VARIABLES, *command.unset))))
    kept = {name: value for name, value in os.environ.items() if not unwanted.match(name)}
    return {**kept, **command.env}


def _exit_code(process: Process) -> int | None:
    """Does not reap the process, so its id still names its group and no other."""
    status = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if status is None:
        return None
    return status.si_status if status.si_code == os.CLD_EXITED else -status.si_status


def _end_group(process: Process) -> None:
    """SIGTERM comes first because sudo can pass it on to a child that we may not signal."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        deadline = time.monotonic() + _TERM_GRACE_SECONDS
        while _exit_code(process) is None and time.monotonic() < deadline:
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)


def _summary(stderr: str) -> str:
    """The last few distinct lines, on one line: banners come first, causes last."""
    distinct = dict.fromkeys(filter(None, map(str.strip, stderr.splitlines())))
    said = "; ".join(list(distinct)[-3:])[-400:]
    return ": " + "".join(c if c.isprintable() else " " for c in said) if said else ""
