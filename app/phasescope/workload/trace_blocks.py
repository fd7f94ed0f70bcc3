"""A trace's prefix blocks: how many tokens a hash id stands for, and which blocks earlier rows had."""

from array import array
from collections.abc import Sequence
from math import ceil

from phasescope.profile.model import MAX_TOKENS
from phasescope.workload.trace_formats import TraceRow

_REMEMBERED_BLOCKS = 2**20  # 16 million tokens even in blocks of 16, more than a server's cache holds
_COUNTS_TO_SHOW_LARGER_BLOCKS = 3  # with fewer different counts, the ids may just cover a shared prefix


class BlockSizeEvidence:
    """Narrows down the block size from each row's length and number of ids.

    Traces differ in whether the last, partial block has an id, and in whether the ids cover the answer too.
    Each of those four readings allows a range of sizes, which every row narrows.
    """

    def __init__(self) -> None:
        self.has_ids = False
        self._stated_tokens = 0  # in a column of the file
        self._ranges = [range(1, MAX_TOKENS)] * 4
        self._counts: set[int] = set()
        self._too_large: float = MAX_TOKENS  # with blocks of this size, some row would have two ids too many

    def add(self, row: TraceRow) -> None:
        ids = len(row.hash_ids)
        self.has_ids |= ids > 0
        self._stated_tokens = self._stated_tokens or row.block_tokens
        if not ids or not row.input_tokens or row.block_tokens:
            return
        self._counts.add(ids)
        total_tokens = row.input_tokens + (row.output_tokens or 0)
        allowed = [*_sizes(row.input_tokens, ids), *_sizes(total_tokens, ids)]
        self._ranges = [
            range(max(old.start, new.start), min(old.stop, new.stop))
            for old, new in zip(self._ranges, allowed, strict=True)
        ]
        if ids > 2:
            self._too_large = min(self._too_large, total_tokens / (ids - 2))

    def block_tokens(self, usual: int) -> int:
        """0 if no size fits the rows."""
        if self._stated_tokens:
            return self._stated_tokens
        fitting = [sizes for sizes in self._ranges if sizes]
        if any(usual in sizes for sizes in fitting):
            return usual
        if not fitting:
            return usual if usual < self._too_large else 0
        size = _roundest(fitting)
        if size > usual and len(self._counts) < _COUNTS_TO_SHOW_LARGER_BLOCKS:
            return usual
        return size


def _sizes(tokens: int, ids: int) -> tuple[range, range]:
    """The block sizes that give so many ids: with one for a partial block, and without."""
    largest = (tokens - 1) // (ids - 1) if ids > 1 else MAX_TOKENS
    return range(ceil(tokens / ids), largest + 1), range(tokens // (ids + 1) + 1, tokens // ids + 1)


def _roundest(ranges: Sequence[range]) -> int:
    """A power of two if one fits, or else a multiple of 100 or of 10."""
    for sizes in ranges:
        power = 1 << (sizes.start - 1).bit_length()
        if power in sizes:
            return power
    for step in (100, 10):
        for sizes in ranges:
            multiple = ceil(sizes.start / step) * step
            if multiple in sizes:
                return multiple
    return ranges[0].start


class SeenBlocks:
    """Every worker reads every row, so each knows which blocks the others send.

    The table has a fixed size, so it never pauses to grow.
    """

    def __init__(self, frame_tokens: int) -> None:
        """`frame_tokens` of each prompt go to the chat template and the closing instruction, not to its blocks."""
        self.frame_tokens = frame_tokens
        self._paths = array("q", [-1]) * _REMEMBERED_BLOCKS
        self._tokens_sent = array("i", [0]) * _REMEMBERED_BLOCKS  # from a prompt's start, up to the block's end

    def add(self, row: TraceRow) -> int:
        """Notes a row's blocks, and returns how many of its leading tokens were there already."""
        paths = self._paths
        tokens_sent = self._tokens_sent
        written_tokens = row.input_tokens - self.frame_tokens
        seen_tokens = 0
        path = 0
        for start, hash_id in zip(range(0, written_tokens, row.block_tokens), row.hash_ids, strict=False):
            path = hash((path, hash_id))  # a cache holds a block only after the same blocks
            slot = path % _REMEMBERED_BLOCKS
            end = min(start + row.block_tokens, written_tokens)
            if paths[slot] == path:
                seen_tokens = min(end, tokens_sent[slot])
                end = max(end, tokens_sent[slot])
            paths[slot] = path
            tokens_sent[slot] = end
        return seen_tokens
