"""What requests add to the counters at their first output, while they are in flight, and at their end."""

import numpy as np

from phasescope.analysis.fold.columns import NONE, Flags, Integers, column_of, rounded
from phasescope.analysis.fold.entries import Entries
from phasescope.analysis.fold.moves import until_move
from phasescope.analysis.fold.request import Requests
from phasescope.analysis.fold.slo import TELLING_EVENTS, hangs, judge, misses_of, tpot_us, tpot_with_silence_us
from phasescope.analysis.fold.tokens import TokenRatio, credit
from phasescope.profile.model import LIMIT_NAMES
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


def at_first_output(requests: Requests) -> Entries:
    entries = Entries()
    entries.add(blurred_ttfts=requests.ttft_blurred)
    entries.sample(requests.has_ttft, ttft_us=requests.ttft_us, scheduled_ttft_us=requests.first_us - requests.due_us)
    return entries


def at_end(requests: Requests, context_tokens: int | None, curve: IdleCurve | None) -> Entries:
    entries = of_judgements(requests)
    answered = requests.answered
    shareable = _shareable_tokens(requests)
    entries.add(
        ok=requests.ok,
        cancelled=requests.cancelled,
        failed=requests.failed,
        ok_good=requests.ok & (requests.broken == 0),
        clipped=requests.clipped,
        answered_prompt_tokens=requests.input_tokens * answered,
        shareable_tokens=shareable * answered,
    )
    entries.sample(requests.sent_us != NONE, input_length=requests.input_tokens)
    entries.sample(requests.connect_us != NONE, connect_us=requests.connect_us)
    _count_other_models(entries, requests)
    if not requests.ok.all():
        given_up = requests.timed_out | (requests.cancelled & ~(requests.hung_up & answered))
        _count_unfinished(entries, requests, given_up)
    _count_ttft_by_kind(entries, requests, curve)
    succeeded = requests.ok & answered
    _count_answers(entries, requests, succeeded)
    _count_lengths(entries, requests, succeeded)
    _count_prompts(entries, requests, succeeded, context_tokens)
    entries.add(unasked_cached_tokens=np.maximum(0, requests.cached_tokens - shareable) * succeeded)
    return entries


def in_flight(requests: Requests, now_us: int, ratio: TokenRatio, idle: IdleCurve | None) -> Entries:
    """As if the run stopped now. It changes `requests` accordingly."""
    requests.stop_at(now_us)
    credit(requests, ratio)
    judge(requests)
    entries = of_judgements(requests)
    entries.sample(requests.cancelled, input_length=requests.expected_tokens)
    _count_unfinished(entries, requests, requests.cancelled)
    entries.tally(idle_misses=idle_misses(requests, idle))
    return entries


def of_streams(requests: Requests) -> Entries:
    """Of answered requests that have ended, for the time of their first output."""
    entries = Entries()
    entries.add(streamed_tokens=requests.first_tokens + requests.later_tokens, streamed_events=requests.events)
    _count_cached(entries, requests)
    return entries


def of_judgements(requests: Requests) -> Entries:
    entries = Entries()
    entries.add(good=requests.broken == 0, bad=requests.broken > 0)
    entries.tally(misses=misses_of(requests))
    return entries


def _count_other_models(entries: Entries, requests: Requests) -> None:
    ends = requests.ended.tolist()
    models = column_of(ends, "other_model", object)
    if names := [name for name in dict.fromkeys(models.tolist()) if name]:
        fell_back = column_of(ends, "outcome", object) == OTHER_MODEL
        entries.tally(
            fallbacks={name: (models == name) & fell_back for name in names},
            aliases={name: (models == name) & ~fell_back for name in names},
        )


