"""Gives prompts the block ids of a trace, so that two prompts share as many leading ids as they shared tokens.

There is no tokenizer. Prompts are compared as text, and the server counts the tokens of each whole prompt. So where
a prompt begins with the whole of an earlier one, as a conversation's next turn does, the shared tokens are known.
Where two part midway, the place is interpolated between known ones, and put right by the server's cached count if
that is near. Ids are handed out by a counter, and so say nothing of the text.
"""

import math
from collections import OrderedDict
from typing import NamedTuple

from phasescope.capture.prompts import PromptShape
from phasescope.profile.model import MAX_TOKENS

BLOCK_TOKENS = 32

_REMEMBERED_STRETCHES = 2**17  # 4 million tokens of different text, more than most servers' caches hold
_NEAR = 1.3  # an interpolation is rarely off by a larger factor. A count that is further off means something else.

Ids = tuple[range, ...]  # far smaller than a list, since a prompt has about one run of ids for each turn


class Prefix(NamedTuple):
    """The beginning of an earlier prompt."""

    tokens: float = 0
    ids: Ids = ()  # of that whole prompt
    doubt: float = 0  # how far its end is from a place whose tokens were counted


class Prefixes:
    def __init__(self) -> None:
        self._known: OrderedDict[bytes, Prefix] = OrderedDict()  # by digest, the least recently used first
        self._next_id = 0
        self._counted_size = 0.0  # the estimates of the prompts that the server counted
        self._counted_tokens = 0
        self._foreign_size = 0.0  # the estimates of the answers that were not English
        self._missed_tokens = 0.0  # by those
        self._cache_block_tokens = 0  # the server's, as far as its cached counts show

    def estimate(self, shape: PromptShape, history: Prefix | None) -> tuple[int, int]:
        """A prompt's tokens, and how many of them are shared. `history` is what the server keeps and puts before it."""
        stretches, prefix = self._longest(shape)
        if history:
            stretches, prefix = 0, history
        new_size = shape.size - _size_of(shape, stretches)
        if self._counted_size:
            new_size *= self._counted_tokens / self._counted_size
        elif self._missed_tokens > 0:
            new_size += sum(shape.foreign[stretches:]) * self._missed_tokens / self._foreign_size
        return min(max(1, round(prefix.tokens + new_size)), MAX_TOKENS), round(prefix.tokens)

    def learn_from_answer(self, text: str, chunks: int) -> None:
        shape = PromptShape()
        shape.extend(text, b"")
        if sum(shape.foreign) > shape.size / 2:
            self._foreign_size += shape.size
            self._missed_tokens += chunks - shape.size

    def learn_token_size(self, shape: PromptShape, counted_tokens: int) -> None:
        if shape.size and not shape.stored_response:
            self._counted_size += shape.size
            self._counted_tokens += counted_tokens

    def add(self, shape: PromptShape, tokens: int, cached: int | None, at_least: Prefix | None) -> Ids:
        """`at_least` is a beginning that it is known to share, whatever its text says."""
        stretches, prefix = self._longest(shape)
        shared = min(tokens, self._shared_tokens(shape, stretches, prefix, tokens, cached))
        if at_least and min(tokens, at_least.tokens) > shared + BLOCK_TOKENS:
            ids = self._ids(at_least.ids, at_least.tokens, tokens)
        else:
            ids = self._ids(prefix.ids, shared, tokens)
        self._remember(shape, stretches, shared, tokens, ids)
        return ids

    def _longest(self, shape: PromptShape) -> tuple[int, Prefix]:
        longest = Prefix()
        for stretches, digest in enumerate(shape.digests):
            prefix = self._known.get(digest)
            if prefix is None:
                return stretches, longest
            longest = prefix
        return len(shape.digests), longest

    def _shared_tokens(
        self, shape: PromptShape, stretches: int, prefix: Prefix, tokens: int, cached: int | None
    ) -> float:
        self._cache_block_tokens = math.gcd(self._cache_block_tokens, cached or 0)
        if not prefix.doubt:
            return prefix.tokens
        # Each of the two prompts gives a place, and the one with a counted place nearer by weighs more.
        shared_size = _size_of(shape, stretches)
        own_doubt = min(shared_size, shape.size - shared_size)
        weight = prefix.doubt / (prefix.doubt + own_doubt)
        shared = weight * tokens * shared_size / shape.size + (1 - weight) * prefix.tokens
        if cached and shared / _NEAR - BLOCK_TOKENS < cached < shared * _NEAR + BLOCK_TOKENS:
            return min(max(shared, cached), cached + self._cache_block_tokens - 1)
        return shared

    def _ids(self, earlier: Ids, shared_tokens: float, tokens: int) -> Ids:
        blocks = math.ceil(tokens / BLOCK_TOKENS)
        left = blocks if shared_tokens >= tokens else round(shared_tokens / BLOCK_TOKENS)
        runs = []
        for run in earlier:
            if left > 0:
                runs.append(run if len(run) <= left else run[:left])
            left -= len(run)
        new = range(self._next_id, self._next_id + blocks - sum(map(len, runs)))
        self._next_id = new.stop
        if runs and runs[-1].stop == new.start:
            new = range(runs.pop().start, new.stop)
        return (*runs, new) if new else tuple(runs)

    def _remember(self, shape: PromptShape, stretches: int, shared_tokens: float, tokens: int, ids: Ids) -> None:
        known = self._known
        start = _size_of(shape, stretches)
        for end, digest in zip(shape.ends[stretches:], shape.digests[stretches:], strict=True):
            place = shared_tokens + (tokens - shared_tokens) * (end - start) / (shape.size - start)
            known[digest] = Prefix(place, ids, min(end, shape.size - end))
        if shape.digests:
            known[shape.digests[-1]] = Prefix(tokens, ids)
        for digest in reversed(shape.digests):  # a beginning is forgotten after all that follows it
            known.move_to_end(digest)
        while len(known) > _REMEMBERED_STRETCHES:
            known.popitem(last=False)


def _size_of(shape: PromptShape, stretches: int) -> float:
    return shape.ends[stretches - 1] if stretches else 0
