"""One answer for a level: the SLO limit that it missed, the phase behind that, and what to try."""

import math

from msgspec.structs import replace

from phasescope.analysis.diagnosis.advice import advice_for
from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.diagnosis.start import (
    batch_limit_is_a_guess,
    ceiling_of,
    path_is_slow,
    start_verdict,
    ttft_split,
    wait_totals,
)
from phasescope.analysis.diagnosis.stream import gap_split, gap_totals, stream_verdict
from phasescope.analysis.diagnosis.verdicts import Diagnosis, ServerTime, Stage, StepFigures, Verdict
from phasescope.analysis.figures.measure import US_PER_MS, tidy
from phasescope.analysis.figures.slo import errors_text, limit_figure, limit_title, missed_limits, misses_of
from phasescope.analysis.fold.slo import FAILED, NO_ANSWER
from phasescope.display import capitalized, counted, milliseconds, percent
from phasescope.profile.model import LIMIT_NAMES
from phasescope.steps.sample import ShownCosts

# If phasescope was held up for this share of a level, its figures are of the client and not of the server.
_CLIENT_LATE_SHARE = 0.25
# With no SLO, a level is healthy while queues, stalls and other avoidable waits take less of its users' time than this.
_HEALTHY_LOSS_SHARE = 0.2

_CAUSES = {
    "overhead": "the time outside the model and its first step",
    "prefill": "the prompts' own prefill",
    "queue": "a queue",
    "batch_limit": "a queue for the batch limit",
    "kv_cache": "a queue for the KV cache",
    "ceiling": "a queue for the batch limit or the KV cache, which this run cannot tell apart",
    "prefill_queue": "a queue behind other requests' prefill",
    "step": "the wait for the running batch's steps",
    "cap": "phasescope's own cap on concurrency",
    "decode": "the pace of decode",
    "interference": "prefill that interrupts the streams",
    "cache_pressure": "preemption from a full KV cache",
    "buffering": "a buffer on the path",
    "client": "phasescope itself, which fell behind",
    "unclear": "not clear",
}


def diagnose(evidence: Evidence) -> Diagnosis:
    limit = _missed_limit(evidence)
    if not evidence.aligned:
        unknown = Verdict("unclear", "The file does not say when each request began, so no cause can be read.")
        return Diagnosis(unknown, unknown, limit=limit, answer=unknown.evidence)
    late_share = evidence.totals.client.late_share
    if late_share >= _CLIENT_LATE_SHARE:
        blame = Verdict("client", f"phasescope itself was late for {percent(late_share)} of the level.")
        return _answered(evidence, Diagnosis(blame, blame, limit=limit, slow="start"))
    missed_ms = _missed_limits_ms(evidence)
    start = start_verdict(evidence, missed_ms.get("ttft"))
    stream = stream_verdict(evidence, missed_ms)
    diagnosis = Diagnosis(
        start=start,
        stream=stream,
        ttft_split=None if start.cause == "unclear" else ttft_split(evidence),
        slo_unreachable=_missed_even_when_idle(evidence),
        gap_split=gap_split(evidence),
        limit=limit,
        slow=_slow_stage(evidence, start, stream, limit),
        ceiling=ceiling_of(evidence),
    )
    return _answered(evidence, diagnosis)


def step_figures(evidence: Evidence, costs: ShownCosts | None) -> StepFigures | None:
    if not evidence.shows_steps:
        return None
    steps = evidence.steps
    times_us = steps.server_prefill_us, steps.server_decode_us, steps.server_paused_us, steps.server_idle_us
    return StepFigures(
        count=steps.count,
        batch_max=int(steps.batch_max),
        batch_mean=tidy(evidence.batch_mean),
        prefill_share=tidy(steps.with_prompt_us / steps.decoding_us),
        decode_ms=tidy(steps.decode_us / steps.gaps / US_PER_MS),
        prompt_tokens_max=int(steps.prompt_tokens_max),
        server_time=ServerTime(*(tidy(time_us / sum(times_us)) for time_us in times_us)),
        costs=costs,
    )


def _missed_limit(evidence: Evidence) -> str | None:
    """None also where errors alone miss the SLO, so that a few slow requests do not get the blame."""
    slo = evidence.figures.slo
    if slo is None:
        return None
    return next((name for name in missed_limits(slo) if name in LIMIT_NAMES), None)


def _missed_limits_ms(evidence: Evidence) -> dict[str, float]:
    """Those that hold for all classes."""
    slo = evidence.figures.slo
    if slo is None:
        return {}
    return {name: slo.limits_ms[name] for name in missed_limits(slo) if name in slo.limits_ms}


