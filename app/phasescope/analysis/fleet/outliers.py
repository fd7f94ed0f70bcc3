"""Whether one replica of a pool is unlike the others: busier, slower, or held by a lower limit.

Each test asks for a difference that chance does not give, and that the replica's own load does not explain. Even equal
replicas differ widely in their queues once all are full, so a queue alone accuses none.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from phasescope.analysis.diagnosis.verdicts import Stage
from phasescope.analysis.figures.catalog import TTFT_P50
from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.figures.summary import FleetProblem
from phasescope.analysis.fleet.reading import ReplicaReading
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.fold.slo import HANG_US
from phasescope.display import milliseconds, number, percent
from phasescope.profile.model import RequestClass
from phasescope.steps.accounts import PaceSums

BUSIER = 1.5
_BEYOND_CHANCE = 4  # standard deviations
_FAR_BUSIER = 2.5
_STARVED_SHARE = 0.25  # of what the others have
_FAR_MORE_IN_FLIGHT = 3
_SLOWER = 1.3  # equal machines differ by up to a fifth
_FELT = 1.15
_LATER = 2
_NOTICEABLE_MS = 50
_FEWEST_STEPS = 25
_ALIKE_STEPS = 10  # neighbours share the machine's speed of the moment, and so tell no more than one
_FEWEST_REQUESTS = 8
_HELD_SHARE = 0.25  # of its waits; then they are no measure of its speed
_VARIED = 0.25  # a relative standard deviation of the prompts
_HARDLY_VARIES = 0.05  # a relative standard deviation of the batch


Measure = Callable[[ReplicaReading], float | None]


@dataclass(frozen=True)
class Oddity:
    problem: FleetProblem
    reading: ReplicaReading
    stage: Stage
    degree: float  # how many times the others' figure
    words: str  # what follows its name
    is_limited: bool = False  # by its own settings
    is_starved: bool = False


def oddities(pool: Sequence[ReplicaReading], classes: Sequence[RequestClass], all_stayed: bool) -> list[Oddity]:
    """Those of the first kind that any replica shows, the worst first. Replicas of other models are no peers.

    Shares of the load are compared only if `all_stayed`, since one that came late has had fewer requests.
    """
    models = [{classes[index].model for index in each.counters.by_class} for each in pool]
    compared = []
    for own, its_models in zip(pool, models, strict=True):
        alike = [
            each
            for each, others in zip(pool, models, strict=True)
            if others & its_models or not (others and its_models)
        ]
        if peers := [each for each in alike if each is not own and each.replica.role == own.replica.role]:
            compared.append((own, peers))
    tests = [_stuck, _overloaded, _limited, _slow_to_stream, _slow_to_start, _starved]
    for test in tests if all_stayed else [each for each in tests if each not in (_overloaded, _starved)]:
        if found := [oddity for each, peers in compared if (oddity := test(each, peers))]:
            return sorted(found, key=lambda oddity: -oddity.degree)
    return []


def _token_ms(reading: ReplicaReading) -> float | None:
    speed = reading.replica.throughput.per_user_tok_s
    return 1000 / speed if speed else None


def _ttft_ms(reading: ReplicaReading) -> float | None:
    return TTFT_P50.read(reading.replica).number


def _usual(peers: Sequence[ReplicaReading], figure: Measure) -> float:
    """0 if none of them has it."""
    return median([value for each in peers if (value := figure(each))] or [0])


def _times(own: ReplicaReading, peers: Sequence[ReplicaReading], figure: Measure) -> float:
    """1 where the figure is unknown."""
    value, usual = figure(own), _usual(peers, figure)
    return value / usual if value and usual else 1


def _the_others(peers: Sequence[ReplicaReading]) -> str:
    return "the other" if len(peers) == 1 else "the others"


def _against(own: ReplicaReading, peers: Sequence[ReplicaReading], figure_ms: Measure, unit: str = "") -> str:
    usual = milliseconds(_usual(peers, figure_ms))
    return f"{milliseconds(figure_ms(own))}{unit} against {usual} on {_the_others(peers)}"


def _stuck(own: ReplicaReading, peers: Sequence[ReplicaReading]) -> Oddity | None:
    requests = own.counters.requests
    longest_us = max(each.counters.requests.e2e_us.greatest for each in (own, *peers))
    if own.replica.role == "prefill" or sum(each.counters.requests.finished for each in peers) < _FEWEST_REQUESTS:
        return None
    # Requests that were due while the level settled are not in its counters, but they are in flight.
    waited_us = max(requests.silence_us.greatest, requests.unanswered_us.greatest)
    if not requests.output_tokens and own.replica.in_flight >= 1 - _HARDLY_VARIES:
        waited_us = own.evidence.length_us
    latest_us = max(each.evidence.steps.latest_token_us for each in peers)
    silent_us = min(waited_us, latest_us - own.evidence.steps.latest_token_us)
    if silent_us < 2 * max(HANG_US, longest_us):
        return None
    words = f"has requests, and has sent no token for {milliseconds(silent_us / US_PER_MS)}"
    return Oddity("slow_replica", own, "stream" if len(requests.silence_us) else "start", silent_us, words)


def _overloaded(own: ReplicaReading, peers: Sequence[ReplicaReading]) -> Oddity | None:
    in_flight = own.replica.in_flight
    usual = fmean(each.replica.in_flight for each in peers)
    if in_flight < max((_FAR_BUSIER if own.evidence.by_timing else BUSIER) * usual, usual + 1):
        return None
    share, noun = max(_shares_beyond_chance(own, peers), default=(0, ""), key=lambda each: each[1] == "requests")
    later, slower = _times(own, peers, _ttft_ms), _times(own, peers, _token_ms)
    suffers = later > BUSIER or slower > _FELT
    is_larger = slower < 1 / _FELT and later < BUSIER  # a router may rightly give a faster replica more
    if not share or is_larger or not (suffers or in_flight >= max(_FAR_BUSIER * usual, usual + _FAR_MORE_IN_FLIGHT)):
        return None
    words = (
        f"gets {percent(share)} of the {noun}, where an even share is {percent(1 / (len(peers) + 1))}. "
        f"It has {number(in_flight)} in flight against {number(usual)} on {_the_others(peers)}"
    )
    if later > BUSIER:
        words += f", and its median TTFT is {_against(own, peers, _ttft_ms)}"
    return Oddity("uneven_load", own, "start" if later > BUSIER else "stream", share, words)


def _starved(own: ReplicaReading, peers: Sequence[ReplicaReading]) -> Oddity | None:
    """While the others have so much that any router would have used it."""
    usual = min(each.replica.in_flight for each in peers)
    if own.evidence.by_timing or usual < _FAR_MORE_IN_FLIGHT or own.replica.in_flight > _STARVED_SHARE * usual:
        return None
    sent = sum(each.counters.requests.sent for each in (own, *peers))
    share, even = own.counters.requests.sent / max(1, sent), 1 / (len(peers) + 1)
    conversations = sum(each.counters.conversations for each in (own, *peers))
    if share > _STARVED_SHARE * even or (even - share) ** 2 * conversations < _BEYOND_CHANCE**2 * even * (1 - even):
        return None
    words = f"gets only {percent(share)} of the requests, where an even share is {percent(even)}"
    return Oddity("uneven_load", own, "start", even - share, words, is_starved=True)


def _shares_beyond_chance(own: ReplicaReading, peers: Sequence[ReplicaReading]) -> Iterator[tuple[float, str]]:
    """Against a router that picks a replica at random for each conversation."""
    pool = [each.counters for each in (own, *peers)]
    even = 1 / len(pool)
    turns = sum(each.requests.sent for each in pool) / max(1, sum(each.conversations for each in pool))
    amounts: dict[str, list[tuple[float, float]]] = {
        "requests": [(each.requests.sent, each.requests.sent) for each in pool],
        "prompt tokens": [_sum_and_squares(each.requests.input_length) for each in pool],
        "answer tokens": [_sum_and_squares(each.requests.output_length) for each in pool],
    }
    for noun, sums in amounts.items():
        whole, squares = map(sum, zip(*sums, strict=True))
        its_own = sums[0][0]
        chance = math.sqrt(squares * turns * even * (1 - even))
        if its_own - even * whole > _BEYOND_CHANCE * chance and its_own > BUSIER * (whole - its_own) / len(peers):
            yield its_own / whole, noun


def _sum_and_squares(lengths: Histogram) -> tuple[float, float]:
    values, counts = lengths.points()
    return lengths.total, float(values**2 @ counts)


def _slow_to_stream(own: ReplicaReading, peers: Sequence[ReplicaReading]) -> Oddity | None:
    peers = [each for each in peers if each.counters.pace.steps >= _FEWEST_STEPS]
    if own.counters.pace.steps < _FEWEST_STEPS or not peers or _times(own, peers, _token_ms) < _SLOWER:
        return None
    factor = median(_times_as_long(own, each) for each in peers)
    if factor < _SLOWER:
        return None
    words = f"takes {_against(own, peers, _token_ms, ' a token')}"
    if _times(own, peers, lambda each: each.replica.in_flight) > _FELT:
        words += f", and would take {factor:.1f} times as long even at the same batch"
    return Oddity("slow_replica", own, "stream", factor, words)


def _times_as_long(own: ReplicaReading, other: ReplicaReading) -> float:
    """A plain step, at a batch between the two's and with contexts of the same length."""
    ours, theirs = own.counters.pace, other.counters.pace
    batch = math.sqrt(ours.batch * theirs.batch)
    if ours.batch > theirs.batch:
        factor = _step_us(ours, batch) / _step_us(theirs, batch)
    else:
        factor = ours.mean_step_us / theirs.mean_step_us
    tokens_a_step = (own.replica.tokens.per_event or 1) / (other.replica.tokens.per_event or 1)
    longer = ours.context_a_stream / max(1, theirs.context_a_stream)
    return factor / tokens_a_step / max(1, longer / _FELT)


