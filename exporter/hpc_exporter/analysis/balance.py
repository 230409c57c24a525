"""What is left of a grant, and when it runs out. The command, the metrics and the mail ask here."""

import math
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Literal, NamedTuple

from msgspec import Struct, field

from hpc_collectors.spans import Span
from hpc_exporter.analysis.spending import DAY, Spending
from hpc_exporter.config.accounts import Account

Source = Literal["scheduler", "config", "azure"]
Outlook = Literal[
    "runs_out",
    "spent",
    "lasts",  # its period ends first, or nothing is being used
    "decays",  # faster than use grows
    "too_early",  # there is too little history
    "unknown",  # some runs are missing, or do not show this resource
    "ended",
    "not_begun",
]

_HORIZON = 3653 * DAY
_PLACES = 6
_SPELLING = {"cpu": "CPU", "gpu": "GPU", "gib": "GiB"}


class Period(NamedTuple):
    first: date
    last: date
    zone: tzinfo | None  # None is this machine's

    @property
    def span(self) -> Span:
        days = (self.first, self.last + timedelta(days=1))
        return Span(*(int(datetime.combine(day, time(), self.zone).timestamp()) for day in days))


class Grant(NamedTuple):
    source: Source
    resource: str
    granted: float
    period: Period | None
    account: str = ""
    user: str = ""
    qos: str = ""
    queue: str = ""
    currency: str | None = None
    half_life: int = 0  # of its use; 0 if that does not decay
    sets_aside: bool = True  # what is committed is not left

    def is_in_force(self, now: int) -> bool:
        return self.period is None or self.period.span.start <= now < self.period.span.end


class Use(NamedTuple):
    used: float | None
    committed: float | None
    is_whole: bool  # else the two may be too low
    recent: Spending | None  # None unless it has all the recent runs

    @classmethod
    def of(cls, spending: Spending, is_whole: bool) -> "Use":
        is_known = spending.used or (is_whole and not spending.unknown)
        used, committed = (spending.used, spending.committed) if is_known else (None, None)
        return cls(used, committed, is_whole, spending if is_whole else None)


class Part(Struct):
    user: str
    account: str
    used: float


class Balance(Struct, kw_only=True):
    """The fields are the JSON's keys. A name that does not apply is empty; None is unknown."""

    account: str
    user: str
    qos: str
    resource: str
    source: Source
    first: str | None = field(name="from")
    last: str | None = field(name="until")
    granted: float
    used: float | None
    committed: float | None
    left: float | None
    runs_out: str | None
    outlook: Outlook
    elapsed: float | None  # the share of its period
    pace: float | None  # the share that is used, over `elapsed`
    used_per_day: float | None  # lately
    complete: bool  # else `used` may be too low
    queue: str
    currency: str | None
    users: list[Part] | None = None
    runs_out_at: int | None = field(name="_runs_out_at")

    @property
    def unit(self) -> str:
        """As people write it, such as `CPU hours`."""
        words = (_SPELLING.get(word, word) for word in self.resource.split("_"))
        return self.currency or " ".join(words)


def configured(accounts: Mapping[str, Account], zone: tzinfo) -> Iterator[Grant]:
    for name, account in accounts.items():
        for allocation in account.allocations:
            period = Period(allocation.first, allocation.last, zone)
            for resource, amount in allocation.grants():
                yield Grant("config", resource, amount, period, name)


def balance_of(grant: Grant, use: Use, now: int) -> Balance:
    period, used = grant.period, use.used
    elapsed = pace = left = None
    if period:
        start, end = period.span
        elapsed = min(1, max(0, (now - start) / (end - start)))
    if used is not None:
        left = grant.granted - used - ((use.committed or 0) if grant.sets_aside else 0)
        if elapsed and use.is_whole and grant.granted and not grant.half_life:
            pace = used / grant.granted / elapsed
    lately = use.recent.pace(now) if use.recent and grant.is_in_force(now) else None
    outlook, moment = _forecast(grant, use, lately, now)
    day = datetime.fromtimestamp(moment, period.zone if period else None) if moment else None
    return Balance(
        account=grant.account,
        user=grant.user,
        qos=grant.qos,
        resource=grant.resource,
        source=grant.source,
        first=period.first.isoformat() if period else None,
        last=period.last.isoformat() if period else None,
        granted=round(grant.granted, _PLACES) or grant.granted,
        used=_rounded(used),
        committed=_rounded(use.committed),
        left=_rounded(left),
        runs_out=day.date().isoformat() if day else None,
        outlook=outlook,
        elapsed=_rounded(elapsed),
        pace=_rounded(pace),
        used_per_day=_rounded(lately and lately * DAY),
        complete=use.is_whole,
        queue=grant.queue,
        currency=grant.currency,
        runs_out_at=moment,
    )


def parts_of(used: Mapping[tuple[str, str], float]) -> list[Part]:
    """The largest first."""
    parts = (Part(*member, round(amount, _PLACES)) for member, amount in sorted(used.items()))
    return sorted(parts, key=lambda part: -part.used)


def _forecast(grant: Grant, use: Use, pace: float | None, now: int) -> tuple[Outlook, int | None]:
    """When `used` reaches the grant. What is committed is part of that pace, and so not added."""
    start, end = grant.period.span if grant.period else (0, now + _HORIZON)
    if not start <= now < end:
        return "not_begun" if now < start else "ended", None
    if use.used is None or not use.is_whole:
        return "unknown", None
    if use.used >= grant.granted:
        return "spent", now
    if pace is None:
        return "too_early" if use.recent else "unknown", None
    if grant.half_life:
        # Use tends to the level at which as much decays as is added.
        decay = math.log(2) / grant.half_life
        if (level := pace / decay) <= grant.granted:
            return "decays", None
        seconds = math.log((level - use.used) / (level - grant.granted)) / decay
    else:
        seconds = (grant.granted - use.used) / pace if pace else math.inf
    return ("runs_out", now + int(seconds)) if now + seconds < end else ("lasts", None)


def _rounded(value: float | None) -> float | None:
    return value and round(value, _PLACES)
