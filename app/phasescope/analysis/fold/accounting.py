"""What one request adds to the counters at its first output and at its end."""

from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.slo import tpot_us
from phasescope.analysis.fold.tokens import Credit
from phasescope.events import OK, Ended

LAST_TURN = 20  # later turns are counted with this one

# A chat template's opening is the same in every prompt, so servers rightly cache it.
TEMPLATE_TOKENS = 48
# Generated prompts land within a few percent of their length, so one that counts for less than this was cut.
_CUT_PROMPT_SHARE = 0.7


def count_first(counters: Counters, request: RequestState, first_us: int) -> None:
    if request.ttft_blurred:
        counters.blurred_ttfts += 1
    else:
        counters.ttft_us.add(first_us - request.written_us)
        counters.scheduled_ttft_us.add(first_us - request.due.at_us)


def count_end(
    counters: Counters, request: RequestState, ended: Ended, credit: Credit | None, context_tokens: int | None
) -> None:
    """`credit` is None for a request with no output."""
    if ended.outcome == OK:
        counters.ok += 1
    elif request.cancelled:
        counters.cancelled += 1
    else:
        counters.failed += 1
    counters.clipped += request.due.clipped
    if request.sent_us is not None:
        counters.input_length.add(request.input_tokens)
    if request.connect_us is not None:
        counters.connect_us.add(request.connect_us)
    if credit is None:
        if request.cancelled or ended.outcome == "timeout":
            counters.unanswered_us.add(ended.at_us - request.began_us)
        return
    if not request.ttft_blurred:
        _count_ttft_by_kind(counters, request)
    if ended.outcome == OK:
        _count_answer(counters, request, credit)
        _count_prompt(counters, request, context_tokens)


def _count_answer(counters: Counters, request: RequestState, credit: Credit) -> None:
    counters.e2e_us.add(request.last_us - request.written_us)
    each_us = tpot_us(request, credit)
    if each_us is not None:
        counters.tpot_ns.add(round(each_us * 1000))
    counters.output_length.add(credit.total)
    counters.asked_tokens += request.due.output_tokens
    if credit.counted:
        counters.ok_counted += 1
    else:
        counters.ok_estimated += 1


def _count_prompt(counters: Counters, request: RequestState, context_tokens: int | None) -> None:
    """Holds the server's count of a prompt against what was meant to be sent."""
    due = request.due
    usage = request.usage
    if usage.input_tokens:
        fills_context = context_tokens is not None and usage.input_tokens >= context_tokens
        far_shorter = usage.input_tokens < _CUT_PROMPT_SHARE * due.input_tokens - TEMPLATE_TOKENS
        if fills_context or (due.synthetic and far_shorter):
            counters.prompts_cut += 1
        elif due.synthetic:
            counters.aimed_input_tokens += due.input_tokens
            counters.landed_input_tokens += usage.input_tokens
    if usage.cached_tokens and due.synthetic:
        counters.unasked_cached_tokens += max(0, usage.cached_tokens - due.shared_tokens - TEMPLATE_TOKENS)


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
    if cached is None:
        return
    turn.cached_tokens += cached
    turn.cacheable_tokens += length
    if cached >= (request.due.shared_tokens / 2 or max(length / 2, TEMPLATE_TOKENS)):
        counters.ttft_hit_us.add(ttft_us)
    elif request.may_hit:  # or a class of short, unshared prompts would make misses look fast
        counters.ttft_miss_us.add(ttft_us)


def count_judgement(counters: Counters, broken: list[str], times: int = 1) -> None:
    """`broken` names the SLO limits that the request broke."""
    if broken:
        counters.bad += times
    else:
        counters.good += times
    for limit in broken:
        counters.misses[limit] += times
