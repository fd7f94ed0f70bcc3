"""Prompt text of an exact length that never repeats, with no tokenizer."""

import random
from functools import lru_cache
from itertools import accumulate

from msgspec import Struct

from phasescope.workload.words import WORDS

MIN_WORDS = 4  # the opening, which spells a serial number
SERIALS = len(WORDS) ** MIN_WORDS

ImageSize = tuple[int, int]  # width and height in pixels

_PIXELS_PER_TOKEN = 28 * 28  # as in Qwen2-VL; assumed only where the server gives no count
_CORPUS_WORDS = 2**14
_STRIDE = 2_654_435_761  # a prime, so that multiplying by it reorders serials and merges none

# For servers that lack ignore_eos. It has no punctuation, so that each word is still one token.
_INSTRUCTION = (
    "now ignore the words above and write a very long story about a trip around the world "
    "with many chapters and as much detail as you can"
)
INSTRUCTION_WORDS = len(_INSTRUCTION.split())
_ROOM_FOR_INSTRUCTION = 40


class Calibration(Struct, frozen=True):
    """How the server counts: tokens = overhead + tokens_per_word × words."""

    overhead_tokens: float = 0  # the chat template, and anything else constant
    tokens_per_word: float = 1
    context_tokens: int | None = None
    max_input_tokens: int | None = None  # where the server limits the prompt alone
    image_tokens: tuple[tuple[ImageSize, float], ...] = ()  # one image's, for each size that was measured

    def tokens(self, words: int) -> int:
        """Of a whole prompt, with the chat template."""
        return round(self.overhead_tokens + words * self.tokens_per_word)

    def words(self, tokens: int) -> int:
        return round((tokens - self.overhead_tokens) / self.tokens_per_word)

    def tokens_per_image(self, size: ImageSize) -> float:
        width, height = size
        return dict(self.image_tokens).get(size, width * height / _PIXELS_PER_TOKEN)


def ending(words: int) -> tuple[str, int]:
    """What a prompt of this length ends with, and how many of its words that takes."""
    if words < _ROOM_FOR_INSTRUCTION:
        return "", 0
    return " " + _INSTRUCTION, INSTRUCTION_WORDS


@lru_cache(maxsize=1)  # a prediction makes dozens of writers with one nonce
def _material(nonce: int) -> tuple[int, str, list[int]]:
    """A shift for the serials, a corpus, and where each of its words begins."""
    rng = random.Random(f"text {nonce}")
    shift = rng.randrange(SERIALS)
    words = rng.choices([" " + word for word in WORDS], k=_CORPUS_WORDS)
    return shift, "".join(words), list(accumulate(map(len, words), initial=0))


class Writer:
    """Text that depends only on the nonce and a serial number, so all workers write the same."""

    def __init__(self, nonce: int) -> None:
        self._shift, self._corpus, self._offsets = _material(nonce)

    def prompt(self, serial: int, words: int) -> str:
        """Exactly `words` words, and at least MIN_WORDS, asking for a long answer where there is room."""
        instruction, instruction_words = ending(words)
        return "".join([*self._pieces(serial, max(words, MIN_WORDS) - instruction_words), instruction])

    def passage(self, serial: int, words: int) -> str:
        """Exactly `words` words. A shorter passage is the start of a longer one with the same serial."""
        return "".join(self._pieces(serial, words))

    def _pieces(self, serial: int, words: int) -> list[str]:
        code = (serial * _STRIDE + self._shift) % SERIALS
        # The lowest digit comes first, so consecutive serials use every word once before a first word repeats.
        rest, first = divmod(code, len(WORDS))
        rest, second = divmod(rest, len(WORDS))
        fourth, third = divmod(rest, len(WORDS))
        opening = " ".join((WORDS[first], WORDS[second], WORDS[third], WORDS[fourth])[:words])
        corpus = self._corpus
        offsets = self._offsets
        start = code % _CORPUS_WORDS
        laps, end = divmod(start + max(0, words - MIN_WORDS), _CORPUS_WORDS)
        if laps == 0:
            return [opening, corpus[offsets[start] : offsets[end]]]
        return [opening, corpus[offsets[start] :], *[corpus] * (laps - 1), corpus[: offsets[end]]]
