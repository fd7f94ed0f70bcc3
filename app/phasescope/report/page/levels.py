"""Each level's distributions and verdicts, and where its wait went."""

from collections.abc import Sequence

from phasescope.analysis.diagnosis.verdicts import Verdict
from phasescope.analysis.figures.catalog import MARK_MEANINGS, THROUGHPUT, UNSETTLED
from phasescope.analysis.figures.slo import GAP_LIMITS, limit_title, missed_text
from phasescope.analysis.figures.summary import Level, SloResult
from phasescope.analysis.live.snapshot import LevelView, Snapshot
from phasescope.analysis.live.story import story
from phasescope.display import milliseconds, percent, plain
from phasescope.report import wording
from phasescope.report.page.distributions import itl_figure, shared_axis, ttft_figure
from phasescope.report.page.markup import Html, tag
from phasescope.report.page.plot import Axis, legend

_MAX_OPEN = 4  # with more levels, only the telling ones start unfolded
_PART_MEANINGS = {
    "overhead": "what any request pays, such as the network",
    "queue": "waiting for the server to start on it",
    "prefill": "processing the prompt",
}


def level_cards(snapshot: Snapshot, order: Sequence[int], featured: int | None) -> list[Html]:
    """`order` has the levels' indexes as they are to be shown."""
    views = snapshot.level_views
    ttft_axis = shared_axis(
        (shape for view in views for shape in (view.ttft, view.waiting)),
        (limit for view in views for limit in _limits(view, ["ttft"]).values()),
    )
    itl_axis = shared_axis(
        (view.itl for view in views), (limit for view in views for limit in _limits(view, GAP_LIMITS).values())
    )
    cards = []
    before = None
    for index in order:
        view = views[index]
        if not (view.ttft.count or view.waiting.count or view.itl.count):
            continue
        unfolded = len(order) <= _MAX_OPEN or index in (featured, order[-1])
        body = _card_body(snapshot.levels[index], view, before, ttft_axis, itl_axis)
        cards.append(tag("details.card", _title(snapshot.levels[index]), body, open="" if unfolded else None))
        before = view
    return cards


def _card_body(level: Level, view: LevelView, before: LevelView | None, ttft_axis: Axis, itl_axis: Axis) -> list[Html]:
    start = ttft_figure(view, before, ttft_axis, _limits(view, ["ttft"]))
    stream = itl_figure(view, before, itl_axis, _limits(view, GAP_LIMITS))
    phases = tag(
        "div.pair",
        tag("div", start, _verdict("Start", level.diagnosis.start, "prefill")),
        tag("div", stream, _verdict("Stream", level.diagnosis.stream, "decode")),
    )
    if before is None or not level.tokens.output:
        return [phases]
    return [tag("p.story", plain(story(before, view, finished=True))), phases]


def wait_split(levels: Sequence[Level]) -> Html | None:
    """A stacked bar for each level, all on one scale."""
    splits = [(level, level.diagnosis.ttft_split.parts_ms()) for level in levels if level.diagnosis.ttft_split]
    longest_ms = max((sum(parts_ms.values()) for _, parts_ms in splits), default=0)
    if not longest_ms:
        return None
    rows = []
    for level, parts_ms in splits:
        bar = [_wait_part(name, part_ms, longest_ms) for name, part_ms in parts_ms.items() if part_ms]
        total = milliseconds(sum(parts_ms.values()))
        rows += [tag("span", plain(level.label)), tag("div.stack", bar), tag("b", total)]
    key = legend(*((name, f"{name}: {meaning}") for name, meaning in _PART_MEANINGS.items()))
    return tag("div.card", tag("div.split", rows), key)


def _wait_part(name: str, part_ms: float, longest_ms: float) -> Html:
    text = milliseconds(part_ms)
    return tag(f"i.{name}", tag("span", text), style=f"width:{part_ms / longest_ms:.2%}", title=f"{name}: {text}")


def _limits(view: LevelView, names: Sequence[str]) -> dict[str, float]:
    """By the label of their line on a histogram."""
    limits_ms = view.figures.slo.limits_ms if view.figures.slo else {}
    return {f"{limit_title(name)} limit": limits_ms[name] for name in names if name in limits_ms}


def _title(level: Level) -> Html:
    facts = [
        THROUGHPUT.text_of(level),
        f"start: {wording.cause_text(level.diagnosis.start)}",
        f"stream: {wording.cause_text(level.diagnosis.stream)}",
    ]
    if not level.settled:
        facts.append(MARK_MEANINGS[UNSETTLED])
    return tag("summary", tag("h3", plain(level.label)), tag("span.facts", " · ".join(facts)), _slo_badge(level.slo))


def _slo_badge(slo: SloResult | None) -> Html | None:
    if slo is None or slo.met is None:
        return None
    if slo.met:
        return tag("span.badge.good", f"SLO met · {percent(slo.attainment)}")
    return tag("span.badge.bad", f"SLO missed ({missed_text(slo)}) · {percent(slo.attainment)}")


def _verdict(phase: str, verdict: Verdict, ink: str) -> Html:
    remedies = []
    for remedy in verdict.remedies:
        flag = tag("code", remedy.flag) if remedy.flag else None
        remedies.append(tag("li", f"Try: {remedy.pattern} ", flag, tag("small", f"Trade-off: {remedy.price}.")))
    if verdict.cause == "unclear":
        ink = "dim"
    cause = tag(f"b.{ink}", f"{phase}: {wording.cause_text(verdict)}.")
    return tag("div.verdict", tag("p", cause, f" {plain(verdict.evidence)}"), tag("ul", remedies) if remedies else None)
