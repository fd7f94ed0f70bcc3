"""Keeps a prompt out of an error message that quotes it, as many servers' validation errors do.

A quotation may be escaped, cut short or have its middle left out. So both texts are reduced to their letters and
digits, and every stretch of the message that also occurs in the prompt is masked.
"""

import re
from collections.abc import Iterator
from typing import Any

from phasescope.wire.secrets import masked

PROMPT_MASK = "[prompt]"

# Fewer letters than this, which is about two words, are found in any long prompt by chance.
_QUOTE_LETTERS = 10
_SHORTEST_TEXT_LETTERS = 4  # of a text that is too short for that, and is masked only when quoted whole
_STRUCTURE_KEYS = ("role", "type", "id", "tool_call_id")
_INLINE_IMAGE_END_CHARS = 1000  # an error quotes no more than the two ends of an image
_LETTER = re.compile(r"\\u([0-9a-fA-F]{4})|\\x[0-9a-fA-F]{2}|\\[nrtbf]|([^\W_])")
_NOT_LETTERS = re.compile(r"[\W_]+")


def without_quotes(message: str, prompt: Any) -> str:
    """`prompt` is any part of a request's body. The message should already be of bounded length."""
    letters, spans = _letters_of(message)
    texts = [_NOT_LETTERS.sub("", text) for text in _texts_in(prompt)]
    whole_prompt = "\0".join(texts)
    quoted = bytearray(len(letters))
    for start in range(len(letters) - _QUOTE_LETTERS + 1):
        if letters[start : start + _QUOTE_LETTERS] in whole_prompt:
            quoted[start : start + _QUOTE_LETTERS] = b"q" * _QUOTE_LETTERS
    for text in texts:
        if _SHORTEST_TEXT_LETTERS <= len(text) < _QUOTE_LETTERS:
            for match in re.finditer(re.escape(text), letters):
                quoted[match.start() : match.end()] = b"q" * len(text)
    quotes = [(spans[run.start()][0], spans[run.end() - 1][1]) for run in re.finditer(b"q+", quoted)]
    return masked(message, quotes, PROMPT_MASK)


def _letters_of(message: str) -> tuple[str, list[tuple[int, int]]]:
    """Its letters and digits with escapes undone, and where each stands."""
    letters = []
    spans = []
    for match in _LETTER.finditer(message):
        letter = chr(int(match[1], 16)) if match[1] else match[2]
        if letter and letter.isalnum():
            letters.append(letter)
            spans.append(match.span())
    return "".join(letters), spans


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in _STRUCTURE_KEYS:
                yield from _texts_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str) and value.startswith("data:image/"):
        yield value[:_INLINE_IMAGE_END_CHARS] + value[-_INLINE_IMAGE_END_CHARS:]
    elif isinstance(value, str):
        yield value