def _step_us(pace: PaceSums, batch: float) -> float:
    """By the steepest line that its steps allow. At most, a step grows in proportion to its batch."""
    slope_us = pace.mean_step_us / pace.batch
    variance = pace.streams_squared / pace.steps - pace.batch**2
    if variance > (_HARDLY_VARIES * pace.batch) ** 2:
        fitted_us = (pace.streams_step_us / pace.steps - pace.batch * pace.mean_step_us) / variance
        scatter = max(0, pace.step_squared_us / pace.steps - pace.mean_step_us**2 - fitted_us**2 * variance)
        slope_us = min(slope_us, max(0, fitted_us + 2 * math.sqrt(scatter / variance * _ALIKE_STEPS / pace.steps)))
    return pace.mean_step_us + slope_us * (batch - pace.batch)


def _limited(own: ReplicaReading, peers: Sequence[ReplicaReading]) -> Oddity | None:
    ceiling = own.replica.diagnosis.ceiling
    reached = round(median(each.largest_batch for each in peers))
    if not ceiling or reached < max(_SLOWER * max(ceiling, own.largest_batch), ceiling + 2):
        return None
    if _cache_may_be_the_same(own, peers):
        return None
    limit = {"batch_limit": "a lower batch limit", "kv_cache": "a smaller KV cache"}.get(
        own.replica.diagnosis.start.waits_for or "", "a lower batch limit or a smaller KV cache"
    )
    words = f"has {limit}: it queues requests at {ceiling:,} running, while {_the_others(peers)} ran up to {reached:,}"
    return Oddity("slow_replica", own, "start", reached / ceiling, words, is_limited=True)


