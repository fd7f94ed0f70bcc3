"""A finite KV cache in blocks. Blocks that nobody holds stay as a prefix cache until their room is needed."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

BLOCK_TOKENS = 16


def text_keys(words: Sequence[str], salt: str | None = None) -> list[int]:
    """A key for each whole block, chained so that equal keys mean equal text from the start."""
    keys = []
    key = hash(salt)
    for end in range(BLOCK_TOKENS, len(words) + 1, BLOCK_TOKENS):
        key = hash((key, *words[end - BLOCK_TOKENS : end]))
        keys.append(key)
    return keys


def prefix_keys(prefix: Hashable, tokens: int) -> list[int]:
    """Keys for the first `tokens` of a named prefix, where there is no text."""
    return [hash((prefix, block)) for block in range(tokens // BLOCK_TOKENS)]


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS)


@dataclass(slots=True)
class Lease:
    """One request's blocks, of which the first `shared` can be found by their keys."""

    keys: Sequence[int]
    blocks: int
    shared: int


class BlockCache:
    def __init__(self, tokens: int) -> None:
        self._holders: dict[int, int] = {}
        self._idle: OrderedDict[int, None] = OrderedDict()  # least recently used first
        self._private = 0
        self.resize(tokens)

    @property
    def used(self) -> int:
        return len(self._holders) + self._private

    @property
    def free(self) -> int:
        return self.capacity - len(self._holders) - self._private

    @property
    def usage(self) -> float:
        return self.used / self.capacity

    def resize(self, tokens: int) -> None:
        """The caller then releases leases until `used` is within `capacity`."""
        self.capacity = tokens // BLOCK_TOKENS
        self._evict()

    def hit_tokens(self, keys: Sequence[int], tokens: int) -> int:
        """How much of a prompt is here. Never its last token, since the next one is computed from it."""
        hits = 0
        for key in keys[: (tokens - 1) // BLOCK_TOKENS]:
            if key not in self._holders and key not in self._idle:
                break
            hits += 1
        return hits * BLOCK_TOKENS

    def lease(self, keys: Sequence[int], tokens: int, hit_tokens: int) -> Lease | None:
        """Room for `tokens`, starting with those that are already here; None if it is not free."""
        blocks = blocks_for(tokens)
        held_by_others = sum(key in self._holders for key in keys[: hit_tokens // BLOCK_TOKENS])
        if self.used + blocks - held_by_others > self.capacity:
            return None
        lease = Lease(keys, blocks, shared=0)
        self._private += blocks
        self.share(lease, hit_tokens)
        self._evict()
        return lease

    def grow(self, lease: Lease) -> bool:
        """Adds a block, if one is free."""
        if self.free <= 0:
            return False
        lease.blocks += 1
        self._private += 1
        self._evict()
        return True

    def share(self, lease: Lease, computed_tokens: int) -> None:
        """Lets others find the whole blocks that have been computed."""
        keys = lease.keys[lease.shared : computed_tokens // BLOCK_TOKENS]
        for key in keys:
            self._idle.pop(key, None)
            self._holders[key] = self._holders.get(key, 0) + 1
        lease.shared += len(keys)
        self._private -= len(keys)

    def release(self, lease: Lease) -> None:
        self._private -= lease.blocks - lease.shared
        # Last block first, so that eviction shortens a prefix from its end.
        for key in reversed(lease.keys[: lease.shared]):
            self._holders[key] -= 1
            if not self._holders[key]:
                del self._holders[key]
                self._idle[key] = None
        self._evict()

    def _evict(self) -> None:
        while self._idle and len(self._idle) > self.free:
            self._idle.popitem(last=False)