def _count_unfinished(entries: Entries, requests: Requests, unfinished: Flags) -> None:
    """How long requests had waited when they were last seen. The true times are at least these."""
    now_us = requests.ended_us
    entries.sample(unfinished & ~requests.answered, unanswered_us=now_us - requests.began_us)
    entries.sample(unfinished & requests.answered, silence_us=now_us - requests.last_us)
    entries.sample(unfinished, unfinished_e2e_us=now_us - requests.written_us)
    # A healthy answer's TPOT so far may yet fall, so only that of one which hangs stands as a lower bound.
    entries.sample(unfinished & hangs(requests), unfinished_tpot_ns=rounded(tpot_with_silence_us(requests) * 1000))


def _count_cached(entries: Entries, requests: Requests) -> None:
    told = requests.cached_tokens != NONE
    entries.add(
        cached_tokens=requests.cached_tokens * told,
        reported_prompt_tokens=requests.input_tokens * told,
        unreported_prompt_tokens=requests.input_tokens * (~told & requests.ok & (requests.told_input_tokens > 0)),
    )


def _count_answers(entries: Entries, requests: Requests, succeeded: Flags) -> None:
    entries.sample(succeeded, e2e_us=requests.finished_us - requests.written_us)
    moved = succeeded & requests.moved
    _sample_tpot(entries, "tpot_ns", requests, succeeded & ~moved)
    if moved.any():
        _sample_tpot(entries, "tpot_across_move_ns", requests, moved)
        told = moved & (requests.events_at_move >= TELLING_EVENTS)
        _sample_tpot(entries, "tpot_until_move_ns", until_move(requests), told)
    bogus_output = (requests.told_output_tokens > 0) & ~requests.counted
    entries.add(
        unmatched_answers=succeeded & ~requests.matched,
        ok_counted=succeeded & requests.counted,
        ok_estimated=succeeded & ~requests.counted,
        bogus_usages=succeeded & (bogus_output | requests.impossible),
    )


def _sample_tpot(entries: Entries, name: str, requests: Requests, where: Flags) -> None:
    each_us = tpot_us(requests)
    entries.sample(where & ~np.isnan(each_us), **{name: rounded(np.fmax(each_us, 0) * 1000)})


def _count_lengths(entries: Entries, requests: Requests, succeeded: Flags) -> None:
    asked = requests.asked_tokens
    own = requests.own_tokens
    entries.sample(succeeded, output_length=own)
    aimed = succeeded & (asked != 0)  # an application's answers have no length to be held against
    slack = _LENGTH_SLACK_SHARE * asked + _LENGTH_SLACK_TOKENS
    # An estimate from the text can be off by half, so it shows only a gross miss.
    leeway = np.where(requests.counted, 1, 2)
    # Some servers leave reasoning out of the limit, and a tool call ends an answer by design.
    reasoning = np.maximum(requests.reasoning_tokens, requests.reasoning_events)
    entries.add(
        asked_tokens=asked * aimed,
        long_answers=aimed & (own - reasoning > (asked + slack) * leeway),
        short_answers=aimed & (own < (asked - slack) / leeway) & ~requests.tool_call,
    )


def _count_prompts(entries: Entries, requests: Requests, succeeded: Flags, context_tokens: int | None) -> None:
    """Holds the server's count of a prompt against what was meant to be sent."""
    told = succeeded & (requests.told_input_tokens > 0)
    cut = _was_cut(requests, context_tokens)
    aimed = told & ~cut & requests.synthetic
    entries.add(
        prompts_cut=told & cut,
        aimed_input_tokens=requests.expected_tokens * aimed,
        landed_input_tokens=requests.told_input_tokens * aimed,
    )


def _reusable_tokens(requests: Requests) -> Integers:
    # The length of a repeated row was only estimated.
    repeated = ~requests.synthetic & (requests.shared_tokens >= requests.expected_tokens)
    return np.where(repeated, requests.input_tokens, np.minimum(requests.shared_tokens, requests.input_tokens))


def _shareable_tokens(requests: Requests) -> Integers:
    """The most that the cache may rightly hold of a prompt."""
    # The shared part of a dataset's prompt may be as far from the estimate as the whole is.
    scaled = requests.shared_tokens * requests.input_tokens // np.maximum(1, requests.expected_tokens)
    reusable = np.maximum(_reusable_tokens(requests), scaled * ~requests.synthetic)
    shareable: Integers = np.minimum(reusable + TEMPLATE_TOKENS, requests.input_tokens)
    return shareable