def _cache_may_be_the_same(own: ReplicaReading, peers: Sequence[ReplicaReading]) -> bool:
    """It holds fewer long requests than short ones, so where lengths differ, the others must have held more tokens."""
    lengths = own.replica.input_length
    varied = lengths is not None and (lengths.stddev or 0) > _VARIED * (lengths.mean or 0)
    longer = _times(own, peers, lambda each: each.counters.pace.context_a_stream) > _FELT
    if own.replica.diagnosis.start.waits_for == "batch_limit" or not (varied or longer):
        return False
    return _times(own, peers, lambda each: each.evidence.steps.context_tokens_max) > 1 / _SLOWER


def _slow_to_start(own: ReplicaReading, peers: Sequence[ReplicaReading]) -> Oddity | None:
    peers = [each for each in peers if len(each.counters.requests.ttft_us) >= _FEWEST_REQUESTS]
    waits = own.evidence.waits
    if len(own.counters.requests.ttft_us) < _FEWEST_REQUESTS or not peers:
        return None
    if waits.admission_us > _HELD_SHARE * waits.wait_us or own.replica.role == "decode":
        return None
    ttft_ms, usual_ms = _ttft_ms(own) or 0, _usual(peers, _ttft_ms)
    harder = max(1, _times(own, peers, _computed_tokens), _times(own, peers, _token_ms))
    factor = min(_times(own, peers, _prompt_us), _times(own, peers, _ttft_ms)) / harder
    if factor < _LATER or ttft_ms < usual_ms + _NOTICEABLE_MS:
        return None
    words = f"has a median TTFT of {_against(own, peers, _ttft_ms)}, for like prompts"
    return Oddity("slow_replica", own, "start", factor, words)


def _prompt_us(reading: ReplicaReading) -> float:
    """The time in which it had any prompt, for each one. A queue does not lengthen that."""
    return reading.counters.prompted_us / max(1, len(reading.counters.requests.ttft_us))


def _computed_tokens(reading: ReplicaReading) -> float:
    """A prefix that was sent apart may have had to be computed, whatever the reply says."""
    waits = reading.evidence.waits
    apart = len(reading.counters.prefixes.apart_ttft_us) / max(1, waits.count)
    return (waits.computed_tokens + apart * waits.shared_tokens) / max(1, waits.count)
