"""A job that meets a reservation: its own, which is yet to begin, or one that shuts it out."""

from hpc_collectors.slurm.reservations import Booking
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.obstacle import UNTIL_SOMEONE_ACTS, Obstacle, Remedy
from hpc_collectors.units import local_time

# For the owner to type the command, and for backfill, which plans in whole minutes.
_SLACK_SECONDS = 180


def awaits_own(inquiry: Inquiry) -> Obstacle | None:
    names, cluster = inquiry.wish.reservations, inquiry.cluster
    own = [b for b in cluster.bookings if b.reservation.name in names] if names else []
    # With FLEX, a job may start before its reservation does.
    if not own or own[0].reservation.start <= cluster.now or any("FLEX" in b.flags for b in own):
        return None
    first, *later = (booking.reservation for booking in own)
    return Obstacle(
        cause=f"It runs in reservation {first.name}, which begins at {local_time(first.start)}.",
        details=tuple(f"It may also run in {r.name}, from {local_time(r.start)}." for r in later),
        remedies=(Remedy("To run it outside", "update JobId={} ReservationName="),),
        until=first.start,
    )


def runs_into(inquiry: Inquiry, booking: Booking, wanted: int | None) -> Obstacle:
    """For a run of `wanted` seconds that needs what the reservation holds."""
    window, now = booking.reservation, inquiry.cluster.now
    is_maintenance = window.kind == "maintenance"
    # A floating reservation stays the same time away for ever.
    floats = "TIME_FLOAT" in booking.flags
    until = window.end if window.end and not floats else UNTIL_SOMEONE_ACTS
    if window.start <= now:
        cause = f"Nodes that it needs are in the reservation {window.name}."
        cause = "Its nodes are under maintenance." if is_maintenance else cause
        return Obstacle(cause, (span(booking),), until=until)
    gap = window.start - now
    fitting = (gap - _SLACK_SECONDS) // 60 * 60
    kind = "maintenance" if is_maintenance else "reservation"
    return Obstacle(
        cause=f"{inquiry.time_wanted(wanted)} runs into the {kind} {window.name}.",
        details=(
            span(booking),
            f"That leaves {words.clock(gap // 60 * 60)} for a job that starts now.",
        ),
        remedies=(inquiry.shorten(fitting),) if fitting > 0 else (),
        until=until,
    )


def span(booking: Booking) -> str:
    window = booking.reservation
    until = f" until {local_time(window.end)}" if window.end else ""
    floats = ", and moves with the clock" if "TIME_FLOAT" in booking.flags else ""
    return f"Reservation {window.name} is from {local_time(window.start)}{until}{floats}."
