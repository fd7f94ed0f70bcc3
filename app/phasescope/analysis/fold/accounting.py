"""What one request adds to the counters at its first output, while it is in flight, and at its end."""

from collections.abc import Sequence

from phasescope.analysis.fold.counters import CacheCounts, Counters
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.slo import broken_limits, hangs, tpot_us, tpot_with_silence_us
from phasescope.analysis.fold.tokens import Credit, TokenRatio, credit_for, finished_us
from phasescope.events import CANCELLED, HUNG_UP, OK, Ended
from phasescope.steps.idle import IdleCurve
from phasescope.wire.reader import OTHER_MODEL

LAST_TURN = 20  # later turns are counted with this one

# A chat template's opening is the same in every prompt, so servers rightly cache it.
TEMPLATE_TOKENS = 48
# Generated prompts land within a few percent of their length, so one that counts for less than this was cut.
_CUT_PROMPT_SHARE = 0.7
# Ollama cuts a prompt that does not fit to about half of its context.
_HALVED_CONTEXT_SHARES = (0.45, 0.55)
# An answer is short or long if it misses the asked length by more than this share and by a few tokens.
_LENGTH_SLACK_SHARE = 0.2
_LENGTH_SLACK_TOKENS = 2
_IDLE_NOISE = 1.1  # an idle timing is a single sample


def count_first(counters: Counters, request: RequestState, first_us: int) -> None:
    if request.ttft_blurred:
        counters.blurred_ttfts += 1
    else:
        counters.ttft_us.add(first_us - request.written_us)
        counters.scheduled_ttft_us.add(first_us - request.due.at_us)


def count_outcome(counters: Counters, request: RequestState, ended: Ended) -> None:
    if ended.outcome == OK:
        counters.ok += 1
    elif request.cancelled:
        counters.cancelled += 1
    else:
        counters.failed += 1


def count_end(
    counters: Counters, request: RequestState, ended: Ended, credit: Credit | None, context_tokens: int | None
) -> None:
    """`credit` is None for a request with no output."""
    count_outcome(counters, request, ended)
    counters.clipped += request.due.clipped
    if request.sent_us is not None:
        counters.input_length.add(request.input_tokens)
    if ended.other_model:
        by_model = counters.fallbacks if ended.outcome == OTHER_MODEL else counters.aliases
        by_model[ended.other_model] += 1
    if request.connect_us is not None:
        counters.connect_us.add(request.connect_us)
    if ended.outcome in (CANCELLED, "timeout") or (ended.outcome == HUNG_UP and credit is None):
        count_unfinished(counters, [request], ended.at_us)
        if credit:
            count_hang(counters, request, credit, ended.at_us)
    if credit is None:
        return
    counters.answered_prompt_tokens += request.input_tokens
    counters.shareable_tokens += _shareable_tokens(request)
    if not request.ttft_blurred:
        _count_ttft_by_kind(counters, request)
    if ended.outcome == OK:
        _count_answer(counters, request, credit)
        _count_prompt(counters, request, context_tokens)


def count_in_flight(
    counters: Counters, requests: Sequence[RequestState], now_us: int, ratio: TokenRatio, idle: IdleCurve | None
) -> None:
    counters.input_length.extend([request.due.input_tokens for request in requests])
    count_unfinished(counters, requests, now_us)
    for request in requests:
        credit = None
        if request.first_us is not None and (request.slo or hangs(request, now_us)):
            credit = credit_for(request, None, ratio)
            count_hang(counters, request, credit, now_us)
        broken = broken_limits(request, request.slo, credit, CANCELLED, now_us) if request.slo else None
        if broken is not None:
            count_judgement(counters, broken)
        if broken:
            count_idle_misses(counters, request, idle)


