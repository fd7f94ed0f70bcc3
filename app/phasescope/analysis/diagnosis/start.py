"""Why answers start when they do: the largest part of the wait for the first token, and what a queue is for."""

from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.analysis.diagnosis.ceilings import Ceiling, context_tokens, lengths_show_a_limit, limit_behind
from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.diagnosis.verdicts import StartCause, TtftSplit, Verdict, WaitsFor
from phasescope.analysis.figures.measure import US_PER_MS, tidy
from phasescope.display import milliseconds, percent

# Even a quiet run leaves this much of its waits unexplained, so it does not count against a verdict.
_NOISE_SHARE = 0.1
_MUCH_SHARE = 0.25
# A batch limit keeps the batch at its largest while requests are held back. A full cache lets it shrink and grow.
_BELOW_LARGEST_SHARE = 0.03
# Some schedulers let a prompt wait for a few steps, to compute several together. No limit is behind that.
_BRIEF_HOLD_STEPS = 6
# A request takes a few steps to get through a server with no gateway, and the network and the tokenizer some time.
_USUAL_FLOOR_STEPS = 5
_USUAL_PATH_MS = 50
_LONG_PROMPT_TOKENS = 500  # a GPU computes fewer in about the time of a step

_PART_NAMES = {"overhead": "the floor", "prefill": "its own prefill", "queue": "a queue"}


@dataclass(frozen=True)
class WaitTotals:
    """The level's waits, summed by cause."""

    overhead_us: float
    prefill_us: float
    queue_us: float
    unsplit_us: float

    @property
    def whole_us(self) -> float:
        return self.overhead_us + self.prefill_us + self.queue_us + self.unsplit_us


def wait_totals(evidence: Evidence) -> WaitTotals:
    waits = evidence.waits
    # What the server calls its queue is one, whether or not the steps showed it.
    told_us = min(waits.unsplit_us, max(0, (evidence.server_queue_us or 0) - waits.queue_us))
    buffered_us = min(waits.queue_us + waits.unsplit_us - told_us, _more_buffering_us(evidence))
    buffered_unsplit_us = min(buffered_us, waits.unsplit_us - told_us)
    return WaitTotals(
        overhead_us=waits.overhead_us + buffered_us,
        prefill_us=waits.prefill_us,
        queue_us=waits.capped_us + waits.queue_us + told_us - (buffered_us - buffered_unsplit_us),
        unsplit_us=waits.unsplit_us - told_us - buffered_unsplit_us,
    )


def _more_buffering_us(evidence: Evidence) -> float:
    """A buffer fills more slowly under load, and so holds first tokens for longer than the idle floor allows for."""
    gaps = evidence.requests.itl_us
    idle = evidence.idle
    if not (idle and evidence.buffered):
        return 0
    slower_us = max(0, gaps.total - len(gaps) * (idle.token_ms or 0) * idle.tokens_per_event * US_PER_MS)
    return evidence.waits.count * slower_us / max(1, evidence.unclumped_gaps)


def ttft_split(evidence: Evidence) -> TtftSplit | None:
    totals = wait_totals(evidence)
    ttft = evidence.figures.scheduled_ttft_ms if evidence.setting.open_loop else evidence.figures.ttft_ms
    if not (ttft and ttft.mean and totals.overhead_us) or _holds_whole_answers(evidence):
        return None
    if totals.unsplit_us > 2.5 * _NOISE_SHARE * totals.whole_us:
        return None
    # Requests that had no first token are in the sums at their age, but not in the mean.
    own_ms = (totals.overhead_us + totals.prefill_us) / evidence.waits.count / US_PER_MS
    if totals.queue_us + totals.unsplit_us < _NOISE_SHARE * totals.whole_us:
        own_ms = ttft.mean * (totals.overhead_us + totals.prefill_us) / totals.whole_us
    own_ms = min(own_ms, ttft.mean)
    overhead_ms = own_ms * totals.overhead_us / (totals.overhead_us + totals.prefill_us)
    return TtftSplit(tidy(overhead_ms), tidy(round(ttft.mean - own_ms, 6)), tidy(own_ms - overhead_ms))


