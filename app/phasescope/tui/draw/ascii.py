"""A last pass over every line, for terminals without Unicode."""

import unicodedata
from functools import lru_cache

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