def count_unfinished(counters: Counters, requests: Sequence[RequestState], now_us: int) -> None:
    """How long requests had waited when they were last seen. The true times are at least these."""
    unanswered = [request for request in requests if request.first_us is None]
    streaming = [request for request in requests if request.first_us is not None]
    counters.unanswered_us.extend([now_us - request.began_us for request in unanswered])
    counters.silence_us.extend([max(0, now_us - request.last_us) for request in streaming])
    counters.unfinished_e2e_us.extend([now_us - request.written_us for request in requests])


def count_hang(counters: Counters, request: RequestState, credit: Credit, now_us: int) -> None:
    """A healthy answer's TPOT so far may yet fall, so only that of one which hangs stands as a lower bound."""
    if hangs(request, now_us):
        counters.unfinished_tpot_ns.add(round(tpot_with_silence_us(request, credit, now_us) * 1000))


def count_cached(counts: CacheCounts, request: RequestState) -> None:
    cached = request.usage.cached_tokens
    if cached is not None:
        counts.cached_tokens += cached
        counts.reported_prompt_tokens += request.input_tokens
    elif request.usage.input_tokens and request.ended and request.ended.outcome == OK:
        counts.unreported_prompt_tokens += request.input_tokens


def count_streamed(counters: Counters, request: RequestState, credit: Credit) -> None:
    counters.streamed_tokens += credit.first + credit.later
    counters.streamed_events += request.events
    count_cached(counters, request)


def _count_answer(counters: Counters, request: RequestState, credit: Credit) -> None:
    counters.e2e_us.add(finished_us(request, credit) - request.written_us)
    each_us = tpot_us(request, credit)
    if each_us is not None:
        counters.tpot_ns.add(round(each_us * 1000))
    counters.unmatched_answers += not credit.matched
    if credit.counted:
        counters.ok_counted += 1
    else:
        counters.ok_estimated += 1
    usage = request.usage
    bogus_output = bool(usage.output_tokens) and not credit.counted
    counters.bogus_usages += bogus_output or usage.impossible
    _count_length(counters, request, credit)


def _count_length(counters: Counters, request: RequestState, credit: Credit) -> None:
    asked = request.due.output_tokens
    counters.output_length.add(credit.own)
    if not asked:  # an application's answers have no length to be held against
        return
    counters.asked_tokens += asked
    slack = _LENGTH_SLACK_SHARE * asked + _LENGTH_SLACK_TOKENS
    # An estimate from the text can be off by half, so it shows only a gross miss.
    if credit.counted:
        shortest = asked - slack
        longest = asked + slack
    else:
        shortest = (asked - slack) / 2
        longest = (asked + slack) * 2
    # Some servers leave reasoning out of the limit, and a tool call ends an answer by design.
    reasoning = max(request.usage.reasoning_tokens or 0, request.reasoning_events)
    counters.long_answers += credit.own - reasoning > longest
    counters.short_answers += credit.own < shortest and not request.untimed.tool_call


def _count_prompt(counters: Counters, request: RequestState, context_tokens: int | None) -> None:
    """Holds the server's count of a prompt against what was meant to be sent."""
    due = request.due
    counted = request.usage.input_tokens
    if counted and _was_cut(request, counted, context_tokens):
        counters.prompts_cut += 1
    elif counted and due.synthetic:
        counters.aimed_input_tokens += due.input_tokens
        counters.landed_input_tokens += counted
    counters.unasked_cached_tokens += max(0, (request.usage.cached_tokens or 0) - _shareable_tokens(request))


def _reusable_tokens(request: RequestState) -> int:
    due = request.due
    if not due.synthetic and due.shared_tokens >= due.input_tokens:
        return request.input_tokens  # a repeated row, whose length was only estimated
    return min(due.shared_tokens, request.input_tokens)