def start_verdict(evidence: Evidence, limit_ms: float | None) -> Verdict:
    """`limit_ms` is the TTFT limit, if the level misses it."""
    totals = wait_totals(evidence)
    if not totals.whole_us:
        return Verdict("unclear", "No request has had its first token yet.")
    if _holds_whole_answers(evidence):
        return Verdict("unclear", "Answers arrive whole, so the wait includes their decode.")
    if _is_a_long_prompt_alone(evidence):
        reason = "requests ran alone, and waited far longer than a step and the network take"
        return Verdict("prefill", f"The wait is probably the prefill of {_computed_tokens(evidence)}: {reason}.")
    parts: dict[StartCause, float] = {
        "overhead": totals.overhead_us,
        "prefill": totals.prefill_us,
        "queue": totals.queue_us,
    }
    cause, second, _ = sorted(parts, key=lambda name: -parts[name])
    if parts[cause] < parts[second] + totals.unsplit_us - _NOISE_SHARE * totals.whole_us or not parts[cause]:
        return Verdict("unclear", f"The wait cannot be split: {_why_unsplit(evidence)}.")
    own_ms = (totals.overhead_us + totals.prefill_us) / evidence.waits.count / US_PER_MS
    if cause == "queue" and limit_ms and own_ms > limit_ms:
        own = _largest_part(evidence, totals, second, f"{percent(parts[second] / totals.whole_us)} of the wait")
        aside = f"More is in a queue, but even without one TTFT would be {milliseconds(own_ms)}, over its limit."
        return replace(own, evidence=f"{own.evidence} {aside}")
    verdict = _largest_part(evidence, totals, cause, f"{percent(parts[cause] / totals.whole_us)} of the wait")
    if verdict.cause == cause and parts[cause] - parts[second] < _NOISE_SHARE * totals.whole_us:
        return replace(verdict, evidence=f"{verdict.evidence} About as much is {_PART_NAMES[second]}.")
    return verdict


def _largest_part(evidence: Evidence, totals: WaitTotals, cause: StartCause, share: str) -> Verdict:
    if cause == "queue":
        waits_for = _queue_cause(evidence)
        return Verdict(cause, f"{share} is {_queue_reason(evidence, waits_for)}.", waits_for=waits_for)
    if evidence.waits.unanswered == evidence.waits.count:
        return Verdict("unclear", "No request has had its first token yet.")
    if cause == "prefill":
        return Verdict(cause, f"{share} is the prefill of {_computed_tokens(evidence)}.")
    floor_ms = totals.overhead_us / evidence.waits.count / US_PER_MS
    if evidence.idle and not evidence.idle_was_busy:  # requests that have only just been sent would lower the mean
        floor_ms = evidence.idle.floor_ms
    floor = milliseconds(floor_ms)
    tpot = evidence.figures.tpot_ms
    if (evidence.idle is None or evidence.idle_was_busy) and tpot and floor_ms > _usual_floor_ms(tpot.mean or 0):
        reason = "the idle server was not timed, so it may be the path or prefill"
        return Verdict("unclear", f"{share} is {floor} that does not grow with the prompt; {reason}.")
    if path_is_slow(evidence):
        return Verdict(cause, f"{share} is outside the model: even a tiny prompt takes {floor}.")
    return Verdict(cause, f"{share} is the normal floor of {floor}, for the network and the model's first step.")


def _computed_tokens(evidence: Evidence) -> str:
    waits = evidence.waits
    computed = round(waits.computed_tokens / waits.count)
    prompt = round(waits.prompt_tokens / waits.count)
    if computed > (1 - _NOISE_SHARE) * prompt:
        return f"{computed:,} tokens, on average"
    return f"about {computed:,} uncached tokens, in a mean prompt of {prompt:,}"


