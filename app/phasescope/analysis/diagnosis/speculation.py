"""Whether speculative decoding costs more than it gains at a level's load."""

from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.steps.idle import IdleCurve

_TIMED_TOKENS = 512


def share_saved_without_drafts(evidence: Evidence) -> float | None:
    """Of the time for each token. It is below 0 where drafts pay, and None where nothing tells.

    A step checks each draft token as it would compute a prompt's, and all that it gains is the accepted ones. The
    drafter's own time is left out, which errs toward keeping it.
    """
    found = evidence.speculation
    idle = evidence.idle
    per_event = evidence.figures.tokens.per_event
    if not (found and per_event and idle and evidence.shows_steps) or evidence.idle_was_busy:
        return None
    tokens_a_step = min(per_event, found.acceptance_length)  # a lookup drafts only where it finds a match
    drafts_a_step = _drafts_a_step(evidence, tokens_a_step)
    curve = IdleCurve(idle)
    step_us = evidence.steps.decode_us / evidence.steps.gaps
    if not (drafts_a_step and curve.gap_us):
        return None
    by_prefill_us = evidence.batch_mean * drafts_a_step * curve.cost_us(_TIMED_TOKENS) / _TIMED_TOKENS
    by_batch_us = (step_us - curve.gap_us) * drafts_a_step / (drafts_a_step + 1)
    plain_step_us = step_us - max(0, min(by_prefill_us, by_batch_us))
    return 1 - plain_step_us * tokens_a_step / step_us


def _drafts_a_step(evidence: Evidence, tokens_a_step: float) -> float | None:
    """For each stream."""
    rate = evidence.speculation and evidence.speculation.acceptance_rate
    if rate and evidence.figures.tokens.several_per_event:
        return (tokens_a_step - 1) / rate
    if evidence.other_requests:
        return None
    return evidence.totals.server.draft_tokens.total / evidence.steps.gaps
