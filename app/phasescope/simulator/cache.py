"""A finite KV cache in blocks. Blocks that nobody holds stay as a prefix cache until their room is needed."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

# Requests have a key for this many tokens, whatever the server's blocks. Finer keys would make predictions slow.
KEY_TOKENS = 16


def text_keys(words: Sequence[str], salt: str | None = None) -> list[int]:
    """Chained, so that equal keys mean equal text from the start."""
    keys = []
    key = hash(salt)
    for end in range(KEY_TOKENS, len(words) + 1, KEY_TOKENS):
        key = hash((key, *words[end - KEY_TOKENS : end]))
        keys.append(key)
    return keys


def prefix_keys(prefix: Hashable, tokens: int) -> list[int]:
    """Keys for the first `tokens` of a named prefix, where there is no text."""
    return [hash((prefix, index)) for index in range(tokens // KEY_TOKENS)]


@dataclass(slots=True)
class Lease:
    """One request's room, of which the first `shared` blocks can be found by their keys."""

    keys: Sequence[int]
    tokens: int
    shared: int


class BlockCache:
    """Sizes are in tokens. Blocks smaller than a key's tokens are allotted singly, and shared a key at a time."""

    def __init__(self, tokens: int, block_tokens: int) -> None:
        self.block_tokens = block_tokens
        self._keys_a_block = math.ceil(block_tokens / KEY_TOKENS)
        self._shared_tokens = self._keys_a_block * KEY_TOKENS
        self._holders: dict[int, int] = {}
        self._idle: OrderedDict[int, None] = OrderedDict()  # least recently used first
        self._private = 0
        self.resize(tokens)

    @property
    def used(self) -> int:
        return len(self._holders) * self._shared_tokens + self._private

    @property
    def free(self) -> int:
        return self.capacity - self.used

    def resize(self, tokens: int) -> None:
        """The caller then releases leases until `used` is within `capacity`."""
        self.capacity = max(1, tokens // self.block_tokens) * self.block_tokens
        self._evict()

    def in_whole_blocks(self, tokens: int) -> int:
        return math.ceil(tokens / self.block_tokens) * self.block_tokens

    def hit_tokens(self, keys: Sequence[int], tokens: int) -> int:
        """How much of a prompt is here. Never its last token, since the next one is computed from it."""
        hits = 0
        for key in self._by_block(keys)[: (tokens - 1) // self._shared_tokens]:
            if key not in self._holders and key not in self._idle:
                break
            hits += 1
        return hits * self._shared_tokens

    def lease(self, keys: Sequence[int], tokens: int, hit_tokens: int) -> Lease | None:
        """Room for `tokens`, starting with those that are already here; None if it is not free."""
        lease = Lease(self._by_block(keys), tokens, shared=0)
        held_by_others = sum(key in self._holders for key in lease.keys[: hit_tokens // self._shared_tokens])
        if tokens - held_by_others * self._shared_tokens > self.free:
            return None
        self._private += tokens
        self.share(lease, hit_tokens)
        self._evict()
        return lease

    def grow(self, lease: Lease) -> bool:
        """Adds a block, if one is free."""
        if self.free < self.block_tokens:
            return False
        lease.tokens += self.block_tokens
        self._private += self.block_tokens
        self._evict()
        return True

    def share(self, lease: Lease, computed_tokens: int) -> None:
        """Lets others find the whole blocks that have been computed."""
        keys = lease.keys[lease.shared : computed_tokens // self._shared_tokens]
        for key in keys:
            self._idle.pop(key, None)
            self._holders[key] = self._holders.get(key, 0) + 1
        lease.shared += len(keys)
        self._private -= len(keys) * self._shared_tokens

    def release(self, lease: Lease) -> None:
        self._private -= lease.tokens - lease.shared * self._shared_tokens
        # Last block first, so that eviction shortens a prefix from its end.
        for key in reversed(lease.keys[: lease.shared]):
            self._holders[key] -= 1
            if not self._holders[key]:
                del self._holders[key]
                self._idle[key] = None
        self._evict()

    def _by_block(self, keys: Sequence[int]) -> Sequence[int]:
        return keys[self._keys_a_block - 1 :: self._keys_a_block]

    def _evict(self) -> None:
        while self._idle and len(self._idle) * self._shared_tokens > self.free:
            self._idle.popitem(last=False)
