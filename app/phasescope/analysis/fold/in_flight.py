"""What the requests in flight would add if the run stopped now. Without them, overload would look good."""

from collections import defaultdict

from phasescope.analysis.fold import accounting
from phasescope.analysis.fold.counters import Counters, TimeSlice
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.slo import HANG_US, broken_limits
from phasescope.analysis.fold.tokens import credit_for
from phasescope.events import CANCELLED


def in_flight_slice(fold: Fold, from_us: int, to_us: int | None) -> TimeSlice:
    result = TimeSlice()
    now_us = fold.now_us
    to_us = now_us + 1 if to_us is None else to_us
    due_here: defaultdict[int, list[RequestState]] = defaultdict(list)
    for request in fold.in_flight.values():
        if from_us <= request.due.at_us < to_us:
            due_here[request.due.class_index].append(request)
    for class_index, requests in due_here.items():
        counters = result.classes[class_index]
        counters.input_length.extend([request.due.input_tokens for request in requests])
        accounting.count_unfinished(counters, requests, now_us)
        for request in requests:
            if request.first_us is not None and now_us - request.last_us >= HANG_US:
                accounting.count_hang(counters, request, credit_for(request, None, fold.ratio), now_us)
        _count_judgements(fold, counters, requests)
    return result


def _count_judgements(fold: Fold, counters: Counters, requests: list[RequestState]) -> None:
    good = 0
    for request in requests:
        if request.slo:
            credit = None
            if request.first_us is not None:
                credit = credit_for(request, None, fold.ratio)
            broken = broken_limits(request, request.slo, credit, CANCELLED, fold.now_us)
            if broken:
                accounting.count_judgement(counters, broken)
                accounting.count_idle_misses(counters, request, fold.steps.idle)
            good += broken == []
    accounting.count_judgement(counters, [], good)
