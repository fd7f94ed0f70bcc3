"""How figures and foreign text read, the same on the screen and in every report."""

import re
from collections.abc import Iterable

DASH = "–"

# Control codes, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str, limit: int = 400) -> str:
    """One bounded line that a terminal shows and never obeys."""
    line = " ".join(_UNPRINTABLE.sub(" ", text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def dotted(phrases: Iterable[str]) -> str:
    return " · ".join(filter(None, phrases))


def capitalized(text: str) -> str:
    """Unlike str.capitalize, it leaves "KV" and "TTFT" as they are."""
    return text[:1].upper() + text[1:]


def number(value: float | None) -> str:
    """About three significant digits."""
    if value is None:
        return DASH
    if value == 0 or abs(value) >= 99.95:
        return f"{value:,.0f}"
    if abs(value) < 0.1:
        return f"{value:.2g}"
    if abs(value) >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}"


def milliseconds(value_ms: float | None) -> str:
    if value_ms is None:
        return DASH
    if value_ms >= 999.5:
        return f"{number(value_ms / 1000)} s"
    if value_ms >= 99.95:
        return f"{value_ms:.0f} ms"
    return f"{value_ms:.1f} ms"


def percent(share: float | None) -> str:
    """Never rounds a miss up to 100%, or a hit down to 0%."""
    if share is None:
        return DASH
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.99 < share < 1:
        return f"{min(share, 0.999):.1%}"
    if 0 < share < 0.01:
        return f"{share:.1%}"
    return f"{share:.0%}"


def percent_against(share: float | None, target: float) -> str:
    """With as many digits as tell it from the target, so that 89.6% never reads as the 90% that it misses."""
    if share is None or round(share, 2) != round(target, 2):
        return percent(share)
    for digits in (1, 2, 3):
        if round(share, 2 + digits) != round(target, 2 + digits):
            return f"{share:.{digits}%}"
    return target_percent(target)


def target_percent(target: float) -> str:
    """As it was typed."""
    return f"{target * 100:g}%"


def change_text(change: float) -> str:
    """0.1 is a tenth more. From double on, a factor is easier to read."""
    if change >= 8.95:
        return f"{change + 1:,.0f}×"
    if change >= 0.995:
        return f"{change + 1:.1f}×"
    if abs(change) < 0.005:
        return "0%"
    return f"{change:+.0%}"


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    if hours:
        return f"{hours}:{minute:02}:{second:02}"
    return f"{minute:02}:{second:02}"


def whole(count: int | None) -> str:
    return DASH if count is None else f"{count:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
