"""What a server's limit under an SLO means in replicas and money, for a search and a prediction alike."""

import math
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from phasescope.display import counted, number
from phasescope.pacing.bracket import By
from phasescope.profile.distributions import pause_text
from phasescope.profile.model import Profile, Setting, is_given
from phasescope.workload.lengths import think_time_of

_SECONDS_AN_HOUR = 3600
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Sizing:
    """What the user asks of a capacity."""

    wanted: Setting | None = None  # the load to serve
    price: float | None = None  # of one replica for an hour


class Capacity(Struct, frozen=True, kw_only=True):
    by: By
    best: int | float | None  # the highest load that meets the SLO; None if none does
    range: tuple[float, float | None] | None = None  # its top is None if no limit was found
    predicted: bool = False
    replicas_tested: int = 1  # how many share that load
    prefill_workers_tested: int = 0  # of those
    think_time_s: float = 0  # the mean pause of a user between two requests
    output_tok_s: float | None = None  # at that load
    input_tok_s: float | None = None
    wanted: float | None = None
    replicas: int | None = None  # for the wanted load
    replicas_range: tuple[int | None, int | None] | None = None
    price: float | None = None
    cost_per_million_output_tokens: float | None = None  # with the replicas at that load all the time
    cost_per_million_tokens: float | None = None  # input and output together
    message: str = ""


def load_text(by: By, load: float) -> str:
    if by == "rate":
        return f"{load:g} req/s"
    return counted(int(load), "user")


def think_time_text(profile: Profile) -> str:
    """As in "3s..9s". Empty if nobody pauses, or if a trace's arrival times make the load."""
    mean_s = think_time_of(profile)
    if not mean_s or (profile.trace and not profile.trace_user):
        return ""
    if profile.trace_user and not is_given(profile.classes[0], "think_time_s"):
        return f"the trace's, mean {number(mean_s)} s"
    spelled = {pause_text(kind.think_time_s) for kind in profile.classes}
    if len(spelled) > 1:
        return f"by class, mean {number(mean_s)} s"
    return spelled.pop()


def cost_per_million(price: float, tok_s: float | None) -> float | None:
    if not tok_s:
        return None
    return float(f"{1e6 * price / (tok_s * _SECONDS_AN_HOUR):.4g}")


def with_pauses_said(capacity: Capacity, profile: Profile) -> Capacity:
    capacity = replace(capacity, think_time_s=round(think_time_of(profile), 6))
    sentences = [capacity.message, _pauses_text(capacity, profile)]
    if profile.trace_user and capacity.best:
        times = number(capacity.best / profile.trace_user.recorded_users)
        sentences.append(f"A user plays one session at a time, and that many send {times} times the trace's own load.")
    return replace(capacity, message=" ".join(filter(None, sentences)))


def sized(capacity: Capacity, sizing: Sizing) -> Capacity:
    """Adds the replicas and the costs, and sentences that say them."""
    if capacity.best is None:
        return capacity
    sentences = [capacity.message]
    if sizing.wanted:
        capacity = _with_replicas(capacity, sizing.wanted.load)
        sentences.append(_replicas_text(capacity, sizing.price))
    if sizing.price:
        price = sizing.price * capacity.replicas_tested
        all_tok_s = (capacity.output_tok_s or 0) + (capacity.input_tok_s or 0)
        capacity = replace(
            capacity,
            price=sizing.price,
            cost_per_million_output_tokens=cost_per_million(price, capacity.output_tok_s),
            cost_per_million_tokens=cost_per_million(price, all_tok_s),
        )
        sentences.append(
            f"At {sizing.price:g} for a replica-hour and always at that limit, a million output tokens cost "
            f"{number(capacity.cost_per_million_output_tokens)}, or {number(capacity.cost_per_million_tokens)} "
            "for a million of input and output together."
        )
    return replace(capacity, message=" ".join(filter(None, sentences)))


def _pools_for(capacity: Capacity, times: float) -> tuple[int, int]:
    """The prefill workers and the others that take so many times the tested load."""
    prefill = capacity.prefill_workers_tested
    others = capacity.replicas_tested - prefill
    return math.ceil(times * prefill - _ROUNDING), max(1, math.ceil(times * others - _ROUNDING))


def _with_replicas(capacity: Capacity, wanted: float) -> Capacity:
    def needed(limit: float | None) -> int | None:
        if not limit:
            return None
        return sum(_pools_for(capacity, wanted / limit))

    low, high = capacity.range or (None, None)
    return replace(capacity, wanted=wanted, replicas=needed(capacity.best), replicas_range=(needed(high), needed(low)))


def _pauses_text(capacity: Capacity, profile: Profile) -> str:
    if capacity.by == "rate":
        return "Requests arrive at this rate however slow the answers are, so pauses of users play no part."
    if capacity.think_time_s:
        varies = profile.trace_user or any(kind.think_time_s != capacity.think_time_s for kind in profile.classes)
        on_average = ", on average" if varies else ""
        return f"Each user pauses {number(capacity.think_time_s)} s between requests{on_average}."
    return (
        "These users never pause between requests. People do, and then several times as many fit: "
        "give --think-time to count them."
    )


def _replicas_text(capacity: Capacity, price: float | None) -> str:
    assert capacity.wanted and capacity.replicas and capacity.replicas_range
    fewest, most = capacity.replicas_range
    spread = ""
    if most is None:
        spread = " (or far more, since the range reaches down to no load at all)"
    elif fewest is None:
        spread = " at most" if most == capacity.replicas else f" (up to {most:,})"
    elif fewest != most:
        spread = f" ({fewest:,} to {most:,})"
    hourly = f", for {number(price * capacity.replicas)} an hour" if price else ""
    workers = counted(capacity.replicas, "replica")
    if capacity.prefill_workers_tested and capacity.best:
        prefill, decode = _pools_for(capacity, capacity.wanted / capacity.best)
        workers = f"{prefill:,} prefill and {decode:,} decode workers, {capacity.replicas:,} in all"
    shared = "spread evenly"
    if capacity.replicas_tested > 1:
        shared = f"shared as among these {capacity.replicas_tested:,} workers"
    return (
        f"Serving {load_text(capacity.by, capacity.wanted)} takes {workers}{spread}"
        f"{hourly}, if the load is {shared} and with none to spare."
    )
