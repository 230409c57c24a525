"""What all sections of the config share."""

import re
import sys
from typing import Annotated

from msgspec import Meta, Struct

Amount = Annotated[float, Meta(ge=0, le=sys.float_info.max)]  # also rules out .nan and .inf
Ratio = Annotated[float, Meta(ge=0, le=1)]
Name = Annotated[str, Meta(min_length=1)]
Words = Annotated[tuple[Name, ...], Meta(min_length=1)]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


def check_currency(code: str) -> None:
    if not re.fullmatch("[A-Z]{3}", code):
        raise ValueError("`currency` must be three capital letters, such as USD or EUR")
