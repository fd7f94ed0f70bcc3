"""Sentences that the terminal and the page share."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from phasescope.analysis.figures.derived import bundled_tokens
from phasescope.analysis.figures.summary import Figures, Level, Remedy, SloResult, Summary, Verdict
from phasescope.display import clock, counted, milliseconds, number, percent, plain
from phasescope.events import SearchResult

SIMULATED = "SIMULATED"
SIMULATED_MEANING = "these figures come from a model of a server, not from a real one"
MESSAGE_LIMIT = 1000  # characters of an error or a warning

Phase = Literal["start", "stream"]
PHASES: tuple[Phase, ...] = ("start", "stream")


@dataclass(frozen=True)
class Finding:
    """The levels that share a verdict, with the evidence of the last of them."""

    levels: str
    verdict: Verdict
    evidence: str


def target_text(summary: Summary) -> str:
    return " @ ".join(plain(part, 200) for part in (summary.target.model, summary.target.url) if part)


def date_text(summary: Summary) -> str:
    try:
        return f"{datetime.fromisoformat(summary.started_at):%Y-%m-%d %H:%M %Z}".strip()
    except ValueError:
        return ""


def length_text(seconds: float) -> str:
    return clock(seconds) if seconds >= 120 else f"{seconds:.1f} s"


def setup_phrases(summary: Summary) -> list[str]:
    target = summary.target
    return [
        plain(target.server or "") if not target.simulated else "",
        f"{plain(target.api)} API",
        f"profile {plain(summary.profile, 60)}" if summary.profile else "",
        length_text(summary.duration_s),
    ]


def lengths_text(figures: Figures) -> str:
    lengths = [
        f"{name} {spread.p50:,.0f} tokens"
        for name, spread in (("prompt", figures.input_length), ("answer", figures.output_length))
        if spread
    ]
    return f"median {', '.join(lengths)}" if lengths else ""


def requests_text(figures: Figures) -> str:
    requests = figures.requests
    cancelled = f", {requests.cancelled:,} cancelled" if requests.cancelled else ""
    return f"{counted(requests.sent, 'request')}: {requests.ok:,} ok, {requests.failed:,} failed{cancelled}"


def limits_text(summary: Summary) -> str:
    if (slo := summary.slo) is None:
        return ""
    text = f"{_limits(slo) or 'no common limit'} for {slo.target * 100:g}% of requests"
    for name, figures in summary.classes.items():
        if figures.slo and figures.slo.limits_ms != slo.limits_ms:
            text += f"; for {plain(name)}, {_limits(figures.slo)}"
    edited = any(level.setting.slo != summary.levels[-1].setting.slo for level in summary.levels)
    return f"{text} (edited during the run: earlier levels had other limits)" if edited else text


def _limits(slo: SloResult) -> str:
    return ", ".join(
        f"{name if name == 'stall' else name.upper()} ≤ {milliseconds(limit_ms)}"
        for name, limit_ms in slo.limits_ms.items()
    )


def cache_text(figures: Figures) -> str:
    if not figures.tokens.cached:
        return ""
    text = f"{percent(figures.tokens.cached_share)} of prompt tokens came from the server's cache."
    if figures.ttft_hit_ms and figures.ttft_miss_ms:
        hit, miss = milliseconds(figures.ttft_hit_ms.p50), milliseconds(figures.ttft_miss_ms.p50)
        text += f" Median TTFT was {hit} on a hit and {miss} on a miss."
    return text


def bundling_text(figures: Figures) -> str:
    per_event = bundled_tokens(figures)
    return f"An event carries {number(per_event)} tokens, so ITL is longer than TPOT." if per_event else ""


def search_load(search: SearchResult, load: float) -> str:
    return f"{load:g} req/s" if search.by == "rate" else counted(int(load), "user")


def search_text(search: SearchResult) -> str:
    if search.message and search.done:
        return plain(search.message)
    found = "No load that was tried met the SLO"
    if search.best is not None:
        found = f"The SLO held at {search_load(search, search.best)}"
        if search.first_failing is not None:
            found += f" and failed at {search_load(search, search.first_failing)}"
    return f"{found}." if search.done else f"{found}, but the search did not finish."


def cause_text(verdict: Verdict) -> str:
    return verdict.cause.replace("_", " ")


def remedy_text(remedy: Remedy) -> str:
    return f"{remedy.pattern}{f' ({remedy.flag})' if remedy.flag else ''}. Price: {remedy.price}."


def findings(levels: Sequence[Level], phase: Phase) -> list[Finding]:
    alike: dict[object, list[int]] = {}
    for index, level in enumerate(levels):
        verdict: Verdict = getattr(level.diagnosis, phase)
        if level.ttft_ms or level.itl_ms:
            alike.setdefault((verdict.cause, *verdict.remedies), []).append(index)
    found = []
    for indexes in alike.values():
        last = levels[indexes[-1]]
        verdict = getattr(last.diagnosis, phase)
        where = f"At {plain(last.label)}: " if len(indexes) > 1 else ""
        found.append(Finding(_levels_text(levels, indexes), verdict, where + plain(verdict.evidence)))
    return found


def _levels_text(levels: Sequence[Level], indexes: Sequence[int]) -> str:
    by_load = sorted((levels[index] for index in indexes), key=lambda level: level.setting.load)
    labels = list(dict.fromkeys(plain(level.label) for level in by_load))
    if len(labels) == 1:
        return labels[0]
    if len(indexes) == len(levels):
        return "every level"
    if len(indexes) > 2 and indexes[-1] - indexes[0] >= len(indexes):
        return f"{len(indexes)} levels"
    first, last = labels[0], labels[-1]
    amount, _, unit = first.partition(" ")
    if last.partition(" ")[2] in (unit, f"{unit}s"):
        first = amount
    return f"{first} {'and' if len(labels) == 2 else 'to'} {last}"