def _shareable_tokens(request: RequestState) -> int:
    """The most that the cache may rightly hold of a prompt."""
    due = request.due
    reusable = _reusable_tokens(request)
    if not due.synthetic:  # its shared part may be as far from the estimate as the whole is
        reusable = max(reusable, due.shared_tokens * request.input_tokens // max(1, due.input_tokens))
    return min(reusable + TEMPLATE_TOKENS, request.input_tokens)


def _was_cut(request: RequestState, counted: int, context_tokens: int | None) -> bool:
    far_shorter = counted < _CUT_PROMPT_SHARE * request.due.input_tokens - TEMPLATE_TOKENS
    if far_shorter and request.due.synthetic:
        return True
    if context_tokens is None:
        return False
    # The length of a dataset's prompt is only estimated, so it takes this second sign.
    low, high = _HALVED_CONTEXT_SHARES
    halved = low * context_tokens <= counted <= high * context_tokens
    return counted >= context_tokens or (far_shorter and halved)


def _count_ttft_by_kind(counters: Counters, request: RequestState) -> None:
    length = request.input_tokens
    cached = request.usage.cached_tokens
    ttft_us = (request.first_us or 0) - request.written_us
    if request.answer_us is not None:
        counters.first_answer_us.add(request.answer_us - request.written_us)
    band = counters.by_length[(length * length).bit_length()]
    turn = counters.by_turn[min(request.due.turn, LAST_TURN)]
    for group in (band, turn):
        group.ttft_us.add(ttft_us)
        group.input_tokens += length
    count_cached(turn, request)
    if cached is None:
        return
    if cached >= (request.due.shared_tokens / 2 or max(length / 2, TEMPLATE_TOKENS)):
        counters.ttft_hit_us.add(ttft_us)
    elif request.may_hit:  # or a class of short, unshared prompts would make misses look fast
        counters.ttft_miss_us.add(ttft_us)


def count_reuse(counters: Counters, request: RequestState, curve: IdleCurve | None) -> None:
    """What a prefix cache could have saved this request, and what it cost where the cache did not."""
    if request.first_us is None or request.ttft_blurred:
        return
    turn = counters.by_turn[min(request.due.turn, LAST_TURN)]
    length = request.input_tokens
    reusable = _reusable_tokens(request)
    turn.reusable_tokens += reusable
    cached = request.usage.cached_tokens or 0
    if cached >= reusable or not request.usage.input_tokens:  # no miss, or one that was cut off before its usage
        turn.costed_requests += 1
    elif curve and length <= curve.reach_tokens:
        turn.costed_requests += 1
        turn.miss_cost_us += max(0, curve.cost_us(length, cached) - curve.cost_us(length, reusable))


def count_judgement(counters: Counters, broken: list[str], times: int = 1) -> None:
    """`broken` names the SLO limits that the request broke."""
    if broken:
        counters.bad += times
    else:
        counters.good += times
    for limit in broken:
        counters.misses[limit] += times


def count_ended_judgement(counters: Counters, ended: Ended, broken: list[str]) -> None:
    count_judgement(counters, broken)
    counters.ok_good += ended.outcome == OK and not broken


def count_idle_misses(counters: Counters, request: RequestState, idle: IdleCurve | None) -> None:
    """For a request that missed its SLO, the limits that it would have broken on the idle server too.

    Each time is the better of the idle server's and the request's own, so that the noise of neither condemns it.
    """
    if not (idle and request.slo):
        return
    cached = request.usage.cached_tokens
    if cached is None:
        cached = request.due.shared_tokens
    start_us = idle.floor_us + idle.cost_us(request.input_tokens, cached)
    if request.first_us is not None:
        start_us = min(start_us, request.first_us - request.written_us)
    gaps = max(0, request.events - 1)
    gap_us = min(idle.gap_us, request.span_us / max(1, gaps))
    best_us = {
        "ttft": start_us,
        "first_answer": start_us + min(gaps, request.reasoning_events) * gap_us,
        "tpot": gap_us / idle.tokens_per_event,
        "itl": gap_us,
        "stall": gap_us,
        "e2e": start_us + gaps * gap_us,
    }
    for name, limit_ms in request.slo.limits().items():
        if best_us[name] > _IDLE_NOISE * 1000 * limit_ms:
            counters.idle_misses[name] += 1