def _was_cut(requests: Requests, context_tokens: int | None) -> Flags:
    counted = requests.told_input_tokens
    far_shorter = counted < _CUT_PROMPT_SHARE * requests.expected_tokens - TEMPLATE_TOKENS
    if context_tokens is None:
        return far_shorter & requests.synthetic
    # The length of a dataset's prompt is only estimated, so it takes this second sign.
    low, high = _HALVED_CONTEXT_SHARES
    halved = (low * context_tokens <= counted) & (counted <= high * context_tokens)
    return (counted >= context_tokens) | (far_shorter & (requests.synthetic | halved))


def _count_ttft_by_kind(entries: Entries, requests: Requests, curve: IdleCurve | None) -> None:
    timed = requests.has_ttft
    ttft_us = requests.ttft_us
    length = requests.input_tokens
    entries.sample(timed & (requests.answer_us != NONE), first_answer_us=requests.answer_us - requests.written_us)
    _, half_octave = np.frexp(np.square(length, dtype=float))
    band = entries.keyed("by_length", timed, half_octave)
    turn = entries.keyed("by_turn", timed, np.minimum(requests.turn, LAST_TURN))
    for group in (band, turn):
        group.sample(timed, ttft_us=ttft_us)
        group.add(input_tokens=length)
    _count_cached(turn, requests)
    _count_reuse(turn, requests, curve)
    told = timed & (requests.cached_tokens != NONE)
    shared = requests.shared_tokens
    hit = requests.cached_tokens >= np.where(shared, shared / 2, np.maximum(length / 2, TEMPLATE_TOKENS))
    entries.sample(told & hit, ttft_hit_us=ttft_us)
    # Without `may_hit`, a class of short, unshared prompts would make misses look fast.
    entries.sample(told & ~hit & requests.may_hit, ttft_miss_us=ttft_us)


def _count_reuse(turn: Entries, requests: Requests, curve: IdleCurve | None) -> None:
    """What a prefix cache could have saved each request, and what it cost where the cache did not."""
    length = requests.input_tokens
    reusable = _reusable_tokens(requests)
    cached = np.maximum(0, requests.cached_tokens)
    missed = (cached < reusable) & (requests.told_input_tokens > 0)  # or it was cut off before its usage
    priced = missed & (curve is not None and length <= curve.reach_tokens)
    turn.add(reusable_tokens=reusable, costed_requests=~missed | priced)
    if curve and priced.any():
        cost_us = rounded(curve.costs_us(length, cached)) - rounded(curve.costs_us(length, reusable))
        turn.add(miss_cost_us=np.maximum(0, cost_us) * priced)


def idle_misses(requests: Requests, idle: IdleCurve | None) -> dict[str, Flags]:
    """For the requests that missed their SLO, the limits that they would have broken on the idle server too.

    Each time is the better of the idle server's and the request's own, so that the noise of neither condemns it.
    """
    bad = requests.broken > 0
    if not (idle and bad.any()):
        return {}
    cached = np.where(requests.cached_tokens == NONE, requests.shared_tokens, requests.cached_tokens)
    start_us = idle.floor_us + rounded(idle.costs_us(requests.input_tokens, cached))
    start_us = np.where(requests.answered, np.minimum(start_us, requests.ttft_us), start_us)
    gaps = np.maximum(0, requests.events - 1)
    gap_us = np.minimum(idle.gap_us, requests.span_us / np.maximum(1, gaps))
    best_us = {
        "ttft": start_us,
        "first_answer": start_us + np.minimum(gaps, requests.reasoning_events) * gap_us,
        "tpot": gap_us / idle.tokens_per_event,
        "itl": gap_us,
        "stall": gap_us,
        "e2e": start_us + gaps * gap_us,
    }
    return {name: bad & (best_us[name] > _IDLE_NOISE * 1000 * requests.limit_ms(name)) for name in LIMIT_NAMES}
