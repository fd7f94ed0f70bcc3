"""What the requests in flight would add if the run stopped now. Without them, overload would look good."""

from collections import defaultdict

from phasescope.analysis.fold import accounting
from phasescope.analysis.fold.counters import ByClass, Counters, by_class
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.slo import broken_limits
from phasescope.analysis.fold.stalls import count_stall, find_stalls
from phasescope.analysis.fold.tokens import credit_for
from phasescope.analysis.fold.waits import count_wait
from phasescope.events import CANCELLED

_STREAMS_AUDITED = 24  # of those in flight: the verdict needs shares of stalls, not all of them
_WAITS_AUDITED = 64


def unfinished_tallies(fold: Fold, from_us: int, to_us: int | None) -> ByClass:
    tallies, now_us = by_class(), fold.now_us
    to_us = now_us + 1 if to_us is None else to_us
    due_here: defaultdict[int, list[RequestState]] = defaultdict(list)
    for flight in fold.flights.values():
        if from_us <= flight.due.at_us < to_us:
            due_here[flight.due.class_index].append(flight)
    for class_index, flights in due_here.items():
        tally = tallies[class_index]
        tally.samples["input_length"].extend([flight.due.input_tokens for flight in flights])
        tally.samples["unanswered"].extend([now_us - flight.began_us for flight in flights if flight.first_us is None])
        _count_judgements(fold, tally, flights)
        _count_waits(fold, tally, flights)
    streaming = [flight for flight in fold.flights.values() if flight.first_us is not None]
    for flight in streaming[:: 1 + len(streaming) // _STREAMS_AUDITED]:
        for stall in find_stalls(flight, fold.prefills):
            if from_us <= stall.to_us < to_us:
                count_stall(tallies[flight.due.class_index], stall)
    return tallies


def _count_judgements(fold: Fold, tally: Counters, flights: list[RequestState]) -> None:
    good = 0
    for flight in flights:
        if flight.slo:
            credit = None if flight.first_us is None else credit_for(flight, None, fold.ratio)
            if broken := broken_limits(flight, flight.slo, credit, CANCELLED, fold.now_us):
                accounting.count_judgement(tally, broken)
            good += broken == []
    accounting.count_judgement(tally, [], good)


def _count_waits(fold: Fold, tally: Counters, flights: list[RequestState]) -> None:
    """Only the verdict reads these sums, so among many requests an even sample stands for all."""
    sample, audited = Counters(), flights[:: 1 + len(flights) // _WAITS_AUDITED]
    for flight in audited:
        count_wait(sample, flight, fold.now_us, fold.curve, fold.info.slots)
    for key, count in sample.counts.items():
        tally.counts[key] += count * len(flights) // len(audited)