def path_is_slow(evidence: Evidence) -> bool:
    """A tiny prompt takes longer than the model can account for."""
    idle = evidence.idle
    if idle is None or evidence.idle_was_busy:
        return False
    if evidence.buffered:
        return True
    if idle.floor_model_ms is not None:
        return idle.floor_ms > _USUAL_PATH_MS + 2 * idle.floor_model_ms
    return idle.floor_ms > _usual_floor_ms(idle.token_ms or idle.floor_ms)


def _usual_floor_ms(token_ms: float) -> float:
    return _USUAL_PATH_MS + _USUAL_FLOOR_STEPS * token_ms


def _is_a_long_prompt_alone(evidence: Evidence) -> bool:
    """Where the idle server was not timed, a level of one user stands in for it."""
    waits = evidence.waits
    tpot = evidence.figures.tpot_ms
    if evidence.idle or waits.overhead_us or waits.alone < (1 - _NOISE_SHARE) * waits.count or not (tpot and tpot.mean):
        return False
    is_long = waits.computed_tokens > _LONG_PROMPT_TOKENS * waits.count
    return is_long and waits.wait_us / waits.count / US_PER_MS > 2 * _usual_floor_ms(tpot.mean)


def _holds_whole_answers(evidence: Evidence) -> bool:
    return evidence.buffered and evidence.unclumped_gaps < evidence.requests.finished / 2


def _why_unsplit(evidence: Evidence) -> str:
    if evidence.idle_was_busy:
        return "the server was busy when the preflight timed it"
    if not evidence.waits.overhead_us:
        return "the idle server was not timed"
    if evidence.waits.alone > evidence.waits.count / 2:
        return "requests that ran alone took far longer than the idle timings say"
    return "the server paused, or its steps held far more prompt tokens than the preflight timed"


def ceiling_of(evidence: Evidence) -> int | None:
    """The batch at which requests were held back, if that is much of their wait."""
    if _admission_us(evidence) <= _MUCH_SHARE * wait_totals(evidence).whole_us or _server_denies_queue(evidence):
        return None
    cause = _admission_cause(evidence)
    if cause in ("batch_limit", "kv_cache") or (cause is None and _stays_at_its_ceiling(evidence)):
        return evidence.batch_ceiling or None
    return None


def _admission_us(evidence: Evidence) -> float:
    waits = evidence.waits
    unseen_us = max(0, wait_totals(evidence).queue_us - waits.queue_us - waits.capped_us)
    if evidence.cache_is_full:  # prompts run whenever there is room, so the steps may show little of this wait
        return max(waits.admission_us + unseen_us, evidence.server_queue_us or 0)
    return waits.admission_us + unseen_us


def _queue_cause(evidence: Evidence) -> WaitsFor | None:
    waits = evidence.waits
    admission_us = _admission_us(evidence)
    largest_us = max(waits.capped_us, admission_us, waits.behind_prompts_us, waits.behind_step_us)
    if largest_us == waits.capped_us:
        return "cap"
    if largest_us == admission_us:
        return _admission_cause(evidence)
    if largest_us == waits.behind_prompts_us:
        return "prefill"
    return "step"


def _admission_cause(evidence: Evidence) -> WaitsFor | None:
    if _server_denies_queue(evidence):
        return "step" if _is_brief(evidence) else None
    at_ceiling = _stays_at_its_ceiling(evidence)
    if at_ceiling and evidence.batch_limit and not _stops_below_its_limit(evidence):
        return "batch_limit"
    if evidence.cache_is_full or evidence.streams_were_preempted:
        return "kv_cache"
    if _stops_below_its_limit(evidence) and not _is_brief(evidence):
        return None if evidence.cache_is_nearly_empty else "kv_cache"
    if evidence.cache_is_full is None and (pooled := _by_all_levels(evidence)):
        return pooled
    if at_ceiling and not _stops_below_its_limit(evidence):
        if evidence.cache_is_full is False or lengths_show_a_limit(evidence.batch_ceiling, evidence.figures):
            return "batch_limit"
        return None
    if _is_brief(evidence):
        return "step"
    held = evidence.shows_steps and evidence.waits.holding_steps and evidence.batch_mean > 1 and not evidence.by_timing
    return "kv_cache" if held and evidence.cache_is_full is None else None


