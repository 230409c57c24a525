"""The `mail:` section."""

import re

from msgspec import field

from hpc_exporter.config.section import Name, Section, Words
from hpc_exporter.config.values import Address, Period

_WEEK = Period(7 * 86400)


class Mail(Section, frozen=True, kw_only=True):
    sender: Name = field(name="from")
    to: Name = "{user}"
    reply_to: Name | None = None
    subject: Name = "Your jobs hold resources that they do not use"
    help: str = ""
    smtp: Address = Address("localhost:25")
    starttls: bool = False
    ca_file: Name | None = None
    username: Name | None = None
    password_file: Name | None = None
    command: Name | Words | None = None
    send_every: Period | None = None
    rules: frozenset[str] | None = None  # if not set, low_cpu and excess_memory
    templates: Name | None = None  # a folder
    remind_after: Period | None = None
    finished_every: Period = _WEEK
    digest_to: Name | None = None
    digest_every: Period = _WEEK
    allocations: bool = False

    def __post_init__(self) -> None:
        headers = {"from": self.sender, "to": self.to, "reply_to": self.reply_to or ""}
        for key, value in {**headers, "digest_to": self.digest_to or ""}.items():
            if not value.isprintable():
                raise ValueError(f"`{key}` must be one line of text")
        if re.search(r"[\x00-\x1f\x7f-\x9f]", self.subject):
            raise ValueError("`subject` must be one line of text")
        if re.search("[{}]", self.to.replace("{user}", "")):
            raise ValueError("`to` may hold no placeholder but {user}")
        if bool(self.username) != bool(self.password_file):
            raise ValueError("`username` and `password_file` go together")
        if self.username and not self.starttls:
            raise ValueError("`username` needs `starttls: true`, or the password travels in clear")
