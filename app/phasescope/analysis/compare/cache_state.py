"""Whether one of two runs found its prompts in the server's prefix cache, and so looks faster than the server is."""

from phasescope.analysis.figures.summary import Level

_UNLIKE_SHARES = 0.1  # of the prompt tokens


def cached_share(level: Level) -> float:
    """By the replies' usage, or else by the server's metrics. Some servers say nothing until they have a hit."""
    if level.tokens.cached_share is not None:
        return level.tokens.cached_share
    return (level.server and level.server.cache_hit_share) or 0


def caches_differ(before: Level, after: Level) -> bool:
    return abs(cached_share(after) - cached_share(before)) > _UNLIKE_SHARES


def is_warmer(level: Level, other: Level) -> bool:
    """Hits on what the workload shares on purpose are the server's merit. Any others come from an earlier run."""
    deserved = max(cached_share(other), _reusable_share(level))
    return cached_share(level) - deserved > _UNLIKE_SHARES


def either_is_warmer(before: Level, after: Level) -> bool:
    return is_warmer(before, after) or is_warmer(after, before)


def _reusable_share(level: Level) -> float:
    reusable = total = 0.0
    for turn in level.turns:
        tokens = (turn.input_tokens or 0) * ((turn.ttft_ms and turn.ttft_ms.count) or 0)
        reusable += tokens * (turn.reusable_share or 0)
        total += tokens
    return reusable / max(1, total)
