"""Pieces of text that several panels share."""

from phasescope.analysis.figures.derived import split_parts_ms
from phasescope.analysis.figures.summary import SloResult, Spread, TtftSplit, Verdict
from phasescope.analysis.live.snapshot import Change, Panels
from phasescope.display import DASH, change_text, milliseconds, percent, plain
from phasescope.tui.draw.text import Line, Span, joined, wrapped

# The parts of a wait, in the order in which they pass.
SPLIT_PARTS = (("overhead", "▂", "muted"), ("queue", "░", "queue"), ("prefill", "▆", "prefill"))
_CAUSE_INKS = {"unclear": "muted", "client": "warning"}


def heading(name: str, ink: str = "strong", gloss: str = "") -> list[Line]:
    """A panel's titles, the longest first."""
    title = [Span(name, ink)]
    return [[*title, Span(f" · {gloss}", "muted")], title] if gloss else [title]


def hint(shown: str, meaning: str, key: str | None = None) -> Line:
    """A key and what it does. A click on it presses the key."""
    return [Span(shown, "key", key or shown), Span(f" {meaning}", "muted", key or shown)]


def labelled(label: str, value: str, ink: str = "strong") -> Line:
    return [Span(f"{label} ", "muted"), Span(value, ink)]


def swatch(glyph: str, ink: str, meaning: str) -> Line:
    return [Span(glyph, ink), Span(f" {meaning}", "muted")]


def arrow(change: Change | None) -> Line:
    """Only for a change beyond noise."""
    if change is None or not change.clear:
        return []
    size = change_text(change.ratio - 1).lstrip("+-")
    return [Span(f" {'▲' if change.ratio > 1 else '▼'}{size}", "good" if change.better else "bad")]


def percentile(panels: Panels, figure: str, which: str) -> Span:
    """Dim when few samples stand behind it, and a lower bound while waiting requests could raise it."""
    spread: Spread | None = panels.ttft_ms if figure == "ttft_ms" else getattr(panels.figures, figure)
    if spread is None:
        return Span(DASH, "muted")
    bound = "≥" if figure == "ttft_ms" and which in panels.at_least else ""
    ink = "faint" if f"{figure}.{which}" in panels.thin else "strong"
    return Span(bound + milliseconds(getattr(spread, which)), ink)


def spread_text(spread: Spread | None, which: str) -> Line:
    return [Span(milliseconds(getattr(spread, which) if spread else None))]


def attainment(slo: SloResult | None) -> Line:
    if slo is None:
        return []
    if slo.met is None:
        return [Span(DASH, "muted")]
    return [Span(f"{percent(slo.attainment)} {'✓' if slo.met else '✗'}", "good" if slo.met else "bad")]


def cause(verdict: Verdict, ink: str) -> Span:
    return Span(verdict.cause.replace("_", " "), _CAUSE_INKS.get(verdict.cause, ink))


def remedies(verdict: Verdict, width: int) -> list[list[Line]]:
    """A paragraph for each."""
    paragraphs = []
    for remedy in verdict.remedies:
        flag = [Span(plain(remedy.flag), "accent")] if remedy.flag else []
        text = joined([[Span(plain(remedy.pattern))], flag, [Span(f"Price: {plain(remedy.price)}", "muted")]], " · ")
        paragraphs.append(wrapped(text, width, label=[Span("Try ", "key")]))
    return paragraphs


def split_bar(split: TtftSplit, width: int) -> Line:
    parts_ms = split_parts_ms(split)
    total_ms = sum(parts_ms.values()) or 1
    bar, passed_ms, drawn = [], 0.0, 0
    for name, glyph, ink in SPLIT_PARTS:
        passed_ms += parts_ms[name]
        cells = round(width * passed_ms / total_ms) - drawn
        bar.append(Span(glyph * cells, ink))
        drawn += cells
    return bar


def split_legend(split: TtftSplit | None = None) -> Line:
    parts_ms = split_parts_ms(split) if split else {}
    return joined(
        swatch(glyph, ink, f"{name} {milliseconds(parts_ms[name])}" if split else name)
        for name, glyph, ink in SPLIT_PARTS
    )