def _missed_even_when_idle(evidence: Evidence) -> bool:
    slo = evidence.figures.slo
    if slo is None or slo.met is not False or evidence.idle_was_busy:
        return False
    # One long prompt among a few requests may be the rare one that the SLO allows.
    allowed = (1 - slo.target) * slo.judged
    by_chance = allowed + 2 * math.sqrt(allowed * slo.target)
    return max(evidence.requests.idle_misses.values(), default=0) > by_chance


def _slow_stage(evidence: Evidence, start: Verdict, stream: Verdict, limit: str | None) -> Stage | None:
    if stream.cause == "client" or limit in ("tpot", "itl", "stall"):
        return "stream"
    if limit == "ttft" or (limit == "first_answer" and not _reasons(evidence)):
        return "start"
    slo = evidence.figures.slo
    if slo and slo.met is not None and limit is None:
        return None
    waits = wait_totals(evidence)
    gaps = gap_totals(evidence)
    start_loss_us = evidence.waits.missed_us + waits.queue_us + waits.overhead_us * path_is_slow(evidence)
    stream_loss_us = gaps.whole_us - gaps.decode_us
    if stream.cause == "buffering":
        return "stream"
    if start_loss_us + stream_loss_us > _HEALTHY_LOSS_SHARE * (waits.whole_us + gaps.whole_us):
        if stream.cause == "decode" or (start_loss_us > stream_loss_us and start.cause != "unclear"):
            return "start"
        return "stream"
    if limit:
        return "start" if waits.whole_us > gaps.whole_us else "stream"
    return None


def _reasons(evidence: Evidence) -> bool:
    return evidence.figures.has_reasoning or bool(evidence.figures.ttft_ms and not evidence.figures.first_answer_ms)


def _answered(evidence: Evidence, diagnosis: Diagnosis) -> Diagnosis:
    if diagnosis.slow is None:
        return replace(diagnosis, answer=_healthy(evidence, diagnosis))
    verdict: Verdict = getattr(diagnosis, diagnosis.slow)
    problem: str = verdict.waits_for or verdict.cause
    if verdict.waits_for == "prefill":
        problem = "prefill_queue"
    if problem == "queue" and diagnosis.ceiling and batch_limit_is_a_guess(evidence):
        problem = "ceiling"
    advice = advice_for(evidence, problem, diagnosis.slow, diagnosis.limit)
    cause = _CAUSES[problem]
    if diagnosis.limit:
        answer = f"{miss_text(evidence, diagnosis.limit)} The cause is {cause}."
    elif verdict.cause == "unclear":
        answer = "Users lose time, but the cause is not clear."
    else:
        answer = f"Users lose most time to {cause}."
    if others := round(evidence.other_requests):
        answer += f" The server also ran about {counted(others, 'other request')}, whose load is part of that."
    if diagnosis.slo_unreachable:
        answer += " Even the idle server misses the SLO, so no load will meet it."
    return replace(diagnosis, answer=answer, advice=advice)


def miss_text(evidence: Evidence, limit: str) -> str:
    slo = evidence.figures.slo
    assert slo is not None
    title = limit_title(limit)
    miss = next(each for each in misses_of(slo, evidence.classes) if each.name == limit)
    if miss.limit_ms is None:
        return f"{miss.share} of requests miss their class's {title} limit."
    sentence = f"{miss.share} of requests miss the {title} limit of {miss.limit}"
    figure = limit_figure(limit, slo.target)
    value = figure.read(evidence.figures)
    if (value.number or 0) <= miss.limit_ms or milliseconds(value.number) == miss.limit:
        return f"{sentence}."
    return f"{sentence}: {figure.heading[1]} is {figure.text(replace(value, thin=False))}."


def _healthy(evidence: Evidence, diagnosis: Diagnosis) -> str:
    slo = evidence.figures.slo
    failed = evidence.requests.failed
    if slo and slo.met:
        return "The SLO is met."
    if slo and slo.has_too_many_errors:
        return f"{capitalized(errors_text(slo))}. The errors say why."
    if slo and NO_ANSWER in missed_limits(slo):
        ended = counted(slo.misses[NO_ANSWER], "request")
        return f"{ended} ended while still reasoning, with no first answer. Raise --output-tokens."
    if slo and "turned_away" in missed_limits(slo):
        return "The server turned users away, and the errors say why."
    if failed and (not evidence.requests.ok or (slo and FAILED in slo.misses)):
        return f"{counted(failed, 'request')} failed, and the errors say why."
    if (
        not (evidence.steps.gaps and evidence.waits.count)
        or wait_totals(evidence).unsplit_us > evidence.waits.wait_us / 2
    ):
        return "There is too little to go on yet."
    if "unclear" in (diagnosis.start.cause, diagnosis.stream.cause):
        return "No cause of slowness stands out, but not all the waiting is explained."
    return "Users lose little time to queues or stalls."
