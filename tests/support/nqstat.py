"""A cluster behind a stand-in nqstat, for commands that are run in the test's own process."""

import logging
import signal

import yaml

from hpc_exporter.cli.main import main

_HEADING = "Job User Project %CPU WallTime Time Lim vmem mem memlim cpus\n\nnormal open&run =====\n"


def table(*rows):
    return _HEADING + "".join(f"{row}\n" for row in rows)


def cluster(replay, name="alpha", **keys):
    source = {"scheduler": "pbs", "source": "nqstat", "projects": [name]}
    return {"name": name, **source, "commands": replay.commands, **keys}


def run(folder, capsys, config, *argv):
    """The exit code, stdout and stderr. Undoes what main() does to the process."""
    if config is not None:
        (folder / "config.yml").write_text(yaml.safe_dump(config))
        argv += ("--config.file", str(folder / "config.yml"))
    signals = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    handlers, level = logging.root.handlers[:], logging.root.level
    try:
        code = main(argv)
    finally:
        logging.root.handlers[:] = handlers
        logging.root.setLevel(level)
        for number, handler in signals.items():
            signal.signal(number, handler)
    return code, *capsys.readouterr()
