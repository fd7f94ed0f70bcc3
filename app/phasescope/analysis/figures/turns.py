"""What a prefix cache could reuse of the turns of a conversation."""

from collections.abc import Sequence

from phasescope.analysis.figures.summary import TurnFigures
from phasescope.display import milliseconds, percent
from phasescope.servers.engines import engine_named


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
        if flag := engine_named(server).cache_report_flag:
            text += f" It gives one if started with {flag}."
        return text
    if all(turn.miss_cost_ms is not None for turn in turns):
        mean_ms = sum(turn.requests * (turn.miss_cost_ms or 0) for turn in turns) / sum(turn.requests for turn in turns)
        text += f" Cache misses on them added an estimated {milliseconds(mean_ms)} to the mean TTFT."
    return text
