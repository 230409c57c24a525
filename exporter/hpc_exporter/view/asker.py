"""Who asks the daemon a question."""

from typing import NamedTuple


class Asker(NamedTuple):
    """By default nobody known, who sees nothing. What someone leads is each cluster's matter."""

    name: str | None = None
    sees_all: bool = False
    is_vouched_for: bool = False  # by a proxy or by MUNGE, and so without a password of their own

    @property
    def may_ask(self) -> bool:
        return self.sees_all or self.name is not None

    @property
    def may_scrape(self) -> bool:
        """Whether /metrics is theirs, and with it every name on the status page."""
        return self.sees_all or not self.is_vouched_for
