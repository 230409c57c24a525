"""Parses resource quotas (`qquota -xml`) and advance reservations (`qrstat -xml`)."""

import re
from collections.abc import Iterable

from hpc_collectors.gridengine import markup, values
from hpc_collectors.gridengine.client import Client
from hpc_collectors.gridengine.site import Site
from hpc_collectors.policies import Limit, Reservation
from hpc_collectors.records import Listing

_RULE = re.compile(r"<qquota_rule name='([^']*)'")
_LIMIT = re.compile(r"<limit resource='([^']*)' +limit='([^']*)' +value='([^']*)'")
# Open Cluster Scheduler has elements from 9.1, where the others have attributes.
_GRANTED = re.compile(r'queue_instance(?:="|>)[^"<@]*@([^"<]*)[^@]*?slots(?:="|>)(\d{1,9})')


def limit_names(site: Site) -> dict[str, str]:
    """What a Limit calls the site's resources."""
    ours = ((site.memory, "mem"), (site.gpu, "gres/gpu"))
    return {"slots": "cpu"} | {resource.name: name for resource, name in ours if resource}


def read_quotas(client: Client, site: Site, user: str) -> Listing[Limit]:
    return client.run("qquota", ["-xml", "-u", user], lambda out: parse_quotas(out, site))


def parse_quotas(chunks: Iterable[bytes], site: Site) -> Listing[Limit]:
    """qquota shows a rule only while some of it is in use."""
    names = limit_names(site)
    fullest: dict[tuple[str, ...], Limit] = {}
    for piece in markup.pieces(chunks, "qquota_rule", "qquota_result"):
        if not (rule := _RULE.search(piece)):
            continue
        user, account, queue = (
            ",".join(markup.texts(piece, tag)) for tag in ("users", "projects", "queues")
        )
        for resource, most, in_use in _LIMIT.findall(piece):
            value, used = values.finite(most), values.finite(in_use)
            if value is None or used is None:  # a rule may also demand a word, such as an arch
                continue
            limit = Limit(
                name=markup.unescape(rule[1]),
                resource=names.get(resource, resource),
                account=account,
                user=user,
                queue=queue,
                value=value,
                used=used,
            )
            # A limit has no host or parallel environment, so the fullest stands for the others.
            key = (limit.name, resource, account, user, queue)
            other = fullest.setdefault(key, limit)
            if used * other.value > other.used * value:
                fullest[key] = limit
    return Listing(list(fullest.values()))


def parse_reservations(chunks: Iterable[bytes]) -> Listing[Reservation]:
    """Each goes by its id, as in `qsub -ar`: names are optional, and need not differ."""
    listing: Listing[Reservation] = Listing()
    for piece in markup.pieces(chunks, "ar_summary", "qrstat"):
        if "<ar_summary>" not in piece:
            continue
        fields = markup.leaves(piece.rpartition("<ar_summary>")[2])
        granted = _GRANTED.findall(piece)
        try:
            listing.add(
                Reservation(
                    name=str(int(fields["id"])),
                    kind="use",
                    start=values.moment(fields["start_time"]),
                    end=values.moment(fields["end_time"]),
                    hosts=tuple(dict.fromkeys(host for host, _ in granted)),
                    cpus=sum(int(slots) for _, slots in granted) or None,
                )
            )
        except (KeyError, ValueError) as error:
            listing.skip("malformed", f"reservation {fields.get('id', '?')}: {error!r}")
    return listing.checked()
