"""Each level's distributions and verdicts, and where its wait went."""

from collections.abc import Sequence

from phasescope.analysis.diagnosis.verdicts import Advice, Diagnosis
from phasescope.analysis.figures.catalog import MARK_MEANINGS, THROUGHPUT, UNSETTLED
from phasescope.analysis.figures.slo import GAP_LIMITS, limit_lines, missed_text
from phasescope.analysis.figures.summary import Level, SloResult
from phasescope.analysis.live import sentences
from phasescope.analysis.live.snapshot import LevelView, Snapshot
from phasescope.analysis.live.story import story
from phasescope.display import milliseconds, percent_against, plain
from phasescope.report.page.distributions import itl_figure, shared_axis, ttft_figure
from phasescope.report.page.headline import Headline
from phasescope.report.page.markup import Html, tag
from phasescope.report.page.plot import Axis, legend
from phasescope.report.page.steps import steps_figures

_MAX_OPEN = 4  # with more levels, only the telling ones start unfolded
_STAGE_INKS = {"start": "prefill", "stream": "decode"}
_PART_MEANINGS = {
    "overhead": "what any request pays, such as the network",
    "queue": "waiting for the server to start on it",
    "prefill": "processing the prompt",
}


def level_cards(snapshot: Snapshot, order: Sequence[int], headline: Headline) -> list[Html]:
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
        unfolded = len(order) <= _MAX_OPEN or index in (headline.level, headline.explained, order[-1])
        body = _card_body(snapshot.levels[index], view, before, ttft_axis, itl_axis)
        cards.append(tag("details.card", _title(snapshot.levels[index]), body, open="" if unfolded else None))
        before = view
    return cards


def _card_body(level: Level, view: LevelView, before: LevelView | None, ttft_axis: Axis, itl_axis: Axis) -> list[Html]:
    start = ttft_figure(view, before, ttft_axis, _limits(view, ["ttft"]))
    stream = itl_figure(view, before, itl_axis, _limits(view, GAP_LIMITS))
    body = [_answer(level.diagnosis)]
    if before and level.tokens.output:
        body.append(tag("p.story", plain(story(before, view, finished=True))))
    return [*body, tag("div.pair", start, stream), steps_figures(level, view)]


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
    return limit_lines(view.figures.slo.limits_ms, names) if view.figures.slo else {}


def _title(level: Level) -> Html:
    facts = [
        THROUGHPUT.text_of(level),
        sentences.slow_cause_text(level.diagnosis),
        sentences.preemptions_text(sentences.preemptions_of(level)),
    ]
    if not level.settled:
        facts.append(MARK_MEANINGS[UNSETTLED])
    text = " · ".join(filter(None, facts))
    return tag("summary", tag("h3", plain(level.label)), tag("span.facts", text), _slo_badge(level.slo))


def _slo_badge(slo: SloResult | None) -> Html | None:
    if slo is None or slo.met is None:
        return None
    share = percent_against(slo.attainment, slo.target)
    if slo.met:
        return tag("span.badge.good", f"SLO met · {share}")
    return tag("span.badge.bad", f"SLO missed ({missed_text(slo)}) · {share}")


def _answer(diagnosis: Diagnosis) -> Html:
    why = [tag("p.answer", tag("b.bad" if diagnosis.limit else "b", plain(diagnosis.answer)))]
    for stage, verdict in sentences.verdicts_in_order(diagnosis):
        cause = tag(f"b.{_STAGE_INKS[stage]}", f"{stage.capitalize()}: {sentences.cause_text(verdict)}.")
        why.append(tag("p" if stage == diagnosis.slow else "p.aside", cause, f" {plain(verdict.evidence)}"))
    if not diagnosis.advice:
        return tag("div.verdict", tag("div", why))
    advice = tag("div", tag("b.whole", "What to try"), tag("ol", map(_advice, diagnosis.advice)))
    return tag("div.verdict.pair", tag("div", why), advice)


def _advice(advice: Advice) -> Html:
    setting = tag("code", plain(advice.setting)) if advice.flag else None
    return tag("li", f"{sentences.action_text(advice)} ", setting, tag("small", f"Trade-off: {advice.tradeoff}."))
