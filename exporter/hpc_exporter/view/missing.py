"""What an answer could not see. Every report says it in this one way."""

from typing import Literal

from msgspec import Struct, field

Kind = Literal[
    "failed",  # a scheduler or service gave no answer
    "hidden",  # the scheduler does not show other users' jobs
    "forgotten",  # a stretch of time, or runs, that neither the ledger nor the scheduler has
    "unread",  # a stretch of time that the daemon has not read; the scheduler may have it
    "unreadable",  # some records
    "no_ledger",  # there is one, but it cannot be used
    "off",  # the cluster lacks some data, or the config turns it off
    "unmeasured",  # the use of some jobs
    "unpriced",
    "unwatched",  # the cluster's size, and so its utilisation; or its nodes' outages
    "unknown_job",
    "not_yours",  # the jobs that the daemon may not show to whoever asks
    "accounts_below",  # those that are named, which --account leaves out
]


class Missing(Struct, frozen=True):
    kind: Kind
    text: str
    is_failure: bool = field(default=False, name="_is_failure")  # it makes the exit code 1

    @property
    def hides_runs(self) -> bool:
        """Whether jobs may be lacking, and not only some figure of them."""
        return self.kind in ("failed", "hidden", "forgotten", "unread", "unreadable", "off")
