"""The columns of the table by turn of a conversation, which the screen, the table and the HTML page all loop over."""

from collections.abc import Callable
from dataclasses import dataclass

from phasescope.analysis.figures.catalog import THIN, Phase
from phasescope.analysis.figures.marks import thin_percentiles
from phasescope.analysis.figures.summary import Spread, Turn
from phasescope.display import milliseconds, number, percent


@dataclass(frozen=True)
class TurnColumn:
    title: str
    text: Callable[[Turn], str]  # with its unit and marks
    priority: int = 0  # a table that is short of room drops the highest first
    phase: Phase = "whole"


def _ttft(turn: Turn, statistic: str) -> str:
    spread = turn.ttft_ms or Spread()
    thin = spread.count is not None and statistic in thin_percentiles(spread.count)
    return milliseconds(getattr(spread, statistic)) + THIN * thin


TURN_COLUMNS = (
    TurnColumn("turn", lambda turn: str(turn.turn)),
    TurnColumn("requests", lambda turn: f"{(turn.ttft_ms or Spread()).count or 0:,}", 3),
    TurnColumn("prompt tokens", lambda turn: number(turn.input_tokens), 1),
    TurnColumn("cached", lambda turn: percent(turn.cached_share), 1),
    TurnColumn("TTFT p50", lambda turn: _ttft(turn, "p50"), 0, "prefill"),
    TurnColumn("TTFT p95", lambda turn: _ttft(turn, "p95"), 2, "prefill"),
)
