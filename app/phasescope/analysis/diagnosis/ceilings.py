"""Tells a batch limit from a full KV cache by the size at which the batch stops growing, for a server without metrics.

A batch limit is the same for requests of any length. A cache holds fewer long ones than short ones, though only a few
fewer if the model is a hybrid, whose state takes room whatever the length.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from phasescope.analysis.diagnosis.verdicts import WaitsFor
from phasescope.analysis.figures.summary import Figures, Level

_SAME_BATCH = 0.95  # a count from the client's side may be a little off
_OTHER_LENGTH = 1.5
_SAME_TOKENS = 0.7


@dataclass(frozen=True)
class Ceiling:
    batch: int  # the largest
    context_tokens: float  # of a mean request, half-way through its answer
    held: bool  # requests waited at that batch; otherwise the ceiling is at least that high

    @staticmethod
    def of(level: Level) -> "Ceiling":
        ceiling = level.diagnosis.ceiling
        reached = level.steps.batch_max if level.steps else 0
        return Ceiling(ceiling or reached, context_tokens(level), held=ceiling is not None)

    def is_below(self, other: "Ceiling") -> bool:
        return self.batch + 1 < _SAME_BATCH * other.batch


def context_tokens(figures: Figures) -> float:
    prompt, answer = ((each and each.mean) or 0 for each in (figures.input_length, figures.output_length))
    return prompt + answer / 2


def limit_behind(own: Ceiling, all_levels: Sequence[Ceiling]) -> WaitsFor | None:
    """By the levels of one server. None if they cannot tell."""
    if any(own.is_below(other) and other.context_tokens < own.context_tokens for other in all_levels):
        return "kv_cache"
    held = [other for other in all_levels if other.held]
    level_with = [other for other in held if not (other.is_below(own) or own.is_below(other))]
    lengths = [other.context_tokens for other in level_with]
    if lengths and max(lengths) > _OTHER_LENGTH * min(lengths) and _is_round(max(each.batch for each in level_with)):
        return "batch_limit"
    lower = [other for other in held if other.is_below(own) and other.context_tokens > own.context_tokens]
    if not lower:
        return None
    # The cache holds the longer requests back, but these may have met a batch limit first.
    room_tokens = min(other.batch * other.context_tokens for other in lower)
    if _is_round(own.batch) and own.batch * own.context_tokens < _SAME_TOKENS * room_tokens:
        return None
    return "kv_cache"


def lengths_show_a_limit(batch: int, figures: Figures) -> bool:
    """The batch stayed the same while its prompts varied by so much that a cache would have taken one more."""
    deviation = (figures.input_length and figures.input_length.stddev) or 0
    swing_tokens = 4 * deviation * math.sqrt(batch)
    return _is_round(batch) and swing_tokens > context_tokens(figures)


def _is_round(batch: int) -> bool:
    """People choose such numbers for a limit, while a cache may stop at any."""
    return batch <= 16 or batch % 8 == 0 or batch % 10 == 0
