"""How far another machine's clock is from this one's."""

from collections.abc import Callable

from msgspec import Struct

_ROUND_TRIPS = 50


class ClockOffset(Struct, frozen=True):
    offset_ns: int  # their clock, less ours
    uncertainty_ns: int  # the truth is within this, either way


def measure_offset(ours_ns: Callable[[], int], ask_theirs_ns: Callable[[], int]) -> ClockOffset:
    """Their reading falls somewhere inside its round trip, so the shortest one pins it best."""

    def round_trip() -> ClockOffset:
        sent_ns, theirs_ns, back_ns = ours_ns(), ask_theirs_ns(), ours_ns()
        return ClockOffset(theirs_ns - (sent_ns + back_ns) // 2, (back_ns - sent_ns + 1) // 2)

    return min((round_trip() for _ in range(_ROUND_TRIPS)), key=lambda trip: trip.uncertainty_ns)
