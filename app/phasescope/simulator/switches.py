"""The bounds of the simulator's switches."""

from phasescope.servers.config import ENDLESS_CACHE_TOKENS, MAX_BATCH_LIMIT, MAX_REPLICAS, MIN_CACHE_TOKENS
from phasescope.servers.simulator import MAX_CACHE_TOKENS

__all__ = ["ENDLESS_CACHE_TOKENS", "MAX_BATCH_LIMIT", "MAX_CACHE_TOKENS", "MAX_REPLICAS", "MIN_CACHE_TOKENS"]
