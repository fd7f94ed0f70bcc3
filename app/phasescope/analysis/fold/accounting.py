"""What one request adds to a tally at its first output and at its end."""

from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.slo import tpot_us
from phasescope.analysis.fold.tokens import Credit
from phasescope.events import CANCELLED, HUNG_UP, OK, Ended, Usage

LAST_TURN = 20  # later turns are counted with this one

# A chat template's opening is the same in every prompt, so servers rightly cache it.
_TEMPLATE_TOKENS = 48


def input_tokens(flight: RequestState) -> int:
    return flight.usage.input_tokens or flight.due.input_tokens


def count_first(tally: Counters, flight: RequestState, first_us: int) -> None:
    if flight.ttft_blurred:
        tally.counts["blurred_ttfts"] += 1
    else:
        tally.samples["ttft"].add(first_us - flight.written_us)
        tally.samples["scheduled_ttft"].add(first_us - flight.due.at_us)


def count_end(
    tally: Counters, flight: RequestState, ended: Ended, credit: Credit | None, context_tokens: int | None
) -> None:
    counts, samples, due, usage = tally.counts, tally.samples, flight.due, flight.usage
    cancelled = ended.outcome in (CANCELLED, HUNG_UP)
    counts["ok" if ended.outcome == OK else "cancelled" if cancelled else "failed"] += 1
    counts["clipped"] += due.clipped
    length = input_tokens(flight)
    if flight.sent_us is not None:
        samples["input_length"].add(length)
    if flight.connect_us is not None:
        samples["connect"].add(flight.connect_us)
    if credit is None:
        if cancelled or ended.outcome == "timeout":
            samples["unanswered"].add(ended.at_us - flight.began_us)
        return
    if not flight.ttft_blurred:
        _count_ttft_by_kind(tally, flight, usage, length)
    if ended.outcome != OK:
        return
    samples["e2e"].add(flight.last_us - flight.written_us)
    if (each_us := tpot_us(flight, credit)) is not None:
        samples["tpot_ns"].add(round(each_us * 1000))
    samples["output_length"].add(credit.total)
    counts["asked"] += due.output_tokens
    counts["ok_counted" if credit.counted else "ok_estimated"] += 1
    if usage.input_tokens:
        full = context_tokens is not None and length >= context_tokens
        if full or (due.synthetic and length < 0.7 * due.input_tokens - _TEMPLATE_TOKENS):
            counts["prompts_cut"] += 1
        elif due.synthetic:
            counts["input_aimed"] += due.input_tokens
            counts["input_landed"] += length
    if usage.cached_tokens:
        counts["cached_unasked"] += max(0, usage.cached_tokens - due.shared_tokens - _TEMPLATE_TOKENS) * due.synthetic


def _count_ttft_by_kind(tally: Counters, flight: RequestState, usage: Usage, length: int) -> None:
    counts, samples, due = tally.counts, tally.samples, flight.due
    ttft_us = (flight.first_us or 0) - flight.written_us
    if flight.answer_us is not None:
        samples["first_answer"].add(flight.answer_us - flight.written_us)
    band, turn = (length * length).bit_length(), min(due.turn, LAST_TURN)  # two bands to an octave
    samples["ttft_by_length", band].add(ttft_us)
    counts["length_by_length", band] += length
    samples["ttft_by_turn", turn].add(ttft_us)
    counts["length_by_turn", turn] += length
    if usage.cached_tokens is not None:
        counts["cached_by_turn", turn] += usage.cached_tokens
        counts["cacheable_by_turn", turn] += length
        hit = usage.cached_tokens >= (due.shared_tokens / 2 or max(length / 2, _TEMPLATE_TOKENS))
        if hit or flight.may_hit:  # or a class of short, unshared prompts would make misses look fast
            samples["ttft_hit" if hit else "ttft_miss"].add(ttft_us)


def count_judgement(tally: Counters, broken: list[str], times: int = 1) -> None:
    tally.counts["bad" if broken else "good"] += times
    for limit in broken:
        tally.counts[f"missed_{limit}"] += times
