"""Finds the cell's name and its accounting files."""

from hpc_collectors import streams
from hpc_collectors.gridengine.client import Client
from hpc_collectors.log_files import MARK, SAY_MARK, LogFiles

# Debian's wrappers find the cell in the same way.
_FIND_CELL = (
    '[ -n "$SGE_ROOT" ] || [ ! -r /etc/default/gridengine ] || . /etc/default/gridengine; '
    "common=${SGE_ROOT:-/var/lib/gridengine}/${SGE_CELL:-default}/common; "
)
_NAME = f'{_FIND_CELL}{SAY_MARK}; cat "$common/cluster_name" 2>/dev/null; :'
_LIST = (
    f'{_FIND_CELL}base=${{1:-$common/accounting}}; {SAY_MARK}; echo "$base"; '
    # Rotated files lie beside it, in a folder that is named after it, or in any other there.
    'set -- "$base" "$base"[._-]* "$base"[._-]*/* "${base%/*}"/*/"${base##*/}"[._-]*; '
    'for file; do shift; [ ! -f "$file" ] || set -- "$@" "$file"; done; '
    "[ $# = 0 ] || stat -L -c '%i %s %Y %n' -- \"$@\""
)


def cluster_name(client: Client) -> str:
    answer = client.run("sh", ["-c", _NAME, "name"], streams.whole)
    return streams.decode(answer.partition(MARK)[2]).strip()


def of_cell(client: Client) -> LogFiles:
    """The accounting file, with those that were rotated from it."""
    place = client.settings.accounting_file or ""
    return LogFiles(lambda args: client.run("sh", args, streams.whole), _LIST, place)
