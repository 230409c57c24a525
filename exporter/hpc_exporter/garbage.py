"""When the daemon looks for objects that only refer to each other."""

import gc

FULL_COLLECTION_SECONDS = 600


def leave_full_collections_to_a_timer() -> None:
    """By Python's counts a large site would have one in every cycle, which leaves no garbage."""
    gc.set_threshold(10_000, 10, 1000)