def _is_brief(evidence: Evidence) -> bool:
    waits = evidence.waits
    return waits.held > 0 and waits.steps_watched * (evidence.stream_interval or 1) < _BRIEF_HOLD_STEPS * waits.held


def _stays_at_its_ceiling(evidence: Evidence) -> bool:
    waits = evidence.waits
    if waits.holding_below_largest < _BELOW_LARGEST_SHARE * waits.holding_steps:
        return True
    return evidence.reported_ceiling is not None and not _is_brief(evidence)


def _by_all_levels(evidence: Evidence) -> WaitsFor | None:
    own = Ceiling(evidence.batch_ceiling, context_tokens(evidence.figures), held=True)
    return limit_behind(own, evidence.ceilings)


def _stops_below_its_limit(evidence: Evidence) -> bool:
    most = max(evidence.batch_ceiling, evidence.steps.batch_max)
    return 0 < most < (1 - _NOISE_SHARE) * (evidence.batch_limit or 0)


def batch_limit_is_a_guess(evidence: Evidence) -> bool:
    """The server tells neither its limit nor its cache's use, so a cache with room for that many is not ruled out."""
    return evidence.config.batch_limit is None and evidence.cache_is_full is None


def _server_denies_queue(evidence: Evidence) -> bool:
    told_us = evidence.server_queue_us
    return told_us is not None and told_us < evidence.waits.admission_us / 4


def _running(evidence: Evidence) -> str:
    return f"{evidence.batch_ceiling:,} running{' on the fullest replica' * (evidence.replicas > 1)}"


def _queue_reason(evidence: Evidence, waits_for: WaitsFor | None) -> str:
    metrics = evidence.metrics
    match waits_for:
        case "cap":
            return "for phasescope's own cap on concurrency, or for a connection"
        case "prefill" if ceiling_of(evidence):
            held = _queue_reason(evidence, _admission_cause(evidence))
            return f"behind other requests' prefill, and partly {held}"
        case "prefill":
            return "behind other requests' prefill"
        case "step":
            return "for the running batch to finish its steps"
        case "batch_limit":
            queued = evidence.waits.admission_us / max(1, evidence.length_us)
            if metrics and metrics.waiting:
                queued = metrics.waiting
            reason = f"for the batch limit: {_running(evidence)}, about {max(1, round(queued)):,} queued"
            return f"probably {reason}" if batch_limit_is_a_guess(evidence) else reason
        case "kv_cache" if _stops_below_its_limit(evidence) and not evidence.cache_is_full:
            running = f"{_running(evidence)}, below the batch limit"
            return f"probably for room in the KV cache: {running} of {evidence.batch_limit:,}"
        case "kv_cache" if evidence.kv_usage is not None and evidence.reserves_answers:
            usage = percent(evidence.kv_usage)
            return f"for room in the KV cache, of which {usage} is in use and more is kept for the answers to come"
        case "kv_cache" if evidence.kv_usage is not None:
            return f"for room in the KV cache, which is {percent(evidence.kv_usage)} full"
        case "kv_cache" if _by_all_levels(evidence):
            falls = "the largest batch falls as the levels' requests get longer"
            return f"for room in the KV cache: {_running(evidence)}, and {falls}"
        case "kv_cache":
            return "probably for room in the KV cache: requests are held back, and not at any fixed batch size"
    if _server_denies_queue(evidence):
        return "in a queue that the server does not report, so probably in a gateway in front of it"
    if ceiling_of(evidence) and batch_limit_is_a_guess(evidence):
        return f"at a ceiling of {_running(evidence)}, which may be the batch limit or a full KV cache"
    return "in a queue, and nothing shows what for"
