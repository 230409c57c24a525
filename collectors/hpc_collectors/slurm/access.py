"""How Slurm's tools are run, and what to tell a user from whom they hide things."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

from hpc_collectors.errors import CommandFailed, NotApplicable
from hpc_collectors.tools import Output, Parsed

ReadSettings = Callable[[], Mapping[str, str]]

NO_ACCOUNTING = "Slurm accounting (slurmdbd) is not set up"


class RunTool(Protocol):
    """`Slurm.run`."""

    def __call__(
        self, tool: str, args: Sequence[str], parse: Callable[[Output], Parsed]
    ) -> Parsed: ...


def hidden(what: str) -> NotApplicable:
    return NotApplicable(
        f"PrivateData in slurm.conf hides {what} from ordinary users; make the exporter's user an"
        " operator: sacctmgr add user USER Account=root AdminLevel=Operator"
    )


@contextmanager
def refusal_means_hidden(what: str) -> Iterator[None]:
    try:
        yield
    except CommandFailed as error:
        if "permission denied" in error.stderr.lower():
            raise hidden(what) from None
        raise


def has_word(settings: Mapping[str, str], key: str, word: str) -> bool:
    """Whether a list such as PrivateData holds this word."""
    return word in settings.get(key, "").lower().replace(",", " ").split()
