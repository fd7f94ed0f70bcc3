"""The columns of the table by turn of a conversation, which the screen, the table and the HTML page all loop over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from phasescope.analysis.figures.catalog import THIN, Phase
from phasescope.analysis.figures.marks import thin_percentiles
from phasescope.analysis.figures.summary import Spread, TurnFigures
from phasescope.display import milliseconds, number, percent

_FLAGS_TO_REPORT_HITS = {"vllm": "--enable-prompt-tokens-details", "sglang": "--enable-cache-report"}


@dataclass(frozen=True)
class TurnColumn:
    title: str
    text: Callable[[TurnFigures], str]  # with its unit and marks
    priority: int = 0  # a table that is short of room drops the highest first
    phase: Phase = "whole"


def _ttft(turn: TurnFigures, statistic: str) -> str:
    spread = turn.ttft_ms or Spread()
    thin = spread.count is not None and statistic in thin_percentiles(spread.count)
    return milliseconds(getattr(spread, statistic)) + THIN * thin


TURN_COLUMNS = (
    TurnColumn("turn", lambda turn: str(turn.turn)),
    TurnColumn("requests", lambda turn: f"{(turn.ttft_ms or Spread()).count or 0:,}", 3),
    TurnColumn("prompt tokens", lambda turn: number(turn.input_tokens), 2),
    TurnColumn("reusable", lambda turn: percent(turn.reusable_share), 0),
    TurnColumn("cached", lambda turn: percent(turn.cached_share), 0),
    TurnColumn("est. miss cost", lambda turn: milliseconds(turn.miss_cost_ms), 1, "prefill"),
    TurnColumn("TTFT p50", lambda turn: _ttft(turn, "p50"), 0, "prefill"),
    TurnColumn("TTFT p95", lambda turn: _ttft(turn, "p95"), 3, "prefill"),
)


def reusable_share(turns: Sequence[TurnFigures]) -> float:
    """Of all prompt tokens."""
    tokens = [turn.requests * (turn.input_tokens or 0) for turn in turns]
    reusable = sum(count * (turn.reusable_share or 0) for count, turn in zip(tokens, turns, strict=True))
    return reusable / max(1, sum(tokens))


def reuse_text(turns: Sequence[TurnFigures], server: str | None) -> str:
    """The reuse that the workload made possible, and what missing it cost or how to find out."""
    if not reusable_share(turns):
        return ""
    text = f"{percent(reusable_share(turns))} of prompt tokens had been sent before, so they were reusable."
    if all(turn.cached_share is None for turn in turns):
        text += " The server's replies give no count of cached tokens."
        if server in _FLAGS_TO_REPORT_HITS:
            text += f" It gives one if started with {_FLAGS_TO_REPORT_HITS[server]}."
        return text
    if all(turn.miss_cost_ms is not None for turn in turns):
        mean_ms = sum(turn.requests * (turn.miss_cost_ms or 0) for turn in turns) / sum(turn.requests for turn in turns)
        text += f" Cache misses on them added an estimated {milliseconds(mean_ms)} to the mean TTFT."
    return text
