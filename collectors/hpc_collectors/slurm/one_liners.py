"""The `Key=Value` lines of `scontrol -o show`, for records whose values hold no spaces."""

from collections.abc import Callable, Iterable, Mapping

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Listing, Record


def fields_of(line: str) -> dict[str, str]:
    """The first of a repeated key wins, since free text comes last."""
    pairs = (word.partition("=") for word in reversed(line.split()))
    return {key: value for key, found, value in pairs if found}


def parse_records(
    chunks: Iterable[bytes], first_key: str, none: str, make: Callable[[Mapping[str, str]], Record]
) -> Listing[Record]:
    """A record for each line that begins with `first_key`; `none` begins the empty answer."""
    listing: Listing[Record] = Listing()
    answered = False
    for line in streams.lines(chunks):
        if line.startswith(f"{first_key}="):
            answered = True
            try:
                listing.add(make(fields_of(line)))
            except KeyError as key:
                listing.skip("malformed", f"no {key} in {line[:80]!r}")
            except ValueError as error:
                listing.skip("bad_value", f"{line.split()[0][:80]}: {error}")
        elif line.startswith(none):
            answered = True
        elif answered and line.strip():  # before that, it is a login banner
            listing.skip("malformed", f"unexpected line {line[:80]!r}")
    if not answered:
        raise CollectionError(f"output holds no {first_key}")
    return listing.checked()
