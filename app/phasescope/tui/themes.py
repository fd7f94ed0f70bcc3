"""Two palettes with the same roles. Amber is prefill, blue is decode, violet is the whole server."""

from dataclasses import replace

from textual.theme import Theme

_DARK_AND_LIGHT = {
    "background": ("#10131a", "#fbfaf7"),
    "surface": ("#1b202b", "#eceae4"),
    "foreground": ("#c9d1e0", "#2c3340"),
    "whole": ("#b4a0ff", "#6543d0"),
    "strong": ("#f4f7fc", "#0d1118"),
    "muted": ("#8892a6", "#5f6878"),
    "faint": ("#5d677b", "#8c94a1"),
    "rule": ("#363e4f", "#c6c9d0"),
    "prefill": ("#f5ad56", "#b85f00"),
    "queue": ("#c4935a", "#b08a58"),
    "decode": ("#52c7ea", "#067ba6"),
    "fill": ("#463a78", "#cfc4f2"),
    "good": ("#74d99f", "#17794a"),
    "bad": ("#ff6b7f", "#cb2444"),
    "caution": ("#eedc82", "#806a00"),
}


def _theme(name: str, column: int) -> Theme:
    roles = {role: colours[column] for role, colours in _DARK_AND_LIGHT.items()}
    theme = Theme(name, primary=roles["whole"], dark=name == "dark", variables=roles)
    return replace(theme, background=roles["background"], surface=roles["surface"], foreground=roles["foreground"])


THEMES = {name: _theme(name, column) for column, name in enumerate(("dark", "light"))}
