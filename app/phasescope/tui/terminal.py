"""The way from Textual to the terminal: where its output goes, and a last pass for terminals without Unicode."""

import io
import os
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

_STAND_INS = {
    "+": "╭╮╰╯┬┤✓",
    "-": "─–—┄",
    "|": "│┊▏",
    "=": "━▄▅",
    "#": "█▇▆┃",
    "_": "▁▂",
    ":": "░",
    "%": "▒",
    ".": "·…▃⣿",
    "x": "×✗",
    "^": "▲↑",
    "v": "▼↓",
    "<": "◀←≤",
    ">": "▶→≥▸",
    "o": "●○◇",
    "@": "◆",
    "!": "╸",
    "~": "≈",
    "'": "‘’",
    '"': "“”",
}
_ASCII = {glyph: stand_in for stand_in, glyphs in _STAND_INS.items() for glyph in glyphs}


class _Terminal(io.FileIO):
    def write(self, data: Any) -> int:
        # When the terminal closes, an error here would end Textual's writer thread. Its queue would then
        # fill and block the dashboard for good, with the load still running.
        try:
            return os.write(self.fileno(), data)
        except OSError:
            return len(data)


@contextmanager
def drawing_on_standard_output() -> Iterator[None]:
    """Textual draws on `sys.__stderr__`, which `2>log` would take off the screen."""
    original = sys.__stderr__
    stream = io.TextIOWrapper(io.BufferedWriter(_Terminal(1, "w", closefd=False)), "utf-8", "replace")
    sys.__stderr__ = stream  # type: ignore[misc]
    try:
        yield
    finally:
        sys.__stderr__ = original  # type: ignore[misc]
        stream.close()


@lru_cache(maxsize=1024)
def _stand_in(glyph: str) -> str:
    if glyph in _ASCII:
        return _ASCII[glyph]
    if "⠀" <= glyph <= "⣿":
        return "*"
    base = unicodedata.normalize("NFD", glyph)[0]
    return base if base.isascii() else "?" * cell_len(glyph)


class AsciiOnly(LineFilter):
    """Swaps cell for cell, so that no layout moves."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            segment if segment.text.isascii() else segment._replace(text="".join(map(_stand_in, segment.text)))
            for segment in segments
        ]
