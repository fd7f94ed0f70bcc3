"""The scheduler settings that can be changed while the simulator runs, with their defaults and limits."""

from typing import Annotated

from msgspec import Meta, Struct

DEFAULT_BATCH_LIMIT = 32
MAX_BATCH_LIMIT = 100_000

DEFAULT_CACHE_TOKENS = 262_144
MIN_CACHE_TOKENS = 256
MAX_CACHE_TOKENS = 2**24
ENDLESS_CACHE_TOKENS = 2**40  # for a prediction, where the size is unknown

MAX_REPLICAS = 1000  # of a prediction


class Switches(Struct, frozen=True, forbid_unknown_fields=True):
    chunked_prefill: bool = False
    separate_workers: bool = False  # for prefill and for decode
    batch_limit: Annotated[int, Meta(ge=1, le=MAX_BATCH_LIMIT)] = DEFAULT_BATCH_LIMIT
    cache_tokens: Annotated[int, Meta(ge=MIN_CACHE_TOKENS, le=MAX_CACHE_TOKENS)] = DEFAULT_CACHE_TOKENS
