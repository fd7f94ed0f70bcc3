"""Synthetic text in the server's own token counts: unique prompts, shared prefixes and a trace's blocks."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from phasescope.profile.model import MAX_TOKENS
from phasescope.workload.sharing import own_numbers
from phasescope.workload.text import INSTRUCTION_WORDS, MIN_WORDS, SERIALS, Calibration, Writer, ending

# Each use of the writer has its own range of serials. Those below the first are left to the preflight.
_UNIQUE_SERIALS = 10**9
_SESSION_SERIALS = SERIALS // 8
_PREFIX_SERIALS = SERIALS // 4
_BLOCK_SERIALS = SERIALS // 2


class Fit(NamedTuple):
    words: int
    output_tokens: int
    clipped: bool  # the prompt or the answer was shortened


class Prefix(NamedTuple):
    text: str = ""  # with a space after it
    words: int = 0
    shared_tokens: int = 0  # how much of it the run has sent before


class SyntheticText:
    def __init__(self, calibration: Calibration, nonce: int, worker: int, workers: int) -> None:
        self._overhead_tokens = calibration.overhead_tokens
        self.tokens = calibration.tokens
        self.tokens_per_word = calibration.tokens_per_word
        self._writer = Writer(nonce)
        self._serials = (_UNIQUE_SERIALS + number for number in own_numbers(worker, workers))
        self._prefix_words_sent: dict[int, int] = {}
        self._nonce = nonce
        self.room_tokens = _with_margin(calibration.context_tokens)  # for a prompt and its answer
        self.prompt_room_tokens = _with_margin(calibration.max_input_tokens)

    @property
    def frame_tokens(self) -> int:
        """The part of a prompt that is the chat template or the closing instruction."""
        return self.tokens(INSTRUCTION_WORDS)

    def words(self, text_tokens: float) -> int:
        return max(MIN_WORDS, round(text_tokens / self.tokens_per_word))

    def fit(self, input_tokens: int, output_tokens: int, image_tokens: int = 0) -> Fit:
        """Within the context, the prompt gives way first, and the answer only if it cannot fit by itself."""
        room = self.room_tokens - image_tokens
        shortest = self.tokens(MIN_WORDS)
        prompt_room = self.prompt_room_tokens - image_tokens
        input_tokens = max(input_tokens, shortest)
        clipped = input_tokens + output_tokens > room or input_tokens > prompt_room
        input_tokens = min(input_tokens, prompt_room)
        if output_tokens > room - shortest:
            output_tokens = max(1, room - max(shortest, min(input_tokens, room // 2)))
        words = self.words(min(input_tokens, room - output_tokens) - self._overhead_tokens)
        return Fit(words, output_tokens, clipped)

    def renew(self, repeat: int) -> None:
        """Makes all text new, or a repeat would find the prefixes of the one before it in the cache."""
        self._writer = Writer(self._nonce + repeat)
        self._prefix_words_sent.clear()

    def unique(self, words: int) -> str:
        return self._writer.prompt(next(self._serials), words)

    def of_session(self, session: int, words: int) -> str:
        """A longer prompt of one session starts with the text of a shorter one."""
        return self._writer.prompt(_SESSION_SERIALS + session % _SESSION_SERIALS, words)

    def prefix(self, number: int, words: int, is_new: bool | None) -> Prefix:
        """Without `is_new`, only what this worker has sent is known."""
        if words <= 0:
            return Prefix()
        sent = 0
        if not is_new:
            sent = self._prefix_words_sent.get(number, 0 if is_new is None else words)
        self._prefix_words_sent[number] = max(sent, words)
        text = self._writer.passage(_PREFIX_SERIALS + number, words) + " "
        return Prefix(text, words, round(min(sent, words) * self.tokens_per_word))

    def blocks(self, hash_ids: Sequence[int], block_tokens: float, words: int) -> str:
        """A prompt in which each block's text follows from its id."""
        block_words = block_tokens / self.tokens_per_word
        if block_words < MIN_WORDS:  # too short to spell an id, so several blocks make one
            group = ceil(MIN_WORDS / block_words)
            hash_ids = [hash(tuple(hash_ids[at : at + group])) for at in range(0, len(hash_ids), group)]
            block_words *= group
        instruction, instruction_words = ending(words)
        words -= instruction_words
        passages = []
        written = 0
        for number, hash_id in enumerate(hash_ids, 1):
            end = min(words, round(number * block_words))
            passages.append(self._writer.passage(_BLOCK_SERIALS + hash_id % _BLOCK_SERIALS, end - written))
            written = end
            if written == words:
                break
        else:  # what no id covers is shared with nothing
            passages.append(self._writer.passage(next(self._serials), words - written))
        passages[-1] += instruction
        return " ".join(passages)


def _with_margin(limit_tokens: int | None) -> int:
    """The margin is for the calibration's error, since one token too many fails a request."""
    if not limit_tokens:
        return 2 * MAX_TOKENS
    return limit_tokens - 4 - limit_tokens // 100
