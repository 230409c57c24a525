"""A job that lacks licences: they are in use, reserved, or too few."""

from hpc_collectors.policies import License
from hpc_collectors.slurm import licenses
from hpc_collectors.slurm.resources import parse_licenses
from hpc_collectors.slurm.why import windows, words
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.obstacle import Obstacle, Remedy


def short_of_licenses(inquiry: Inquiry) -> Obstacle | None:
    if not inquiry.wish.licenses:
        return None
    choices = [dict(parse_licenses(choice)) for choice in inquiry.wish.licenses.split("|")]
    wanted = {name: count for choice in choices for name, count in choice.items()}
    known = {seats.name: seats for seats in licenses.totals(inquiry.cluster.license_pools)}
    lacks = [
        {n: lack for n in choice if n in known and (lack := _lack(inquiry, known[n], choice[n]))}
        for choice in choices
    ]
    if not all(lacks):
        if inquiry.job.reason != "Licenses":
            return None
        figures = (_figures(inquiry, known[n], wanted[n]) for n in wanted if n in known)
        return Obstacle("Slurm says that it waits for licences.", tuple(figures))
    # A choice lasts as long as its worst licence, and the job waits for its best choice.
    worst = [max(lack.values(), key=lambda obstacle: obstacle.endurance) for lack in lacks]
    best = min(worst, key=lambda obstacle: obstacle.endurance)
    short = {name: obstacle for lack in lacks for name, obstacle in lack.items()}
    details = [detail for obstacle in short.values() for detail in obstacle.details]
    if choices[1:]:
        details.append("Any one of these is enough.")
    cause = f"Too few licences of {words.listed(list(short))} are free."
    remedies = [remedy for obstacle in short.values() for remedy in obstacle.remedies]
    return Obstacle(
        cause=cause if len(short) > 1 else best.cause,
        details=tuple(dict.fromkeys(details)),
        remedies=tuple(remedies),
        until=best.until,
        never=best.never and not choices[1:],
    )


def _lack(inquiry: Inquiry, seats: License, wanted: int) -> Obstacle | None:
    name, total = seats.name, seats.used + seats.reserved + seats.free
    figures = _figures(inquiry, seats, wanted)
    bookings = [b for b in inquiry.bookings_within(inquiry.job.time_limit) if name in b.licenses]
    # The reserved seats may be its own reservation's.
    free = seats.free + (seats.reserved if inquiry.wish.reservations else 0)
    cause = f"Too few licences of {name} are free."
    if _is_layered(inquiry, name):
        return Obstacle(cause, (figures,)) if wanted > free else None
    if wanted > total:
        return Obstacle(cause, (figures,), _make_do(name, total), never=True)
    coming = [booking for booking in bookings if not booking.is_active]
    if wanted > free:
        active = [booking for booking in bookings if booking.is_active]
        left = free - sum(booking.licenses[name] for booking in coming)
        found = Obstacle(cause, (figures, *map(windows.span, active)), _make_do(name, left))
        if active and wanted > total - seats.reserved:
            return found._replace(until=min(windows.runs_into(inquiry, b, 0).until for b in active))
        return found
    for booking in coming:
        free -= (taken := booking.licenses[name])
        if wanted > free:
            found = windows.runs_into(inquiry, booking, inquiry.job.time_limit)
            takes = f"It takes {taken:,} of {name}, which leaves {max(0, free):,} free."
            return found._replace(details=(figures, found.details[0], takes, *found.details[1:]))
    return None


def _make_do(name: str, most: int) -> tuple[Remedy, ...]:
    return (Remedy(f"Submit it again with at most {most:,} of {name}."),) if most > 0 else ()


def _is_layered(inquiry: Inquiry, name: str) -> bool:
    return any(pool.mode and pool.seats.name == name for pool in inquiry.cluster.license_pools)


def _figures(inquiry: Inquiry, seats: License, wanted: int) -> str:
    total = seats.used + seats.reserved + seats.free
    layers = " Each group of nodes has a limit of its own." * _is_layered(inquiry, seats.name)
    return (
        f"It asks for {wanted:,} of {seats.name}. Of {total:,} in all, {seats.free:,} free,"
        f" {seats.used:,} in use and {seats.reserved:,} reserved.{layers}"
    )
