"""Each level's verdict, distributions and steps, and where its time and its wait went."""

from collections.abc import Iterator, Sequence

from phasescope.analysis import sentences
from phasescope.analysis.diagnosis.verdicts import Advice, Diagnosis, StepFigures
from phasescope.analysis.figures.catalog import MARK_MEANINGS, THROUGHPUT, UNSETTLED
from phasescope.analysis.figures.slo import missed_text
from phasescope.analysis.figures.summary import Level, SloResult
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.analysis.live.story import story
from phasescope.display import counted, dotted, milliseconds, percent_against, plain
from phasescope.report.charts import ITL_CHART, TTFT_CHART, Axis, Label, brief, brief_ms, upright_axis
from phasescope.report.fleet import pools_of, slowed_by
from phasescope.report.page.distributions import latency_figure
from phasescope.report.page.headline import Headline
from phasescope.report.page.markup import Html, tag, tag_unless_empty
from phasescope.report.page.plot import Plot, bar_chart, bar_part, figure, legend
from phasescope.steps.sample import Singles, StepSample

_MAX_OPEN = 4  # with more levels, only the telling ones start unfolded
_DRAWN_STEPS = 120  # more would be thinner than a few pixels each
_WAIT_PARTS = {
    "overhead": "what any request pays, such as the network",
    "queue": "waiting for the server to start on it",
    "prefill": "processing the prompt",
}
_TIME_PARTS = {
    "prefill": "processing prompts",
    "decode": "generating tokens",
    "paused": "all streams stalled, and no prompt explains it",
    "idle": "no request to work on",
}


def server_time(levels: Sequence[Level]) -> Html:
    """A bar for each level, each as wide as the whole of its time."""
    rows = []
    named: set[str] = set()
    for level in levels:
        shares = sentences.time_shares(level.steps.server_time) if level.steps else {}
        named.update(shares)
        parts = [bar_part(name, share, f"{name} {share:.0%}") for name, share in shares.items()]
        rows.append((plain(level.label), parts or tag("small", sentences.NO_STEPS), ""))
    notes = [legend((name, f"{name}: {meaning}") for name, meaning in _TIME_PARTS.items() if name in named)]
    if any(level.fleet and pools_of(level.fleet) for level in levels):
        notes.append(tag("p.notes", "Where prefill has workers of its own, this is the time of the decode pool."))
    if not all(level.steps for level in levels):
        notes.append(tag("p.notes", sentences.NO_STEPS_REASON))
    return bar_chart(rows, notes)


def wait_split(levels: Sequence[Level]) -> Html | None:
    """A stacked bar for each level, all on one scale."""
    splits = [(level, level.diagnosis.ttft_split.parts_ms()) for level in levels if level.diagnosis.ttft_split]
    longest_ms = max((sum(parts_ms.values()) for _, parts_ms in splits), default=0)
    if not longest_ms:
        return None
    rows = []
    for level, parts_ms in splits:
        parts = [bar_part(name, ms / longest_ms, milliseconds(ms)) for name, ms in parts_ms.items() if ms]
        rows.append((plain(level.label), parts, milliseconds(sum(parts_ms.values()))))
    return bar_chart(rows, legend((name, f"{name}: {meaning}") for name, meaning in _WAIT_PARTS.items()))


def level_cards(
    levels: Sequence[Level], snapshot: Snapshot, order: Sequence[int], headline: Headline
) -> Iterator[Html]:
    """`levels` are the summary's, whose advice has its effects. `order` has their indexes as they are to be shown."""
    views = snapshot.level_views
    before = None
    for index in order:
        level = levels[index]
        view = views[index]
        if not (view.ttft.count or view.waiting.count or view.itl.count):
            continue
        body = [_title(level), _answer(level.diagnosis)]
        if before and level.tokens.output:
            body.append(tag("p.story", plain(story(before, view, finished=True))))
        body.append(tag("div.pair", [latency_figure(chart, views, view, before) for chart in (TTFT_CHART, ITL_CHART)]))
        if level.steps and view.steps and len(view.steps.end_s):
            body.append(_steps(level.steps, view.steps))
        unfolded = len(order) <= _MAX_OPEN or index in (headline.level, headline.explained, order[-1])
        yield tag("details.card", body, open="" if unfolded else None)
        before = view


def _title(level: Level) -> Html:
    facts = [
        THROUGHPUT.text_of(level),
        slowed_by(level),
        sentences.preemptions_text(level.preemptions),
    ]
    if not level.settled:
        facts.append(MARK_MEANINGS[UNSETTLED])
    return tag("summary", tag("h3", plain(level.label)), tag("span.facts", dotted(facts)), _slo_badge(level.slo))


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
        cause = tag(f"b.{sentences.STAGE_PHASES[stage]}", f"{stage.capitalize()}: {sentences.cause_text(verdict)}.")
        why.append(tag("p" if stage == diagnosis.slow else "p.aside", cause, f" {plain(verdict.evidence)}"))
    if not diagnosis.advice:
        return tag("div.verdict", tag("div", why))
    advice = tag("div", tag("b.whole", "What to try"), tag("ol", map(_advice, diagnosis.advice)))
    return tag("div.verdict.pair", tag("div", why), advice)


def _advice(advice: Advice) -> Html:
    words = sentences.advice_words(advice)
    setting = tag_unless_empty("code", words.setting)
    return tag("li", f"{words.action} ", setting, tag_unless_empty("small", words.effect), tag("small", words.tradeoff))


def _steps(steps: StepFigures, whole_sample: StepSample) -> Html:
    sample = StepSample._make(column[-_DRAWN_STEPS:] for column in whole_sample)
    layers = {"prefill": sample.duration_ms, "decode": sample.duration_ms - sample.prefill_ms}
    times = _step_chart("The time of each step", layers, brief_ms, "low")
    batch = _step_chart("The batch of each step", {"whole": sample.batch})
    prompts = _step_chart("The prompt tokens of each step", {"prefill": sample.prompt_tokens})
    gloss = f"the time of each of the last {counted(len(sample.end_s), 'step')}, with prefill on top"
    return tag(
        "div.steps",
        figure("Steps", gloss, times),
        figure("Batch", "the streams that got a token", batch, ink="whole"),
        figure("Prompt tokens", "computed, estimated", prompts, ink="prefill"),
        tag("p", sentences.costs_text(steps.costs), " ", tag("small", sentences.steps_text(steps))),
    )


def _step_chart(description: str, layers: dict[str, Singles], label: Label = brief, size: str = "strip") -> Html:
    """`layers` are by ink, from the highest at the back to the front."""
    back = next(iter(layers.values()))
    top = upright_axis(float(back.max())).high
    plot = Plot(Axis(0, 1, cells=len(back)), Axis(0, top, (0, top), label))
    return plot.drawn(description, [plot.bars(values.tolist(), ink) for ink, values in layers.items()], size=size)
