"""What to tell a user from whom Slurm hides things, or who has no accounting."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from hpc_collectors.errors import CommandFailed, NotApplicable

ReadSettings = Callable[[], Mapping[str, str]]

NO_ACCOUNTING = "Slurm accounting (slurmdbd) is not set up"


def hidden(what: str, file: str = "slurm.conf") -> NotApplicable:
    return NotApplicable(
        f"PrivateData in {file} hides {what} from ordinary users; make the exporter's user an"
        " operator: sacctmgr add user USER Account=root AdminLevel=Operator"
    )


@contextmanager
def refusal_means_hidden(what: str) -> Iterator[None]:
    try:
        yield
    except CommandFailed as error:
        # The second is assoc_mgr's answer to a user whom accounting does not know.
        if "permission denied" in error.stderr or "Invalid user id" in error.stderr:
            raise hidden(what) from None
        raise
