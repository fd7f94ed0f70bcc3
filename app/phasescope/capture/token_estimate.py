"""About how many tokens a text has, with no tokenizer.

Four bytes a token is right for English, but gives 40% of the tokens in JSON, of which an agent's prompts are full. So
each kind of byte has a weight, fitted to Mistral's Tekken on prose, code, JSON and four other languages.
Tokenizers differ most in those, so the answers correct that part: a streamed chunk holds at least one token.
"""

import string

import numpy as np
from numpy.typing import NDArray

_TOKENS = np.full(256, 0.7)  # punctuation
_TOKENS[list(string.ascii_lowercase.encode())] = 0.11
_TOKENS[list(string.ascii_uppercase.encode())] = 0.26
_TOKENS[list(string.digits.encode())] = 1.04
_TOKENS[list(b" ")] = 0.47
_TOKENS[list(b"\t\n\r")] = 2.4
_TOKENS[0x80:0xC0] = 0  # the later bytes of a character
_TOKENS[0xC0:0xE0] = 0.25  # the first of two, as in Cyrillic
_TOKENS[0xE0:] = 0.77  # the first of more, as in Chinese

_MERGES_IN_RUNS = np.array([byte < 0x80 and not chr(byte).isalnum() for byte in range(256)])  # indents, rules

_STARTS_A_LETTER = np.zeros(256, bool)  # of another alphabet, or with an accent
_STARTS_A_LETTER[0xC3:0xF0] = True
_STARTS_A_LETTER[0xE2] = False  # dashes, quotes and arrows


def foreign_letters(text: bytes) -> NDArray[np.bool_]:
    return _STARTS_A_LETTER[np.frombuffer(text, np.uint8)]


def tokens_by_byte(text: bytes) -> NDArray[np.float64]:
    codes = np.frombuffer(text, np.uint8)
    tokens: NDArray[np.float64] = _TOKENS[codes]
    tokens[1:][(codes[1:] == codes[:-1]) & _MERGES_IN_RUNS[codes[1:]]] = 0
    return tokens
