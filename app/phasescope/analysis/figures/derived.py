"""What follows from finished figures, so that neither the screen nor a report works it out."""

from phasescope.analysis.figures.intervals import PERCENTILES, too_few
from phasescope.analysis.figures.summary import Figures, Requests, Spread, TtftSplit

_SEVERAL_TOKENS_AN_EVENT = 1.2
# Requests with no first token bound a percentile once they are this share of the samples beyond it.
_TELLING_UNANSWERED = 0.1


def all_failed(requests: Requests) -> bool:
    """Cancelled requests count for neither side."""
    return requests.failed > 0 and not requests.ok


def is_thin(spread: Spread, percentile: str, copies: float = 1) -> bool:
    """`copies` is how many samples tell no more than one."""
    return too_few(spread.count / copies, PERCENTILES[percentile])


def gap_copies(figures: Figures) -> float:
    """Streams in one batch share each step, so their gaps are one sample between them."""
    whole, each = figures.throughput.output_tok_s, figures.throughput.per_user_tok_s
    return max(1, whole / each) if whole and each else 1


def is_lower_bound(ttft_ms: Spread, unanswered_ms: Spread | None, percentile: str) -> bool:
    if unanswered_ms is None or unanswered_ms.max <= getattr(ttft_ms, percentile):
        return False
    beyond = ttft_ms.count * (1 - PERCENTILES[percentile])
    return unanswered_ms.count >= _TELLING_UNANSWERED * beyond


def bundled_tokens(figures: Figures) -> float | None:
    """The tokens in an event, where they are enough to set ITL apart from TPOT."""
    per_event = figures.tokens.per_event
    return per_event if per_event and per_event >= _SEVERAL_TOKENS_AN_EVENT else None


def split_parts_ms(split: TtftSplit) -> dict[str, float]:
    """By start cause, in the order in which they pass."""
    parts_ms = {"overhead": split.overhead_ms, "queue": split.queue_ms, "prefill": split.prefill_ms}
    return {name: max(part_ms, 0) for name, part_ms in parts_ms.items()}
